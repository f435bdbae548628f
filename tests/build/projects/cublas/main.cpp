#include <cublas_v2.h>

int main() {
    int minor = 0;
    cublasGetProperty(MINOR_VERSION, &minor);
    return minor == CUBLAS_VER_MINOR ? 0 : 1;
}

#include <cuda_runtime.h>

#include <iostream>

void launch();
int factor();

int main() {
    launch();
    std::cout << "factor " << factor() << ": " << cudaGetErrorName(cudaGetLastError()) << std::endl;
}

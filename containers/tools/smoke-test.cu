// Every new toolchain image must compile this, link it, and pass the verifier.
#include <cuda_runtime.h>

__global__ void twice(float* values) { values[threadIdx.x] *= 2; }

int main() {
    float* values = nullptr;
    cudaMalloc(&values, 32 * sizeof(float));
    twice<<<1, 32>>>(values);
    return cudaDeviceSynchronize();
}

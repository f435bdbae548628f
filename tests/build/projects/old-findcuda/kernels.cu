#include "factor.h"

__global__ void scale(float* values) { values[threadIdx.x] *= FACTOR; }

void launch() {
    float* values;
    if (cudaMalloc(&values, 32 * sizeof(float)) == cudaSuccess) scale<<<1, 32>>>(values);
}

int factor() { return FACTOR; }

__global__ void scale(float* values) { values[threadIdx.x] *= 2; }

void launch() {
    float* values;
    if (cudaMalloc(&values, 32 * sizeof(float)) == cudaSuccess) scale<<<1, 32>>>(values);
}

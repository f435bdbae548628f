__device__ float factor();
__global__ void scale(float* values) { values[threadIdx.x] *= factor(); }
int main() {}

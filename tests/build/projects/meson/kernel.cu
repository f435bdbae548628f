__global__ void twice(float* values) { values[threadIdx.x] *= 2; }
int factor() { return 2; }

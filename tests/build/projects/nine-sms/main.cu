#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 870
#error Only the SM of the board should be compiled
#endif
__global__ void twice(float* values) { values[threadIdx.x] *= 2; }
int main() {}

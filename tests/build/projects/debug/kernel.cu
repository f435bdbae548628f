#ifndef __OPTIMIZE__
#error This is a debug build
#endif
__global__ void twice(float* values) { values[threadIdx.x] *= 2; }

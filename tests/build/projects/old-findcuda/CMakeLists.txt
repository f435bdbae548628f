cmake_minimum_required(VERSION 2.8)
project(legacy)

find_package(CUDA REQUIRED)
include_directories(${CUDA_INCLUDE_DIRS})
set(CUDA_NVCC_FLAGS ${CUDA_NVCC_FLAGS} --use_fast_math)

cuda_add_library(kernels SHARED kernels.cu)
cuda_add_executable(legacy main.cpp)
target_link_libraries(legacy kernels ${CUDA_LIBRARIES})

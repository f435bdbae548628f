cmake_minimum_required(VERSION 3.18)
project(gemm CXX)

find_package(CUDAToolkit REQUIRED)
add_executable(gemm main.cpp)
target_link_libraries(gemm CUDA::cublas CUDA::cudart)

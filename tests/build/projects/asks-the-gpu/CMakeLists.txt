cmake_minimum_required(VERSION 3.18)
project(asks CXX CUDA)
# With no GPU, this prints nothing.
execute_process(COMMAND sh -c "nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -d ."
                OUTPUT_VARIABLE sm OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(CMAKE_CUDA_ARCHITECTURES "${sm}")
add_library(modern STATIC kernel.cu)
set_target_properties(modern PROPERTIES CUDA_ARCHITECTURES "${sm}")

find_package(CUDA REQUIRED)
set(CUDA_NVCC_FLAGS "-gencode arch=compute_${sm},code=sm_${sm}")
cuda_add_executable(asks main.cu)

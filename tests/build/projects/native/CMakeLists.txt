cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES native)
project(tuned LANGUAGES CXX CUDA)

add_executable(tuned main.cpp kernel.cu)
target_compile_options(tuned PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-march=native>)

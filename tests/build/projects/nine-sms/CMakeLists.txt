cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 75 80 86 87 89 90 100 110 120)
project(twice CUDA)
add_executable(twice main.cu)

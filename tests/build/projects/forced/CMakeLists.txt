cmake_minimum_required(VERSION 3.18)
project(detector LANGUAGES CXX CUDA)

set(CMAKE_BUILD_TYPE Debug)
set(CMAKE_CUDA_ARCHITECTURES 75)

add_executable(detector main.cu)

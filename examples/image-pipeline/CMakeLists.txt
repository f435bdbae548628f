cmake_minimum_required(VERSION 3.10...3.18) # JetPack 4 has CMake 3.10, and JetPack 5 has 3.16
project(image_pipeline LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 14)
set(CMAKE_CUDA_STANDARD 14)

add_library(edges SHARED src/edges.cu)
set_target_properties(edges PROPERTIES VERSION 1.0 SOVERSION 1)
target_link_libraries(edges PRIVATE ${CMAKE_DL_LIBS}) # NVTX loads the profiler with dlopen

add_executable(image-pipeline src/main.cpp src/check.cpp)
target_link_libraries(image-pipeline PRIVATE edges)

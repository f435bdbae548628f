cmake_minimum_required(VERSION 3.10)
set(CMAKE_CUDA_COMPILER /usr/local/cuda/bin/nvcc)
project(camera LANGUAGES CXX CUDA)

execute_process(COMMAND uname -m OUTPUT_VARIABLE machine OUTPUT_STRIP_TRAILING_WHITESPACE)
set(multimedia /usr/src/jetson_multimedia_api)
if(DEFINED ENV{MULTIMEDIA_API})
  set(multimedia $ENV{MULTIMEDIA_API})
endif()

include_directories(
  /usr/include /usr/include/${machine}-linux-gnu
  /usr/include/glib-2.0 /usr/lib/${machine}-linux-gnu/glib-2.0/include
  /usr/local/cuda-12.6/targets/${machine}-linux/include
  ${multimedia}/include)
link_directories(/usr/local/cuda/lib64 /usr/lib/${machine}-linux-gnu)

file(GLOB classes ${multimedia}/samples/common/classes/*.cpp)
add_executable(camera main.cpp kernel.cu ${classes})
target_link_libraries(camera cudart /usr/lib/${machine}-linux-gnu/libglib-2.0.so)

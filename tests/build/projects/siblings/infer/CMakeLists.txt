cmake_minimum_required(VERSION 3.5)
project(infer C)

set(LIBRARY_OUTPUT_PATH ${PROJECT_SOURCE_DIR}/lib)
file(WRITE ${PROJECT_SOURCE_DIR}/generated.h "#define EXPECTED 42\n")

add_library(weights SHARED ../common/weights.c)
add_executable(infer main.c)
target_link_libraries(infer weights)

cmake_minimum_required(VERSION 3.18)
project(steady_pipeline LANGUAGES CUDA)

add_executable(image-pipeline main.cu)
target_link_libraries(image-pipeline PRIVATE ${CMAKE_DL_LIBS})

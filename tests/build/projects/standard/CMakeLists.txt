cmake_minimum_required(VERSION 3.16)
project(standard C CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(Threads REQUIRED)
add_executable(standard main.cpp libc.c)
target_link_libraries(standard Threads::Threads)

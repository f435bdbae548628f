cmake_minimum_required(VERSION 3.16)
project(invert CXX)

find_package(TBB REQUIRED CONFIG)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET glib-2.0)
find_path(OPENCV_INCLUDE opencv2/core.hpp PATH_SUFFIXES opencv4 REQUIRED)
find_library(OPENCV_CORE opencv_core REQUIRED)

add_executable(invert main.cpp)
target_include_directories(invert PRIVATE ${OPENCV_INCLUDE})
target_link_libraries(invert ${OPENCV_CORE} TBB::tbb ZLIB::ZLIB PkgConfig::GLIB)
install(TARGETS invert)

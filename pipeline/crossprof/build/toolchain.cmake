# Makes CMake as people write it on a board build for that board. The builder sets the environment.
if(NOT "$ENV{CROSSPROF_CROSS}" STREQUAL "")
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR "$ENV{CROSSPROF_MACHINE}")
  set(CMAKE_LIBRARY_ARCHITECTURE "$ENV{CROSSPROF_MACHINE}-linux-gnu")
endif()

set(CMAKE_CUDA_ARCHITECTURES "$ENV{CROSSPROF_SM}" CACHE STRING "")
set(CMAKE_CUDA_HOST_COMPILER "$ENV{CUDAHOSTCXX}" CACHE FILEPATH "")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON CACHE BOOL "")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON CACHE BOOL "")
set(CMAKE_INSTALL_MESSAGE NEVER CACHE STRING "")
set(CUDAToolkit_ROOT "$ENV{CUDA_HOME}" CACHE PATH "")

# The old FindCUDA reads none of the above, and when cross-compiling it looks in places of its own.
set(ENV{CUDA_TOOLKIT_ROOT} "$ENV{CUDA_HOME}")
set(CUDA_TOOLKIT_ROOT_DIR "$ENV{CUDA_HOME}" CACHE PATH "")
set(CUDA_NVCC_EXECUTABLE "$ENV{CUDACXX}" CACHE FILEPATH "")

# CMake refuses "native" unless it has found a GPU, and overwrites any answer that it is given in advance.
macro(crossprof_native_is_the_board name access value)
  if("${access}" STREQUAL "MODIFIED_ACCESS" AND NOT "${value}" STREQUAL "$ENV{CROSSPROF_SM}-real")
    set(${name} "$ENV{CROSSPROF_SM}-real")
  endif()
endmacro()
variable_watch(CMAKE_CUDA_ARCHITECTURES_NATIVE crossprof_native_is_the_board)

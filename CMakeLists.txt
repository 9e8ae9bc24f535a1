cmake_minimum_required(VERSION 3.25)
project(kina VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

include(cmake/Toolchain.cmake)
include(cmake/KinaLibrary.cmake)

add_subdirectory(runtime)
add_subdirectory(src/support)
add_subdirectory(src/core)
add_subdirectory(src/lang)
add_subdirectory(src/import)
add_subdirectory(src/interp)
add_subdirectory(src/optimize/expand)
add_subdirectory(src/autodiff)

add_subdirectory(src/target)
add_subdirectory(src/optimize)
add_subdirectory(src/plan)
add_subdirectory(src/codegen/cpu)

# These use all of the above, and stay last.
add_subdirectory(src/driver)
add_subdirectory(src/cli)
add_subdirectory(tests)

# A JAX function in a C program. From the top of the checkout, with a Python that has JAX:
#
#   cmake -S examples/c -B build/example && cmake --build build/example
#   cd build/example && ./lstm_loop
cmake_minimum_required(VERSION 3.20)
project(lstm_loop C)

set(checkout ${CMAKE_CURRENT_SOURCE_DIR}/../..)
find_program(KINA kina HINTS ${checkout}/build/bin REQUIRED)
find_program(PYTHON python3 HINTS ${checkout}/.venv/bin REQUIRED)
set(KINA_FLAGS "" CACHE STRING "More flags for `kina compile`, such as --cpu=x86-64-v3")

add_custom_command(OUTPUT lstm.mlir lstm.safetensors
                   COMMAND ${PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/export_lstm.py .
                   DEPENDS export_lstm.py)
add_custom_command(OUTPUT lstm.a lstm.h
                   COMMAND ${KINA} compile lstm.mlir --parameters=lstm.safetensors ${KINA_FLAGS}
                           -o lstm.a
                   DEPENDS lstm.mlir lstm.safetensors ${KINA})

add_executable(lstm_loop main.c lstm.h)
target_include_directories(lstm_loop PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(lstm_loop PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/lstm.a m)

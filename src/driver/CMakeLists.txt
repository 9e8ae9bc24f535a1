# Apart from the rest, so that only this file waits for the runtime, and no compiler cache can keep
# an old runtime in it.
add_library(kina_embedded_runtime STATIC embedded/Runtime.cpp)
add_dependencies(kina_embedded_runtime kina_runtime)
target_include_directories(kina_embedded_runtime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(kina_embedded_runtime PRIVATE
                           KINA_RUNTIME_ARCHIVE="$<TARGET_FILE:kina_runtime>")
target_compile_options(kina_embedded_runtime PRIVATE -Wno-c23-extensions)
set_source_files_properties(embedded/Runtime.cpp PROPERTIES
                            OBJECT_DEPENDS ${PROJECT_BINARY_DIR}/runtime/libkina_runtime.a)
set_target_properties(kina_embedded_runtime PROPERTIES CXX_COMPILER_LAUNCHER "")

find_library(KINA_LLD_ELF lldELF HINTS ${KINA_LLVM_PREFIX}/lib REQUIRED)
find_library(KINA_LLD_COMMON lldCommon HINTS ${KINA_LLVM_PREFIX}/lib REQUIRED)

kina_library(kina_driver USES kina_autodiff kina_codegen_cpu kina_import kina_interp kina_lang
             kina_optimize)
target_link_libraries(kina_driver PRIVATE kina_embedded_runtime ${KINA_LLD_ELF} ${KINA_LLD_COMMON}
                      z zstd)
# The cache tells builds of the compiler apart by it.
target_link_options(kina_driver INTERFACE LINKER:--build-id)

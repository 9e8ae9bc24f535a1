# Apart from the rest, so that only this file waits for the runtime, and no compiler cache can keep
# an old runtime in it.
add_library(kina_embedded_runtime STATIC embedded/Runtime.cpp)
target_include_directories(kina_embedded_runtime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(kina_embedded_runtime PRIVATE -Wno-c23-extensions)
target_compile_definitions(kina_embedded_runtime PRIVATE
                           KINA_ELEMENTS_HEADER="${PROJECT_SOURCE_DIR}/runtime/include/kina/elements.h"
                           KINA_ABI_HEADER="${PROJECT_SOURCE_DIR}/runtime/include/kina/abi.h")
foreach(runtime kina_runtime kina_cross_runtime)
  if(TARGET ${runtime})
    add_dependencies(kina_embedded_runtime ${runtime})
    set_property(SOURCE embedded/Runtime.cpp APPEND PROPERTY OBJECT_DEPENDS ${${runtime}_FILES})
    string(TOUPPER ${runtime} prefix)
    set(parts ARCHIVE LIBC LIBM)
    foreach(part file IN ZIP_LISTS parts ${runtime}_FILES)
      target_compile_definitions(kina_embedded_runtime PRIVATE ${prefix}_${part}="${file}")
    endforeach()
  endif()
endforeach()
set_target_properties(kina_embedded_runtime PROPERTIES CXX_COMPILER_LAUNCHER "")

find_library(KINA_LLD_ELF lldELF HINTS ${KINA_LLVM_PREFIX}/lib REQUIRED)
find_library(KINA_LLD_COMMON lldCommon HINTS ${KINA_LLVM_PREFIX}/lib REQUIRED)

kina_library(kina_driver USES kina_autodiff kina_codegen_host kina_codegen_offload kina_core_build
             kina_export_tosa kina_import kina_interp kina_lang kina_optimize)
target_link_libraries(kina_driver PRIVATE kina_embedded_runtime ${KINA_LLD_ELF} ${KINA_LLD_COMMON})
# The cache tells builds of the compiler apart by it.
target_link_options(kina_driver INTERFACE LINKER:--build-id)

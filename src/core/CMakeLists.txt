file(GLOB definitions CONFIGURE_DEPENDS *.td)
set(generated)
macro(generate source prefix)
  foreach(part IN ITEMS ${ARGN})
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${prefix}-${part}.inc)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${KINA_TABLEGEN} -gen-${part} --write-if-changed -I${KINA_LLVM_PREFIX}/include
              -I${PROJECT_SOURCE_DIR}/src ${source} -o ${output}
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      DEPENDS ${definitions})
    list(APPEND generated ${output})
  endforeach()
endmacro()
generate(Ops.td kina op-decls op-defs dialect-decls dialect-defs attrdef-decls attrdef-defs)
# Few files need these, so they have headers of their own.
generate(CallbackOps.td callback op-decls op-defs)
generate(CollectiveOps.td collective op-decls op-defs)
generate(DeviceOps.td device op-decls op-defs)
generate(WeightOps.td weight op-decls op-defs)
add_custom_target(kina_core_generated DEPENDS ${generated})

kina_library(kina_core USES kina_support)
add_dependencies(kina_core kina_core_generated)

add_subdirectory(build)

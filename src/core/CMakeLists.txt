file(GLOB definitions CONFIGURE_DEPENDS *.td)
set(generated)
foreach(part IN ITEMS op-decls op-defs dialect-decls dialect-defs attrdef-decls attrdef-defs)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/kina-${part}.inc)
  add_custom_command(
    OUTPUT ${output}
    COMMAND mlir-tblgen -gen-${part} --write-if-changed -I${KINA_LLVM_PREFIX}/include
            -I${PROJECT_SOURCE_DIR}/src Ops.td -o ${output}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${definitions})
  list(APPEND generated ${output})
endforeach()
add_custom_target(kina_core_generated DEPENDS ${generated})

kina_library(kina_core USES kina_support)
add_dependencies(kina_core kina_core_generated)

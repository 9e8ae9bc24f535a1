# What `cmake --install` installs, and the self-contained command that goes in the Python package.
include(GNUInstallDirs)

add_library(kina_headers INTERFACE)
target_include_directories(kina_headers INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(kina_headers PROPERTIES EXPORT_NAME headers)
set_target_properties(kina PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS kina kina_headers EXPORT kina)
install(EXPORT kina NAMESPACE Kina:: FILE KinaConfig.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Kina)
install(FILES runtime/include/kina/abi.h runtime/include/kina/elements.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kina)
install(FILES LICENSE README.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# lld refers to every back end of LLVM and to Polly, for link-time optimisation that Kina never
# asks for. Leaving them out takes the command from 155 MB to 90.
set(stubs "void _Z18getPollyPluginInfov(void) { __builtin_trap(); }\n")
foreach(target IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT target MATCHES "^(X86|AArch64|NVPTX)$")
    foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
      string(APPEND stubs "void LLVMInitialize${target}${part}(void) {}\n")
    endforeach()
  endif()
endforeach()
file(CONFIGURE OUTPUT omitted_targets.c CONTENT "${stubs}")

# By path, because the imported targets would bring in the shared libraries.
file(GLOB archives ${KINA_LLVM_PREFIX}/lib/libMLIR*.a ${KINA_LLVM_PREFIX}/lib/libLLVM*.a)
set(c_sources ${PROJECT_BINARY_DIR}/omitted_targets.c cmake/OlderGlibc.c)
add_executable(kina-static EXCLUDE_FROM_ALL
               src/cli/main/Main.cpp ${c_sources})
set_target_properties(kina-static PROPERTIES KINA_IS_STATIC ON)
set_source_files_properties(${c_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
target_compile_definitions(kina-static PRIVATE $<TARGET_PROPERTY:kina,COMPILE_DEFINITIONS>)
target_precompile_headers(kina-static REUSE_FROM kina_pch)
target_link_libraries(kina-static PRIVATE kina_cli kina_host_runtime ${archives})
# libgcc stays shared, as manylinux allows: Debian's archive of it needs glibc 2.35.
target_link_options(kina-static PRIVATE -s -static-libstdc++ LINKER:--gc-sections
                    LINKER:--as-needed)

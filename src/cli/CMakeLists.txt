kina_library(kina_cli USES kina_driver kina_format kina_lsp)
target_link_libraries(kina_cli PRIVATE kina_host_runtime)

add_executable(kina main/Main.cpp)
target_link_libraries(kina PRIVATE kina_cli kina_host_runtime)
target_compile_definitions(kina PRIVATE KINA_VERSION="${PROJECT_VERSION}")
target_precompile_headers(kina REUSE_FROM kina_pch)

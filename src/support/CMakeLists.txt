kina_library(kina_support)
target_include_directories(kina_support PRIVATE ${PROJECT_SOURCE_DIR}/runtime)

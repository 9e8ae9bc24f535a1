kina_library(kina_interp USES kina_core)
target_link_libraries(kina_interp PRIVATE kina_runtime)

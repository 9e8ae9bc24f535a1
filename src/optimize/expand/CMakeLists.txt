kina_library(kina_expand USES kina_core)

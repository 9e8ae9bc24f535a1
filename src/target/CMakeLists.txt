kina_library(kina_target USES kina_support)

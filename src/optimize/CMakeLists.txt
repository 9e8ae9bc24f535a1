kina_library(kina_optimize USES kina_core kina_expand kina_target)

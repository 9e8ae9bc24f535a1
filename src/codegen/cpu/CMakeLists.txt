kina_library(kina_codegen_cpu USES kina_plan kina_target)

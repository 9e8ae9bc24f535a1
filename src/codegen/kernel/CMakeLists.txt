kina_library(kina_codegen_kernel FOLDERS math gpu USES kina_plan kina_target)

kina_library(kina_import_common USES kina_core)

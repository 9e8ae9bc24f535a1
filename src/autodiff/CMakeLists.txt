kina_library(kina_autodiff USES kina_core)

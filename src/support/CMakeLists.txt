kina_library(kina_support)

kina_library(kina_format USES kina_lang)

kina_library(kina_lsp USES kina_driver kina_format kina_lang)

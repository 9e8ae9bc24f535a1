kina_library(kina_interp USES kina_core)

kina_library(kina_import_torch USES kina_import_common)
file(GLOB parts CONFIGURE_DEPENDS decompose/*.cpp lower/*.cpp)
target_sources(kina_import_torch PRIVATE ${parts})

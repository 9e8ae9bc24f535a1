# KINA_SANITIZE builds the compiler with AddressSanitizer and UndefinedBehaviorSanitizer, and adds
# the fuzzers. The packaged LLVM and MLIR, and the code that Kina generates, are not instrumented.
option(KINA_SANITIZE "Build with ASan and UBSan, and build the fuzzers" OFF)
if(NOT KINA_SANITIZE)
  return()
endif()

# Checks that are calls rather than inline code take a third off the build.
add_compile_options(-fsanitize=address,undefined -fno-sanitize=vptr,function
                    -fno-sanitize-recover=all -fsanitize-address-outline-instrumentation
                    -fno-omit-frame-pointer -gline-tables-only)
add_link_options(-fsanitize=address,undefined)

add_library(kina_sanitizer_options OBJECT ${CMAKE_CURRENT_LIST_DIR}/SanitizerOptions.c)
set_target_properties(kina_sanitizer_options PROPERTIES POSITION_INDEPENDENT_CODE ON)
link_libraries($<TARGET_OBJECTS:kina_sanitizer_options>)

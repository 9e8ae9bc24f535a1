# The code that goes inside every compiled library. It may use libc and libm and nothing else. Each
# source is one member of the archive, so a library gets only the parts that it calls.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(kina_runtime STATIC ${sources})
target_include_directories(kina_runtime PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} include)
target_compile_options(kina_runtime PRIVATE
                       -O2 -fPIC -fvisibility=hidden -nostdinc++ -fno-exceptions -fno-rtti
                       -fno-stack-protector -fno-sanitize=all
                       -ffunction-sections -fdata-sections)

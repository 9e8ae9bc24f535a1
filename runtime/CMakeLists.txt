# The code that goes inside every compiled library. It may use libc and libm and nothing else. Each
# source is one member of the archive, so a library gets only the parts that it calls.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

# Builds the archive `name` for an architecture, and stubs of the C library in `libc_folder` to link
# it against. `<name>_FILES` lists the archive, libc and libm.
function(kina_add_runtime name architecture libc_folder)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} include)
  target_compile_options(${name} PRIVATE
                         -O2 -fPIC -fvisibility=hidden -nostdinc++ -fno-exceptions -fno-rtti
                         -fno-stack-protector -fno-sanitize=all -g0
                         -ffunction-sections -fdata-sections)
  if(architecture STREQUAL aarch64)
    target_compile_options(${name} PRIVATE -mno-outline-atomics) # Those are in libgcc.
  endif()

  set(files ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.a)
  foreach(library libc.so.6 libm.so.6)
    set(stub ${CMAKE_CURRENT_BINARY_DIR}/${architecture}/${library})
    add_custom_command(OUTPUT ${stub}
                       COMMAND ${CMAKE_COMMAND} -DLIBRARY=${libc_folder}/${library} -DSTUB=${stub}
                               -DTRIPLE=${architecture}-linux-gnu -DCLANG=${CMAKE_C_COMPILER}
                               -DNM=${KINA_LLVM_PREFIX}/bin/llvm-nm
                               -P ${PROJECT_SOURCE_DIR}/cmake/MakeStub.cmake
                       DEPENDS ${PROJECT_SOURCE_DIR}/cmake/MakeStub.cmake ${libc_folder}/${library})
    list(APPEND files ${stub})
    target_sources(${name} PRIVATE ${stub})
    set_source_files_properties(${stub} PROPERTIES HEADER_FILE_ONLY ON)
  endforeach()
  set(${name}_FILES ${files} PARENT_SCOPE)
endfunction()

execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libc.so.6
                OUTPUT_VARIABLE libc OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET libc PARENT_PATH libc_folder)
kina_add_runtime(kina_runtime ${CMAKE_SYSTEM_PROCESSOR} ${libc_folder})

# The copy that the compiler and the tests call themselves, which sanitizers can watch.
if(KINA_SANITIZE)
  add_library(kina_host_runtime STATIC ${sources})
  target_include_directories(kina_host_runtime PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} include)
  target_compile_options(kina_host_runtime PRIVATE -nostdinc++ -fno-exceptions -fno-rtti)
else()
  add_library(kina_host_runtime ALIAS kina_runtime)
endif()

# For --triple, where the other architecture's C library is installed.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(other x86_64)
else()
  set(other aarch64)
endif()
set(conda_sysroot ${KINA_LLVM_PREFIX}/${other}-conda-linux-gnu/sysroot)
find_path(KINA_CROSS_LIBC include/stdio.h PATHS ${conda_sysroot}/usr /usr/${other}-linux-gnu
          NO_DEFAULT_PATH DOC "The folder with include/ of the other architecture's C library")
if(KINA_CROSS_LIBC)
  find_path(cross_libc_folder libc.so.6 PATHS ${KINA_CROSS_LIBC} PATH_SUFFIXES lib ../lib64
            NO_DEFAULT_PATH NO_CACHE REQUIRED)
  kina_add_runtime(kina_cross_runtime ${other} ${cross_libc_folder})
  target_compile_options(kina_cross_runtime PRIVATE --target=${other}-linux-gnu)
  target_include_directories(kina_cross_runtime SYSTEM PRIVATE ${KINA_CROSS_LIBC}/include)
  if(EXISTS ${conda_sysroot})
    # For Vulkan's headers, which conda's clang finds by itself only for its own architecture.
    target_compile_options(kina_cross_runtime PRIVATE -idirafter${KINA_LLVM_PREFIX}/include)
  endif()
  set_target_properties(kina_cross_runtime PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
else()
  message(STATUS "No C library for ${other} was found, so Kina will not link libraries for it")
endif()
return(PROPAGATE kina_runtime_FILES kina_cross_runtime_FILES)

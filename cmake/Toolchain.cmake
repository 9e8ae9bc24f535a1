# Finds MLIR 22 and sets the flags that every target shares.

find_program(KINA_LLVM_CONFIG llvm-config-22 REQUIRED)
execute_process(COMMAND ${KINA_LLVM_CONFIG} --prefix
                OUTPUT_VARIABLE KINA_LLVM_PREFIX OUTPUT_STRIP_TRAILING_WHITESPACE)
list(PREPEND CMAKE_PREFIX_PATH ${KINA_LLVM_PREFIX})
find_package(LLVM 22.1 REQUIRED CONFIG)
# Of MLIR, Kina needs only the headers, the archives and this program.
set(KINA_TABLEGEN ${KINA_LLVM_PREFIX}/bin/mlir-tblgen)
if(NOT EXISTS ${KINA_TABLEGEN} OR NOT EXISTS ${KINA_LLVM_PREFIX}/lib/libMLIRIR.a)
  message(FATAL_ERROR "${KINA_LLVM_PREFIX} has LLVM but not MLIR. Run scripts/setup.sh, or set "
                      "KINA_TOOLCHAIN=conda to take both from conda-forge.")
endif()
foreach(header protozero/pbf_reader.hpp xxhash.h)
  unset(folder)
  find_path(folder ${header} NO_CACHE)
  if(NOT folder)
    message(FATAL_ERROR "${header} is not installed. Run scripts/setup.sh, or on Debian install "
                        "libprotozero-dev and libxxhash-dev.")
  endif()
endforeach()

# Assertions stay on: the packaged libraries have none, so the ones in their headers are the only
# guard against a wrong cast. -O1 builds a third faster than -O2, and the hot code is in libLLVM.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_link_options(-fuse-ld=lld)
if(EXISTS ${KINA_LLVM_PREFIX}/conda-meta)
  # The older kind of search path also serves compiled libraries, which so find conda's OpenBLAS.
  add_link_options(LINKER:--disable-new-dtags)
endif()

find_program(KINA_CCACHE ccache)
if(KINA_CCACHE)
  # Without the sloppiness ccache stores nothing that uses a precompiled header. The base directory
  # and the external checksum let checkouts share results.
  set(CMAKE_CXX_COMPILER_LAUNCHER env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_PCH_EXTSUM=1 CCACHE_DEPEND=1 ${KINA_CCACHE})
  # CMake also names the header itself, by an absolute path that ccache would hash.
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
endif()

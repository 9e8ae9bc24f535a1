# kina_library(NAME [USES library...]) builds the current folder's sources as one library.

add_library(kina_settings INTERFACE)
target_include_directories(kina_settings INTERFACE
                           ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/runtime/include)
target_include_directories(kina_settings SYSTEM INTERFACE
                           ${LLVM_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/src)
target_compile_options(kina_settings INTERFACE
                       -fno-exceptions "SHELL:-Xclang -fno-pch-timestamp")
# MLIR comes from its archives: the shared library has so many symbols for the loader to look up that
# a cached `kina run` would take 56 ms, not 32. An executable with the property KINA_IS_STATIC names
# all the archives itself.
file(GLOB mlir_archives ${KINA_LLVM_PREFIX}/lib/libMLIR*.a)
set(is_static $<BOOL:$<TARGET_PROPERTY:KINA_IS_STATIC>>)
target_link_libraries(kina_settings INTERFACE
                      "$<IF:${is_static},-l:libz.a;-l:libzstd.a,${mlir_archives};LLVM;z;zstd>")
target_link_options(kina_settings INTERFACE LINKER:--gc-sections)

# One precompiled header serves every library: it takes a file from 14 s to 2 s.
set(KINA_PRECOMPILED_HEADERS
    <llvm/ADT/MapVector.h> <llvm/ADT/SetVector.h> <llvm/ADT/StringSwitch.h> <llvm/ADT/TypeSwitch.h>
    <llvm/IR/IRBuilder.h> <llvm/IR/Module.h> <llvm/Support/FormatVariadic.h>
    <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Complex/IR/Complex.h>
    <mlir/Dialect/Func/IR/FuncOps.h> <mlir/Dialect/Linalg/IR/Linalg.h>
    <mlir/Dialect/Math/IR/Math.h> <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Tensor/IR/Tensor.h>
    <mlir/IR/IRMapping.h> <mlir/IR/Matchers.h> <mlir/IR/PatternMatch.h> <mlir/Pass/Pass.h>
    <mlir/Pass/PassManager.h> <mlir/Transforms/GreedyPatternRewriteDriver.h>)
add_library(kina_pch OBJECT ${PROJECT_SOURCE_DIR}/cmake/Precompiled.cpp)
target_link_libraries(kina_pch PRIVATE kina_settings)
target_precompile_headers(kina_pch PRIVATE ${KINA_PRECOMPILED_HEADERS})
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CMakeFiles/kina_pch.dir/cmake_pch.hxx.pch.sum
     CONTENT "${LLVM_PACKAGE_VERSION} ${KINA_PRECOMPILED_HEADERS}")

function(kina_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;USES")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  foreach(folder ${arg_FOLDERS})
    file(GLOB more CONFIGURE_DEPENDS ${folder}/*.cpp)
    list(APPEND sources ${more})
  endforeach()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC kina_settings ${arg_USES})
  target_precompile_headers(${name} REUSE_FROM kina_pch)
endfunction()

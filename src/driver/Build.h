// From a source to a library's bytes, by way of the cache.
#pragma once

#include "driver/Cache.h"

namespace kina {

enum class CacheUse { ReadAndWrite, Bypass };

/// A hit neither parses the source nor starts MLIR.
llvm::Expected<CompiledProgram> buildProgram(llvm::MemoryBufferRef source,
                                             const CompileOptions &options,
                                             const CompilerSettings &settings, CacheUse cacheUse);

} // namespace kina

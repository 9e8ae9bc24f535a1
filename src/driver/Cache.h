// Keeps compiled libraries on disk, so that a program is compiled once.
#pragma once

#include "driver/Options.h"
#include "support/Mlir.h"
#include "target/CpuTarget.h"

#include "llvm/Support/MemoryBufferRef.h"

namespace kina {

/// All that a run needs of a compilation.
struct CompiledProgram {
  std::string library;
  /// Where the entry is declared.
  std::string entryPlace;
  std::string warnings;
};

/// The place in the cache for one source, compiled one way by this build of Kina. It holds nothing
/// when `KINA_CACHE=off`. Any number of processes may use it at once.
class CacheSlot {
public:
  /// The arguments must outlive it.
  CacheSlot(llvm::MemoryBufferRef source, const CompileOptions &options,
            ArrayRef<CpuTarget> targets);

  /// Nothing if the slot is empty, damaged or not this user's alone, or an import has changed.
  std::optional<CompiledProgram> read() const;
  /// A failure costs only time, and so deserves no more than a warning.
  llvm::Error write(const CompiledProgram &program, ArrayRef<llvm::MemoryBufferRef> imports) const;

private:
  std::string path() const;

  llvm::MemoryBufferRef source;
  const CompileOptions &options;
  ArrayRef<CpuTarget> targets;
  std::string folder;
  std::string key;
};

} // namespace kina

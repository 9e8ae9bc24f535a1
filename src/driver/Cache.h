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

/// The place in the cache for one source, compiled one way by this build of Kina. A cache that
/// cannot be read or written only costs time, so nothing here fails.
class CacheSlot {
public:
  /// Nothing when `KINA_CACHE=off`, or when the folder is not this user's alone.
  static std::optional<CacheSlot> find(llvm::MemoryBufferRef source, const CompileOptions &options,
                                       const CpuTarget &target);

  /// Nothing if the slot is empty or damaged, or an imported file has changed.
  std::optional<CompiledProgram> read() const;
  void write(const CompiledProgram &program, ArrayRef<llvm::MemoryBufferRef> imports) const;

private:
  std::string folder;
  std::string path;
};

} // namespace kina

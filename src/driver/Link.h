// Joins generated code and the runtime in a library, with lld in this process.
#pragma once

#include "support/Mlir.h"
#include "target/CpuTarget.h"

namespace kina {

enum class LibraryKind : uint8_t { Shared, Static };

struct LinkOptions {
  LibraryKind kind = LibraryKind::Shared;
  /// The library's own name for `kina_query_library`. A shared library exports both names, and a
  /// static one only this, so that any number of libraries link into one program.
  std::string querySymbol;
};

/// Fails for a target whose runtime this build does not hold.
llvm::Error checkLinkable(const CpuTarget &target);

/// The object files of one processor's code.
using Objects = std::vector<std::string>;

/// Gives the bytes of a library that needs only libc and libm. Given several variants, it chooses
/// one when it is first used. `target` is that of any of them.
llvm::Expected<std::string> linkLibrary(ArrayRef<Objects> variants, const CpuTarget &target,
                                        const LinkOptions &options);

} // namespace kina

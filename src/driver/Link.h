// Joins generated code and the runtime in a shared library, with lld in this process.
#pragma once

#include "support/Mlir.h"
#include "target/CpuTarget.h"

namespace kina {

/// Fails for a target whose runtime this build does not hold.
llvm::Error checkLinkable(const CpuTarget &target);

/// Gives the bytes of a library that needs only libc and libm, and exports `kina_query_library`.
llvm::Expected<std::string> linkLibrary(ArrayRef<std::string> objects);

} // namespace kina

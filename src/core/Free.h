#pragma once

#include "llvm/ADT/StringRef.h"

namespace kina {

/// Boolean attribute on a map that gives the answer of `isFree`, whatever its body. It affects only
/// speed.
constexpr llvm::StringLiteral kFreeAttr = "kina.free";

} // namespace kina

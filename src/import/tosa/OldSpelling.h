// TOSA from before version 1.0. Upstream's parser rejects much of it, so the text's old ops are
// renamed into a dialect that takes anything, and are rebuilt as today's once they are parsed.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace kina {

/// `tosa.mul` in an old spelling is parsed as `old_tosa.mul`.
constexpr llvm::StringLiteral kOldTosaPrefix = "old_";
constexpr llvm::StringLiteral kOldTosaDialect = "old_tosa";

/// Whether `text` begins with a TOSA op's name, and that op is spelled as it no longer may be.
bool beginsWithOldTosaOp(llvm::StringRef text);

} // namespace kina

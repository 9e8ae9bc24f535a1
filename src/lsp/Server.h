// The language server.
#pragma once

#include "llvm/Support/Error.h"

namespace kina::lsp {

/// Answers an editor on standard input and output, until it says to exit.
llvm::Error serve();

} // namespace kina::lsp

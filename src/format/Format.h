// The formatter of Kina's language. It changes only the white space between tokens.
#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace kina::format {

/// Gives a file's new bytes, in the encoding and with the line ends that it has; or its syntax
/// errors. The buffer's identifier names the file in those.
llvm::Expected<std::string> formatFile(llvm::MemoryBufferRef file);

} // namespace kina::format

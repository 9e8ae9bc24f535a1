// Between Kina's places, which are bytes of UTF-8, and the protocol's, which are lines and units of
// UTF-16. LLVM's own conversions take one for the other.
#pragma once

#include "support/Mlir.h"

#include "llvm/Support/LSP/Protocol.h"
#include "llvm/Support/SourceMgr.h"

namespace kina::lsp {

namespace protocol = llvm::lsp;

/// A position past the end of its line, or of the text, is that end.
size_t offsetOf(StringRef text, protocol::Position position);
protocol::Position positionOf(StringRef text, size_t offset);
/// `span` is a part of `text`.
protocol::Range rangeOf(StringRef text, StringRef span);

/// Nothing for a buffer that is no file, such as the prelude.
std::optional<protocol::Location> locationOf(llvm::MemoryBufferRef file, StringRef span);

/// The text as the compiler wants it, with LF line ends and no byte-order mark. Every position
/// stays what it was.
std::string asSource(StringRef text);

/// The protocol allows nothing else, but an imported file may have anything in its comments.
std::string asUtf8(StringRef text);

} // namespace kina::lsp

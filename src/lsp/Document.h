// A file that the editor has open, and what the server can say about it. Each answer evaluates the
// text afresh, so none is ever about an older one.
#pragma once

#include "lsp/Positions.h"

#include "llvm/Support/MemoryBuffer.h"

namespace kina::lang {
struct Inspection;
} // namespace kina::lang

namespace kina::lsp {

struct Document {
  protocol::URIForFile uri;
  /// As the editor has it.
  std::string text;
  int64_t version = 0;
  /// Whether the errors that the editor shows may be out of date.
  bool needsCheck = true;

  /// What the compiler reads in place of the file.
  std::unique_ptr<llvm::MemoryBuffer> source() const {
    return llvm::MemoryBuffer::getMemBufferCopy(asSource(text), uri.file());
  }
};

/// The errors and warnings of `kina check`.
std::vector<protocol::Diagnostic> check(const Document &document);

/// Evaluates as much as it can, and tells `look` of it and of where `position` is in its source.
void inspectAt(const Document &document, protocol::Position position,
               function_ref<void(const lang::Inspection &, const char *cursor)> look);

std::optional<protocol::Hover> hoverAt(const Document &document, protocol::Position position);
std::optional<protocol::Location> definitionAt(const Document &document,
                                               protocol::Position position);
std::vector<protocol::CompletionItem> completionsAt(const Document &document,
                                                    protocol::Position position);

} // namespace kina::lsp

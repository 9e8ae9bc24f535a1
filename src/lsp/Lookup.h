// Finds things in an inspected file, and puts them in words.
#pragma once

#include "lang/Inspection.h"

namespace kina::lsp {

/// The token that `cursor` is in; else a name that ends there; else null.
const lang::Token *tokenAt(const lang::Inspection &seen, const char *cursor);

/// The node that a token names or is the operator of; else the smallest one around it; else null.
const lang::Node *nodeOf(const lang::Inspection &seen, const lang::Token &token);

/// What a node was found to be. Where that has no value, a name has its binder's.
lang::Refs valuesOf(const lang::Inspection &seen, const lang::Node &node);

/// The buffer that a span is a part of. The names in an imported MLIR module have none.
std::optional<llvm::MemoryBufferRef> fileOf(const lang::Inspection &seen, StringRef span);

/// The literal, clause or declaration of a function or an operation that is written in Kina.
const lang::Node *syntaxOf(lang::Ref term);

/// What follows a name that stands for `term`, such as `: F32` or ` = 12`.
std::string describeValue(lang::Ref term);

} // namespace kina::lsp

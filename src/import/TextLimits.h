#pragma once

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace kina {

/// Where MLIR text passes a limit, and which.
struct TextExcess {
  unsigned line, column;
  std::string cause;
};

/// Upstream's parser and printer recurse without a bound, so text is measured before they see it.
std::optional<TextExcess> findExcess(llvm::StringRef text);

} // namespace kina

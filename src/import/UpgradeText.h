#pragma once

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace kina {

/// Respells what MLIR 22's parser rejects in text from older and newer versions, keeping every line
/// where it is. Gives nothing when there is nothing to change.
std::optional<std::string> upgradeText(llvm::StringRef text);

} // namespace kina

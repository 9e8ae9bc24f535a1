// What `--help` prints.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace kina::cli {

/// The list of commands.
std::string overview();
bool isCommand(llvm::StringRef name);
/// A command's usage, flags and example.
std::string helpOf(llvm::StringRef command);

} // namespace kina::cli

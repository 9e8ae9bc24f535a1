// The line on a terminal that says what a long command is doing. It shows after a second without
// other output, and is wiped before there is any. Without a terminal, all of this does nothing.
#pragma once

#include "llvm/ADT/Twine.h"

namespace kina::cli {

/// Whether standard error is a terminal that understands escape sequences.
bool hasCapableTerminal();

/// Starts the clock. From here on, what goes to `stdout` makes way for itself.
void enableProgress();
void showProgress(const llvm::Twine &activity);
/// Wipes the line for good. Safe in a signal handler.
void endProgress();

/// Writes to standard output or error, in place of the line.
bool writeOverProgress(int descriptor, llvm::StringRef text);

} // namespace kina::cli

// What the command says on standard error, and the status that it ends with.
#pragma once

#include "llvm/Support/Error.h"

namespace kina::cli {

enum ExitStatus : int { kSuccess = 0, kDiagnosedError = 1, kUsageError = 2, kInternalError = 70 };

/// A command line that makes no sense, as opposed to a bad program, value or file.
class UsageError : public llvm::ErrorInfo<UsageError, llvm::StringError> {
public:
  static char ID;
  explicit UsageError(const llvm::Twine &message)
      : ErrorInfo(message, llvm::inconvertibleErrorCode()) {}
};

/// On a terminal, unless NO_COLOR is set.
bool usesColour();

/// Prints whole lines of warnings and notes. The ranks of a job all have the same, so only the
/// first does.
void warn(const llvm::Twine &lines);

/// Ends a command: flushes its output, and prints its error if it has one.
ExitStatus report(llvm::Error error, llvm::StringRef command);

/// Ends the process at once. Safe in a signal handler, and without memory.
[[noreturn]] void abandon(ExitStatus status, const char *cause, void (*lastWords)() = nullptr);

} // namespace kina::cli

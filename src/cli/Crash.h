#pragma once

namespace kina::cli {

enum ExitStatus : int { kSuccess = 0, kDiagnosedError = 1, kUsageError = 2, kInternalError = 70 };

/// What to say with every internal error.
constexpr char kInternalErrorNote[] =
    "kina: internal error; this is a bug in Kina, please report it with the program and command\n";

/// Turns a crash, a failed assertion or one of LLVM's fatal errors into a short message and exit
/// status 70. `KINA_BACKTRACE=1` adds the stack.
void installCrashHandlers();

} // namespace kina::cli

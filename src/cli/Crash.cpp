#include "cli/Crash.h"

#include "cli/Messages.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <cstring>

namespace kina::cli {

static void printBacktrace() {
  if (getenv("KINA_BACKTRACE"))
    llvm::sys::PrintStackTrace(llvm::errs());
}

[[noreturn]] static void endWithInternalError(const char *cause) {
  abandon(kInternalError, cause, printBacktrace);
}

/// Kina's own reasons say what the memory was for. LLVM's say nothing.
[[noreturn]] static void endForLackOfMemory(const char *reason) {
  abandon(kDiagnosedError, strstr(reason, "memory") ? reason : "out of memory");
}

void installCrashHandlers() {
  // A stack of its own lets the handler report an overflow of the usual one.
  static char handlerStack[1 << 18];
  stack_t stack{.ss_sp = handlerStack, .ss_flags = 0, .ss_size = sizeof(handlerStack)};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = [](int signal) { endWithInternalError(sigdescr_np(signal)); };
  action.sa_flags = SA_ONSTACK;
  for (int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP})
    sigaction(signal, &action, nullptr);

  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { endWithInternalError(reason); });
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *reason, bool) { endForLackOfMemory(reason); });
  std::set_new_handler([] { endForLackOfMemory(""); });
}

} // namespace kina::cli

#include "cli/Crash.h"

#include "cli/Messages.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <cstring>
#include <sys/resource.h>

namespace kina::cli {

static void printBacktrace() {
  if (getenv("KINA_BACKTRACE"))
    llvm::sys::PrintStackTrace(llvm::errs());
}

[[noreturn]] static void endWithInternalError(const char *cause) {
  abandon(kInternalError, cause, printBacktrace);
}

[[noreturn]] static void endForLackOfMemory() { abandon(kDiagnosedError, "out of memory"); }

/// Parsers and passes recurse on the nesting of their input.
static void enlargeStack() {
  // The kernel leaves at least 128 MiB free below the main thread's stack.
  constexpr rlim_t kStackBytes = rlim_t(120) << 20;
  rlimit limit{};
  if (getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur < kStackBytes) {
    limit.rlim_cur = std::min(kStackBytes, limit.rlim_max);
    setrlimit(RLIMIT_STACK, &limit);
  }
}

void installCrashHandlers() {
  enlargeStack();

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
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { endForLackOfMemory(); });
  std::set_new_handler(endForLackOfMemory);
}

} // namespace kina::cli

#include "cli/Process.h"

#include "cli/Progress.h"

#include <algorithm>
#include <csignal>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utility>

namespace kina::cli {

static pthread_t mainThread;

static void endBySignal(int number) {
  // The main thread blocks signals while a file of its has a temporary name. They then come to any
  // thread that does not, such as one of MPI's or LAPACK's.
  if (!pthread_equal(pthread_self(), mainThread)) {
    pthread_kill(mainThread, number);
    return;
  }
  endProgress();
  // A shell stops its own loop only for a command that the signal itself ended.
  signal(number, SIG_DFL);
  raise(number);
  // The first process of a container survives that.
  constexpr int kSignalledStatus = 128;
  _exit(kSignalledStatus + number);
}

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

void prepareProcess() {
  enlargeStack();

  // Opened the wrong way round, they fail as closed ones do.
  for (int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);

  signal(SIGXFSZ, SIG_IGN);
  mainThread = pthread_self();
  struct sigaction action{}, inherited{};
  action.sa_handler = endBySignal;
  action.sa_flags = SA_NODEFER | SA_RESTART;
  for (int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM})
    if (sigaction(number, nullptr, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
      sigaction(number, &action, nullptr);
}

SilencedOutput::SilencedOutput() : original(stdout) {
  if (FILE *sink = fopen("/dev/null", "we"))
    stdout = sink;
}

SilencedOutput::~SilencedOutput() {
  if (stdout != original)
    fclose(std::exchange(stdout, original));
}

} // namespace kina::cli

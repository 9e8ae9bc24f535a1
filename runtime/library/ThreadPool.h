// Shares a kernel's tasks among threads.
#pragma once

#include "kina/generated.h"

#include <stddef.h>

namespace kina::rt {

/// Each thread gets the same contiguous share of the tasks on every call, so that the weights it
/// reads stay in its own cache. It takes its share from the front, in shrinking chunks, and then
/// takes from the back of the others', so that a slow or absent thread does not stall the kernel.
class ThreadPool {
public:
  /// Starts as many of `threads - 1` workers as the system allows. Null if out of memory.
  static ThreadPool *create(int threads, char *callerScratch, size_t scratchBytes);
  void destroy();

  /// Returns once all of the tasks [0, count) are done. The caller works too.
  void run(kina_kernel kernel, const void *captures, int64_t count);

private:
  struct Member;
  /// Two lines, because processors fetch them in pairs.
  static constexpr size_t kCacheLine = 128;

  static void *workerMain(void *member);
  bool waitForShare(Member &worker);
  uint64_t steal(Member &thief);
  void awaitWorkers();

  Member *members = nullptr;
  int memberCount = 0;
  size_t scratchBytes = 0;
  /// Workers do not survive a fork.
  int processId = 0;
  bool isStopping = false;
  /// The units of work that workers have finished, and have taken, since the pool began.
  alignas(kCacheLine) uint64_t finishedUnits = 0;
  alignas(kCacheLine) uint64_t takenUnits = 0;
};

} // namespace kina::rt

#include "OpenMp.h"

#include <atomic>
#include <pthread.h>

namespace kina::python {
namespace {

using Parallel = void(void (*work)(void *), void *data, unsigned threads, unsigned flags);

/// In a child, OpenMP would wait for ever for its parent's threads.
bool hasForked = false;

struct Tasks {
  static void work(void *data) {
    auto &tasks = *static_cast<Tasks *>(data);
    for (int32_t index = tasks.next++; index < tasks.count; index = tasks.next++)
      tasks.task(tasks.state, index);
  }

  void (*task)(void *state, int32_t index);
  void *state;
  int32_t count;
  std::atomic<int32_t> next = 0;
};

void run(void *parallel, void (*task)(void *, int32_t), void *state, int32_t count) {
  Tasks tasks{task, state, count};
  if (hasForked)
    return Tasks::work(&tasks);
  // The usual team, whatever the count: for a smaller one OpenMP would end the other threads.
  reinterpret_cast<Parallel *>(parallel)(Tasks::work, &tasks, /*threads=*/0, /*flags=*/0);
}

[[maybe_unused]] const int watchesForks =
    pthread_atfork(nullptr, nullptr, [] { hasForked = true; });

} // namespace

kina_thread_pool openMpPool(uintptr_t parallel) {
  return {reinterpret_cast<void *>(parallel), run};
}

} // namespace kina::python

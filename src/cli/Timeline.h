// What each thread did during some calls, for `kina bench --trace`.
#pragma once

#include "kina/abi.h"
#include "support/Mlir.h"

#include "llvm/Support/Error.h"

#include <atomic>

namespace kina::cli {

class Timeline {
public:
  /// For the context that is to be traced. Its events are dropped until `recordCalls`.
  kina_tracer tracer();

  /// Makes a few calls, and keeps their events.
  llvm::Error recordCalls(function_ref<llvm::Error()> call);

  /// In Chrome's trace event format. `kernels` are those of the context's profile.
  std::string toJson(StringRef program, StringRef entry,
                     ArrayRef<kina_kernel_profile> kernels) const;

private:
  struct Event {
    kina_trace_event span;
    /// The system's number for it.
    int thread;
  };

  /// It has its full size before the first call, so that recording neither allocates nor locks.
  std::vector<Event> events;
  /// Those that did not fit are counted too.
  std::atomic<size_t> eventCount = 0;
  std::vector<kina_trace_event> calls;
};

} // namespace kina::cli

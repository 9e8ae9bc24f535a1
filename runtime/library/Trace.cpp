// Tells a tracer which thread ran which tasks. The threads are handed a kernel that wraps the real
// one, so they know nothing of tracing, and a library that is not profiled links none of this.
#include "base/Clock.h"
#include "library/Context.h"

namespace kina::rt {
namespace {

struct TracedKernel {
  static void run(const void *state, int64_t begin, int64_t end, char *scratch) {
    const auto &self = *static_cast<const TracedKernel *>(state);
    int64_t start = nanoseconds();
    self.kernel(self.captures, begin, end, scratch);
    kina_trace_event event{self.number, start, nanoseconds(), begin, end - begin};
    self.tracer.record(self.tracer.user, &event);
  }

  template <typename Share>
  auto shareWith(Share share, kina_context *context, int64_t count) const {
    return tracer.record ? share(context, run, this, count)
                         : share(context, kernel, captures, count);
  }

  kina_tracer tracer;
  kina_kernel kernel;
  const void *captures;
  int64_t number;
};

} // namespace
} // namespace kina::rt

void kina_rt_parallel_traced(kina_context *context, kina_kernel kernel, const void *captures,
                             int64_t count, int64_t number) {
  kina::rt::TracedKernel traced{context->options.tracer, kernel, captures, number};
  traced.shareWith(kina_rt_parallel, context, count);
}

int32_t kina_rt_share_loop_traced(kina_context *context, kina_kernel body, const void *captures,
                                  int64_t count, int64_t number) {
  kina::rt::TracedKernel traced{context->options.tracer, body, captures, number};
  return traced.shareWith(kina_rt_share_loop, context, count);
}

#include "base/Clock.h"
#include "library/Context.h"

int64_t kina_rt_clock() { return kina::rt::nanoseconds(); }

void kina_rt_record(kina_context *context, int64_t kernel, int64_t start) {
  kina_kernel_profile &profile = context->kernels[kernel];
  profile.runs += 1;
  profile.nanoseconds += kina::rt::nanoseconds() - start;
}

// Reading the clock around each run of a tiny kernel would take longer than the program does. Such
// a kernel is timed once in this many runs: a prime, which few loops keep step with.
constexpr int64_t kRunsPerSample = 61, kTinyNanoseconds = 1000;

static bool isSampled(const kina_kernel_profile &profile) {
  return profile.runs >= kRunsPerSample && profile.nanoseconds < profile.runs * kTinyNanoseconds;
}

int64_t kina_rt_begin_sample(kina_context *context, int64_t kernel) {
  if (context->options.tracer.record)
    return kina::rt::nanoseconds();
  const kina_kernel_profile &profile = context->kernels[kernel];
  if (isSampled(profile) && profile.runs % kRunsPerSample != 0)
    return 0;
  // The time between two readings is the clock's own, and not the kernel's.
  int64_t first = kina::rt::nanoseconds(), second = kina::rt::nanoseconds();
  return second + (second - first);
}

void kina_rt_end_sample(kina_context *context, int64_t kernel, int64_t start) {
  kina_kernel_profile &profile = context->kernels[kernel];
  int64_t elapsed = start ? kina::rt::nanoseconds() - start : 0;
  if (const kina_tracer &tracer = context->options.tracer; tracer.record) {
    kina_trace_event event{kernel, start, start + elapsed, 0, 0};
    tracer.record(tracer.user, &event);
    profile.nanoseconds += elapsed;
  } else if (elapsed > 0) {
    // A sample that long met an interrupt, which the runs that it stands for did not.
    profile.nanoseconds +=
        isSampled(profile) && elapsed < 4 * kTinyNanoseconds ? elapsed * kRunsPerSample : elapsed;
  }
  profile.runs += 1;
}

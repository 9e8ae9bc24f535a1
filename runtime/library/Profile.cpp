#include "base/Clock.h"
#include "library/Context.h"

int64_t kina_rt_clock() { return kina::rt::nanoseconds(); }

void kina_rt_record(kina_context *context, int64_t kernel, int64_t start) {
  kina_kernel_profile &profile = context->kernels[kernel];
  profile.runs += 1;
  profile.nanoseconds += kina::rt::nanoseconds() - start;
}

// Failures and their messages.
#include "library/Context.h"

#include <inttypes.h>
#include <stdlib.h>

namespace kina::rt {

kina_status fail(kina_context *context, kina_status status, const char *message) {
  int32_t none = KINA_OK;
  if (__atomic_compare_exchange_n(&context->status, &none, status, /*weak=*/false, __ATOMIC_RELAXED,
                                  __ATOMIC_RELAXED)) {
    context->error.clear();
    context->error.add("%s", message);
  }
  return status;
}

kina_status failToAllocate(kina_context *context, int64_t bytes) {
  Message message;
  message.add("cannot allocate %" PRId64 " bytes", bytes);
  return fail(context, KINA_OUT_OF_MEMORY, message.text());
}

} // namespace kina::rt

using namespace kina::rt;

const char *kina_rt_error_message(const kina_context *context) {
  return context ? context->error.text() : "there is no context, or was no memory for one";
}

int32_t kina_rt_fail(kina_context *context, const char *message, const int64_t *values,
                     int64_t valueCount) {
  Message text;
  while (*message) {
    if (message[0] == '{' && message[1] >= '0' && message[1] <= '9') {
      char *end = nullptr;
      long position = strtol(message + 1, &end, 10);
      if (*end == '}' && position < valueCount) {
        text.add("%" PRId64, values[position]);
        message = end + 1;
        continue;
      }
    }
    text.add("%c", *message++);
  }
  return fail(context, KINA_CHECK_FAILED, text.text());
}

#include "formats/Text.h"
#include "services/Request.h"

using namespace kina::rt;

extern "C" int32_t kina_rt_print(kina_context *context, const char *payload,
                                 const int64_t *integers, void **tensors) {
  Request request(payload, integers, tensors);
  if (!request.isValid())
    return failForMemory(context);
  printLine(stdout, request.strings, request.tensors, request.tensorCount);
  return KINA_OK;
}

#include "formats/TensorFile.h"
#include "services/Request.h"

using namespace kina::rt;

static bool lendMemory(kina_context *context, const FileRequest &request, void **tensors,
                       size_t position) {
  char *memory = lendBlock(context, context->loans, request.tensors[position].bytes());
  tensors[position] = memory;
  request.tensors[position].data = memory;
  return memory;
}

static int32_t load(kina_context *context, const FileRequest &request, void **tensors, bool lends) {
  if (!request.isValid())
    return failForMemory(context);
  if (auto hook = context->options.io.load) {
    for (size_t i = 0; lends && i < request.tensorCount; ++i)
      if (!lendMemory(context, request, tensors, i))
        return KINA_OUT_OF_MEMORY;
    return request.delegate(context, "load", hook);
  }
  TensorFile file;
  Message cause;
  Expectations expected(request.names()[request.tensorCount]);
  if (!file.open(request.path(), cause) ||
      !file.check(expected, request.names(), request.tensorCount, cause))
    return request.fail(context, "load", cause);
  for (size_t i = 0; i < request.tensorCount; ++i) {
    StoredTensor stored;
    if (!file.find(request.names()[i], request.tensors[i], stored, cause))
      return request.fail(context, "load", cause);
    if (lends && stored.hasNativeLayout() && stored.isAligned()) {
      tensors[i] = const_cast<char *>(stored.data);
      continue;
    }
    if (lends && !lendMemory(context, request, tensors, i))
      return KINA_OUT_OF_MEMORY;
    if (!readTensor(file.input(), stored, static_cast<char *>(tensors[i]), cause))
      return request.fail(context, "load", cause);
  }
  if (!lends)
    return KINA_OK;
  Span mapping = file.input().release();
  return lendMapping(context, context->loans, mapping.data, mapping.size) ? KINA_OK
                                                                          : KINA_OUT_OF_MEMORY;
}

/// Copies into the results' memory.
extern "C" int32_t kina_rt_load(kina_context *context, const char *const *strings,
                                const int64_t *integers, void **tensors) {
  return load(context, FileRequest(strings, integers, tensors), tensors, /*lends=*/false);
}

/// Lends the results' memory: the mapped file itself, wherever its layout allows.
extern "C" int32_t kina_rt_map(kina_context *context, const char *const *strings,
                               const int64_t *integers, void **tensors) {
  return load(context, FileRequest(strings, integers, tensors), tensors, /*lends=*/true);
}

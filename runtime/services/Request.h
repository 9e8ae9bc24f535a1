// What `lowerEffects` passes to the services that print, load, save and call back.
#pragma once

#include "formats/TensorView.h"
#include "library/Context.h"

#include <stdlib.h>

namespace kina::rt {

/// The integers are the count of tensors, then each one's element type, rank and sizes.
class Request {
public:
  Request(const char *const *strings, const int64_t *integers, void **addresses)
      : strings(strings), tensorCount(*integers++),
        tensors(static_cast<TensorView *>(calloc(tensorCount + 1, sizeof(TensorView)))) {
    if (!isValid())
      return;
    for (size_t i = 0; i < tensorCount; ++i, integers += 2 + integers[1])
      tensors[i] = {kina_element_type(integers[0]), integers[1], integers + 2,
                    static_cast<const char *>(addresses[i])};
    ownIntegers = integers;
  }
  Request(const Request &) = delete;
  ~Request() { free(tensors); }

  /// False if there was no memory for it.
  bool isValid() const { return tensors; }

  const char *const *strings;
  size_t tensorCount;
  TensorView *tensors;
  /// Those that follow, which only one service knows.
  const int64_t *ownIntegers = nullptr;
};

/// The strings are the op's location, the file's path, and the tensors' names. A load's
/// `Expectations` follow.
class FileRequest : public Request {
public:
  using Request::Request;

  const char *path() const { return strings[1]; }
  const char *const *names() const { return strings + 2; }

  kina_status fail(kina_context *context, const char *verb, const Message &cause) const {
    Message message;
    message.add("%s: cannot %s '%s': %s", strings[0], verb, path(), cause.text());
    return rt::fail(context, KINA_IO_ERROR, message.text());
  }

  /// Leaves the work to the caller's `load` or `save`.
  kina_status delegate(kina_context *context, const char *verb,
                       decltype(kina_io::load) hook) const {
    size_t bytes = tensorCount * sizeof(kina_named_tensor);
    auto *named = static_cast<kina_named_tensor *>(allocate(context, bytes));
    if (!named)
      return KINA_OUT_OF_MEMORY;
    for (size_t i = 0; i < tensorCount; ++i)
      named[i] = {names()[i], const_cast<char *>(tensors[i].data), tensors[i].sizes,
                  int32_t(tensors[i].rank), tensors[i].element};
    kina_status status = hook(context->options.io.user, path(), named, int32_t(tensorCount));
    release(context, named, bytes);
    if (status == KINA_OK)
      return status;
    Message cause;
    cause.add("the caller's hook failed with status %d", int(status));
    return fail(context, verb, cause);
  }
};

inline kina_status failForMemory(kina_context *context) {
  return fail(context, KINA_OUT_OF_MEMORY, "out of memory");
}

} // namespace kina::rt

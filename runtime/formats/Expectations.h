// Checks a checkpoint against what kina/expectations.h describes.
#pragma once

#include "formats/Gguf.h"

namespace kina::rt {

class Expectations {
public:
  /// The text may be null.
  explicit Expectations(const char *text) : text(text ? text : "") {}

  /// If any key is expected, so must be each that begins with the name of the file's architecture.
  bool checkKeys(const Gguf &file, Message &error) const;
  /// Fails unless a program that takes the `count` tensors of `taken` may pass over `tensor`.
  bool checkUnread(const char *tensor, bool isInGguf, const char *const *taken, size_t count,
                   Message &error) const;

private:
  bool expectsAll() const;
  bool excuses(const char *tensor) const;

  const char *text;
};

} // namespace kina::rt

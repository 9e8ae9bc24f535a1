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
  bool mayLeaveUnread(const char *tensor, bool isInGguf) const;
  static bool refuseUnread(const char *tensor, Message &error);

private:
  const char *text;
};

} // namespace kina::rt

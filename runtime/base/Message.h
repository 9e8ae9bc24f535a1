// The cause of a failure, kept without allocating.
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

namespace kina::rt {

class Message {
public:
  /// Adds to the text, which is cut when it grows too long. Returns false, so that a function can
  /// end with `return error.add(...)`.
  __attribute__((format(printf, 2, 3))) bool add(const char *format, ...) {
    size_t length = strlen(characters);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(characters + length, sizeof(characters) - length, format, arguments);
    va_end(arguments);
    return false;
  }
  void clear() { characters[0] = '\0'; }
  const char *text() const { return characters; }

private:
  char characters[1024] = {};
};

} // namespace kina::rt

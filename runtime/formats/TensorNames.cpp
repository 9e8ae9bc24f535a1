#include "formats/TensorNames.h"

#include <string.h>

namespace kina::rt {

constexpr char kDigits[] = "0123456789";

static bool differOnlyInNumbers(const char *left, const char *right) {
  while (*left && *right) {
    size_t leftDigits = strspn(left, kDigits), rightDigits = strspn(right, kDigits);
    bool areNumbers = leftDigits && rightDigits;
    if (!areNumbers && *left != *right)
      return false;
    left += areNumbers ? leftDigits : 1;
    right += areNumbers ? rightDigits : 1;
  }
  return *left == *right;
}

static bool isLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Where the last run of letters begins. JAX's names go on after it, as in `p['bias']`.
static size_t lastWordOf(const char *name) {
  size_t start = strlen(name);
  while (start > 0 && !isLetter(name[start - 1]))
    --start;
  while (start > 0 && isLetter(name[start - 1]))
    --start;
  return start;
}

/// The length of `layers.5.` in `layers.5.q.weight`, or 0 if no part of the name is a number.
static size_t layerOf(const char *name) {
  for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
    if (size_t digits = strspn(dot + 1, kDigits); digits && dot[digits + 1] == '.')
      return dot + digits + 2 - name;
  return 0;
}

const char *findRelative(const char *unread, const char *const *taken, size_t count) {
  size_t word = lastWordOf(unread);
  bool isBias = strncmp(unread + word, "bias", 4) == 0 && !isLetter(unread[word + 4]);
  size_t layer = strcmp(unread + word, "weight") == 0 ? layerOf(unread) : 0;
  for (size_t i = 0; i < count; ++i)
    if (differOnlyInNumbers(unread, taken[i]) ||
        (isBias && strncmp(unread, taken[i], word) == 0 && lastWordOf(taken[i]) == word) ||
        (layer && strncmp(unread, taken[i], layer) == 0))
      return taken[i];
  return nullptr;
}

} // namespace kina::rt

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
  for (size_t part = 0; name[part]; ++part)
    if (size_t digits = part == 0 || name[part - 1] == '.' ? strspn(name + part, kDigits) : 0;
        digits && name[part + digits] == '.')
      return part + digits + 1;
  return 0;
}

/// Whether `name` is `other` with the word `own` in place of one `replaced`.
static bool differInWord(const char *name, const char *own, const char *other,
                         const char *replaced) {
  size_t start = 0, ownLength = strlen(own), replacedLength = strlen(replaced);
  while (name[start] && name[start] == other[start])
    ++start;
  return (start == 0 || !isLetter(name[start - 1])) && strncmp(name + start, own, ownLength) == 0 &&
         strncmp(other + start, replaced, replacedLength) == 0 &&
         !isLetter(name[start + ownLength]) &&
         strcmp(name + start + ownLength, other + start + replacedLength) == 0;
}

static bool isCounterpart(const char *unread, const char *taken) {
  constexpr const char *kPairs[][2] = {
      {"bias", "weight"}, {"biases", "weights"}, {"b", "w"},   {"b", "W"},   {"B", "W"},
      {"bq", "wq"},       {"bk", "wk"},          {"bv", "wv"}, {"bo", "wo"}, {"_reverse", ""}};
  for (const auto &[own, replaced] : kPairs)
    if (differInWord(unread, own, taken, replaced))
      return true;
  return false;
}

const char *findRelative(const char *unread, const char *const *taken, size_t count) {
  size_t word = lastWordOf(unread);
  bool isBias = strncmp(unread + word, "bias", 4) == 0 && !isLetter(unread[word + 4]);
  size_t layer = strcmp(unread + word, "weight") == 0 ? layerOf(unread) : 0;
  for (size_t i = 0; i < count; ++i)
    if (differOnlyInNumbers(unread, taken[i]) || isCounterpart(unread, taken[i]) ||
        (isBias && strncmp(unread, taken[i], word) == 0 && lastWordOf(taken[i]) == word) ||
        (layer && strncmp(unread, taken[i], layer) == 0))
      return taken[i];
  return nullptr;
}

} // namespace kina::rt

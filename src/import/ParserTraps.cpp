#include "import/ParserTraps.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <utility>

namespace kina {

using llvm::StringRef;

/// Removes space and comments, and then `token` if it is next.
static bool take(StringRef &text, StringRef token) {
  while ((text = text.ltrim()).starts_with("//"))
    text = text.substr(text.find_first_of("\r\n"));
  return text.consume_front(token);
}

/// Of `= ["a", "b", 3]`, gives `3]`. Gives nothing if there is no list, or it has only strings.
static StringRef skipListedStrings(StringRef text) {
  if (!take(text, "=") || !take(text, "["))
    return {};
  while (take(text, "\"")) {
    text = text.split('"').second;
    if (!take(text, ","))
      return {};
  }
  return text.starts_with("]") ? StringRef() : text;
}

static bool assignsIntegers(StringRef text) {
  if (!take(text, "=") || !take(text, "["))
    return false;
  if (take(text, "]"))
    return true;
  int64_t integer = 0;
  do {
    if (take(text, "]") || text.consumeInteger(/*Radix=*/0, integer))
      return false;
  } while (take(text, ","));
  return take(text, "]");
}

static bool beginsWithAlias(StringRef text) {
  return text.consume_front("#") &&
         !text.drop_while([](char c) { return llvm::isAlnum(c) || c == '_'; }).starts_with(".");
}

StringRef ParserTraps::inspect(const Word &word) {
  StringRef spelling = word.spelling, before = std::exchange(lastWord, spelling);
  uint64_t result = 0;
  if (before.starts_with("%") && spelling.starts_with("#") &&
      !spelling.drop_front().consumeInteger(10, result) && result > textSize)
    return "no op has that many results";
  if (before == "array" && word.opener == '<' && spelling == "index")
    return "an array holds integers or floats, not index";

  isInTraits = spelling == "linalg.generic" || (isInTraits && !spelling.starts_with("%"));
  if (spelling.trim('"') == "iterator_types" && (isInTraits || word.isInAlias)) {
    // An alias may also serve the generic form, in which they are #linalg.iterator_type.
    StringRef other = skipListedStrings(word.textAfter);
    if (!other.empty() && !(isInTraits ? beginsWithAlias(other) : other.starts_with("#")))
      return R"(iterator types are strings here: "parallel" or "reduction")";
  }

  awaitsDimensions |=
      llvm::is_contained({"linalg.reduce", "linalg.broadcast", "linalg.transpose"}, spelling);
  if ((spelling == "dimensions" || spelling == "permutation") &&
      std::exchange(awaitsDimensions, false) && !assignsIntegers(word.textAfter))
    return "this takes a list of integers, such as `= [1, 0]`";
  return {};
}

} // namespace kina

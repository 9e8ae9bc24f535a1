#include "import/ParserTraps.h"

#include "llvm/ADT/StringExtras.h"

#include <utility>

namespace kina {

using llvm::StringRef;

/// Of `= ["a", "b", 3]`, gives `3]`. Gives nothing if there is no list, or it has only strings.
static StringRef skipListedStrings(StringRef text) {
  auto take = [&](StringRef token) { return (text = text.ltrim()).consume_front(token); };
  if (!take("=") || !take("["))
    return {};
  while (take("\"")) {
    text = text.split('"').second;
    if (!take(","))
      return {};
  }
  return text.starts_with("]") || text.starts_with("//") ? StringRef() : text;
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
  return {};
}

} // namespace kina

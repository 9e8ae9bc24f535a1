// Wrong text on which upstream's parsers would crash, or allocate without a bound.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace kina {

class ParserTraps {
public:
  explicit ParserTraps(size_t textSize) : textSize(textSize) {}

  /// A name, number or string of the text.
  struct Word {
    llvm::StringRef spelling, textAfter;
    /// The innermost open bracket.
    char opener;
    bool isInAlias;
  };

  /// Takes every word in turn, and gives what is wrong with it, if anything.
  llvm::StringRef inspect(const Word &word);

private:
  size_t textSize;
  llvm::StringRef lastWord;
  /// Between the name of a linalg.generic, in its custom form, and its operands.
  bool isInTraits = false;
  /// The same, between the name of an op and its list of dimensions.
  bool awaitsDimensions = false;
};

} // namespace kina

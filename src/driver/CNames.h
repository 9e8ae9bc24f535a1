// Turns a model's names, which may hold any bytes, into C's identifiers and comments.
#pragma once

#include "llvm/ADT/StringMap.h"

namespace kina {

/// Letters and digits, with one underscore for each run of anything else between them.
std::string identifierPartOf(llvm::StringRef text);

/// Escapes whatever could end a comment or a line, or form a trigraph.
std::string commentTextOf(llvm::StringRef text);

/// Whether C, C++, the library interface or a header that it includes has this name, which must
/// have an underscore within it.
bool isReservedInC(llvm::StringRef name);

/// Hands out identifiers that are not reserved, and that neither this scope nor the outer one has.
class CScope {
public:
  explicit CScope(const CScope *outer = nullptr) : outer(outer) {}

  /// `first` and `text` joined by an underscore, and then by a number if need be.
  std::string add(llvm::StringRef first, llvm::StringRef text);

private:
  bool isFree(llvm::StringRef name) const;

  const CScope *outer;
  /// Each name that is not free, with the last number that was put after it.
  llvm::StringMap<int> taken;
};

} // namespace kina

#include "driver/CNames.h"

#include "driver/embedded/Runtime.h"
#include "support/Mlir.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Regex.h"

namespace kina {

static SmallVector<StringRef> wordsOf(StringRef text, bool (*isInWord)(char)) {
  SmallVector<StringRef> words;
  while (!(text = text.drop_until(isInWord)).empty()) {
    words.push_back(text.take_while(isInWord));
    text = text.drop_front(words.back().size());
  }
  return words;
}

std::string identifierPartOf(StringRef text) {
  return llvm::join(wordsOf(text, llvm::isAlnum), "_");
}

std::string commentTextOf(StringRef text) {
  std::string safe;
  for (unsigned char byte : text)
    safe += llvm::isPrint(char(byte)) && !StringRef("*?\\").contains(char(byte))
                ? std::string(1, char(byte))
                : "\\x" + llvm::utohexstr(byte, /*LowerCase=*/true, /*Width=*/2);
  return safe;
}

bool isReservedInC(StringRef name) {
  constexpr std::string_view kKeywords =
      "and_eq co_await co_return co_yield const_cast contract_assert dynamic_cast not_eq or_eq "
      "reinterpret_cast static_assert static_cast thread_local typeof_unqual xor_eq";
  // The built-in types, and the types and macros of <stddef.h> and <stdint.h>.
  static const llvm::Regex standard(
      "^((u?int(_least|_fast)?|char)[0-9]+|u?int(ptr|max)|r?size|ptrdiff|wchar|wint|max_align|"
      "nullptr)_t$|"
      "^(U?INT(_LEAST|_FAST)?[0-9]+|U?INT(PTR|MAX)|R?SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_"
      "(MIN|MAX|WIDTH|C)$");
  static const llvm::StringSet<> listed = [&] {
    llvm::StringSet<> names;
    for (StringRef text : {elementsHeader(), abiHeader(), kKeywords})
      names.insert_range(
          wordsOf(text, [](char next) { return llvm::isAlnum(next) || next == '_'; }));
    return names;
  }();
  return listed.contains(name) || standard.match(name);
}

bool CScope::isFree(StringRef name) const {
  return !taken.contains(name) && (outer ? outer->isFree(name) : !isReservedInC(name));
}

std::string CScope::add(StringRef first, StringRef text) {
  std::string part = identifierPartOf(text);
  std::string wanted = (first + "_" + (part.empty() ? "unnamed" : part)).str(), name = wanted;
  while (!isFree(name))
    name = wanted + "_" + std::to_string(++taken.try_emplace(wanted, 1).first->second);
  taken.try_emplace(name, 1);
  return name;
}

} // namespace kina

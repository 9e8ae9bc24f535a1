#include "Mutator.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"

#include <array>

namespace kina::fuzz {
namespace {

using llvm::StringRef;

/// What may stand in for one another. A group is what a pair of brackets holds, and an item is the
/// part of it between two commas.
enum Kind : uint8_t { Number, Word, OpName, Name, Operator, Line, Item, Group, kKindCount };
using Pieces = std::array<llvm::SmallVector<StringRef, 0>, kKindCount>;

/// Some are more often worth changing.
constexpr Kind kKinds[] = {Number, Number, Number,   Number, Word, Word,  OpName, OpName,
                           Name,   Name,   Operator, Line,   Item, Group, Group,  Group};
constexpr const char *kSizes[] = {"0",  "0",          "1",          "1",
                                  "2",  "3",          "4",          "7",
                                  "64", "2147483647", "4294967296", "9223372036854775807"};
constexpr const char *kOtherNumbers[] = {"-1", "-2", "-5", "0.5", "-9223372036854775808"};
constexpr const char *kElements[] = {"i1",  "i4",   "i8",  "ui8", "si32",  "i32",         "i64",
                                     "f16", "bf16", "f32", "f64", "index", "complex<f32>"};

bool continuesWord(char character) {
  return llvm::isAlnum(character) || character == '_' || character == '.';
}

void findTokens(StringRef text, Pieces &pieces) {
  for (size_t at = 0; at < text.size();) {
    StringRef rest = text.drop_front(at), token = rest.take_front();
    // The x of 2x3xf32.
    bool separatesSizes =
        at > 0 && rest[0] == 'x' && (llvm::isDigit(text[at - 1]) || text[at - 1] == '?');
    if (llvm::isDigit(rest[0])) {
      token = rest.take_while(llvm::isDigit);
      // Not those of %0:2 and %0#1, which must agree with the op.
      if (at == 0 || !StringRef(":#").contains(text[at - 1]))
        pieces[Number].push_back(token);
    } else if (StringRef("%@^").contains(rest[0])) {
      token = rest.take_front(1 + rest.drop_front().take_while(continuesWord).size());
      pieces[Name].push_back(token);
    } else if (llvm::isAlpha(rest[0]) && !separatesSizes) {
      token = rest.take_while(continuesWord);
      pieces[token.contains('.') ? OpName : Word].push_back(token);
    } else if (StringRef("+-*/?!&|").contains(rest[0])) {
      pieces[Operator].push_back(token);
    }
    at += token.size();
  }
}

void findGroups(StringRef text, Pieces &pieces) {
  constexpr StringRef kOpeners = "([{<", kClosers = ")]}>";
  struct Open {
    char closer;
    size_t start, itemStart;
  };
  llvm::SmallVector<Open> open;
  for (auto [at, character] : llvm::enumerate(text)) {
    if (size_t pair = kOpeners.find(character); pair != StringRef::npos) {
      open.push_back({kClosers[pair], at + 1, at + 1});
    } else if (!open.empty() && character == ',') {
      pieces[Item].push_back(text.slice(open.back().itemStart, at + 1));
      open.back().itemStart = at + 1;
    } else if (!open.empty() && character == open.back().closer && text[at - 1] != '-') {
      pieces[Group].push_back(text.slice(open.pop_back_val().start, at));
    }
  }
}

Pieces piecesOf(StringRef text) {
  Pieces pieces;
  findTokens(text, pieces);
  findGroups(text, pieces);
  for (StringRef rest = text; !rest.empty(); rest = rest.drop_front(pieces[Line].back().size()))
    pieces[Line].push_back(rest.take_front(rest.split('\n').first.size() + 1));
  return pieces;
}

/// The characters on each side of a piece, which hint at what it is for.
std::pair<char, char> neighboursOf(StringRef piece, StringRef text) {
  StringRef before = text.take_front(piece.begin() - text.begin()).rtrim();
  StringRef after = StringRef(piece.end(), text.end() - piece.end()).ltrim();
  return {before.empty() ? '\0' : before.back(), after.empty() ? '\0' : after.front()};
}

} // namespace

std::string mutateTokens(StringRef text, StringRef donor, std::minstd_rand &random) {
  auto pick = [&](const auto &choices) { return choices[random() % std::size(choices)]; };
  Pieces own = piecesOf(text), given = piecesOf(donor);
  Kind kind = pick(kKinds);
  while (own[kind].empty() || given[kind].empty()) {
    if (kind == Line)
      return donor.str();
    kind = Kind((kind + 1) % kKindCount);
  }
  StringRef old = pick(own[kind]), other = pick(given[kind]);
  auto isAlike = [&] {
    return other != old && neighboursOf(other, donor) == neighboursOf(old, text);
  };
  for (int tries = 0; tries < 20 && !isAlike(); ++tries)
    other = pick(given[kind]);

  std::string replacement = other.str();
  if (kind == Number && random() % 3 == 0)
    replacement = neighboursOf(old, text).second == 'x' ? "?" : pick(kOtherNumbers);
  else if (kind == Number)
    replacement = pick(kSizes);
  else if (kind == Word && llvm::is_contained(kElements, old))
    replacement = pick(kElements);
  else if (kind >= Line && random() % 5 == 0)
    replacement.clear();
  else if (kind >= Line && random() % 4 == 0)
    replacement += kind == Group ? ", " + old.str() : old.str();

  // A type is written at each use of a value, so changing only one is a syntax error.
  bool isEverywhere = kind != Line && kind != Name && random() % 3 != 0;
  llvm::SmallVector<StringRef> places;
  llvm::copy_if(own[kind], std::back_inserter(places), [&](StringRef piece) {
    return isEverywhere ? piece == old : piece.data() == old.data();
  });
  std::string result;
  const char *done = text.data();
  for (StringRef place : places) {
    if (place.data() < done)
      continue;
    result.append(done, place.begin()).append(replacement);
    done = place.end();
  }
  return result.append(done, text.end());
}

} // namespace kina::fuzz

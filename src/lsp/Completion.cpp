// At the cursor, the text is seldom a program. So a name is put there, and what the parser makes of
// that name says what may stand in its place. If it says nothing, the line is finished too:
//
//   let y = relu(p.|      becomes      let y = relu(p.cursor) in
#include "lsp/Document.h"
#include "lsp/Lookup.h"

#include "llvm/ADT/StringSet.h"

namespace kina::lsp {
namespace {

using namespace lang;
using Kind = protocol::CompletionItemKind;

constexpr StringRef kStandIn = "cursor";
constexpr size_t kLongestDetail = 200;

Kind kindOf(Ref value, Kind otherwise) {
  if (!value)
    return otherwise;
  if (isFunction(value) || isa<OperationTerm>(value))
    return Kind::Function;
  if (isa<TypeTerm>(value))
    return Kind::Class;
  return isa<Effect>(value) ? Kind::Interface : otherwise;
}

/// An earlier name hides a later one, and is listed before it.
struct Suggestions {
  void add(StringRef name, Ref value, Kind otherwise) {
    if (name.empty() || !names.insert(name).second)
      return;
    items.emplace_back(asUtf8(name), kindOf(value, otherwise),
                       llvm::formatv("{0,0+6}", items.size()).str());
    if (value)
      items.back().detail =
          asUtf8(StringRef(describeValue(value)).ltrim(" :=").take_front(kLongestDetail));
  }

  std::vector<protocol::CompletionItem> items;
  llvm::StringSet<> names;
  /// Whether the name at the cursor was understood.
  bool isInformed = false;
};

void suggestFields(const Inspection &seen, const Node &whole, Suggestions &suggestions) {
  for (Ref value : valuesOf(seen, whole)) {
    suggestions.isInformed = true;
    if (const auto *group = dyn_cast<Group>(value))
      for (auto [i, item] : llvm::enumerate(group->items))
        suggestions.add(group->label(i), item, Kind::Field);
  }
}

void suggestNames(const Inspection &seen, const Node &name, Suggestions &suggestions) {
  bool wantsOperation = name.kind == NodeKind::OperationName;
  suggestions.isInformed = true;
  for (const Node *binder = name.lastBound; binder; binder = binder->lastBound) {
    if ((binder->kind == NodeKind::Operation) != wantsOperation)
      continue;
    Refs values = valuesOf(seen, *binder);
    suggestions.add(binder->text, values.empty() ? nullptr : values.front(), Kind::Variable);
  }
  auto globals = llvm::to_vector(seen.globals->keys());
  llvm::sort(globals);
  for (StringRef global : globals) {
    Ref value = seen.globals->lookup(global);
    if (const auto *native = dyn_cast<Native>(value); !wantsOperation || (native && native->effect))
      suggestions.add(global, value, Kind::Constant);
  }
}

void suggest(const Inspection &seen, const char *cursor, Suggestions &suggestions) {
  // In a comment, a string or a number, the stand-in is no name.
  const Token *token = tokenAt(seen, cursor);
  if (!token || token->kind != Token::Name)
    return;
  const Node *node = nodeOf(seen, *token);
  NodeKind kind =
      node && node->text.begin() == token->text.begin() ? node->kind : NodeKind::Invalid;
  if (kind == NodeKind::Member)
    return suggestFields(seen, (*node)[0], suggestions);
  bool isUse = (kind == NodeKind::Name || kind == NodeKind::OperationName) && node->binder != node;
  if (isUse)
    suggestNames(seen, *node, suggestions);
  bool isAfterDot = token != seen.tokens.begin() && token[-1].is(".");
  if (!isAfterDot && (kind == NodeKind::Invalid || (isUse && kind == NodeKind::Name)))
    for (StringRef keyword : kKeywords)
      suggestions.add(keyword, nullptr, Kind::Keyword);
}

/// What a line lacks: its closing brackets, and the `in` of a binding.
std::string endingOf(StringRef line) {
  constexpr StringRef kOpeners = "([{", kClosers = ")]}";
  std::string ending;
  for (char character : line) {
    if (size_t bracket = kOpeners.find(character); bracket != StringRef::npos)
      ending.insert(0, 1, kClosers[bracket]);
    else if (kClosers.contains(character))
      ending.erase(0, 1);
  }
  bool lacksIn = line.ltrim().starts_with("let ") && !line.rtrim().ends_with(" in");
  return lacksIn ? ending + " in" : ending;
}

Suggestions suggestIn(const Document &document, protocol::Position position) {
  Suggestions suggestions;
  inspectAt(document, position, [&](const Inspection &seen, const char *cursor) {
    suggest(seen, cursor, suggestions);
  });
  return suggestions;
}

} // namespace

std::vector<protocol::CompletionItem> completionsAt(const Document &document,
                                                    protocol::Position position) {
  Document patched = document;
  size_t offset = offsetOf(patched.text, position);
  position = positionOf(patched.text, offset);
  patched.text.insert(offset, kStandIn);
  Suggestions plain = suggestIn(patched, position);

  size_t start = offsetOf(patched.text, {position.line, 0});
  StringRef line =
      StringRef(patched.text).slice(start, offsetOf(patched.text, {position.line, INT_MAX}));
  line = line.take_front(line.find("//"));
  std::string ending = endingOf(line);
  if (plain.isInformed || ending.empty())
    return std::move(plain.items);
  patched.text.insert(start + line.size(), ending);
  Suggestions finished = suggestIn(patched, position);
  return std::move(finished.isInformed ? finished.items : plain.items);
}

} // namespace kina::lsp

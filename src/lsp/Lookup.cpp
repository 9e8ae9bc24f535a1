#include "lsp/Lookup.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::lsp {

using namespace lang;

const Token *tokenAt(const Inspection &seen, const char *cursor) {
  const Token *next = llvm::partition_point(
      seen.tokens, [&](const Token &token) { return token.text.end() <= cursor; });
  bool isInside = next != seen.tokens.end() && next->text.begin() <= cursor;
  if (isInside && next->kind != Token::Symbol)
    return next;
  for (const Token &before : llvm::reverse(ArrayRef(seen.tokens.begin(), next).take_back(2)))
    if (before.kind == Token::Name && before.text.end() == cursor)
      return &before;
  return isInside ? next : nullptr;
}

const Node *nodeOf(const Inspection &seen, const Token &token) {
  const Node *named = nullptr, *smallest = nullptr;
  // Children come later, so the name in `{w}` wins over its field.
  forEachNode(*seen.file, [&](const Node &node) {
    if (node.text.begin() == token.text.begin())
      named = &node;
    if (node.span.begin() <= token.text.begin() && token.text.end() <= node.span.end() &&
        (!smallest || node.span.size() <= smallest->span.size()))
      smallest = &node;
  });
  return named ? named : smallest;
}

/// A loop's body is first tried with carries whose types are still open.
static bool isProvisional(Ref term) {
  return llvm::any_of(arraysOf(term), [](Ref leaf) { return freedomOf(leaf) == Freedom::Pending; });
}

Refs valuesOf(const Inspection &seen, const Node &node) {
  if (node.kind == NodeKind::Field)
    return valuesOf(seen, node[0]);
  Refs values = seen.values.lookup(&node);
  if (values.empty() && node.binder)
    values = seen.values.lookup(node.binder);
  if (Ref global = node.depth == Node::kGlobal ? seen.globals->lookup(node.text) : nullptr)
    values = {global};
  if (!llvm::all_of(values, isProvisional))
    llvm::erase_if(values, isProvisional);
  return values;
}

std::optional<llvm::MemoryBufferRef> fileOf(const Inspection &seen, StringRef span) {
  unsigned id = seen.sources.FindBufferContainingLoc(SMLoc::getFromPointer(span.begin()));
  if (id == 0)
    return std::nullopt;
  return seen.sources.getMemoryBuffer(id)->getMemBufferRef();
}

const Node *syntaxOf(Ref term) {
  if (const auto *operation = dyn_cast<OperationTerm>(term))
    term = operation->signature;
  const auto *closure = dyn_cast<Closure>(term);
  return closure ? &closure->node : nullptr;
}

/// A signature as it is written, on one line and without its comments.
static std::string onOneLine(StringRef text) {
  SmallVector<StringRef> words;
  for (StringRef line : llvm::split(text, '\n'))
    llvm::SplitString(line.split("//").first, words);
  return llvm::join(words, " ");
}

std::string describeValue(Ref term) {
  if (const Node *syntax = syntaxOf(term))
    return ": fn" + onOneLine(syntax->span.substr(syntax->span.find_first_of("<(")));
  if (const auto *number = dyn_cast<NumberTerm>(term)) {
    if (!number->decimal)
      return " = " + number->integer.spelling();
    char digits[32] = {};
    snprintf(digits, sizeof(digits), "%.15g", *number->decimal);
    bool looksWhole = StringRef(digits).find_first_not_of("-0123456789") == StringRef::npos;
    return std::string(" = ") + digits + (looksWhole ? ".0" : "");
  }
  if (const auto *list = dyn_cast<List>(term))
    return " = " + spell(list->sizes);
  if (const auto *type = dyn_cast<TypeTerm>(term))
    return " = " + spell(type->type);
  const auto *native = dyn_cast<Native>(term);
  if (native && native->effect)
    return ": operation of " + native->effect->name.str();
  const auto *handler = dyn_cast<Handler>(term);
  if (handler && handler->effect)
    return ": handler of " + handler->effect->name.str();
  return ": " + spell(term);
}

} // namespace kina::lsp

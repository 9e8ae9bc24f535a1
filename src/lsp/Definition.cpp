// Where a name, a field or an imported file comes from.
#include "lsp/Document.h"
#include "lsp/Lookup.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kina::lsp {

using namespace lang;

/// A record's labels are spans of the literal or the type that gave them. A library's record of
/// functions only lists them, so for a function its own name is the better place.
static StringRef definitionOfField(const Inspection &seen, const Node &member) {
  for (Ref whole : valuesOf(seen, member[0])) {
    const auto *record = dyn_cast<Group>(whole);
    Ref item = record ? record->find(member.text) : nullptr;
    if (!item)
      continue;
    const Node *syntax = syntaxOf(item);
    if (syntax && syntax->function->name == member.text)
      return syntax->function->name;
    return *llvm::find(record->names, member.text);
  }
  return {};
}

/// The declaration of the operation that a clause answers.
static StringRef definitionOfClause(const Inspection &seen, const Node &clause) {
  StringRef found;
  forEachNode(*seen.file, [&](const Node &handler) {
    if (handler.kind != NodeKind::Handler || !llvm::is_contained(handler.from(2), &clause))
      return;
    for (Ref term : valuesOf(seen, handler[0]))
      if (const auto *effect = dyn_cast<Effect>(term); effect && effect->node)
        for (const Node *operation : effect->node->from(1))
          found = operation->text == clause.text ? operation->text : found;
  });
  return found;
}

static std::optional<protocol::Location> importedFile(const Document &document, StringRef quoted) {
  SmallString<128> path(unescape(quoted));
  llvm::sys::path::make_absolute(llvm::sys::path::parent_path(document.uri.file()), path);
  if (!llvm::sys::fs::is_regular_file(path))
    return std::nullopt;
  return locationOf({quoted, path}, quoted.take_front(0));
}

std::optional<protocol::Location> definitionAt(const Document &document,
                                               protocol::Position position) {
  std::optional<protocol::Location> location;
  inspectAt(document, position, [&](const Inspection &seen, const char *cursor) {
    const Token *token = tokenAt(seen, cursor);
    const Node *node = token ? nodeOf(seen, *token) : nullptr;
    if (!node || node->text.begin() != token->text.begin())
      return;
    if (node->kind == NodeKind::String && token != seen.tokens.begin() && token[-1].is("import"))
      location = importedFile(document, node->text);
    StringRef span = node->binder                       ? node->binder->text
                     : node->kind == NodeKind::Member   ? definitionOfField(seen, *node)
                     : node->kind == NodeKind::Function ? definitionOfClause(seen, *node)
                                                        : StringRef();
    if (std::optional<llvm::MemoryBufferRef> file = fileOf(seen, span))
      location = locationOf(*file, span);
  });
  return location;
}

} // namespace kina::lsp

// Types and shapes. A function is checked for each set of argument types, so a name in it may have
// several, which are all shown.
#include "lsp/Document.h"
#include "lsp/Lookup.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::lsp {
namespace {

using namespace lang;

constexpr size_t kMostLines = 8, kLongestLine = 2000;

/// Distinct lines, up to a limit.
class Listing {
public:
  bool isFull() const { return lines.size() > kMostLines; }

  void add(std::string line) {
    if (line.size() > kLongestLine)
      line = line.substr(0, kLongestLine) + "...";
    if (!isFull() && !llvm::is_contained(lines, line))
      lines.push_back(lines.size() < kMostLines ? line : "// and more");
  }

  std::string text() const { return llvm::join(lines, "\n"); }

private:
  std::vector<std::string> lines;
};

/// The comment lines just above the line on which `span` begins.
std::string commentAbove(const Inspection &seen, StringRef span) {
  StringRef file = fileOf(seen, span)->getBuffer();
  StringRef before = file.take_front(span.begin() - file.begin());
  std::string comment;
  for (size_t end = before.rfind('\n'); end != StringRef::npos; end = before.rfind('\n')) {
    before = before.take_front(end);
    StringRef line = before.substr(before.rfind('\n') + 1).trim();
    if (!line.consume_front("//"))
      break;
    comment.insert(0, "\n" + line.trim().str());
  }
  return comment;
}

/// A callee has the calls that are made there. Anywhere else, a function has all of its own.
void listCalls(const Inspection &seen, const Node &node, const Node *syntax, StringRef name,
               Listing &listing) {
  auto found = seen.applications.find(seen.applications.contains(&node) ? &node : syntax);
  if (found == seen.applications.end())
    return;
  for (const Inspection::Application &call : found->second) {
    if (!call.result || listing.isFull())
      continue;
    auto arguments = llvm::map_to_vector(call.arguments, [](Ref term) { return spell(term); });
    listing.add(name.str() + "(" + llvm::join(arguments, ", ") + ") -> " + spell(call.result));
  }
}

std::string describeNode(const Inspection &seen, const Node &node, StringRef name) {
  Listing listing;
  const Node *syntax = nullptr;
  for (Ref value : valuesOf(seen, node)) {
    if (listing.isFull())
      break;
    std::string description = describeValue(value);
    listing.add(name.empty() ? StringRef(description).ltrim(" :=").str()
                             : name.str() + description);
    syntax = syntax ? syntax : syntaxOf(value);
  }
  listCalls(seen, node, syntax, name.empty() ? "fn" : name, listing);
  if (listing.text().empty())
    return "";
  // Only a function that has a name is what the comment above it is about.
  bool hasComment = syntax && !syntax->function->name.empty();
  return "```kina\n" + listing.text() + "\n```" +
         (hasComment ? commentAbove(seen, syntax->function->name) : "");
}

} // namespace

std::optional<protocol::Hover> hoverAt(const Document &document, protocol::Position position) {
  std::optional<protocol::Hover> hover;
  inspectAt(document, position, [&](const Inspection &seen, const char *cursor) {
    const Token *token = tokenAt(seen, cursor);
    const Node *node = token ? nodeOf(seen, *token) : nullptr;
    if (!node || node->kind == NodeKind::Block)
      return;
    bool isNamed = token->text.begin() == node->text.begin() &&
                   (token->kind == Token::Name || node->kind == NodeKind::Field);
    std::string text = describeNode(seen, *node, isNamed ? node->text : "");
    if (text.empty())
      return;
    hover.emplace(
        rangeOf(fileOf(seen, token->text)->getBuffer(), isNamed ? node->text : node->span));
    hover->contents.value = asUtf8(text);
  });
  return hover;
}

} // namespace kina::lsp

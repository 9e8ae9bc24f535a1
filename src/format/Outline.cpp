#include "format/Outline.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

namespace kina::format {
namespace {

using lang::Node;
using lang::NodeKind;
using lang::Token;

class Reader {
public:
  explicit Reader(const lang::FunctionSyntax &file) {
    lang::forEachNode(file, [&](const Node &node) { learnFrom(node); });
  }

  Outline read(StringRef source, ArrayRef<Token> tokens) {
    outline.groups.push_back({Group::File, 0, 0, 0, {}});
    const char *position = source.begin();
    for (Token token : tokens) {
      const char *begin = token.kind == Token::End ? source.end() : token.text.begin();
      StringRef gap(position, begin - position);
      position = token.text.end();
      // The `>=` of `let x: tensor<F32, [2]>= ...`.
      if (token.is(">=") && !roles.contains(begin)) {
        add({Token::Symbol, token.text.take_front()}, std::exchange(gap, {}));
        token.text = token.text.drop_front();
      }
      add(token, gap);
    }
    return std::move(outline);
  }

private:
  void learnFrom(const Node &node) {
    if (node.kind == NodeKind::Operator)
      roles[node.text.begin()] = node.children.size() == 2 ? Role::Infix : Role::Prefix;
    else if (node.kind == NodeKind::Place)
      roles[node.span.begin()] = Role::Prefix;
    else if (node.kind == NodeKind::Field || node.kind == NodeKind::Member)
      roles[node.text.begin()] = Role::Word;
    else if (llvm::is_contained({NodeKind::Record, NodeKind::Block, NodeKind::If, NodeKind::Handle},
                                node.kind))
      startedAt[node.span.begin()] = &node;
  }

  Role roleOf(const Token &token) const {
    if (token.kind == Token::End)
      return Role::End;
    if (auto known = roles.find(token.text.begin()); known != roles.end())
      return known->second;
    if (token.kind != Token::Symbol)
      return token.kind == Token::Keyword && !token.is("true") && !token.is("false") ? Role::Keyword
                                                                                     : Role::Word;
    return llvm::StringSwitch<Role>(token.text)
        .Cases({"(", "[", "{", "<"}, Role::Opener)
        .Cases({")", "]", "}", ">"}, Role::Closer)
        .Cases({",", ";"}, Role::Comma)
        .Case("..", Role::Prefix)
        .Case(".", Role::Dot)
        .Case(":", outline.pieces.empty() || !outline.pieces[outline.groups[current].first].is("[")
                       ? Role::Colon
                       : Role::SliceColon)
        .Default(Role::Link);
  }

  /// Gives the gap's comments to the piece after it, or to the one whose line they end.
  void readGap(StringRef gap, Piece &piece) {
    bool isOnLastLine = !outline.pieces.empty();
    piece.startsLine = !isOnLastLine || gap.contains('\n') || piece.role == Role::End;
    SmallVector<StringRef> lines;
    gap.split(lines, '\n');
    for (auto [i, line] : llvm::enumerate(lines)) {
      StringRef comment = line.trim();
      if (std::exchange(isOnLastLine, false))
        outline.pieces.back().commentAfter = comment;
      else if (!comment.empty())
        piece.commentsAbove.push_back({comment, std::exchange(piece.followsBlankLine, false)});
      else if (i + 1 < lines.size())
        piece.followsBlankLine = true;
    }
  }

  std::optional<Group::Kind> groupOpenedBy(const Piece &piece, const Node *node) const {
    const Piece *before = outline.pieces.empty() ? nullptr : &outline.pieces.back();
    if (piece.role == Role::Opener) {
      if (!piece.is("{") || (before && before->is("!") && before->role == Role::Link))
        return Group::List;
      return node ? Group::Record : Group::Body;
    }
    if (!node || piece.role != Role::Keyword)
      return std::nullopt;
    bool isElseIf =
        piece.is("if") && before && before->is("else") && ends.lookup(current) == node->span.end();
    if (isElseIf)
      return std::nullopt;
    return node->kind == NodeKind::Block ? Group::Bindings : Group::Form;
  }

  bool needsSpace(const Piece &before, const Piece &piece) const {
    if (before.role == Role::Opener)
      return piece.role != Role::Closer && outline.groups[before.group].kind == Group::Body;
    if (piece.role == Role::Closer)
      return outline.groups[piece.group].kind == Group::Body;
    if (before.role == Role::Comma)
      return true;
    // `1 .0` is not `1.0`, but `t.1.0` selects twice.
    if (piece.role == Role::Dot)
      return llvm::all_of(before.text, llvm::isDigit) &&
             (outline.pieces.size() < 2 || outline.pieces.end()[-2].role != Role::Dot);
    if (llvm::is_contained({Role::Comma, Role::Colon, Role::SliceColon}, piece.role) ||
        llvm::is_contained({Role::Prefix, Role::Dot, Role::SliceColon}, before.role))
      return false;
    bool isApplied = before.role == Role::Word || before.role == Role::Closer ||
                     before.isAnyOf({"fn", "tensor", "resume", "return"});
    return !(isApplied && piece.role == Role::Opener && !piece.is("{"));
  }

  void add(const Token &token, StringRef gap) {
    size_t position = outline.pieces.size();
    Piece piece{token.text, roleOf(token), lang::precedenceOf(token)};
    readGap(gap, piece);
    const Node *node = startedAt.lookup(token.text.begin());
    if (std::optional<Group::Kind> kind = groupOpenedBy(piece, node)) {
      outline.groups.push_back({*kind, current, position, position, {}});
      current = outline.groups.size() - 1;
      if (piece.role == Role::Keyword)
        ends[current] = node->span.end();
    }
    piece.group = current;
    piece.followsSpace = position > 0 && needsSpace(outline.pieces.back(), piece);
    if (piece.role == Role::Comma || piece.isAnyOf({"in", "else", "with"}))
      outline.groups[current].separators.push_back(position);
    for (bool closes = piece.role == Role::Closer;
         current != 0 && (closes || ends.lookup(current) == token.text.end()); closes = false) {
      outline.groups[current].last = position;
      current = outline.groups[current].parent;
    }
    outline.pieces.push_back(std::move(piece));
  }

  /// These are by where a token begins.
  DenseMap<const char *, Role> roles;
  DenseMap<const char *, const Node *> startedAt;
  /// Where each group that has no closing bracket ends.
  DenseMap<size_t, const char *> ends;
  Outline outline;
  size_t current = 0;
};

} // namespace

Outline outlineOf(StringRef source, ArrayRef<Token> tokens, const lang::FunctionSyntax &file) {
  return Reader(file).read(source, tokens);
}

} // namespace kina::format

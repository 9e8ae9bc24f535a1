// Recursive descent. After an error the parser is "lost": it sees only the end of the file, so
// every rule unwinds, until a `let` finds its own `in` and carries on from there. Even then
// each node has the children that its kind calls for, since an editor evaluates such a tree.

#include "lang/syntax/Lexer.h"
#include "lang/syntax/Syntax.h"
#include "support/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina::lang {
namespace {

bool startsBinding(const Token &token) {
  return token.is("let") || token.is("type") || token.is("effect");
}

using Nodes = SmallVector<Node *>;

class Parser {
public:
  Parser(Span source, SyntaxArena &arena, Reporter &reporter)
      : tokens(tokenize(source, reporter)), arena(arena), reporter(reporter) {}

  FunctionSyntax *file() {
    FunctionSyntax &file = arena.functions.emplace_back();
    file.body = expression();
    if (peek().kind != Token::End)
      expected("the end of the file");
    return &file;
  }

private:
  using Rule = Node *(Parser::*)();

  // Tokens.

  const Token &peek() const { return isLost ? tokens.back() : tokens[position]; }
  Span previous() const { return tokens[position ? position - 1 : 0].text; }
  Span advance() { return peek().kind == Token::End ? peek().text : tokens[position++].text; }

  bool accept(StringRef spelling) {
    if (!peek().is(spelling))
      return false;
    advance();
    return true;
  }

  void expect(StringRef spelling) {
    if (!accept(spelling))
      expected(quoted(spelling));
  }

  Report *fail(Span span, const Twine &text) {
    bool isReported = isLost || peek().kind == Token::Invalid;
    isLost = true;
    return isReported ? nullptr : &reporter.error(span, text);
  }

  Report *expected(const Twine &what) {
    const Token &found = peek();
    return fail(found.text,
                "expected " + what + ", found " +
                    (found.kind == Token::End ? "the end of the file" : quoted(found.text)));
  }

  void close(StringRef closer, Span opener) {
    // The `>` of `let x: tensor<F32, [2]>= ...`.
    if (closer == ">" && peek().is(">=")) {
      tokens[position].text = peek().text.drop_front();
      return;
    }
    if (accept(closer))
      return;
    if (Report *report = expected(quoted(closer)))
      report->note(opener, closer == ">" ? "a `<` that touches a name opens `<...>`; to compare, "
                                           "write `a < b`"
                                         : "to match this");
  }

  // Nodes.

  /// The node reaches from `first` to the last token read.
  Node *make(NodeKind kind, Span first, ArrayRef<Node *> children = {}, Span text = {}) {
    Span span = previous().end() > first.end() ? spanning(first, previous()) : first;
    Node &node = arena.nodes.emplace_back(Node{kind, span, text, SmallVector<Node *, 3>(children)});
    for (Node *child : children)
      raiseAbove(node, child);
    return &node;
  }

  /// Later phases recurse over the tree, so its height has a limit.
  void raiseAbove(Node &node, const Node *child) {
    if (child)
      node.height = std::max(node.height, child->height + 1);
    if (node.height > limits::kLongestChain)
      fail(previous(), "this expression is too long; split it with `let`");
  }

  Node *leaf(NodeKind kind) {
    Span text = advance();
    return make(kind, text, {}, text);
  }

  Node *missing(const Twine &what) {
    expected(what);
    return make(NodeKind::Invalid, peek().text);
  }

  Node *nested(Rule rule) {
    llvm::SaveAndRestore deeper(nesting, nesting + 1);
    if (nesting <= limits::kDeepestNesting)
      return (this->*rule)();
    fail(peek().text,
         "this is nested too deeply: over " + Twine(limits::kDeepestNesting) + " levels");
    return make(NodeKind::Invalid, previous());
  }

  /// Reads what follows an opening bracket. A trailing comma is allowed.
  void separated(StringRef closer, function_ref<void()> item) {
    Span opener = previous();
    while (!isLost && !peek().is(closer)) {
      item();
      if (!accept(","))
        break;
    }
    close(closer, opener);
  }

  Nodes list(StringRef closer, Rule rule, Nodes items = {}) {
    separated(closer, [&] { items.push_back(nested(rule)); });
    return items;
  }

  Node *name() { return peek().kind == Token::Name ? leaf(NodeKind::Name) : missing("a name"); }

  // Forms that expressions, types and patterns share.

  /// `(a)` is `a`, and `(a,)` a tuple of one.
  Node *parenthesized(Rule rule) {
    Span first = advance();
    if (accept(")"))
      return make(NodeKind::Tuple, first);
    Node *item = nested(rule);
    if (accept(","))
      return make(NodeKind::Tuple, first, list(")", rule, {item}));
    if (rule == &Parser::type && accept(";"))
      item = make(NodeKind::RepeatedType, first, {item, nested(rule)});
    close(")", first);
    return item;
  }

  bool atFieldName() const {
    return llvm::is_contained({Token::Name, Token::Keyword, Token::Integer}, peek().kind);
  }

  Node *field(Rule rule, StringRef separator) {
    if (!atFieldName())
      return missing("a field's name");
    bool isName = peek().kind == Token::Name;
    Span label = advance();
    if (isName && (peek().is(",") || peek().is("}")))
      return make(NodeKind::Field, label, make(NodeKind::Name, label, {}, label), label);
    expect(separator);
    Node *value = nested(rule);
    if (value->kind == NodeKind::Function)
      value->function->name = label;
    return make(NodeKind::Field, label, value, label);
  }

  Node *record(Rule rule, StringRef separator = ":", StringRef closer = "}") {
    Span first = advance();
    Nodes fields;
    llvm::SmallDenseSet<StringRef> labels;
    separated(closer, [&] {
      Node *next = field(rule, separator);
      if (next->kind == NodeKind::Field && labels.insert(next->text).second)
        fields.push_back(next);
      else if (!isLost)
        reporter.error(next->text, "the field " + quoted(next->text) + " appears twice");
    });
    return make(NodeKind::Record, first, fields);
  }

  Node *operators(Rule operand, int loosest) {
    Node *left = (this->*operand)();
    for (int level; (level = precedenceOf(peek())) >= loosest;) {
      Span symbol = advance();
      Node *right = operators(operand, level + 1);
      left = make(NodeKind::Operator, left->span, {left, right}, symbol);
      if (level == kComparison && precedenceOf(peek()) == kComparison)
        fail(peek().text, "comparisons do not chain; join them with `&&`");
    }
    return left;
  }

  Node *prefixed(Rule operand) {
    Span symbol = advance();
    return make(NodeKind::Operator, symbol, nested(operand), symbol);
  }

  Node *place() {
    Span first = peek().text;
    expect("@");
    if (peek().text != "host" && peek().text != "device")
      return missing("`host` or `device`");
    Span text = advance();
    return make(NodeKind::Place, first, {}, text);
  }

  Node *spread() {
    Span first = advance();
    return make(NodeKind::Spread, first, name());
  }

  Node *listItem() { return peek().is("..") ? spread() : expression(); }
  Node *generic() { return peek().is("..") ? spread() : name(); }

  Node *shape() {
    Span first = advance();
    return make(NodeKind::List, first, list("]", &Parser::listItem));
  }

  // Patterns.

  Node *pattern() {
    if (peek().is("("))
      return parenthesized(&Parser::pattern);
    return peek().is("{") ? record(&Parser::pattern) : name();
  }

  /// `state` is a name like any other, unless a name follows it.
  Parameter parameter() {
    bool isState = peek().kind == Token::Name && peek().text == "state" &&
                   tokens[position + 1].kind == Token::Name;
    if (isState)
      advance();
    Node *binder = nested(&Parser::pattern);
    return {binder, accept(":") ? type() : nullptr, isState};
  }

  // Types. Sizes are parsed here too, with no operator that `>` could be mistaken for.

  Node *type() { return operators(&Parser::typeOperand, kSum); }

  Node *typeOperand() {
    const Token &token = peek();
    if (token.kind == Token::Integer)
      return leaf(NodeKind::Integer);
    if (token.is("tensor"))
      return tensorType();
    if (token.is("fn"))
      return functionType();
    if (token.is("("))
      return parenthesized(&Parser::type);
    if (token.is("{"))
      return record(&Parser::type);
    if (token.is("["))
      return shape();
    if (token.is("-"))
      return prefixed(&Parser::typeOperand);
    if (token.kind != Token::Name)
      return missing("a type or size");
    Node *node = name();
    if (node && node->text == "ranks" && peek().is("("))
      return call(node);
    while (accept("."))
      node = member(node);
    return node;
  }

  Node *tensorType() {
    Span first = advance(), opener = peek().text;
    expect("<");
    Node *element = nested(&Parser::type);
    expect(",");
    Node *sizes = nested(&Parser::type);
    Node *where = accept(",") ? place() : nullptr;
    if (isLost)
      where = nullptr;
    close(">", opener);
    return make(NodeKind::TensorType, first, {element, sizes, where});
  }

  Node *functionType() {
    Span first = advance();
    expect("(");
    Node *parameters = make(NodeKind::Tuple, first, list(")", &Parser::type));
    expect("->");
    Node *result = nested(&Parser::type);
    return make(NodeKind::FunctionType, first, {parameters, result, row()});
  }

  Node *row() {
    Span first = peek().text;
    if (!accept("!"))
      return nullptr;
    expect("{");
    return make(NodeKind::Tuple, first, list("}", &Parser::name));
  }

  // Functions, effects and handlers.

  /// Reads a signature; the node's span ends with it, since errors about a function point there.
  Node *signature(NodeKind kind, Span first, StringRef label) {
    FunctionSyntax &function = arena.functions.emplace_back();
    function.name = label;
    if (accept("<"))
      function.generics = list(">", &Parser::generic);
    llvm::erase_if(function.generics, [](const Node *generic) {
      return (generic->kind == NodeKind::Spread ? (*generic)[0] : *generic).kind != NodeKind::Name;
    });
    expect("(");
    separated(")", [&] { function.parameters.push_back(parameter()); });
    if (accept("->"))
      function.result = type();
    function.row = row();
    Node *node = make(kind, first, {}, label);
    node->function = &function;
    for (const Parameter &parameter : function.parameters)
      raiseAbove(*node, parameter.type);
    raiseAbove(*node, function.result);
    return node;
  }

  Node *function() {
    Node *node = signature(NodeKind::Function, advance(), {});
    Span opener = peek().text;
    expect("{");
    node->function->body = expression();
    raiseAbove(*node, node->function->body);
    close("}", opener);
    return node;
  }

  Node *operation() {
    Span label = name()->span;
    Node *node = signature(NodeKind::Operation, label, label);
    if (!node->function->result)
      node->function->result = missing("`->` and the operation's result type");
    return node;
  }

  Node *clause() {
    Span label = peek().is("return") ? advance() : name()->span;
    Node *node = signature(NodeKind::Function, label, label);
    expect("=>");
    node->function->body = expression();
    raiseAbove(*node, node->function->body);
    return node;
  }

  Node *handler() {
    Span first = advance();
    Node *effect = name();
    Node *states = peek().is("(") ? record(&Parser::expression, "=", ")")
                                  : make(NodeKind::Record, effect->span);
    expect("{");
    Node *node = make(NodeKind::Handler, first, list("}", &Parser::clause, {effect, states}));
    for (Node *clause : node->from(2)) {
      auto &parameters = clause->function->parameters;
      for (Node *state : llvm::reverse(states->children)) {
        Node *binder = &arena.nodes.emplace_back(Node{NodeKind::Name, state->text, state->text});
        parameters.insert(parameters.begin(), {binder, nullptr});
      }
    }
    return node;
  }

  // Expressions.

  Node *expression() { return operators(&Parser::unary, 1); }

  Node *unary() {
    if (peek().is("-") || peek().is("!"))
      return prefixed(&Parser::unary);
    Node *node = primary();
    while (true) {
      if (peek().is("(") || atGenerics())
        node = call(node);
      else if (accept("."))
        node = member(node);
      else if (accept("["))
        node = make(NodeKind::Index, node->span, list("]", &Parser::subscript, {node}));
      else
        return node;
    }
  }

  bool atGenerics() const {
    return peek().is("<") && tokens[position - 1].kind == Token::Name &&
           previous().end() == peek().text.begin();
  }

  Node *call(Node *callee) {
    Node *generics = nullptr;
    if (Span opener = peek().text; accept("<"))
      generics = make(NodeKind::Tuple, opener, list(">", &Parser::type));
    expect("(");
    return make(NodeKind::Call, callee->span, list(")", &Parser::expression, {callee, generics}));
  }

  Node *member(Node *whole) {
    if (!atFieldName())
      return missing("a field's name or a position");
    Span label = advance();
    return make(NodeKind::Member, whole->span, whole, label);
  }

  Node *subscript() {
    auto bound = [&] {
      return peek().is(":") || peek().is(",") || peek().is("]") ? nullptr : expression();
    };
    Span first = peek().text;
    Node *start = peek().is(":") ? nullptr : expression();
    if (!accept(":"))
      return start ? start : missing("an index");
    Node *stop = bound();
    return make(NodeKind::Slice, first, {start, stop, accept(":") ? bound() : nullptr});
  }

  Node *primary() {
    const Token &token = peek();
    switch (token.kind) {
    case Token::Integer:
      return leaf(NodeKind::Integer);
    case Token::Decimal:
      return leaf(NodeKind::Decimal);
    case Token::String:
      return leaf(NodeKind::String);
    case Token::Name:
      return leaf(NodeKind::Name);
    case Token::Keyword:
      return nested(&Parser::keywordForm);
    default:
      break;
    }
    if (token.is("("))
      return parenthesized(&Parser::expression);
    if (token.is("{"))
      return record(&Parser::expression);
    if (token.is("["))
      return shape();
    return token.is("@") ? place() : missing("an expression");
  }

  Node *keywordForm() {
    Span first = peek().text;
    if (startsBinding(peek()))
      return block();
    if (first == "fn")
      return function();
    if (first == "handler")
      return handler();
    if (first == "true" || first == "false")
      return leaf(NodeKind::Boolean);
    if (first == "tensor") {
      Node *shape = tensorType();
      expect("{");
      return make(NodeKind::TensorLiteral, first, list("}", &Parser::expression, {shape}));
    }
    if (accept("if")) {
      Node *condition = expression();
      expect("then");
      Node *whenTrue = expression();
      expect("else");
      return make(NodeKind::If, first, {condition, whenTrue, expression()});
    }
    if (accept("handle")) {
      Node *body = expression();
      expect("with");
      return make(NodeKind::Handle, first, {body, expression()});
    }
    if (accept("perform")) {
      Node *label = name();
      label->kind = NodeKind::OperationName;
      Node *node = call(label);
      node->span = spanning(first, node->span);
      return node;
    }
    if (accept("resume")) {
      expect("(");
      return make(NodeKind::Resume, first, list(")", &Parser::expression));
    }
    if (!accept("import"))
      return missing("an expression");
    Node *path = peek().kind == Token::String ? leaf(NodeKind::String) : missing("a quoted path");
    return make(NodeKind::Import, first, path);
  }

  /// A chain of bindings is one node, however long.
  Node *block() {
    Span first = peek().text;
    Nodes items;
    while (startsBinding(peek())) {
      size_t start = position;
      items.push_back(binding());
      if (isLost)
        recover(start);
      else if (startsBinding(peek()))
        reporter.error(previous(), "expected `in` after this");
      else if (expect("in"); isLost)
        recover(start);
    }
    items.push_back(expression());
    return make(NodeKind::Block, first, items);
  }

  Node *binding() {
    Span keyword = advance();
    if (keyword == "effect") {
      Node *label = name();
      expect("{");
      return make(NodeKind::Effect, keyword, list("}", &Parser::operation, {label}));
    }
    Node *binder = keyword == "type" ? name() : pattern();
    Node *declared = keyword == "let" && accept(":") ? type() : nullptr;
    expect("=");
    Node *value = keyword == "type" ? type() : expression();
    if (value->kind == NodeKind::Function && binder->kind == NodeKind::Name)
      value->function->name = binder->text;
    return make(NodeKind::Let, keyword, {binder, declared, value}, keyword);
  }

  /// Skips past the `in` of the binding that begins at token `start`, if it has one.
  void recover(size_t start) {
    int open = 0;
    for (size_t i = start; i < tokens.size(); ++i) {
      open += int(startsBinding(tokens[i])) - int(tokens[i].is("in"));
      if (open <= 0 && i >= position) {
        position = i + 1;
        isLost = !tokens[i].is("in");
        position -= isLost;
        return;
      }
    }
  }

  std::vector<Token> tokens;
  SyntaxArena &arena;
  Reporter &reporter;
  size_t position = 0;
  unsigned nesting = 0;
  bool isLost = false;
};

} // namespace

FunctionSyntax &parseLeniently(Span source, SyntaxArena &arena, Reporter &reporter) {
  return *Parser(source, arena, reporter).file();
}

FunctionSyntax *parse(Span source, SyntaxArena &arena, Reporter &reporter) {
  size_t errorsBefore = reporter.errorCount();
  FunctionSyntax &file = parseLeniently(source, arena, reporter);
  return reporter.errorCount() == errorsBefore ? &file : nullptr;
}

} // namespace kina::lang

// The syntax tree. Expressions, types and patterns share one node, since `f<n>` cannot tell a type
// from a size until `n` is known.
#pragma once

#include "lang/Report.h"

namespace kina::lang {

struct Node;

struct Parameter {
  Node *pattern;
  /// Null when left out.
  Node *type;
  /// Written `state name`.
  bool isState = false;
};

/// A function literal, a handler's clause, or (with no body) an operation's declaration.
struct FunctionSyntax {
  /// Empty for an anonymous function.
  StringRef name;
  /// `Name` and `Spread` nodes.
  SmallVector<Node *, 2> generics;
  /// A clause's begin with its handler's state.
  SmallVector<Parameter, 2> parameters;
  Node *result = nullptr;
  /// A `Tuple` of effects.
  Node *row = nullptr;
  Node *body = nullptr;
  /// How many names one call binds.
  unsigned slotCount = 0;
};

/// Each kind's comment lists its children. Those with a `?` may be null.
enum class NodeKind {
  Invalid,
  Integer,
  Decimal,
  Boolean,
  String,
  Place,
  Name,
  OperationName, ///< the name after `perform`
  Import,        ///< the path
  Tuple,         ///< items
  Record,        ///< fields
  Field,         ///< the value; the text is its name
  List,          ///< sizes and spreads
  Spread,        ///< the name after `..`
  Operator,      ///< one or two operands; the text is the symbol
  Member,        ///< the tuple or record; the text is what is selected
  Index,         ///< the tensor, then indices and slices
  Slice,         ///< start?, stop?, step?
  Call,          ///< the callee, a tuple of what is between `<` and `>`?, arguments
  If,            ///< condition, then, else
  Block,         ///< lets and effects, then the result
  Let,           ///< pattern, type?, value; the text is `let` or `type`
  Effect,        ///< its name, then operations
  Operation,     ///< has `function`
  Function,      ///< has `function`
  Handler,       ///< the effect, a record of initial states, clauses
  Handle,        ///< body, handler
  Resume,        ///< the result, then the new states
  TensorLiteral, ///< the type, then elements
  TensorType,    ///< element, shape, place?
  RepeatedType,  ///< type, count
  FunctionType,  ///< a tuple of parameters, result, row?
};

struct Node {
  NodeKind kind;
  Span span;
  Span text;
  SmallVector<Node *, 3> children;
  FunctionSyntax *function = nullptr;
  unsigned height = 1;

  /// Where a name lives: in `slot` of the function that is `depth` levels out.
  int depth = kUnknown;
  unsigned slot = 0;
  static constexpr int kUnknown = -1, kGlobal = -2;
  /// The node that binds this name, which may be itself. Null for a global or an unknown name.
  const Node *binder = nullptr;
  /// The latest binder that is in scope at this name. Each leads on to the one before it.
  const Node *lastBound = nullptr;

  const Node &operator[](size_t position) const { return *children[position]; }
  ArrayRef<Node *> from(size_t position) const { return ArrayRef(children).drop_front(position); }
};

/// Owns the nodes of every file.
struct SyntaxArena {
  std::deque<Node> nodes;
  std::deque<FunctionSyntax> functions;
};

/// Gives the file as a function of no parameters, or null after reporting its syntax errors.
FunctionSyntax *parse(Span source, SyntaxArena &arena, Reporter &reporter);

/// The same for a file that is being typed. It always gives a tree that can be evaluated, in which
/// what is missing or malformed is `Invalid`.
FunctionSyntax &parseLeniently(Span source, SyntaxArena &arena, Reporter &reporter);

/// Visits every node of a file, each before its children.
void forEachNode(const FunctionSyntax &file, function_ref<void(const Node &)> visit);

/// Gives every name its slot. Reports unknown names, and each `resume` that is out of place.
void resolveNames(FunctionSyntax &file, ArrayRef<StringRef> globals, Reporter &reporter);

} // namespace kina::lang

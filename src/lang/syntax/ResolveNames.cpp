#include "lang/syntax/Syntax.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina::lang {
namespace {

/// Looking for a near name reads every name, so a file full of errors stops doing it.
constexpr size_t kMostSuggestions = 50;

class Resolver {
public:
  Resolver(ArrayRef<StringRef> globals, Reporter &reporter) : reporter(reporter) {
    for (StringRef global : globals)
      values[global].push_back({Node::kGlobal, nullptr});
  }

  /// `stateCount` is given for a clause that must resume.
  void function(FunctionSyntax &syntax, std::optional<size_t> stateCount = {}) {
    llvm::SaveAndRestore inside(current, &syntax);
    llvm::SaveAndRestore deeper(level, level + 1);
    size_t mark = bound.size();
    Seen seen;
    for (Node *generic : syntax.generics)
      pattern(generic->kind == NodeKind::Spread ? *generic->children[0] : *generic, seen);
    for (Parameter &parameter : syntax.parameters)
      visit(parameter.type);
    visit(syntax.result);
    visit(syntax.row);
    for (Parameter &parameter : syntax.parameters)
      pattern(*parameter.pattern, seen);
    if (stateCount)
      clauseTail(*syntax.body, *stateCount);
    else
      visit(syntax.body);
    leave(mark);
  }

private:
  struct Binding {
    int level;
    /// Null for a global.
    const Node *binder;
  };
  using Scope = llvm::StringMap<SmallVector<Binding, 1>>;
  using Seen = llvm::SmallDenseSet<StringRef>;

  const Node *lastBound() const { return bound.empty() ? nullptr : bound.back()->back().binder; }

  void bind(Node &node, Scope &scope) {
    node.depth = 0;
    node.slot = current->slotCount++;
    node.binder = &node;
    if (node.text == "_")
      return;
    node.lastBound = lastBound();
    bound.push_back(&scope[node.text]);
    bound.back()->push_back({level, &node});
  }

  void leave(size_t mark) {
    while (bound.size() > mark)
      bound.pop_back_val()->pop_back();
  }

  void pattern(Node &node, Seen &seen) {
    for (Node *child : node.children)
      pattern(*child, seen);
    if (node.kind != NodeKind::Name)
      return;
    if (node.text != "_" && !seen.insert(node.text).second)
      reporter.error(node.span, quoted(node.text) + " is bound twice");
    bind(node, values);
  }

  bool find(Node &node, const Scope &scope) const {
    node.lastBound = lastBound();
    auto found = scope.find(node.text);
    if (found == scope.end() || found->second.empty())
      return false;
    Binding binding = found->second.back();
    node.depth = binding.level == Node::kGlobal ? Node::kGlobal : level - binding.level;
    node.binder = binding.binder;
    node.slot = binding.binder ? binding.binder->slot : 0;
    return true;
  }

  std::string nearest(StringRef name, const Scope &scope) const {
    SmallVector<StringRef> candidates;
    if (reporter.errorCount() < kMostSuggestions)
      for (const auto &entry : scope)
        if (!entry.second.empty())
          candidates.push_back(entry.first());
    return suggestion(name, candidates);
  }

  void name(Node &node) {
    if (find(node, values))
      return;
    if (find(node, operations))
      reporter.error(node.span, quoted(node.text) + " is an operation; write " +
                                    quoted("perform " + node.text + "(...)"));
    else if (llvm::is_contained(defining, node.text))
      reporter.error(node.span, quoted(node.text) + " cannot call itself: there is no recursion; "
                                                    "use `fold`, `scan` or `while`");
    else
      reporter.error(node.span, "unknown name " + quoted(node.text) + nearest(node.text, values));
    node.depth = Node::kUnknown;
  }

  void operationName(Node &node) {
    if (find(node, operations))
      return;
    // The built-in operations are globals.
    if (values.contains(node.text) && llvm::any_of(values[node.text], [](Binding binding) {
          return binding.level == Node::kGlobal;
        }))
      node.depth = Node::kGlobal;
    else
      reporter.error(node.span,
                     "unknown operation " + quoted(node.text) + nearest(node.text, operations));
  }

  void binding(Node &node) {
    if (node.kind == NodeKind::Effect) {
      bind(*node.children[0], values);
      Seen seen;
      for (Node *operation : node.from(1)) {
        if (!seen.insert(operation->text).second)
          reporter.error(operation->text, quoted(operation->text) + " is declared twice");
        function(*operation->function);
        bind(*operation, operations);
      }
      return;
    }
    visit(node.children[1]);
    defining.push_back(node[2].kind == NodeKind::Function ? node[0].text : StringRef());
    visit(node.children[2]);
    defining.pop_back();
    Seen seen;
    pattern(*node.children[0], seen);
  }

  void block(Node &node, function_ref<void(Node &)> result) {
    size_t mark = bound.size();
    for (Node *item : ArrayRef(node.children).drop_back())
      binding(*item);
    result(*node.children.back());
    leave(mark);
  }

  /// Every path through a clause ends in a `resume`.
  void clauseTail(Node &node, size_t stateCount) {
    if (node.kind == NodeKind::Block)
      return block(node, [&](Node &result) { clauseTail(result, stateCount); });
    if (node.kind == NodeKind::If) {
      visit(node.children[0]);
      for (Node *branch : node.from(1))
        clauseTail(*branch, stateCount);
      return;
    }
    if (node.kind != NodeKind::Resume) {
      size_t strayBefore = strayResumes;
      visit(&node);
      if (strayResumes == strayBefore)
        reporter.error(node.span, "a clause must resume exactly once, in tail position; this path "
                                  "ends without `resume`");
    } else if (node.children.size() == stateCount + 1) {
      for (Node *child : node.children)
        visit(child);
      return;
    } else {
      reporter.error(node.span, "this handler's `resume` takes " +
                                    counted(stateCount + 1, "argument") +
                                    (stateCount ? ": the result, then the new state" : ""));
    }
    node.kind = NodeKind::Invalid;
  }

  void visit(Node *node) {
    if (!node)
      return;
    switch (node->kind) {
    case NodeKind::Name:
      return name(*node);
    case NodeKind::OperationName:
      return operationName(*node);
    case NodeKind::Function:
      return function(*node->function);
    case NodeKind::Block:
      return block(*node, [&](Node &result) { visit(&result); });
    case NodeKind::Handler:
      visit(node->children[0]);
      visit(node->children[1]);
      for (Node *clause : node->from(2))
        function(*clause->function, clause->text == "return"
                                        ? std::nullopt
                                        : std::optional((*node)[1].children.size()));
      return;
    case NodeKind::Resume:
      reporter.error(node->span, "`resume` may only end an operation's clause: a clause resumes "
                                 "exactly once, in tail position");
      ++strayResumes;
      node->kind = NodeKind::Invalid;
      [[fallthrough]];
    default:
      for (Node *child : node->children)
        visit(child);
    }
  }

  Reporter &reporter;
  /// Operations have names of their own, so `let get = fn() { perform get() }` hides nothing.
  Scope values, operations;
  SmallVector<SmallVector<Binding, 1> *> bound;
  /// The functions whose `let` is being read.
  SmallVector<StringRef> defining;
  FunctionSyntax *current = nullptr;
  int level = 0;
  size_t strayResumes = 0;
};

} // namespace

void resolveNames(FunctionSyntax &file, ArrayRef<StringRef> globals, Reporter &reporter) {
  Resolver(globals, reporter).function(file);
}

} // namespace kina::lang

#include "lang/builtins/Builtins.h"
#include "lang/elaborate/TermLimits.h"
#include "lang/syntax/Lexer.h"
#include "support/Limits.h"

#include "llvm/Support/ProgramStack.h"

namespace kina::lang {

static Ref evaluateNumber(Elaborator &e, const Node &node) {
  if (node.kind == NodeKind::Decimal) {
    double value = std::strtod(node.text.str().c_str(), nullptr);
    if (std::isinf(value))
      return e.error(node.span, "this number is too large for F64; infinity is `inf`");
    return e.make<NumberTerm>(value);
  }
  int64_t value = 0;
  if (node.text.getAsInteger(10, value))
    return e.error(node.span, "this number is too large for I64");
  return e.integer(Size(value, node.span));
}

static Ref lookUp(Elaborator &e, const Node &node, const Frame *frame) {
  if (node.depth == Node::kGlobal)
    return e.globals.lookup(node.text);
  if (node.depth == Node::kUnknown)
    return nullptr;
  for (int level = 0; level < node.depth; ++level)
    frame = frame->outer;
  return frame->slots[node.slot];
}

static Ref evaluateGroup(Elaborator &e, const Node &node, Frame &frame) {
  Refs items;
  SmallVector<StringRef> names;
  for (const Node *child : node.children) {
    items.push_back(e.evaluate(node.kind == NodeKind::Record ? (*child)[0] : *child, frame));
    names.push_back(child->text);
  }
  if (llvm::is_contained(items, nullptr))
    return nullptr;
  return node.kind == NodeKind::Tuple ? e.make<Group>(items) : e.make<Group>(items, names);
}

static Ref evaluateList(Elaborator &e, const Node &node, Frame &frame) {
  Shape sizes;
  for (const Node *child : node.children) {
    bool isSpread = child->kind == NodeKind::Spread;
    Ref item = e.evaluate(isSpread ? (*child)[0] : *child, frame);
    if (!item)
      return nullptr;
    if (isSpread) {
      if (!isa<List>(item))
        return e.error(child->span, "`..` spreads a list of sizes, not " + describe(item));
      llvm::append_range(sizes, cast<List>(item)->sizes);
      if (sizes.size() > limits::kLongestList)
        return e.error(node.span, "this list has over " + Twine(limits::kLongestList) + " sizes");
      continue;
    }
    FailureOr<Size> size = sizeOf(e, {item, child->span});
    if (failed(size))
      return nullptr;
    sizes.push_back(*size);
  }
  return e.make<List>(std::move(sizes));
}

static Ref select(Elaborator &e, Ref whole, Span label) {
  const auto *group = dyn_cast<Group>(whole);
  size_t position = 0;
  if (group && group->isRecord) {
    if (Ref field = group->find(label))
      return field;
  } else if (group && !label.getAsInteger(10, position)) {
    if (position < group->items.size())
      return group->items[position];
    return e.error(label, "there is no item " + label + " in a tuple of " +
                              counted(group->items.size(), "item"));
  }
  return e.error(label, describe(whole) + " has no field " + quoted(label) +
                            (group ? suggestion(label, group->names) : ""));
}

/// Evaluates them all, even after an error, and tells whether each has a value.
static bool evaluateArguments(Elaborator &e, ArrayRef<Node *> nodes, Frame &frame,
                              Arguments &arguments) {
  for (const Node *node : nodes)
    arguments.push_back({e.evaluate(*node, frame), node->span});
  return llvm::all_of(arguments, [](const Argument &argument) { return argument.term; });
}

Ref Elaborator::evaluateCall(const Node &node, Frame &frame, Call &call) {
  Ref callee = evaluate(node[0], frame);
  call.span = node.span;
  for (const Node *generic : node.children[1] ? node[1].from(0) : ArrayRef<Node *>()) {
    Ref term = nullptr;
    if (generic->kind != NodeKind::Tuple && generic->kind != NodeKind::Record)
      term = evaluate(*generic, frame);
    else if (Ref type = evaluateType(*generic, frame))
      term = make<TypeTerm>(type);
    call.generics.push_back({term, generic->span});
    callee = term ? callee : nullptr;
  }
  return evaluateArguments(*this, node.from(2), frame, call.arguments) ? callee : nullptr;
}

static Ref evaluateLet(Elaborator &e, const Node &node, Frame &frame) {
  if (node.text == "type") {
    Ref type = e.evaluateType(node[2], frame);
    return type ? withinLimits(e, e.make<TypeTerm>(type), node[2].span) : nullptr;
  }
  Ref value = e.evaluate(node[2], frame);
  if (!node.children[1])
    return value;
  Ref type = e.evaluateType(node[1], frame);
  e.at(node[2].span);
  return value && type ? e.conform({value, node[2].span}, type, quoted(node[0].span)) : nullptr;
}

void Elaborator::bind(const Node &pattern, Ref term, Frame &frame) {
  if (!term)
    return;
  if (pattern.kind == NodeKind::Name) {
    frame.slots[pattern.slot] = term;
    noteValue(pattern, term);
    return;
  }
  if (pattern.kind == NodeKind::Record) {
    for (const Node *field : pattern.children)
      bind((*field)[0], select(*this, term, field->text), frame);
    return;
  }
  const auto *group = dyn_cast<Group>(term);
  if (!group || group->isRecord || group->items.size() != pattern.children.size()) {
    error(pattern.span, "this pattern takes a tuple of " +
                            counted(pattern.children.size(), "item") + ", not " + describe(term));
    return;
  }
  for (auto [child, item] : llvm::zip_equal(pattern.children, group->items))
    bind(*child, item, frame);
}

Ref Elaborator::evaluate(const Node &node, Frame &frame) {
  if (isAbandoned)
    return nullptr;
  bool isTooDeep = callStack.size() > limits::kLongestChain ||
                   stackBase - llvm::getStackPointer() > stackBytes() / 4 * 3;
  size_t mostTerms = limits::kMostTerms + limits::kMostTermsPerNode * syntax.nodes.size();
  isAbandoned = isTooDeep || terms.size() > mostTerms;
  if (isTooDeep)
    return error(node.span, "calls are nested too deeply here");
  if (isAbandoned)
    return error(node.span, "the program grows too large as its functions are specialised for "
                            "their arguments; use `fold`, `scan` or `map` for what repeats");
  Ref term = evaluateNode(node, frame);
  bool isNew = !llvm::is_contained({NodeKind::Name, NodeKind::Member, NodeKind::Block}, node.kind);
  if (isNew)
    term = withinLimits(*this, term, node.span);
  noteValue(node, term);
  return term;
}

Ref Elaborator::evaluateNode(const Node &node, Frame &frame) {
  switch (node.kind) {
  case NodeKind::Integer:
  case NodeKind::Decimal:
    return evaluateNumber(*this, node);
  case NodeKind::Boolean:
    at(node.span);
    return make<TensorTerm>(Element::Bool, Shape(), Place::Open,
                            b.toTensor(b.integer(b.getI1Type(), node.text == "true")));
  case NodeKind::String:
    return make<String>(unescape(node.text));
  case NodeKind::Place:
    return make<PlaceTerm>(node.text == "host" ? Place::Host : Place::Device);
  case NodeKind::Name:
    return lookUp(*this, node, &frame);
  case NodeKind::OperationName: {
    Ref operation = lookUp(*this, node, &frame);
    const auto *native = dyn_cast_or_null<Native>(operation);
    if (operation && !isa<OperationTerm>(operation) && !(native && native->effect))
      return error(node.span, quoted(node.text) + " is not an operation; leave out `perform`");
    return operation;
  }
  case NodeKind::Import:
    return import(node);
  case NodeKind::Tuple:
  case NodeKind::Record:
    return evaluateGroup(*this, node, frame);
  case NodeKind::List:
    return evaluateList(*this, node, frame);
  case NodeKind::Operator: {
    Call call{node.span, {}, {}, node.text};
    if (!evaluateArguments(*this, node.children, frame, call.arguments))
      return nullptr;
    at(node.span);
    return node.text == "@" ? matmul(*this, call) : applyOperator(*this, call);
  }
  case NodeKind::Member: {
    Ref whole = evaluate(node[0], frame);
    return whole ? select(*this, whole, node.text) : nullptr;
  }
  case NodeKind::Index:
    return elaborateIndex(*this, node, frame);
  case NodeKind::Call: {
    Call call;
    Ref callee = evaluateCall(node, frame, call);
    Ref result = callee ? apply({callee, node[0].span}, call) : nullptr;
    if (callee && inspection)
      noteApplication(node[0], llvm::map_to_vector(call.arguments, std::mem_fn(&Argument::term)),
                      result);
    return result;
  }
  case NodeKind::If:
    return elaborateIf(*this, node, frame);
  case NodeKind::Block:
    for (const Node *item : node.from(0).drop_back()) {
      if (item->kind == NodeKind::Effect)
        declareEffect(*item, frame);
      else
        bind((*item)[0], evaluateLet(*this, *item, frame), frame);
    }
    return evaluate(*node.children.back(), frame);
  case NodeKind::Function: {
    auto *closure = make<Closure>(node, &frame);
    if (!reporter.isInPrelude(node.span))
      closures.push_back(closure);
    return closure;
  }
  case NodeKind::Handler:
    return makeHandler(node, frame);
  case NodeKind::Handle:
    return handle(node, frame);
  case NodeKind::Resume:
    // It ends a clause, whose value is the operation's result and the new states.
    return tuple(llvm::map_to_vector(node.children,
                                     [&](const Node *child) { return evaluate(*child, frame); }));
  case NodeKind::TensorLiteral:
    return elaborateTensorLiteral(*this, node, frame);
  case NodeKind::TensorType:
  case NodeKind::RepeatedType:
  case NodeKind::FunctionType: {
    Ref type = constructType(node, frame);
    return type ? make<TypeTerm>(type) : nullptr;
  }
  default:
    return nullptr;
  }
}

} // namespace kina::lang

// Effects. A `perform` becomes a call of the clause that handles it, and a handler's state is a
// term that each `perform` replaces; branches, loops and calls pass on the states that they change.

#include "lang/builtins/Builtins.h"

namespace kina::lang {

static const Closure *clauseFor(const Handler &handler, StringRef name) {
  const auto *found = llvm::find_if(
      handler.clauses, [&](const Closure *clause) { return clause->node.text == name; });
  return found == handler.clauses.end() ? nullptr : *found;
}

void Elaborator::declareEffect(const Node &node, Frame &frame) {
  auto *effect = make<Effect>(node[0].text, &node);
  frame.slots[node[0].slot] = effect;
  noteValue(node[0], effect);
  for (const Node *operation : node.from(1)) {
    frame.slots[operation->slot] = make<OperationTerm>(effect, make<Closure>(*operation, &frame));
    noteValue(*operation, frame.slots[operation->slot]);
  }
}

/// How many parameters the clause of each operation has. `print`'s gets its arguments as a tuple.
static llvm::MapVector<StringRef, size_t> operationsOf(Elaborator &e, const Effect &effect) {
  llvm::MapVector<StringRef, size_t> operations;
  if (effect.node) {
    for (const Node *operation : effect.node->from(1))
      operations[operation->text] = operation->function->parameters.size();
    return operations;
  }
  for (const auto &global : e.globals)
    if (const auto *native = dyn_cast<Native>(global.second); native && native->effect == &effect)
      operations[native->name] = native->most == Native::kAny ? 1 : native->most;
  return operations;
}

static LogicalResult checkClauses(Elaborator &e, const Handler &handler, const Node &node) {
  llvm::MapVector<StringRef, size_t> operations = operationsOf(e, *handler.effect);
  operations["return"] = 1;
  for (const Closure *clause : handler.clauses) {
    Span name = clause->node.text;
    if (!operations.contains(name))
      return e.error(name, quoted(handler.effect->name) + " has no operation " + quoted(name) +
                               suggestion(name, llvm::to_vector(operations.keys())));
    if (clauseFor(handler, name) != clause)
      return e.error(name, "this handler already has a clause for " + quoted(name));
    size_t count = clause->node.function->parameters.size() - node[1].children.size();
    if (count != operations[name])
      return e.error(clause->node.span, quoted(name) + " has " +
                                            counted(operations[name], "parameter") +
                                            ", but its clause has " + Twine(count));
  }
  // The operations that a handler of a built-in effect leaves out go to the next one.
  for (StringRef name : operations.keys())
    if (handler.effect->node && name != "return" && !clauseFor(handler, name))
      return e.error(node[0].span, "this handler has no clause for " + quoted(name));
  return success();
}

Ref Elaborator::makeHandler(const Node &node, Frame &frame) {
  Ref effect = evaluate(node[0], frame), initial = evaluate(node[1], frame);
  if (!effect || !initial)
    return nullptr;
  if (!isa<Effect>(effect))
    return error(node[0].span, "expected an effect, found " + describe(effect));
  auto *handler = make<Handler>(Handler::Clauses);
  handler->effect = cast<Effect>(effect);
  for (const Node *clause : node.from(2))
    handler->clauses.push_back(make<Closure>(*clause, &frame));
  if (failed(checkClauses(*this, *handler, node)) ||
      failed(requireTree(*this, {initial, node[1].span}, "a handler's state")))
    return nullptr;
  // Were a state's constant known, every function would be instantiated for each of its values.
  at(node.span);
  if (!node[1].children.empty())
    handler->state = freeArrays(*this, tuple(cast<Group>(initial)->items));
  return handler;
}

static Call withStates(const Activation &activation, const Call &call) {
  Call full{call.span, {}, call.generics};
  if (activation.state)
    for (Ref state : cast<Group>(activation.state)->items)
      full.arguments.push_back({state, call.span});
  llvm::append_range(full.arguments, call.arguments);
  return full;
}

Ref Elaborator::handle(const Node &node, Frame &frame) {
  Ref term = evaluate(node[1], frame);
  if (!term)
    return nullptr;
  const auto *handler = dyn_cast<Handler>(term);
  if (!handler)
    return error(node[1].span, "expected a handler, found " + describe(term));
  if (!handler->effect)
    return elaborateTransform(*this, *handler, node[0], frame);

  Activation activation{handlers, handler, nullptr, handler->state, mapDepth};
  handlers = &activation;
  Ref result = evaluate(node[0], frame);
  handlers = activation.outer;
  const Closure *finish = clauseFor(*handler, "return");
  if (!result || !finish)
    return result;
  return apply({finish, node[1].span},
               withStates(activation, {node[1].span, {{result, node[0].span}}}));
}

Ref Elaborator::withinRow(const Row *row, function_ref<Ref()> body) {
  Activation activation{handlers, nullptr, row, nullptr, mapDepth};
  llvm::SaveAndRestore inside(handlers, row ? &activation : handlers);
  return body();
}

/// A state keeps its type, except that a constant may take one.
static Ref nextState(Elaborator &e, Argument old, Argument update) {
  const char *what = "a handler's state and its update";
  return e.zipLeaves({old, update}, what, [&](ArrayRef<Argument> pair) -> Ref {
    if (failed(requireLeaf(e, pair[1])))
      return nullptr;
    if (shapeOf(pair[0].term) != shapeOf(pair[1].term))
      return e.error(update.span, Twine(what) + " differ in shape: " + describe(pair[0].term) +
                                      " and " + describe(pair[1].term));
    FailureOr<Meeting> meeting = meetElements(e, pair, update.span, what);
    if (failed(meeting) || failed(meetPlaces(e, pair, update.span)))
      return nullptr;
    if (meeting->freedom == Freedom::Fixed)
      return settle(e, pair[1], meeting->element);
    return freeArray(e, pair[1].term, meeting->element, meeting->freedom);
  });
}

Ref Elaborator::runClause(Activation &activation, const Closure &clause, const Call &call) {
  if (activation.state && activation.mapDepth != mapDepth)
    return error(call.span, "this reaches the state of a handler outside `map`, whose elements "
                            "have no order; use `scan`");
  Call full = withStates(activation, call);
  if (clause.node.function->generics.empty())
    full.generics.clear();
  llvm::SaveAndRestore outside(handlers, activation.outer);
  const auto *resumed = cast_or_null<Group>(apply({&clause, call.span}, full));
  if (!resumed)
    return nullptr;
  if (activation.state) {
    Span span = clause.node.span;
    Ref state = nextState(*this, {activation.state, span},
                          {tuple(ArrayRef(resumed->items).drop_front()), span});
    if (!state)
      return nullptr;
    activation.state = state;
  }
  return resumed->items[0];
}

Ref Elaborator::perform(Ref operation, const Call &call) {
  ++performCount;
  const auto *builtIn = dyn_cast<Native>(operation);
  const auto *declared = dyn_cast<OperationTerm>(operation);
  const Effect *effect = builtIn ? builtIn->effect : declared->effect;
  StringRef name = builtIn ? builtIn->name : declared->signature->node.text;

  Call checked = call;
  Ref type = nullptr;
  if (declared) {
    const FunctionSyntax &syntax = *declared->signature->node.function;
    Frame &frame = newFrame(syntax, declared->signature->frame);
    const Group *arguments = bindSignature(*declared->signature, call, frame);
    if (type = arguments ? evaluateType(*syntax.result, frame) : nullptr; !type)
      return nullptr;
    for (auto [argument, term] : llvm::zip_equal(checked.arguments, arguments->items))
      argument.term = term;
  } else if (builtIn->most == Native::kAny) {
    checked.arguments = {
        {tuple(llvm::map_to_vector(call.arguments, std::mem_fn(&Argument::term))), call.span}};
  }

  for (Activation *activation = handlers; activation; activation = activation->outer) {
    if (activation->row && !llvm::is_contained(activation->row->effects, effect))
      return error(call.span, "this performs " + quoted(effect->name) +
                                  ", which the function's effect row leaves out")
          .note(activation->row->span, "the row is declared here");
    if (!activation->handler || activation->handler->effect != effect)
      continue;
    if (activation->handler->form == Handler::Seeded) {
      Ref draw = drawRandom(*this, call, activation->state);
      activation->state = advanceRandomState(*this, activation->state);
      return draw;
    }
    if (activation->handler->form == Handler::Mpi)
      return builtIn->body(*this, call);
    if (activation->handler->form == Handler::Single)
      return answerAlone(*this, call);
    const Closure *clause = clauseFor(*activation->handler, name);
    if (!clause)
      continue;
    // A built-in operation's result type is that of its own result.
    if (builtIn)
      type = elaborate(states(), [&] { return builtIn->body(*this, call); }).result;
    Ref result = type ? runClause(*activation, *clause, checked) : nullptr;
    // Any size will do for `ranks`.
    if (result && isa<NumberTerm>(type))
      return succeeded(sizeOf(*this, {result, clause->node.span})) ? result : nullptr;
    return result ? conform({result, clause->node.span}, type,
                            "the value that " + quoted(name) + " resumes with")
                  : nullptr;
  }

  if (effect == ioEffect && mapDepth > 0)
    return error(call.span,
                 "this reaches IO inside `map`, whose elements have no order; use `scan`");
  StringRef usual = effect == randomEffect ? "seeded(0)" : "mpi";
  if (effect != ioEffect && !assumesHandlers)
    return error(call.span, "the effect " + quoted(effect->name) + " has no handler" +
                                (builtIn ? "; write `handle ... with " + usual.str() + "`" : ""));
  if (builtIn)
    return builtIn->body(*this, call);
  return isTree(type) ? placeholdersFor(type) : nullptr;
}

} // namespace kina::lang

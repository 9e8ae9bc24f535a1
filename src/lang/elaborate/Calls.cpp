// A closure is elaborated once for each set of argument types, into a function that takes its
// arguments' tensors, the handlers' states that it uses and the outer values that it reads.

#include "lang/builtins/Builtins.h"
#include "support/Limits.h"

namespace kina::lang {

static std::string arityOf(const Native &native) {
  if (native.fewest == native.most)
    return counted(native.most, "argument");
  if (native.most == Native::kAny)
    return "at least " + counted(native.fewest, "argument");
  return std::to_string(native.fewest) + (native.most == native.fewest + 1 ? " or " : " to ") +
         counted(native.most, "argument");
}

Ref Elaborator::apply(Argument callee, const Call &call) {
  at(call.span);
  if (const auto *closure = dyn_cast<Closure>(callee.term))
    return callClosure(*closure, call);
  if (isa<OperationTerm>(callee.term))
    return perform(callee.term, call);
  const auto *native = dyn_cast<Native>(callee.term);
  if (const auto *handler = dyn_cast<Handler>(callee.term);
      handler && handler->form == Handler::Reverse && handler->seeds.empty() && call.size() == 1) {
    auto *seeded = make<Handler>(Handler::Reverse);
    seeded->seeds = call.arguments;
    return seeded;
  }
  if (!native)
    return error(callee.span, "expected a function, found " + describe(callee.term));
  if (call.size() < native->fewest || call.size() > native->most)
    return error(call.span, quoted(native->name) + " takes " + arityOf(*native) +
                                ", but it is given " + Twine(call.size()));
  if (call.generics.size() != native->genericCount)
    return error(call.span, quoted(native->name) + " takes " +
                                counted(native->genericCount, "argument") + " between `<` and `>`");
  Call named = call;
  named.name = native->name;
  return native->effect ? perform(native, named) : native->body(*this, named);
}

Ref Elaborator::applyTo(Argument callee, ArrayRef<Ref> arguments) {
  Call call{callee.span, {}};
  for (Ref argument : arguments) {
    if (!argument)
      return nullptr;
    call.arguments.push_back({argument, callee.span});
  }
  return apply(callee, call);
}

const Group *Elaborator::declaredArguments(Argument callee, const Call &call) {
  if (const auto *closure = dyn_cast<Closure>(callee.term))
    return bindSignature(*closure, call, newFrame(*closure->node.function, closure->frame));
  return make<Group>(llvm::map_to_vector(call.arguments, std::mem_fn(&Argument::term)));
}

/// The place of the expression that gives a body its value.
static Span tailOf(const Node &body) {
  return body.kind == NodeKind::Block ? tailOf(*body.children.back()) : body.span;
}

Ref Elaborator::enter(const Closure &callee, ArrayRef<Ref> arguments, Frame &frame) {
  const FunctionSyntax &function = *callee.node.function;
  entered.insert(&callee.node);
  Ref type = function.result ? evaluateType(*function.result, frame) : nullptr;
  const Row *row = function.row ? evaluateRow(*function.row, frame) : nullptr;
  for (auto [generic, term] : llvm::zip(function.generics, frame.slots))
    noteValue(generic->kind == NodeKind::Spread ? (*generic)[0] : *generic, term);
  for (auto [parameter, argument] : llvm::zip_equal(function.parameters, arguments))
    bind(*parameter.pattern, argument, frame);
  Ref result = withinRow(row, [&] { return evaluate(*function.body, frame); });
  if (result && function.result)
    result = type ? conform({result, tailOf(*function.body)}, type, "the result") : nullptr;
  noteApplication(callee.node, arguments, result);
  return result;
}

Ref Elaborator::callClosure(const Closure &callee, const Call &call) {
  const FunctionSyntax &function = *callee.node.function;
  Frame &frame = newFrame(function, callee.frame);
  const Group *arguments = bindSignature(callee, call, frame);
  if (!arguments)
    return nullptr;

  std::string key;
  llvm::raw_string_ostream stream(key);
  stream << &callee;
  for (Ref generic : ArrayRef(frame.slots).take_front(function.generics.size()))
    appendKey(generic, stream);
  appendKey(arguments, stream);
  // An instance that performs nothing is filed without its handlers, and serves under any.
  auto found = instances.find(key);
  if (found == instances.end()) {
    stream << '!' << (mapDepth > 0) << assumesHandlers;
    for (const Activation *activation = handlers; activation; activation = activation->outer) {
      stream << activation->handler << (activation->mapDepth == mapDepth);
      if (activation->state)
        appendKey(activation->state, stream);
      for (Ref effect : activation->row ? activation->row->effects : Refs())
        stream << effect;
    }
    found = instances.find(key);
  }
  if (found != instances.end() && found->second.isDone)
    return found->second.function ? callInstance(found->second, *arguments) : nullptr;
  if (found != instances.end() || activeCounts[&callee.node] == limits::kMostActivations) {
    isAbandoned = true;
    return error(call.span, "this call is recursive, and there is no recursion, even through an "
                            "argument; use `fold`, `scan` or `while`");
  }
  ++activeCounts[&callee.node];
  callStack.push_back({call.span, &callee});
  Ref result = instantiate(callee, *arguments, frame, key);
  callStack.pop_back();
  --activeCounts[&callee.node];
  return result;
}

/// Whether a term holds something that may have captured IR values.
static bool mayCapture(Ref term) {
  if (const auto *group = dyn_cast<Group>(term))
    return llvm::any_of(group->items, mayCapture);
  return isa<Closure, Native, Handler, Effect>(term);
}

/// Makes the outer values that a block reads into its last arguments, and gives them.
static SmallVector<Value> liftCaptures(Block &block) {
  SmallVector<Value> captures;
  DenseMap<Value, Value> inner;
  block.walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands()) {
      Value value = operand.get();
      if (isDefinedIn(value, block))
        continue;
      Value &replacement = inner[value];
      if (auto constant = value.getDefiningOp<arith::ConstantOp>();
          !replacement && constant && !isTensor(value))
        replacement = OpBuilder::atBlockBegin(&block).clone(*constant)->getResult(0);
      if (!replacement) {
        replacement = block.addArgument(value.getType(), value.getLoc());
        captures.push_back(value);
      }
      operand.set(replacement);
    }
  });
  return captures;
}

Ref Elaborator::instantiate(const Closure &callee, const Group &arguments, Frame &frame,
                            const std::string &key) {
  Instance &instance = instances[key];
  Refs outerStates = states();
  const auto *parameters = cast<Group>(placeholdersFor(&arguments));
  const auto *innerStates = cast<Group>(placeholdersFor(tuple(outerStates)));
  size_t performsBefore = performCount;
  Fragment body =
      elaborate(innerStates->items, [&] { return enter(callee, parameters->items, frame); });
  instance.isDone = true;
  instance.hasEffects = performCount != performsBefore;
  if (!body.result)
    return nullptr;

  if (mayCapture(body.result) || hasInnerSize(body, body.result)) {
    instances.erase(key);
    splice(body, valuesOf(tuple({parameters, innerStates})),
           valuesOf(tuple({&arguments, tuple(outerStates)})));
    setStates(body.changed, tuple(body.newStates));
    return body.result;
  }

  Location location = reporter.locate(callee.node.span);
  SmallVector<Value> results = valuesOf(tuple({body.result, tuple(body.newStates)}));
  OpBuilder end = OpBuilder(b.getContext());
  end.setInsertionPointToEnd(body.block);
  func::ReturnOp::create(end, location, results);
  for (auto [position, state] : llvm::enumerate(innerStates->items))
    if (!llvm::all_of(valuesOf(state), std::mem_fn(&Value::use_empty)))
      instance.usedStates.push_back(position);
  // A `map` reads the random state whether or not it draws.
  instance.hasEffects |= !instance.usedStates.empty();
  SmallVector<Value> inputs =
      valuesOf(tuple({parameters, pickStates(innerStates->items, instance.usedStates)}));

  StringRef name = callee.node.function->name;
  instance.function = func::FuncOp::create(location, name.empty() ? "fn" : name,
                                           b.getFunctionType(ValueRange(inputs).getTypes(), {}));
  Block &block = *instance.function.addEntryBlock();
  adopt(body, block, inputs, block.getArguments());
  instance.captures = liftCaptures(block);
  instance.function.setType(
      b.getFunctionType(block.getArgumentTypes(), block.back().getOperandTypes()));
  addFunction(instance.function);
  if (name.empty())
    anonymous.insert(instance.function);
  instance.body = body;
  instance.arguments = &arguments;

  Ref result = callInstance(instance, arguments);
  if (!instance.hasEffects) {
    // Strings in the key may hold a `!`, but the handlers' part has only its first.
    instances[StringRef(key).rsplit('!').first] = std::move(instance);
    instances.erase(key);
  }
  return result;
}

/// Lets a result's sizes say that they came from this call's arguments, not the first call's.
static DenseMap<const char *, Span> traceOrigins(Ref firstArguments, Ref arguments) {
  DenseMap<const char *, Span> origins;
  if (firstArguments == arguments)
    return origins;
  SmallVector<const TensorTerm *> before = arraysOf(firstArguments), now = arraysOf(arguments);
  for (auto [old, current] : llvm::zip_equal(before, now))
    for (auto [oldSize, size] : llvm::zip_equal(old->shape, current->shape))
      origins.try_emplace(oldSize.origin.data(), size.origin);
  return origins;
}

Ref Elaborator::callInstance(const Instance &instance, const Group &arguments) {
  performCount += instance.hasEffects;
  SmallVector<Value> operands =
      valuesOf(tuple({&arguments, pickStates(states(), instance.usedStates)}));
  llvm::append_range(operands, instance.captures);
  ValueRange results = func::CallOp::create(b, instance.function, operands).getResults();
  DenseMap<const char *, Span> origins = traceOrigins(instance.arguments, &arguments);
  Ref result = mapLeaves(instance.body.result, [&](Ref leaf) -> Ref {
    const auto *like = dyn_cast<TensorTerm>(leaf);
    if (!like)
      return leaf;
    auto *array = make<TensorTerm>(like->element, like->shape, like->place, results.front());
    array->freedom = like->freedom;
    array->extremes = like->extremes;
    results = results.drop_front();
    for (Size &size : array->shape)
      size.origin = origins.lookup_or(size.origin.begin(), size.origin);
    return array;
  });
  setStates(instance.body.changed, withValues(tuple(instance.body.newStates), results));
  return result;
}

} // namespace kina::lang

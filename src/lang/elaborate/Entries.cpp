// The file's value becomes the module's public functions.

#include "core/Collectives.h"
#include "core/Entry.h"
#include "core/Inline.h"
#include "core/State.h"
#include "lang/builtins/Builtins.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::lang {
namespace {

bool mentionsAsDimension(const Node &type, unsigned slot) {
  return llvm::any_of(type.children, [&](const Node *child) {
    if (child && type.kind == NodeKind::List && child->kind == NodeKind::Name)
      return child->depth == 0 && child->slot == slot;
    return child && mentionsAsDimension(*child, slot);
  });
}

bool mentionsFunction(const Node *type) {
  return type &&
         (type->kind == NodeKind::FunctionType || llvm::any_of(type->children, mentionsFunction));
}

/// What keeps a function from being an entry, if anything does.
std::optional<Report::Line> obstacleOf(const FunctionSyntax &function) {
  for (const Parameter &parameter : function.parameters) {
    if (!parameter.type)
      return {{parameter.pattern->span, "an entry's parameters need types"}};
    if (mentionsFunction(parameter.type))
      return {{parameter.type->span, "an entry cannot take a function"}};
  }
  for (auto [slot, generic] : llvm::enumerate(function.generics)) {
    if (generic->kind == NodeKind::Spread || llvm::isUpper(generic->text[0]))
      return {{generic->span, "an entry's element types and ranks must be fixed"}};
    if (llvm::none_of(function.parameters, [slot = slot](const Parameter &parameter) {
          return mentionsAsDimension(*parameter.type, slot);
        }))
      return {{generic->span, "an entry's size variable must be a dimension of a parameter"}};
  }
  return std::nullopt;
}

DictionaryAttr attributesOf(Builder &b, const TensorTerm &array, StringRef name) {
  NamedAttrList attributes;
  if (!name.empty())
    attributes.set(kNameAttr, b.getStringAttr(name));
  if (isUnsigned(array.element))
    attributes.set(kUnsignedAttr, b.getUnitAttr());
  return attributes.getDictionary(b.getContext());
}

/// A function's arguments, as new arguments of the block being built.
struct Inputs {
  Refs terms;
  SmallVector<Attribute> attributes;
  std::string spelling;
};

/// Gives each size variable the first dimension that it names, and checks the others against it.
void bindDimensions(Elaborator &e, const TensorTerm &array, StringRef name,
                    ArrayRef<Size> variables, MutableArrayRef<Value> sources, bool isChecking) {
  for (auto [dim, size] : llvm::enumerate(array.shape)) {
    if (size.isStatic())
      continue;
    Value actual = e.b.index(e.b.size(array.value, dim));
    const Size *variable = llvm::find(variables, size);
    Value *source = variable == variables.end() ? nullptr : &sources[variable - variables.begin()];
    if (!isChecking && source && !*source)
      *source = actual;
    auto first = source && *source ? source->getDefiningOp<tensor::DimOp>() : nullptr;
    bool isSource = first && first.getSource() == array.value && first.getConstantIndex() == dim;
    if (isChecking && !isSource)
      assertSizes(e, arith::CmpIPredicate::eq, actual, size.emit(e.b),
                  "size " + Twine(dim) + " of " + quoted(name) + " is {0}, but " +
                      quoted(size.spelling()) + " is {1}");
  }
}

FailureOr<Inputs> declareInputs(Elaborator &e, const FunctionSyntax &function, Frame &frame) {
  Builder &b = e.b;
  // The variables exist before the arguments that define them, so they start as placeholders.
  SmallVector<Size> variables;
  SmallVector<Operation *> aliases;
  for (auto [slot, generic] : llvm::enumerate(function.generics)) {
    aliases.push_back(UnrealizedConversionCastOp::create(b, Type(b.getIndexType()), ValueRange()));
    variables.push_back(e.newSize(generic->text, aliases.back()->getResult(0), generic->span));
    frame.slots[slot] = e.integer(variables.back());
  }
  Inputs inputs;
  SmallVector<std::pair<const TensorTerm *, std::string>> named;
  SmallVector<std::string> spellings;
  for (auto [i, parameter] : llvm::enumerate(function.parameters)) {
    Ref type = e.evaluateType(*parameter.type, frame);
    if (!type || failed(requireTree(e, {type, parameter.type->span}, "an entry's parameter")))
      return failure();
    auto isDynamic = [&](const TensorTerm *array) { return !e.typeOf(*array).hasStaticShape(); };
    if (parameter.isState && llvm::any_of(arraysOf(type), isDynamic))
      return e.error(parameter.type->span, "state needs static sizes");
    Location location = e.reporter.locate(parameter.pattern->span);
    inputs.terms.push_back(e.mapLeaves(type, [&](Ref leaf) {
      const auto *array = cast<TensorTerm>(leaf);
      return e.make<TensorTerm>(array->element, array->shape,
                                array->place == Place::Open ? Place::Host : array->place,
                                b.getInsertionBlock()->addArgument(e.typeOf(*array), location));
    }));
    bool isNamed = parameter.pattern->kind == NodeKind::Name && parameter.pattern->text != "_";
    forEachLeaf(
        inputs.terms.back(),
        [&](Ref leaf, StringRef path) { named.emplace_back(cast<TensorTerm>(leaf), path); },
        isNamed ? parameter.pattern->text.str() : std::to_string(i));
    spellings.push_back((parameter.isState ? "state " : "") +
                        (isNamed ? parameter.pattern->text.str() : "_") + ": " + spell(type));
  }

  SmallVector<Value> sources(variables.size());
  for (auto &[array, name] : named) {
    bindDimensions(e, *array, name, variables, sources, false);
    inputs.attributes.push_back(attributesOf(b, *array, name));
  }
  for (auto [generic, alias, source] : llvm::zip_equal(function.generics, aliases, sources)) {
    if (!source)
      return e.error(generic->span, "an entry's size variable must be a dimension of a parameter");
    alias->setOperands(source);
    alias->moveAfter(source.getDefiningOp());
  }
  for (auto &[array, name] : named)
    bindDimensions(e, *array, name, variables, sources, true);
  for (Ref &term : inputs.terms)
    term = e.placeNew(term);

  if (!variables.empty())
    inputs.spelling =
        "<" + llvm::join(llvm::map_range(variables, std::mem_fn(&Size::spelling)), ", ") + ">";
  inputs.spelling = "fn" + inputs.spelling + "(" + llvm::join(spellings, ", ") + ")";
  return inputs;
}

/// An entry with state gives its own result and then each new state. Gives those in the states'
/// types, and marks each argument of a state with its result.
const Group *keepStates(Elaborator &e, const FunctionSyntax &function, Inputs &inputs,
                        Argument result) {
  size_t count = llvm::count_if(function.parameters, std::mem_fn(&Parameter::isState));
  const auto *given = dyn_cast<Group>(result.term);
  if (!given || given->isRecord || given->items.size() != count + 1)
    return e.error(result.span, "an entry with state must give a tuple of its result and " +
                                    counted(count, "new state") + ", not " + describe(result.term));
  Refs items{settle(e, {given->items[0], result.span})};
  if (!items[0])
    return nullptr;
  size_t argument = 0, heir = arraysOf(items[0]).size();
  for (auto [parameter, term] : llvm::zip_equal(function.parameters, inputs.terms)) {
    size_t end = argument + arraysOf(term).size();
    if (parameter.isState &&
        !items.emplace_back(e.conform({given->items[items.size()], result.span}, term,
                                      "the new " + quoted(parameter.pattern->text))))
      return nullptr;
    for (; parameter.isState && argument < end; ++argument) {
      NamedAttrList attributes(cast<DictionaryAttr>(inputs.attributes[argument]));
      for (StringRef unit : {kStateAttr, kConstantAttr, kZeroedAttr})
        attributes.set(unit, e.b.getUnitAttr());
      attributes.set(kDonatedAttr, e.b.getI64IntegerAttr(int64_t(heir++)));
      inputs.attributes[argument] = attributes.getDictionary(e.b.getContext());
    }
    argument = end;
  }
  return e.make<Group>(items);
}

/// Makes the entry `name`, which calls `value` if that is a closure and else gives it.
func::FuncOp emitEntry(Elaborator &e, StringRef name, Argument value) {
  Builder &b = e.b;
  const auto *closure = dyn_cast<Closure>(value.term);
  Span span = closure ? closure->node.span : value.span;
  e.at(span);
  auto entry = func::FuncOp::create(b.getLoc(), name, b.getFunctionType({}, {}));
  e.module->push_back(entry);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(entry.addEntryBlock());

  FailureOr<Inputs> inputs = Inputs{{}, {}, "fn()"};
  Ref result = value.term;
  if (closure) {
    Frame &frame = e.newFrame(*closure->node.function, closure->frame);
    inputs = declareInputs(e, *closure->node.function, frame);
    result = succeeded(inputs) ? e.enter(*closure, inputs->terms, frame) : nullptr;
  }
  if (!result || failed(requireTree(e, {result, span}, "an entry's result")))
    return nullptr;
  e.at(span);
  auto states = llvm::filter_to_vector(closure ? ArrayRef(closure->node.function->parameters)
                                               : ArrayRef<Parameter>(),
                                       std::mem_fn(&Parameter::isState));
  result = states.empty() ? settle(e, {result, span})
                          : keepStates(e, *closure->node.function, *inputs, {result, span});
  if (!result)
    return nullptr;

  SmallVector<Attribute> resultAttributes;
  auto describeResult = [&](Ref leaf, StringRef path) {
    bool hasField = llvm::any_of(path, llvm::isAlpha);
    resultAttributes.push_back(attributesOf(b, *cast<TensorTerm>(leaf), hasField ? path : ""));
  };
  forEachLeaf(states.empty() ? result : cast<Group>(result)->items[0], describeResult);
  for (auto [i, state] : llvm::enumerate(states))
    forEachLeaf(cast<Group>(result)->items[i + 1], describeResult, state.pattern->text);
  auto end = func::ReturnOp::create(b, valuesOf(result));
  entry.setType(b.getFunctionType(entry.front().getArgumentTypes(), end.getOperandTypes()));
  entry.setAllArgAttrs(inputs->attributes);
  entry.setAllResultAttrs(resultAttributes);
  entry->setAttr(kTypeAttr, b.getStringAttr(inputs->spelling + " -> " + spell(result)));
  return entry;
}

/// Checks each function that was never called as an entry, if it could be one.
void checkUncalled(Elaborator &e) {
  e.assumesHandlers = true;
  // Checking one may create more.
  for (size_t i = 0; i < e.closures.size(); ++i) { // NOLINT(modernize-loop-convert)
    const Closure &closure = *e.closures[i];
    const FunctionSyntax &function = *closure.node.function;
    if (e.entered.contains(&closure.node) || obstacleOf(function))
      continue;
    e.entered.insert(&closure.node);
    e.elaborate({}, [&]() -> Ref {
      e.at(closure.node.span);
      Frame &frame = e.newFrame(function, closure.frame);
      FailureOr<Inputs> inputs = declareInputs(e, function, frame);
      return succeeded(inputs) ? e.enter(closure, inputs->terms, frame) : nullptr;
    });
  }
}

/// Marks the IO of the `let`s outside the entries as the initialiser's. A function that does IO is
/// inlined first, since an entry may call it too.
LogicalResult markOnce(Builder &b, ModuleOp module, Block &lets) {
  auto isIo = [](Operation *op) { return isa<LoadOp, PrintOp, SaveOp>(op) || isCollective(op); };
  DenseMap<StringAttr, func::FuncOp> withIo;
  auto calleeWithIo = [&](Operation *op) {
    auto call = dyn_cast<func::CallOp>(op);
    return call ? withIo.lookup(call.getCalleeAttr().getAttr()) : nullptr;
  };
  // Callees come before their callers.
  for (auto function : module.getOps<func::FuncOp>())
    function.walk([&](Operation *op) {
      if (function.isPrivate() && (isIo(op) || calleeWithIo(op)))
        withIo[function.getSymNameAttr()] = function;
    });
  if (failed(
          inlineCalls(module, &lets, [&](func::CallOp call) { return bool(calleeWithIo(call)); })))
    return failure();
  lets.walk([&](Operation *op) {
    if (isIo(op))
      op->setAttr("once", b.getUnitAttr());
  });
  return success();
}

/// Starts each entry with the `let`s; what it does not need goes later, as dead code.
void distribute(Block &lets, ArrayRef<func::FuncOp> entries) {
  for (func::FuncOp entry : entries.drop_back()) {
    IRMapping copies;
    OpBuilder b = OpBuilder::atBlockBegin(&entry.front());
    for (Operation &op : lets)
      b.clone(op, copies);
    entry.walk([&](Operation *op) {
      for (OpOperand &operand : op->getOpOperands())
        operand.set(copies.lookupOrDefault(operand.get()));
    });
  }
  Block &last = func::FuncOp(entries.back()).front();
  last.getOperations().splice(last.begin(), lets.getOperations());
}

} // namespace

void emitEntries(Elaborator &e, Argument value, Block &lets) {
  SmallVector<func::FuncOp> entries;
  const auto *closure = dyn_cast_or_null<Closure>(value.term);
  const auto *record = dyn_cast_or_null<Group>(value.term);
  bool isConstant = value.term && isTree(value.term);
  if (auto obstacle = closure ? obstacleOf(*closure->node.function) : std::nullopt) {
    e.error(obstacle->span, obstacle->text);
  } else if (closure || isConstant) {
    entries.push_back(emitEntry(e, "main", value));
  } else if (record && record->isRecord) {
    // A library's other fields are for those who import it.
    for (auto [name, item] : llvm::zip_equal(record->names, record->items))
      if (const auto *field = dyn_cast<Closure>(item); field && !obstacleOf(*field->node.function))
        entries.push_back(emitEntry(e, name, {field, name}));
  } else if (value.term) {
    e.error(value.span, "a file's value must be tensors, a function with typed parameters or a "
                        "record of functions, not " +
                            describe(value.term));
  }
  checkUncalled(e);
  if (e.reporter.errorCount())
    return;

  Block kept;
  kept.getOperations().splice(kept.end(), lets.getOperations());
  e.discardScratch();
  if (!isConstant && failed(markOnce(e.b, *e.module, kept))) {
    e.module.get()->dropAllReferences();
    e.module = nullptr;
    return;
  }
  if (!entries.empty())
    distribute(kept, entries);
}

} // namespace kina::lang

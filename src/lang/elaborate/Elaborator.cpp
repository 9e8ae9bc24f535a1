#include "lang/builtins/Builtins.h"

#include "core/DeviceOps.h"
#include "lang/Inspection.h"

#include "llvm/Support/ProgramStack.h"

namespace kina::lang {

Elaborator::Elaborator(Reporter &reporter, MLIRContext &context, ImportFn importMlir)
    : reporter(reporter), b(UnknownLoc::get(&context), &context),
      module(ModuleOp::create(UnknownLoc::get(&context))), stackBase(llvm::getStackPointer()),
      importMlir(importMlir) {
  topLevel = newBlock();
  b.setInsertionPointToEnd(topLevel);
  globals["IO"] = ioEffect = make<Effect>("IO", nullptr);
  globals["Random"] = randomEffect = make<Effect>("Random", nullptr);
  globals["inf"] = make<NumberTerm>(std::numeric_limits<double>::infinity());
  globals["nan"] = make<NumberTerm>(std::numeric_limits<double>::quiet_NaN());
  for (auto [i, name] : llvm::enumerate(kElementNames))
    globals[name] = make<TypeTerm>(make<TensorTerm>(Element(i), Shape()));
  for (auto *family : {defineCheckpoints, defineCollectives, defineContractions, defineDerivatives,
                       defineElementwise, defineIndexing, defineIo, defineLoops, defineRandom,
                       defineReductions, defineShapes, defineWindows})
    family(*this);
}

Elaborator::~Elaborator() {
  // After an error, the module and the scratch blocks may use each other's values.
  if (module)
    module.get()->dropAllReferences();
  discardScratch();
}

Native &Elaborator::define(StringRef name, unsigned fewest, unsigned most, Native::Body body) {
  auto *native = make<Native>(name, fewest, most, std::move(body));
  globals[name] = native;
  return *native;
}

Ref Elaborator::tuple(ArrayRef<Ref> items) {
  return llvm::is_contained(items, nullptr) ? nullptr : make<Group>(items);
}

Ref Elaborator::integer(Size size) { return make<NumberTerm>(std::move(size), Freedom::Constant); }

const TensorTerm *Elaborator::withValue(const TensorTerm &like, Value value) {
  auto *array = make<TensorTerm>(like.element, like.shape, like.place, value);
  array->freedom = like.freedom;
  array->extremes = like.extremes;
  return array;
}

const TensorTerm *Elaborator::moveTo(const TensorTerm &array, Place place) {
  Value value = array.value;
  if (array.rank() > 0 && (place == Place::Device) != (array.place == Place::Device))
    value = TransferOp::create(b, value.getType(), value, place == Place::Device);
  return make<TensorTerm>(array.element, array.shape, place, value);
}

Ref Elaborator::placeNew(Ref tree) {
  return mapLeaves(tree, [&](Ref leaf) -> Ref {
    const auto *array = cast<TensorTerm>(leaf);
    if (placeOf(array) != Place::Device)
      return array;
    return moveTo(TensorTerm(array->element, array->shape, Place::Host, array->value),
                  Place::Device);
  });
}

Ref Elaborator::withValues(Ref term, ValueRange values) {
  size_t next = 0;
  return mapLeaves(term, [&](Ref leaf) -> Ref {
    const auto *array = dyn_cast<TensorTerm>(leaf);
    return array ? withValue(*array, values[next++]) : leaf;
  });
}

static Ref regroup(Elaborator &e, const Group &like, ArrayRef<Ref> items) {
  return like.isRecord ? e.make<Group>(items, like.names) : e.make<Group>(items);
}

Ref Elaborator::mapLeaves(Ref term, function_ref<Ref(Ref)> change) {
  const auto *group = dyn_cast<Group>(term);
  if (!group)
    return change(term);
  Refs items;
  for (Ref item : group->items)
    if (!items.emplace_back(mapLeaves(item, change)))
      return nullptr;
  return regroup(*this, *group, items);
}

Ref Elaborator::zipLeaves(ArrayRef<Argument> trees, const Twine &what,
                          function_ref<Ref(ArrayRef<Argument>)> combine) {
  const auto *first = dyn_cast<Group>(trees[0].term);
  for (const Argument &other : trees.drop_front())
    if (!haveSameParts(first, dyn_cast<Group>(other.term)))
      return error(other.span, what + " differ in structure: " + describe(trees[0].term) + " and " +
                                   describe(other.term));
  if (!first)
    return combine(trees);
  Refs items;
  for (size_t i = 0; i < first->items.size(); ++i) {
    Arguments parts;
    for (const Argument &tree : trees) {
      const auto *group = cast<Group>(tree.term);
      parts.push_back(
          {group->isRecord ? group->find(first->names[i]) : group->items[i], tree.span});
    }
    if (!items.emplace_back(zipLeaves(parts, what, combine)))
      return nullptr;
  }
  return regroup(*this, *first, items);
}

Frame &Elaborator::newFrame(const FunctionSyntax &function, const Frame *outer) {
  return frames.emplace_back(Frame{outer, std::vector<Ref>(function.slotCount)});
}

Size Elaborator::newSize(StringRef name, Value value, Span origin) {
  sizeVariables.push_back({unsigned(sizeVariables.size()), name.str(), value});
  return Size(sizeVariables.back(), origin);
}

RankedTensorType Elaborator::typeOf(const TensorTerm &array) {
  return RankedTensorType::get(staticShapeOf(array.shape), typeOf(array.element));
}

Report &Elaborator::error(Span span, const Twine &text) {
  Report &report = reporter.error(span, text);
  // Enough to reach the user's code from anywhere in the prelude.
  constexpr size_t kKeptCalls = 32;
  for (const ActiveCall &call : llvm::reverse(ArrayRef(callStack).take_back(kKeptCalls))) {
    StringRef name = call.callee->node.function->name;
    report.calls.push_back(
        {call.span, name.empty() ? "in this function's call" : "in this call of " + quoted(name)});
  }
  return report;
}

void Elaborator::noteValue(const Node &node, Ref term) {
  if (inspection && term)
    inspection->values[&node].push_back(term);
}

void Elaborator::noteApplication(const Node &function, ArrayRef<Ref> arguments, Ref result) {
  if (inspection)
    inspection->applications[&function].push_back({Refs(arguments), result});
}

void Elaborator::addFunction(func::FuncOp function) {
  // No entry's name has a dot.
  function.setName((function.getName() + "." + Twine(nameCounts[function.getName()]++)).str());
  function.setPrivate();
  module->push_back(function);
}

} // namespace kina::lang

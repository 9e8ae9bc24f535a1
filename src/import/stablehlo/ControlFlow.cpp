// Loops, branches, calls and tuples.
#include "import/common/Loops.h"
#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

static FailureOr<Value> toCondition(HloOp &op, ValueRange values) {
  KINA_REQUIRE(values.size() == 1 &&
                   values[0].getType() == RankedTensorType::get({}, op.b.getI1Type()),
               "needs a condition of tensor<i1>");
  return op.b.toScalar(values[0]);
}

/// For each leaf that a loop carries, whether the body's text passes it straight on.
static SmallVector<bool> findPassedOn(Region &body) {
  SmallVector<bool> isPassedOn;
  if (!body.hasOneBlock() || body.front().empty())
    return isPassedOn;
  for (auto [argument, next] : llvm::zip(body.getArguments(), body.front().back().getOperands()))
    isPassedOn.append(leafTypes(argument.getType()).size(), argument == next);
  return isPassedOn;
}

static LogicalResult lowerWhile(HloOp &op) {
  Region &condition = op.source->getRegion(0), &body = op.source->getRegion(1);
  // Such a carry is replaced before its uses are lowered, so that they see its sizes and constants.
  SmallVector<bool> isPassedOn = findPassedOn(body);
  auto replacePassedOn = [&](Values values, ValueRange replacements) {
    for (auto [value, replacement, passes] : llvm::zip(values, replacements, isPassedOn))
      value = passes ? replacement : value;
    return values;
  };
  auto lowerCondition = [&](ValueRange carried) -> FailureOr<Value> {
    FailureOr<Values> result =
        op.importer.inlineRegion(condition, replacePassedOn(carried, op.operands));
    KINA_TRY(result);
    return toCondition(op, *result);
  };
  auto lowerBody = [&](ValueRange carried) -> FailureOr<Values> {
    FailureOr<Values> next = op.importer.inlineRegion(body, replacePassedOn(carried, op.operands));
    KINA_TRY(next);
    return replacePassedOn(*next, carried);
  };
  return op.yieldAll(
      buildWhile(op.importer, op.operands, op.resultTypes, lowerCondition, lowerBody));
}

/// Old HLO gave each branch an operand; StableHLO's branches capture what they need.
static FailureOr<Values> lowerBranch(HloOp &op, unsigned branch) {
  Values arguments;
  if (op.source->getNumOperands() == op.source->getNumRegions() + 1)
    arguments = op.importer.lookup(op.source->getOperand(branch + 1));
  return op.importer.inlineRegion(op.source->getRegion(branch), arguments);
}

static LogicalResult lowerIf(HloOp &op) {
  FailureOr<Value> condition = toCondition(op, op.operands[0]);
  KINA_TRY(condition);
  return op.yieldAll(buildIf(op.importer, *condition, op.resultTypes,
                             [&](bool isThen) { return lowerBranch(op, !isThen); }));
}

/// Halves the branches from `first` to `last`. An index that is out of range takes the last.
static FailureOr<Values> lowerCases(HloOp &op, Value index, unsigned first, unsigned last) {
  if (first == last)
    return lowerBranch(op, first);
  unsigned middle = (first + last) / 2;
  Value isEarly = op.b.make<arith::CmpIOp>(arith::CmpIPredicate::ule, index,
                                           op.b.integer(index.getType(), middle));
  return buildIf(op.importer, isEarly, op.resultTypes, [&](bool isThen) {
    return isThen ? lowerCases(op, index, first, middle) : lowerCases(op, index, middle + 1, last);
  });
}

static LogicalResult lowerCase(HloOp &op) {
  KINA_REQUIRE(op.operands[0].getType() == RankedTensorType::get({}, op.b.getI32Type()),
               "needs an index of tensor<i32>");
  return op.yieldAll(
      lowerCases(op, op.b.toScalar(op.operands[0]), 0, op.source->getNumRegions() - 1));
}

static LogicalResult lowerComposite(HloOp &op) {
  // `jax.export` wraps CHLO's ops in composites. Kina's functions are more accurate than their
  // decompositions, and its top-k is faster. Other ops' attributes change their form on the way.
  StringRef name = op.word("name");
  auto attributes = dyn_cast_or_null<DictionaryAttr>(op.attribute("composite_attributes"));
  bool isKnown = name.starts_with("kina.") || name == "chlo.top_k" ||
                 (name.starts_with("chlo.") && (!attributes || attributes.empty()));
  if (const Rule *own = isKnown ? findRule(name) : nullptr)
    return applyRule(*own, op);
  FailureOr<Region *> body = op.importer.findBody(op.attribute("decomposition"));
  KINA_TRY(body);
  return op.yieldAll(op.importer.inlineRegion(**body, op.operands));
}

static LogicalResult lowerGetTupleElement(HloOp &op) {
  auto tuple = op.source->getNumOperands() == 1
                   ? dyn_cast<TupleType>(op.source->getOperand(0).getType())
                   : nullptr;
  int64_t index = op.integer("index");
  KINA_REQUIRE(tuple && areDistinctDims(index, tuple.size()), "needs a tuple and an index into it");
  size_t before = leafTypes(tuple.getTypes().take_front(index)).size();
  return op.yield(ValueRange(op.operands).slice(before, leafTypes(tuple.getType(index)).size()));
}

static LogicalResult lowerBarrier(HloOp &op) {
  if (op.operands.empty() || op.importer.isInScalarBody)
    return op.yield(op.operands);
  auto barrier = BarrierOp::create(op.b, ValueRange(op.operands).getTypes(), op.operands);
  for (auto [result, operand] : llvm::zip_equal(barrier.getResults(), op.operands))
    op.table.record(result, op.table.sizes(operand));
  return op.yield(barrier.getResults());
}

namespace {

/// One step of a scan along `dim`: where it is in a tensor, and how large.
struct ScanSlice {
  ScanSlice(HloOp &op, Value tensor, int64_t dim, Value index)
      : offsets(rankOf(tensor), op.b.getIndexAttr(0)), sizes(op.table.sizes(tensor)),
        squeezed(pick(sizes, otherDims(dim, sizes.size()))) {
    offsets[dim] = index;
    sizes[dim] = op.b.getIndexAttr(1);
  }
  Sizes offsets, sizes, squeezed;
};

} // namespace

/// The body takes a step of each input, then the carries; it gives a step of each output, then the
/// carries.
static FailureOr<Values> lowerScanStep(HloOp &op, ValueRange inputs, int64_t dim, Value index,
                                       ValueRange outputs, ValueRange carries) {
  Builder &b = op.b;
  Values arguments;
  for (Value input : inputs) {
    ScanSlice step(op, input, dim, index);
    arguments.push_back(b.reshape(b.slice(input, step.offsets, step.sizes), step.squeezed));
  }
  llvm::append_range(arguments, carries);
  FailureOr<Values> next = op.importer.inlineRegion(op.source->getRegion(0), arguments);
  KINA_TRY(next);
  for (auto [value, output] : llvm::zip(*next, outputs)) {
    ScanSlice step(op, output, dim, index);
    KINA_REQUIRE(isTensor(value) && getElementTypeOrSelf(value) == getElementTypeOrSelf(output),
                 "needs a body that gives its results' element types");
    KINA_TRY(op.table.conform(value, step.squeezed, "each step must fill a slice of its result"));
    value = b.insertSlice(b.reshape(value, step.sizes), output, step.offsets);
  }
  return next;
}

static LogicalResult lowerScan(HloOp &op) {
  Builder &b = op.b;
  Dims segments = op.integers("operandSegmentSizes", 1, op.integer("input_count"));
  int64_t inputCount = segments[0], dim = op.integer("dimension");
  int64_t outputCount = std::ssize(op.resultTypes) - std::ssize(op.operands) + inputCount;
  KINA_REQUIRE(inputCount > 0 && inputCount <= std::ssize(op.operands) && outputCount >= 0,
               "needs an input, and a result for each init value");
  ValueRange inputs = ValueRange(op.operands).take_front(inputCount);
  for (Value input : inputs) {
    KINA_REQUIRE(areDistinctDims(dim, rankOf(input)), "needs a dimension of every input");
    KINA_TRY(op.table.requireEqual(op.table.size(inputs[0], dim), op.table.size(input, dim),
                                   "its inputs must be equally long"));
  }
  OpFoldResult length = op.table.size(inputs[0], dim);
  Values inits;
  for (int64_t i = 0; i < outputCount; ++i) {
    RankedTensorType type = op.resultType(i);
    KINA_REQUIRE(dim < type.getRank() && type.getNumDynamicDims() == type.isDynamicDim(dim),
                 "needs results with the scanned dimension, and static sizes in the others");
    Sizes sizes = b.sizes(type.getShape());
    sizes[dim] = length;
    inits.push_back(b.zeros(sizes, type.getElementType()));
  }
  inits.append(op.operands.begin() + inputCount, op.operands.end());
  return op.yieldAll(buildFor(op.importer, length, inits, [&](Value index, ValueRange carried) {
    if (op.flag("is_reverse"))
      index = b.index(b.subtractSizes(b.subtractSizes(length, b.getIndexAttr(1)), index));
    return lowerScanStep(op, inputs, dim, index, carried.take_front(outputCount),
                         carried.drop_front(outputCount));
  }));
}

void addControlFlowRules(Rules &rules) {
  Rule::Arity any = atLeast(0);
  rules.insert({
      {"case", {atLeast(1), any, lowerCase, atLeast(1)}},
      {"composite", {any, any, lowerComposite}},
      {"get_tuple_element", {any, any, lowerGetTupleElement}},
      {"if", {atLeast(1), any, lowerIf, 2}},
      {"optimization_barrier", {any, any, lowerBarrier}},
      {"while", {any, any, lowerWhile, 2}},
      {"chlo.scan", {any, any, lowerScan, 1}},
  });
}

} // namespace kina::hlo

// Element-wise ops. Upstream says what happens to one element; Kina does the broadcasting, because
// upstream branches on each dynamic size, and nothing fuses across a branch.
#include "import/tosa/TosaOp.h"
#include "import/tosa/Upstream.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina::from_tosa {

using arith::CmpIPredicate;

static Value equal(Builder &b, OpFoldResult left, OpFoldResult right) {
  Value first = b.index(left);
  return b.make<arith::CmpIOp>(CmpIPredicate::eq, first, b.index(right));
}

static FailureOr<OpFoldResult> broadcastSize(TosaOp &op, OpFoldResult left, OpFoldResult right) {
  Builder &b = op.b;
  if (isOneInteger(right) || op.table.areEqual(left, right))
    return left;
  if (isOneInteger(left))
    return right;
  OpFoldResult one = b.getIndexAttr(1);
  Value leftStretches = equal(b, left, one);
  Value eitherStretches = b.add(leftStretches, equal(b, right, one));
  KINA_TRY(op.table.require(b.add(eitherStretches, equal(b, left, right)),
                            "its operands' sizes must be equal, or 1"));
  if (isa<Attribute>(left) || isa<Attribute>(right))
    return isa<Attribute>(left) ? left : right;
  return OpFoldResult(
      b.make<arith::SelectOp>(leftStretches, cast<Value>(right), cast<Value>(left)));
}

/// Stretches the dimensions of `input` that may turn out to have size 1.
static Value stretchDynamicDims(TosaOp &op, Value input, ArrayRef<OpFoldResult> wanted) {
  Builder &b = op.b;
  Sizes sizes = op.table.sizes(input);
  Values steps(sizes.size());
  for (auto [size, step, target] : llvm::zip_equal(sizes, steps, wanted)) {
    if (isa<Attribute>(size) || op.table.areEqual(size, target))
      continue;
    step = b.make<arith::SelectOp>(equal(b, size, target), b.index(1), b.index(0));
    size = target;
  }
  if (llvm::count(steps, Value()) == std::ssize(steps))
    return input;
  return b.generate(sizes, [&](ValueRange indices) {
    Values read(indices);
    for (auto [index, step] : llvm::zip_equal(read, steps))
      index = step ? b.multiply(index, step) : index;
    return tensor::ExtractOp::create(b, input, read);
  });
}

LogicalResult yieldBroadcast(TosaOp &op, unsigned count, ElementFn body) {
  Builder &b = op.b;
  Sizes sizes = op.table.sizes(op.operand(0));
  for (unsigned i = 1; i < count; ++i) {
    if (rankOf(op.operand(i)) != std::ssize(sizes))
      return op.fail("needs operands of one rank");
    for (auto [size, own] : llvm::zip_equal(sizes, op.table.sizes(op.operand(i)))) {
      FailureOr<OpFoldResult> common = broadcastSize(op, size, own);
      KINA_TRY(common);
      size = *common;
    }
  }
  Values inputs;
  SmallVector<AffineMap> maps;
  for (unsigned i = 0; i < count; ++i) {
    inputs.push_back(stretchDynamicDims(op, op.operand(i), sizes));
    SmallVector<AffineExpr> read;
    for (auto [dim, size] : llvm::enumerate(tensorTypeOf(inputs.back()).getShape()))
      read.push_back(size == 1 && !isOneInteger(sizes[dim]) ? b.getAffineConstantExpr(0)
                                                            : b.getAffineDimExpr(dim));
    maps.push_back(AffineMap::get(sizes.size(), 0, read, b.getContext()));
  }
  return op.yield(b.map(sizes, inputs, maps, [&](ValueRange x) { return Values{body(x)}; }));
}

/// Upstream's scalar body goes through the importer like any other, which guards its divisions and
/// shifts.
static LogicalResult lowerAsUpstreamDoes(TosaOp &op) {
  auto rankZero = [](Type type) -> Type {
    return RankedTensorType::get({}, signless(getElementTypeOrSelf(type)));
  };
  OwningOpRef<func::FuncOp> lowered =
      lowerThroughUpstream(op.source, llvm::map_to_vector(op.source->getOperandTypes(), rankZero),
                           rankZero(op.source->getResult(0).getType()));
  if (!lowered)
    return op.refuseTypes();
  Region &body = (*lowered->getOps<linalg::GenericOp>().begin()).getRegion();
  FailureOr<Values> element;
  KINA_TRY(yieldBroadcast(op, op.source->getNumOperands(), [&](ValueRange operands) {
    llvm::SaveAndRestore mode(op.importer.isInScalarBody, true);
    Values arguments(operands);
    arguments.push_back(op.b.scalar(op.resultElement(), 0));
    element = op.importer.inlineRegion(body, arguments);
    return succeeded(element) ? element->front() : arguments.back();
  }));
  return element;
}

/// Upstream's loses signs, and has none between two floats of one width.
static LogicalResult lowerCast(TosaOp &op) {
  Builder &b = op.b;
  Type type = op.resultElement();
  bool rounds = isa<FloatType>(op.element(0)) && isa<IntegerType>(type) && !type.isInteger(1);
  return yieldBroadcast(op, 1, [&](ValueRange x) {
    Value value = x[0];
    if (rounds)
      value = b.make<math::RoundEvenOp>(convert(b, value, accumulatorType(value.getType())));
    return convert(b, value, type, signOf(op.source->getOperand(0).getType()),
                   signOf(op.source->getResult(0).getType()));
  });
}

void addElementwiseRules(Rules &rules) {
  constexpr StringRef kNames =
      "abs add arithmetic_right_shift bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp "
      "clz cos equal erf exp floor greater greater_equal intdiv log logical_and logical_left_shift "
      "logical_not logical_or logical_right_shift logical_xor maximum minimum pow reciprocal rsqrt "
      "sigmoid sin sub tanh";
  for (StringRef name : llvm::split(kNames, ' '))
    rules[name] = {lowerAsUpstreamDoes};
  rules["select"] = {lowerAsUpstreamDoes, kTakesUnsigned};
  rules["cast"] = {lowerCast, kTakesUnsigned};
}

} // namespace kina::from_tosa

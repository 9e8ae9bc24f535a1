// Element-wise ops. Upstream says what happens to one element; Kina does the broadcasting, because
// upstream branches on each dynamic size, and nothing fuses across a branch.
#include "core/build/Broadcast.h"
#include "import/tosa/TosaOp.h"
#include "import/tosa/Upstream.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina::from_tosa {

LogicalResult yieldBroadcast(TosaOp &op, unsigned count, ElementFn body) {
  Values inputs;
  for (unsigned i = 0; i < count; ++i)
    if (rankOf(inputs.emplace_back(op.operand(i))) != rankOf(inputs[0]))
      return op.fail("needs operands of one rank");
  FailureOr<Value> result = mapBroadcast(op.b, op.table, inputs, Stretching::AtRunTime, body);
  return succeeded(result) ? op.yield(*result) : failure();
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

static LogicalResult lowerIntegerDivide(TosaOp &op) {
  Builder &b = op.b;
  KINA_TRY(lowerAsUpstreamDoes(op));
  Value divisors = op.operand(1), no = b.integer(b.getI1Type(), 0);
  Value hasZero =
      b.toScalar(b.reduce(divisors, no, otherDims({}, rankOf(divisors)), [&](ValueRange x) {
        Value zero = b.scalar(x[0].getType(), 0);
        return Values{b.add(x[1], compareScalars(b, "EQ", x[0], zero, Sign::Signed))};
      })[0]);
  op.table.check(compareScalars(b, "EQ", hasZero, no, Sign::Unsigned),
                 "cannot divide an integer by zero", {});
  return success();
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
      "clz cos equal erf exp floor greater greater_equal log logical_and logical_left_shift "
      "logical_not logical_or logical_right_shift logical_xor maximum minimum pow reciprocal rsqrt "
      "sigmoid sin sub tanh";
  for (StringRef name : llvm::split(kNames, ' '))
    rules[name] = {lowerAsUpstreamDoes};
  rules["intdiv"] = {lowerIntegerDivide};
  rules["select"] = {lowerAsUpstreamDoes, kTakesUnsigned};
  rules["cast"] = {lowerCast, kTakesUnsigned};
}

} // namespace kina::from_tosa

// Arithmetic, comparisons and casts.
#include "export/tosa/Boundary.h"
#include "export/tosa/TorchOp.h"

#include <cmath>

namespace kina::to_tosa {

/// `exponent` is positive.
static Node powerBySquaring(Node x, uint64_t exponent) {
  if (exponent == 1)
    return x;
  Node root = powerBySquaring(x, exponent / 2), square = root * root;
  return exponent % 2 ? square * x : square;
}

static Node isWhole(Node x) { return x.apply("floor") == x; }

/// TOSA's `pow` is not defined for a negative base.
static Node signedPower(Node x, Node y) {
  Node magnitude = x.apply("abs").apply("pow", y);
  Node ofNegative =
      select(isWhole(y), select(isWhole(y * 0.5), magnitude, -magnitude), x.like(NAN));
  return select(x < 0, ofNegative, magnitude);
}

static LogicalResult convertPower(TorchOp &op) {
  // Beyond this, the rounding errors of the products outgrow those of `pow`.
  constexpr double kMostFloatFactors = 8;
  Node x = op.precise(0), y = op.precise(1);
  Dims sizes = commonShape(x.shape(), y.shape());
  double exponent = op.tensor(1).number().value_or(NAN);
  if (exponent == 0)
    return op.yield(x.like(1).broadcast(sizes));
  if (exponent == std::floor(exponent) && exponent > 0 &&
      exponent <= (x.isFloat() ? kMostFloatFactors : INT32_MAX))
    return op.yield(powerBySquaring(x, exponent).broadcast(sizes));
  if (!x.isFloat())
    return op.refuse("a power of integers needs a constant exponent that is not negative");
  if (std::abs(exponent) == 0.5) {
    Node inverseRoot = x.apply("rsqrt").broadcast(sizes);
    return op.yield(exponent < 0 ? inverseRoot : inverseRoot.apply("reciprocal"));
  }
  return op.yield(signedPower(x, y));
}

static LogicalResult convertRelu(TorchOp &op) {
  Node x = op.computable(0);
  if (!x.isFloat())
    return op.yield(x.apply("maximum", x.like(0)));
  return op.yield(x.apply("clamp", {},
                          {{"min_val", op.b.getFloatAttr(x.element(), 0)},
                           {"max_val", op.b.getFloatAttr(x.element(), INFINITY)}}));
}

static LogicalResult convertBitwise(TorchOp &op) {
  StringRef name = op.name.split('.').first;
  Node x = op.tensor(0);
  std::string tosaName =
      x.isBool() ? ("logical" + name.drop_front(strlen("bitwise"))).str() : name.str();
  if (x.isFloat())
    return op.refuse("it needs integers or booleans");
  return op.yield(name == "bitwise_not" ? x.apply(tosaName) : x.apply(tosaName, op.tensor(1)));
}

/// TOSA leaves an amount undefined that is negative, or at least the width.
static LogicalResult convertShift(TorchOp &op) {
  Node x = op.computable(0), amount = op.computable(1);
  if (x.isFloat())
    return op.refuse("it needs integers");
  double last = x.element().getIntOrFloatBitWidth() - 1;
  Node isOutside = (amount < 0) | (amount > last),
       bounded = select(isOutside, amount.like(last), amount);
  if (op.name.contains("left"))
    return op.yield(select(isOutside, x.like(0), x.apply("logical_left_shift", bounded)));
  return op.yield(x.apply("arithmetic_right_shift", bounded, {{"round", op.b.getBoolAttr(false)}}));
}

static LogicalResult convertWhere(TorchOp &op) {
  Node condition = op.tensor(0), ifTrue = op.tensor(1);
  return op.yield(select(condition, ifTrue, op.tensor(2)));
}

/// `yield` converts. Only the sign of a narrow integer needs more.
static LogicalResult convertCast(TorchOp &op) {
  Node x = op.tensor(0);
  bool isNarrow = x.element().isInteger(8) || x.element().isInteger(16);
  return op.yield(isNarrow && op.resultElement() != x.element() ? op.computable(0) : x);
}

/// A known integer becomes Torch's constant again, for the ops that need one.
static LogicalResult convertItem(TorchOp &op) {
  Node x = op.tensor(0).reshape({});
  Value result = op.source->getResult(0);
  if (!x.element().isInteger(64) || !x.number())
    return op.yield(x);
  result.replaceAllUsesWith(
      createInteger(op.b, x.constant().getSplatValue<int64_t>(), result.getType()));
  return success();
}

static LogicalResult convertTruth(TorchOp &op) {
  return op.yield(op.tensor(0).reshape({}).to(op.b.getI1Type()));
}

void addElementwiseRules(Rules &rules) {
  auto binary = [&](StringRef name, StringRef signature, StringRef tosaName, bool swaps = false) {
    rules[name] = {signature, [=](TorchOp &op) {
                     Node first = op.computable(swaps);
                     return op.yield(first.apply(tosaName, op.computable(!swaps)));
                   }};
  };
  binary("add.Tensor", "tt1", "add");
  binary("sub.Tensor", "tt1", "sub");
  binary("mul.Tensor", "tt", "mul");
  binary("maximum", "tt", "maximum");
  binary("minimum", "tt", "minimum");
  binary("eq.Tensor", "tt", "equal");
  binary("lt.Tensor", "tt", "greater", /*swaps=*/true);
  binary("le.Tensor", "tt", "greater_equal", /*swaps=*/true);
  rules.insert({
      {"abs", {"t", [](TorchOp &op) { return op.yield(op.computable(0).apply("abs")); }}},
      {"neg", {"t", [](TorchOp &op) { return op.yield(-op.computable(0)); }}},
      {"bitwise_and.Tensor", {"tt", convertBitwise}},
      {"bitwise_or.Tensor", {"tt", convertBitwise}},
      {"bitwise_xor.Tensor", {"tt", convertBitwise}},
      {"bitwise_not", {"t", convertBitwise}},
      {"bitwise_left_shift.Tensor", {"tt", convertShift}},
      {"bitwise_right_shift.Tensor", {"tt", convertShift}},
      {"pow.Tensor_Tensor", {"tt", convertPower}},
      {"relu", {"t", convertRelu}},
      {"where.self", {"ttt", convertWhere}},
      {"to.dtype", {"t", convertCast}},
      {"detach", {"t", convertCast}},
      {"tensor_static_info_cast", {"t", convertCast}},
      {"Bool.Tensor", {"t", convertTruth}},
      {"item", {"t", convertItem}},
  });
}

} // namespace kina::to_tosa

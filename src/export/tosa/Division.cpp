// Quotients, remainders and square roots of floats. TOSA only multiplies by a reciprocal, so 49 /
// 49 comes out as 0.99999994, whose `floor` is 0. One step of Newton's method, on a residual that
// is computed exactly, gives the true result wherever a float can hold it:
//
//   q = x * (1 / y);   q += (x - q * y) * (1 / y)
#include "export/tosa/TorchOp.h"

#include <cmath>

namespace kina::to_tosa {

/// Veltkamp's split of an f32 into two parts of 12 bits, so that products of parts are exact.
static std::pair<Node, Node> halvesOf(Node x) {
  Node scaled = x * 4097, high = scaled - (scaled - x);
  return {high, x - high};
}

/// `x - quotient * y`, with no rounding if `quotient` is near `x / y`.
static Node residual(Node x, Node quotient, Node y) {
  auto [high, low] = halvesOf(quotient);
  auto [yHigh, yLow] = halvesOf(y);
  return x - high * yHigh - high * yLow - low * yHigh - low * yLow;
}

static Node isFinite(Node x) { return x.apply("abs") < INFINITY; }

static Node corrected(Node rough, Node step) {
  // Adding a step of 0 would lose the sign of -0.
  return select(isFinite(step) & !(step == 0), rough + step, rough);
}

static Node roundedQuotient(Node x, Node y) {
  Node inverse = y.apply("reciprocal"), rough = x * inverse;
  return corrected(rough, residual(x, rough, y) * inverse);
}

static LogicalResult convertSquareRoot(TorchOp &op) {
  Node x = op.precise(0), inverse = x.apply("rsqrt"), rough = inverse.apply("reciprocal");
  return op.yield(corrected(rough, residual(x, rough, rough) * (inverse * 0.5)));
}

/// Null unless an op of this name makes `value`.
static Value operandOf(Value value, StringRef name, unsigned position) {
  Operation *op = value ? value.getDefiningOp() : nullptr;
  return op && op->getName().getStringRef() == name ? op->getOperand(position) : nullptr;
}

/// Its only exact powers are 0 and 1, whose product with a reciprocal does not round.
static bool isSoftmax(Node x, Node y) {
  Value unmasked = operandOf(y.value, "tosa.select", 2);
  return operandOf(operandOf(x.value, "tosa.exp", 0), "tosa.sub", 0) &&
         operandOf(unmasked ? unmasked : y.value, "tosa.reduce_sum", 0) == x.value;
}

static LogicalResult convertDivide(TorchOp &op) {
  Node x = op.precise(0), y = op.precise(1);
  int exponent = 0;
  bool isByPowerOfTwo = std::frexp(std::abs(y.number().value_or(0)), &exponent) == 0.5;
  return op.yield(isByPowerOfTwo || isSoftmax(x, y) ? x / y : roundedQuotient(x, y));
}

static LogicalResult convertIntegerDivide(TorchOp &op) {
  Node x = op.computable(0);
  if (x.isFloat() || op.word(2) != "trunc")
    return op.refuse("it must truncate a quotient of integers");
  return op.yield(x.apply("intdiv", op.computable(1)));
}

/// Long division. Like PyTorch's vector code, it gives NaN for a quotient far beyond any f32.
static LogicalResult convertRemainder(TorchOp &op) {
  Node x = op.precise(0), y = op.precise(1);
  if (!x.isFloat())
    return op.yield(x - x.apply("intdiv", y) * y);
  Node dividend = x.apply("abs"), divisor = y.apply("abs");
  // Splitting overflows above 2^115, and a reciprocal below 2^-128, so both move to the middle. The
  // first round keeps its quotient from that limit by taking a multiple of the divisor.
  Node isLarge = dividend > 0x1p64, down = x.like(0x1p-32), up = x.like(0x1p32);
  Node scale = select(isLarge, down, up), unit = divisor * scale, rest = dividend * scale;
  // Each takes 23 bits off the quotient.
  constexpr int kRounds = 6;
  for (int round = 0; round < kRounds; ++round) {
    Node step = round == 0 ? unit * 0x1p16 : unit;
    rest = residual(rest, truncate(roundedQuotient(rest, step)), step);
  }
  rest = select(rest < 0, rest + unit, rest) * select(isLarge, up, down);
  return op.yield(select(divisor > dividend, x, select(x < 0, -rest, rest)));
}

void addDivisionRules(Rules &rules) {
  rules.insert({
      {"div.Tensor", {"ff", convertDivide}},
      {"div.Tensor_mode", {"tts", convertIntegerDivide}},
      {"fmod.Tensor", {"tt", convertRemainder}},
      {"sqrt", {"f", convertSquareRoot}},
  });
}

} // namespace kina::to_tosa

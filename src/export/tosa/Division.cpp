// Quotients and remainders of floats. TOSA only multiplies by a reciprocal, so 49 / 49 comes out as
// 0.99999994. That is as good as any other rounding, until a `floor` or a comparison reads it. Such
// a quotient is corrected by one step of Newton's method, on a residual that is computed exactly:
//
//   q = x * (1 / y);   q += (x - q * y) * (1 / y)
#include "export/tosa/Boundary.h"
#include "export/tosa/TorchOp.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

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

static Node roundedQuotient(Node x, Node y) {
  Node inverse = y.apply("reciprocal"), rough = x * inverse;
  Node step = residual(x, rough, y) * inverse;
  // Adding a step of 0 would lose the sign of -0.
  return select(isFinite(step) & !(step == 0), rough + step, rough);
}

static bool isAmong(Operation *op, StringRef names) {
  StringRef name = op->getName().getStringRef();
  return name.consume_front("torch.aten.") &&
         llvm::is_contained(llvm::split(names, ' '), name.split('.').first);
}

/// Whether a last bit of `value` may become a whole step, before an op that rounds in its own way.
static bool reachesStep(Value value) {
  llvm::SetVector<Operation *> reached(value.user_begin(), value.user_end());
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next];
    auto isInteger = [](Type type) {
      RankedTensorType tensor = builtinType(type);
      return tensor && isa<IntegerType>(tensor.getElementType());
    };
    // What enters or leaves a branch or a loop is not followed.
    if (isAmong(op, "floor ceil trunc round fmod") ||
        llvm::any_of(op->getResultTypes(), isInteger) || op->getNumRegions() ||
        (op == &op->getBlock()->back() && !isa<func::ReturnOp>(op)))
      return true;
    if (!isAmong(op, "matmul convolution sum avg_pool2d avg_pool3d exp sigmoid tanh erf rsqrt"))
      reached.insert_range(op->getUsers());
  }
  return false;
}

static LogicalResult convertDivide(TorchOp &op) {
  Node x = op.precise(0), y = op.precise(1);
  return op.yield(reachesStep(op.source->getResult(0)) ? roundedQuotient(x, y) : x / y);
}

static LogicalResult convertIntegerDivide(TorchOp &op) {
  Node x = op.computable(0);
  if (x.isFloat() || op.word(2) != "trunc")
    return op.refuse("it must truncate a quotient of integers");
  return op.yield(x.apply("intdiv", op.computable(1)));
}

static LogicalResult convertRemainder(TorchOp &op) {
  // Each takes 23 bits off the quotient.
  constexpr int kRounds = 2;
  Node x = op.precise(0), y = op.precise(1);
  if (!x.isFloat())
    return op.yield(x - x.apply("intdiv", y) * y);
  Node dividend = x.apply("abs"), divisor = y.apply("abs"), rest = dividend;
  for (int round = 0; round < kRounds; ++round) {
    Node quotient = truncate(roundedQuotient(rest, divisor));
    Node exact = residual(rest, quotient, divisor);
    // Splitting overflows near the largest floats.
    rest = select(isFinite(exact), exact, rest - quotient * divisor);
  }
  rest = select(rest < 0, rest + divisor, rest);
  return op.yield(select(divisor > dividend, x, select(x < 0, -rest, rest)));
}

void addDivisionRules(Rules &rules) {
  rules.insert({
      {"div.Tensor", {"ff", convertDivide}},
      {"div.Tensor_mode", {"tts", convertIntegerDivide}},
      {"fmod.Tensor", {"tt", convertRemainder}},
  });
}

} // namespace kina::to_tosa

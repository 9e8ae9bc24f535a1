// The rules are those of every target. A CPU adds complex numbers as pairs of vectors, products
// that fuse with their sums, libm for the host's f64, and its own rounding to bf16.

#include "codegen/cpu/Scalar.h"

#include "codegen/cpu/Vectorize.h"
#include "codegen/kernel/Scalar.h"
#include "codegen/kernel/math/Math.h"

namespace kina::cpu {

/// The scalar op that uses `value`, however many maps it passes through; null if there are more.
static Operation *onlyScalarUser(Value value) {
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    Operation *user = use.getOwner();
    auto around = dyn_cast<linalg::GenericOp>(user->getParentOp());
    if (isa<linalg::YieldOp>(user) && around && around.isAllParallelLoops())
      value = around.getResult(use.getOperandNumber());
    else if (auto generic = dyn_cast<linalg::GenericOp>(user); generic && generic.isDpsInput(&use))
      value = generic.getMatchingBlockArgument(&use);
    else
      return isa<ShapedType>(value.getType()) || isa<linalg::YieldOp>(user) ? nullptr : user;
  }
  return nullptr;
}

/// The ops that only move bits.
static Reg emitMove(CodeBuilder &b, Operation *op, ArrayRef<Reg> x) {
  if (isa<arith::ConstantOp, complex::ConstantOp>(op))
    return b.constant(op->getAttr("value"), op->getResult(0).getType());
  if (isa<arith::SelectOp>(op))
    return b.select(x[0], x[1], x[2]);
  if (isa<arith::BitcastOp>(op))
    return b.CreateBitCast(x[0], b.registerType(op->getResult(0).getType(), widthOf(x[0])));
  if (isa<complex::CreateOp>(op))
    return b.makeComplex(x[0], x[1]);
  if (isa<complex::ReOp, complex::ImOp>(op))
    return b.CreateExtractValue(x[0], isa<complex::ImOp>(op));
  return nullptr;
}

static Reg emitMultiplyAdd(CodeBuilder &b, Operation *op, ArrayRef<Reg> x) {
  if (!isa<arith::AddFOp, arith::SubFOp>(op) || !b.target.hasFma)
    return nullptr;
  for (unsigned side : {1, 0}) {
    auto *product = dyn_cast<llvm::Instruction>(x[side]);
    if (!product || !b.fusibleProducts.contains(product))
      continue;
    Reg left = product->getOperand(0), addend = x[1 - side];
    // A product that all lanes share costs nothing, and rounding it lets `x - sum * (1 / n)`
    // cancel where a row is constant.
    if (!product->getType()->isVectorTy() && addend->getType()->isVectorTy())
      continue;
    if (isa<arith::SubFOp>(op)) {
      Reg &negated = side == 1 ? left : addend;
      negated = b.CreateFNeg(negated);
    }
    return b.multiplyAdd(left, product->getOperand(1), addend);
  }
  return nullptr;
}

/// The host's scalars tend to wait for each other, and libm's tables halve that wait in f64.
static Reg emitLibmCall(CodeBuilder &b, Operation *op, ArrayRef<Reg> x) {
  constexpr llvm::StringLiteral kFunctions[] = {
      "acos",  "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt",
      "cos",   "cosh",  "erf",  "erfc",  "exp",  "exp2",  "expm1", "log",
      "log10", "log1p", "log2", "sin",   "sinh", "tan",   "tanh",  "powf"};
  StringRef name = op->getName().stripDialect();
  if (!op->getResult(0).getType().isF64() || op->getParentOfType<linalg::GenericOp>() ||
      !llvm::is_contained(kFunctions, name))
    return nullptr;
  return callLibm(b, name == "powf" ? "pow" : name, x);
}

/// The instruction flushes subnormals, so it serves only where `--precision` has asked for bf16.
static Reg emitQuickRounding(CodeBuilder &b, Operation *op, ArrayRef<Reg> x) {
  auto rounding = dyn_cast<arith::TruncFOp>(op);
  if (!rounding || rounding.getFastmath() != arith::FastMathFlags::afn ||
      !rounding.getType().isBF16() || !rounding.getIn().getType().isF32() ||
      !b.target.findDot(Field::Bf16, Field::Bf16))
    return nullptr;
  return b.CreateBitCast(b.CreateFPTrunc(x[0], b.typeLike(b.getBFloatTy(), x[0])),
                         b.typeLike(b.getInt16Ty(), x[0]));
}

/// By a power of two the quotient is exact, and LLVM's formula needs no test for rare operands.
static Reg emitPlainRemainder(CodeBuilder &b, Operation *op, ArrayRef<Reg> x) {
  auto *divisor = isa<arith::RemFOp>(op) ? dyn_cast<llvm::ConstantFP>(x[1]) : nullptr;
  if (!divisor || divisor->getValue().getExactLog2Abs() < 0)
    return nullptr;
  return b.CreateFRem(x[0], b.splat(divisor, widthOf(x[0])));
}

/// The `exp` of a sigmoid.
static Reg emitExpBesideOne(CodeBuilder &b, Operation *op, ArrayRef<Reg> x) {
  if (!isa<math::ExpOp>(op) || !isa<Float32Type, Float64Type>(op->getResult(0).getType()))
    return nullptr;
  auto sum = dyn_cast_or_null<arith::AddFOp>(onlyScalarUser(op->getResult(0)));
  auto isOne = [](Value term) { return matchPattern(term, m_OneFloat()); };
  if (!sum || llvm::none_of(sum->getOperands(), isOne))
    return nullptr;
  Reg power = vectorize(b, op->getContext(), x, [](kernel::Code &, auto operands) {
    return kernel::Regs{kernel::expBesideOne(operands[0])};
  })[0];
  // Its last step doubles, which is exact.
  b.fusibleProducts.insert(power);
  return power;
}

SmallVector<Reg, 2> emitScalarOp(CodeBuilder &b, Operation *op, ArrayRef<Reg> operands) {
  for (auto emit : {emitMove, emitMultiplyAdd, emitLibmCall, emitQuickRounding, emitPlainRemainder,
                    emitExpBesideOne})
    if (Reg result = emit(b, op, operands))
      return {result};
  SmallVector<Reg, 2> results;
  if (!operands.empty() && !isa<complex::ComplexDialect>(op->getDialect())) {
    int64_t width = *llvm::max_element(llvm::map_to_vector(operands, widthOf));
    results = vectorize(
        b, op->getContext(),
        llvm::map_to_vector<3>(operands, [&](Reg operand) { return b.splat(operand, width); }),
        [&](kernel::Code &code, auto x) { return kernel::emitScalarOp(code, op, x); });
  }
  if (results.empty()) {
    emitError(op->getLoc()) << "'" << op->getName() << "' is not supported on the CPU";
    for (Type type : op->getResultTypes())
      results.push_back(llvm::PoisonValue::get(b.registerType(type)));
  } else if (isa<arith::MulFOp>(op) && results[0]->getType()->isFPOrFPVectorTy() &&
             onlyScalarUser(op->getResult(0))) {
    // Fused into one of two users, it would show them different numbers: x - max(x) could exceed 0.
    b.fusibleProducts.insert(results[0]);
  }
  return results;
}

} // namespace kina::cpu

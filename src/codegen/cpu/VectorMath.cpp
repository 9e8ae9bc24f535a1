// The polynomials are minimax fits for the relative error of the whole function on the stated
// range, with the highest power first. Each is good to a quarter of an ULP, so rounding dominates.

#include "codegen/cpu/VectorMath.h"

namespace kina::cpu {
namespace {

Reg callLibm(CodeBuilder &b, StringRef name, ArrayRef<Reg> operands) {
  llvm::Type *scalar = operands[0]->getType()->getScalarType();
  std::string symbol = name.str() + (scalar->isFloatTy() ? "f" : "");
  if (widthOf(operands[0]) == 1)
    return b.callExternal(symbol, scalar, operands);
  auto arrays =
      llvm::map_to_vector(operands, [&](Reg operand) { return b.variableHolding(operand); });
  b.repeat(b.size(widthOf(operands[0])), [&](Reg lane) {
    SmallVector<Reg> arguments;
    for (Variable array : arrays)
      arguments.push_back(b.CreateLoad(scalar, b.CreateGEP(scalar, array, lane)));
    Reg result = b.callExternal(symbol, scalar, arguments);
    b.CreateStore(result, b.CreateGEP(scalar, arrays[0], lane));
  });
  return b.get(arrays[0]);
}

/// Adding this rounds a small f32 to an integer, which is then in the low bits of the sum.
constexpr double kRounder = 0x1.8p23, kWideRounder = 0x1.8p52;
constexpr double kLog2OfE = 1.4426950408889634;
/// ln 2 in two parts; the first is short enough for its product with an exponent to be exact.
constexpr double kLn2High = 0.693359375, kLn2Low = -2.12194440e-4;

class F32Math {
public:
  F32Math(CodeBuilder &b, Reg like)
      : b(b), floats(like->getType()), doubles(b.typeLike(b.getDoubleTy(), like)),
        words(b.typeLike(b.getInt32Ty(), like)) {}

  Reg exp(Reg x) {
    Reg bounded = atMost(x, 89);
    // 2^n is applied as two factors, so that results near overflow and subnormal ones are right.
    auto [r, biased] = reduce(bounded, /*bias=*/2 * 127);
    // |r| <= ln(2) / 2.
    Reg power =
        polynomial(r, {0.00138144672, 0.00836878084, 0.0416683927, 0.166665196, 0.49999994, 1, 1});
    Reg half = b.CreateLShr(biased, 1);
    Reg partial = b.CreateFMul(power, powerOfTwo(half));
    Reg result = b.CreateFMul(partial, powerOfTwo(b.CreateSub(biased, half)));
    return b.CreateSelect(b.CreateFCmpOLT(x, number(-104)), number(0), result);
  }

  /// e / (e + 2) with e = expm1(2|x|), which loses nothing near zero.
  Reg tanh(Reg x) {
    Reg size = atMost(abs(x), 10);
    Reg e = scaledExpm1(b.CreateFAdd(size, size), /*exponent=*/0);
    return withSignOf(x, b.CreateFDiv(e, b.CreateFAdd(e, number(2))));
  }

  Reg expm1(Reg x) {
    Reg bounded = b.CreateSelect(b.CreateFCmpOLT(x, number(-20)), number(-20), atMost(x, 89));
    // Halved, so that the power of two does not overflow before the result does.
    Reg half = scaledExpm1(bounded, /*exponent=*/-1);
    return b.CreateSelect(b.CreateFCmpOLT(abs(x), number(0x1p-25)), x, b.CreateFAdd(half, half));
  }

  /// The logarithm of the rounded 1 + x, corrected to first order for that rounding.
  Reg log1p(Reg x) {
    Reg sum = b.CreateFAdd(x, number(1)), plain = log(sum);
    Reg lost = b.CreateFDiv(b.CreateFSub(x, b.CreateFSub(sum, number(1))), sum);
    Reg result = b.CreateSelect(b.CreateFCmpORD(lost, lost), b.CreateFAdd(plain, lost), plain);
    return b.CreateSelect(b.CreateFCmpOEQ(sum, number(1)), x, result);
  }

  /// 2^(y log2 x) in f64, which has digits to spare. Negative and non-finite operands go to libm.
  Reg pow(Reg x, Reg y) {
    constexpr uint64_t kRootHalfBits = 0x3fe6a09e667f3bcd, kFractionMask = (uint64_t(1) << 52) - 1;
    constexpr double kLn2 = 1 / kLog2OfE;
    llvm::Type *longs = b.typeLike(b.getInt64Ty(), x);
    Reg rootHalf = llvm::ConstantInt::get(longs, kRootHalfBits);
    Reg shifted = b.CreateSub(b.CreateBitCast(b.CreateFPExt(x, doubles), longs), rootHalf);
    Reg e =
        b.CreateSIToFP(b.CreateAShr(b.CreateTrunc(b.CreateLShr(shifted, 32), words), 20), doubles);
    Reg m = b.CreateBitCast(b.CreateAdd(b.CreateAnd(shifted, kFractionMask), rootHalf), doubles);
    // log(m) = 2 atanh(s), and then Taylor's series for the exponential.
    Reg below = b.CreateFSub(m, wide(1)), s = b.CreateFDiv(below, b.CreateFAdd(m, wide(1)));
    Reg series = polynomial(b.CreateFMul(s, s), {1. / 11, 1. / 9, 1. / 7, 1. / 5, 1. / 3, 1});
    Reg log2 = b.multiplyAdd(b.CreateFMul(s, wide(2 * kLog2OfE)), series, e);
    log2 = b.CreateSelect(b.CreateFCmpOEQ(x, number(0)), wide(-1e200), log2);
    Reg t = b.CreateFMul(b.CreateFPExt(y, doubles), log2);
    t = b.CreateSelect(b.CreateFCmpOLT(t, wide(200)), t, wide(200));
    t = b.CreateSelect(b.CreateFCmpOGT(t, wide(-200)), t, wide(-200));
    Reg rounded = b.CreateFAdd(t, wide(kWideRounder + 1023));
    Reg r =
        b.CreateFMul(b.CreateFSub(t, b.CreateFSub(rounded, wide(kWideRounder + 1023))), wide(kLn2));
    Reg power =
        polynomial(r, {1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 0.5, 1, 1});
    Reg scale = b.CreateBitCast(b.CreateShl(b.CreateBitCast(rounded, longs), 52), doubles);
    Reg result = b.CreateFPTrunc(b.CreateFMul(power, scale), floats);

    Reg isOddBase = b.CreateICmpUGE(b.CreateBitCast(x, words), word(0x7f800000));
    return patch(result, b.CreateOr(isOddBase, b.CreateFCmpUEQ(abs(y), number(INFINITY))), "pow",
                 {x, y});
  }

  Reg erfc(Reg x) {
    Reg size = atMost(abs(x), 11), below = b.CreateFSub(size, number(2));
    // (1 + 2x) exp(x^2) erfc(x), which is nearly flat, in (x - 2) / (x + 2).
    Reg flat = polynomial(b.CreateFDiv(below, b.CreateFAdd(size, number(2))),
                          {3.71840761e-05, -0.00034308157, -0.0012518001, 0.00125453121,
                           0.00863161869, -0.00803921465, -0.0542028658, 0.164052591, -0.166031569,
                           -0.0927638784, 1.27697837});
    Reg ratio = b.CreateFDiv(flat, b.multiplyAdd(size, number(2), number(1)));
    // The exponential magnifies the square's rounding, so that is found and applied as well.
    Reg square = b.CreateFMul(size, size);
    Reg high = b.CreateBitCast(b.CreateAnd(b.CreateBitCast(size, words), 0xfffff000), floats);
    Reg excess = b.CreateFSub(square, b.CreateFMul(high, high)), low = b.CreateFSub(high, size);
    excess = b.multiplyAdd(low, b.CreateFAdd(high, size), excess);
    ratio = b.multiplyAdd(ratio, excess, ratio);
    Reg result = b.CreateFMul(ratio, exp(b.CreateFNeg(square)));
    return b.CreateSelect(b.CreateFCmpOLT(x, number(0)), b.CreateFSub(number(2), result), result);
  }

  Reg log(Reg x) {
    constexpr uint32_t kRootHalfBits = 0x3f3504f3, kFractionMask = 0x7fffff;
    Reg isSubnormal = b.CreateFCmpOLT(x, number(0x1p-126));
    Reg normal = b.CreateSelect(isSubnormal, b.CreateFMul(x, number(0x1p23)), x);
    // x = 2^e (1 + f), with sqrt(1/2) <= 1 + f < sqrt(2).
    Reg shifted = b.CreateSub(b.CreateBitCast(normal, words), word(kRootHalfBits));
    Reg e = b.CreateSIToFP(b.CreateAShr(shifted, 23), floats);
    e = b.CreateFSub(e, b.CreateSelect(isSubnormal, number(23), number(0)));
    Reg fraction = b.CreateAdd(b.CreateAnd(shifted, kFractionMask), word(kRootHalfBits));
    Reg f = b.CreateFSub(b.CreateBitCast(fraction, floats), number(1));
    Reg tail = polynomial(f, {-0.0763449296, 0.12761575, -0.131601825, 0.142017588, -0.166233569,
                              0.200012267, -0.250008196, 0.333333313, -0.5});
    Reg low = b.multiplyAdd(e, number(kLn2Low), f);
    Reg result = b.multiplyAdd(e, number(kLn2High), b.multiplyAdd(b.CreateFMul(f, f), tail, low));

    result = b.CreateSelect(b.CreateFCmpOEQ(x, number(INFINITY)), x, result);
    result = b.CreateSelect(b.CreateFCmpOEQ(x, number(0)), number(-INFINITY), result);
    return b.CreateSelect(b.CreateFCmpULT(x, number(0)), number(NAN), result);
  }

  Reg erf(Reg x) {
    Reg size = atMost(abs(x), 4);
    // erf(x) / x - 1 in x^2, for |x| <= 1; then log2(erfc(x)), up to 4.
    Reg near = polynomial(b.CreateFMul(size, size),
                          {7.85386073e-05, -0.000801019371, 0.00518832775, -0.0268538129,
                           0.112835854, -0.37612626, 0.128379166});
    near = b.multiplyAdd(size, near, size);
    Reg far = polynomial(size, {0.00026888843, -0.00425257302, 0.0315056711, -0.14875161,
                                -0.920648412, -1.62604591, -0.000492712534});
    // This power of two can neither overflow nor underflow, so it is shorter than `exp`.
    Reg rounded = b.CreateFAdd(far, number(kRounder + 127));
    Reg fraction = polynomial(
        b.CreateFSub(far, b.CreateFSub(rounded, number(kRounder + 127))),
        {-0.00132669704, -0.00967545975, -0.0555074262, -0.240221218, -0.693146949, -1.00000007});
    far = b.multiplyAdd(fraction, powerOfTwo(b.CreateBitCast(rounded, words)), number(1));
    return withSignOf(x, b.CreateSelect(b.CreateFCmpOGT(size, number(1)), far, near));
  }

  /// The cosine is the sine a quarter turn on.
  Reg sine(Reg x, bool isCosine) {
    // pi / 2 in two parts; the first times a count of quarter turns below 2^20 is exact in f64.
    constexpr double kQuarterHigh = 1.57079632673412561417,
                     kQuarterLow = 6.07710050650619224932e-11;
    constexpr double kLargestReduced = 1e6;
    Reg angle = b.CreateFPExt(x, doubles);
    Reg rounded = b.multiplyAdd(angle, wide(1 / (kQuarterHigh + kQuarterLow)), wide(kWideRounder));
    Reg turns = b.CreateFSub(rounded, wide(kWideRounder));
    angle =
        b.multiplyAdd(turns, wide(-kQuarterLow), b.multiplyAdd(turns, wide(-kQuarterHigh), angle));
    Reg quadrant = b.CreateTrunc(b.CreateBitCast(rounded, b.typeLike(b.getInt64Ty(), x)), words);
    quadrant = b.CreateAdd(quadrant, word(isCosine));

    // |r| <= pi / 4.
    Reg r = b.CreateFPTrunc(angle, floats), square = b.CreateFMul(r, r);
    Reg odd =
        b.CreateFMul(r, polynomial(square, {-0.000195166562, 0.00833217334, -0.166666552, 1}));
    Reg even = polynomial(square, {2.43827217e-05, -0.00138866727, 0.0416666195, -0.5, 1});
    Reg chosen = b.CreateSelect(b.CreateICmpEQ(b.CreateAnd(quadrant, 1), word(0)), odd, even);
    Reg sign = b.CreateShl(b.CreateAnd(quadrant, 2), 30);
    Reg reduced = b.CreateBitCast(b.CreateXor(b.CreateBitCast(chosen, words), sign), floats);

    return patch(reduced, b.CreateFCmpOGT(abs(x), number(kLargestReduced)),
                 isCosine ? "cos" : "sin", x);
  }

private:
  /// Replaces the rare lanes that `value` has wrong by libm's results.
  Reg patch(Reg value, Reg isWrong, StringRef name, ArrayRef<Reg> operands) {
    Variable result = b.variableHolding(value);
    b.branch(widthOf(value) == 1 ? isWrong : b.CreateOrReduce(isWrong),
             [&] { b.set(result, b.CreateSelect(isWrong, callLibm(b, name, operands), value)); });
    return b.get(result);
  }

  /// (exp(x) - 1) * 2^exponent.
  Reg scaledExpm1(Reg x, int exponent) {
    auto [r, biased] = reduce(x, /*bias=*/127 + exponent);
    Reg tail = polynomial(r, {0.00138825097, 0.00836658012, 0.0416672006, 0.166665435, 0.49999997});
    Reg small = b.multiplyAdd(b.CreateFMul(r, r), tail, r), scale = powerOfTwo(biased);
    return b.multiplyAdd(scale, small, b.CreateFSub(scale, number(std::ldexp(1.0, exponent))));
  }

  Reg wide(double value) { return llvm::ConstantFP::get(doubles, value); }
  Reg number(double value) { return llvm::ConstantFP::get(floats, double(float(value))); }
  Reg word(uint32_t value) { return llvm::ConstantInt::get(words, value); }
  Reg abs(Reg x) { return b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Reg withSignOf(Reg x, Reg size) { return b.CreateCopySign(size, x); }
  /// NaN passes through.
  Reg atMost(Reg x, double limit) {
    return b.CreateSelect(b.CreateFCmpOLT(number(limit), x), number(limit), x);
  }
  Reg powerOfTwo(Reg biasedExponent) {
    return b.CreateBitCast(b.CreateShl(biasedExponent, 23), floats);
  }

  Reg polynomial(Reg x, ArrayRef<double> coefficients) {
    auto constant = [&](double value) {
      return x->getType() == floats ? number(value) : wide(value);
    };
    Reg sum = constant(coefficients.front());
    for (double coefficient : coefficients.drop_front())
      sum = b.multiplyAdd(sum, x, constant(coefficient));
    return sum;
  }

  /// Writes x as r + n ln 2, and gives r and a word whose low bits are n + bias.
  std::pair<Reg, Reg> reduce(Reg x, int bias) {
    Reg rounded = b.multiplyAdd(x, number(kLog2OfE), number(kRounder + bias));
    Reg n = b.CreateFSub(rounded, number(kRounder + bias));
    Reg r = b.multiplyAdd(n, number(-kLn2Low), b.multiplyAdd(n, number(-kLn2High), x));
    return {r, b.CreateBitCast(rounded, words)};
  }

  CodeBuilder &b;
  llvm::Type *floats, *doubles, *words;
};

} // namespace

Reg emitMathFunction(CodeBuilder &b, StringRef name, ArrayRef<Reg> operands) {
  Reg x = operands[0];
  if (x->getType()->getScalarType()->isFloatTy()) {
    F32Math math(b, x);
    if (name == "exp")
      return math.exp(x);
    if (name == "expm1")
      return math.expm1(x);
    if (name == "log1p")
      return math.log1p(x);
    if (name == "erfc")
      return math.erfc(x);
    if (name == "pow")
      return math.pow(x, operands[1]);
    if (name == "tanh")
      return math.tanh(x);
    if (name == "log")
      return math.log(x);
    if (name == "erf")
      return math.erf(x);
    if (name == "sin" || name == "cos")
      return math.sine(x, name == "cos");
  }
  return callLibm(b, name, operands);
}

} // namespace kina::cpu

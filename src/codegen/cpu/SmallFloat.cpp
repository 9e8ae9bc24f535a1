#include "codegen/cpu/SmallFloat.h"

namespace kina::cpu {
namespace {

constexpr int kF32Fraction = 23, kF32Bias = 127;
constexpr uint32_t kF32Infinity = 0x7f800000, kF32Magnitude = 0x7fffffff;

struct Format {
  explicit Format(Type type) : Format(cast<FloatType>(type).getFloatSemantics()) {}
  explicit Format(const llvm::fltSemantics &semantics)
      : bits(APFloat::semanticsSizeInBits(semantics)),
        fraction(APFloat::semanticsPrecision(semantics) - 1),
        bias(1 - APFloat::semanticsMinExponent(semantics)),
        largest(APFloat::getLargest(semantics).bitcastToAPInt().getZExtValue()),
        nan(APFloat::getQNaN(semantics).bitcastToAPInt().getZExtValue()) {}

  int bits, fraction, bias;
  /// The pattern after `largest` is infinity, or NaN where there is none.
  uint32_t largest, nan;
};

/// Rounds to odd, which keeps enough for a second rounding to give the directly rounded result.
Reg roundToOddF32(CodeBuilder &b, Reg value) {
  Reg rounded = b.CreateFPTrunc(value, b.typeLike(b.getFloatTy(), value));
  Reg back = b.CreateFPExt(rounded, value->getType());
  auto magnitude = [&](Reg x) { return b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); };
  llvm::Type *words = b.typeLike(b.getInt32Ty(), value);
  Reg roundedSize = magnitude(back);
  Reg wentUp = b.CreateZExt(b.CreateFCmpOGT(roundedSize, magnitude(value)), words);
  Reg isInexact = b.CreateZExt(b.CreateFCmpONE(back, value), words);
  Reg bits = b.CreateOr(b.CreateSub(b.CreateBitCast(rounded, words), wentUp), isInexact);
  return b.CreateBitCast(bits, rounded->getType());
}

} // namespace

Reg widenFloat(CodeBuilder &b, Reg bits, Type type) {
  llvm::Type *floats = b.typeLike(b.getFloatTy(), bits), *words = b.typeLike(b.getInt32Ty(), bits);
  if (type.isF16() && b.target.hasHalfConversion)
    return b.CreateFPExt(b.CreateBitCast(bits, b.typeLike(b.getHalfTy(), bits)), floats);
  Reg word = b.CreateZExt(bits, words);
  if (type.isBF16())
    return b.CreateBitCast(b.CreateShl(word, 16), floats);

  Format format(type);
  uint32_t signBit = 1U << (format.bits - 1);
  Reg magnitude = b.CreateAnd(word, signBit - 1);
  Reg aligned = b.CreateShl(magnitude, kF32Fraction - format.fraction);
  // One product moves the exponent's bias and normalises subnormals.
  Reg scale = llvm::ConstantFP::get(floats, std::ldexp(1.0, kF32Bias - format.bias));
  Reg finite = b.CreateBitCast(b.CreateFMul(b.CreateBitCast(aligned, floats), scale), words);
  Reg isSpecial = b.CreateICmpUGT(magnitude, llvm::ConstantInt::get(words, format.largest));
  Reg result = b.CreateSelect(isSpecial, b.CreateOr(aligned, kF32Infinity), finite);
  Reg sign = b.CreateShl(b.CreateAnd(word, signBit), 32 - format.bits);
  return b.CreateBitCast(b.CreateOr(result, sign), floats);
}

Reg narrowFloat(CodeBuilder &b, Reg value, Type type) {
  if (value->getType()->getScalarType()->isDoubleTy())
    value = roundToOddF32(b, value);
  Format format(type);
  llvm::Type *words = b.typeLike(b.getInt32Ty(), value);
  llvm::Type *narrow = b.typeLike(b.getIntNTy(format.bits), value);
  if (type.isF16() && b.target.hasHalfConversion)
    return b.CreateBitCast(b.CreateFPTrunc(value, b.typeLike(b.getHalfTy(), value)), narrow);

  auto word = [&](uint32_t pattern) { return llvm::ConstantInt::get(words, pattern); };
  int dropped = kF32Fraction - format.fraction;
  auto roundOff = [&](Reg bits) {
    Reg half =
        b.CreateAdd(b.CreateAnd(b.CreateLShr(bits, dropped), 1), word((1U << (dropped - 1)) - 1));
    return b.CreateLShr(b.CreateAdd(bits, half), dropped);
  };
  Reg bits = b.CreateBitCast(value, words), isNan = b.CreateFCmpUNO(value, value);
  if (type.isBF16())
    return b.CreateTrunc(b.CreateSelect(isNan, word(format.nan), roundOff(bits)), narrow);

  Reg magnitude = b.CreateAnd(bits, kF32Magnitude);
  Reg normal = b.CreateSub(roundOff(magnitude), word((kF32Bias - format.bias) << format.fraction));
  normal = b.CreateBinaryIntrinsic(llvm::Intrinsic::umin, normal, word(format.largest + 1));
  // Adding a number whose last place is the smallest subnormal lets the hardware do the rounding.
  Reg unit = word((kF32Bias + 1 - format.bias + dropped) << kF32Fraction);
  Reg shifted = b.CreateFAdd(b.CreateBitCast(magnitude, value->getType()),
                             b.CreateBitCast(unit, value->getType()));
  Reg subnormal = b.CreateSub(b.CreateBitCast(shifted, words), unit);
  Reg isSubnormal = b.CreateICmpULT(magnitude, word((kF32Bias + 1 - format.bias) << kF32Fraction));
  Reg result =
      b.CreateSelect(isNan, word(format.nan), b.CreateSelect(isSubnormal, subnormal, normal));
  Reg sign = b.CreateAnd(b.CreateLShr(bits, 32 - format.bits), 1U << (format.bits - 1));
  return b.CreateTrunc(b.CreateOr(result, sign), narrow);
}

} // namespace kina::cpu

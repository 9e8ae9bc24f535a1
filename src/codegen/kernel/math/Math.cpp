#include "codegen/kernel/math/Format.h"

#include "llvm/ADT/StringSwitch.h"

namespace kina::kernel {

Reg isNan(Reg real) { return real.code().make(Opcode::IsNan, real.code().types.getI1Type(), real); }

Reg copySign(Reg size, Reg sign) {
  uint64_t top = uint64_t(1) << (size.width() - 1);
  return bitcast((bitsOf(size) & ~top) | (bitsOf(sign) & top), size.type());
}

/// Not every driver has UMulExtended for 64 bits.
Reg multiplyHigh(Reg left, Reg right) {
  unsigned half = left.width() / 2;
  uint64_t mask = llvm::maxUIntN(half);
  Reg middle = (left >> half) * (right & mask) + ((left & mask) * (right & mask) >> half);
  Reg other = (left & mask) * (right >> half) + (middle & mask);
  return (left >> half) * (right >> half) + (middle >> half) + (other >> half);
}

Reg sqrt(Reg x) {
  if (x.code().arithmetic.isIeee)
    return apply(Opcode::Sqrt, x);
  return select(x < 0, NAN, select((x > 0) & isFinite(x), apply(Opcode::Sqrt, x), x));
}

namespace {

Reg rsqrt(Reg x) {
  Format f(x);
  if (f.facts.isCpu)
    return 1 / sqrt(x);
  Reg plain = f.isWide ? 1 / apply(Opcode::Sqrt, x) : apply(Opcode::InverseSqrt, x);
  plain = select(equal(x, 0), copySign(f.number(INFINITY), x), select(isFinite(x), plain, 0));
  return select(x >= 0, plain, NAN);
}

Reg round(Reg x) {
  Reg whole = floor(abs(x));
  return copySign(select(abs(x) - whole >= 0.5, whole + 1, whole), x);
}

Reg extremum(Reg x, Reg y, bool isMaximum) {
  if (Format f(x); f.facts.isCpu || (f.facts.hasIeeeMaximum && !f.isWide))
    return apply(isMaximum ? Opcode::Max : Opcode::Min, {x, y});
  // Of two zeros, the bits tell which is which.
  Reg tie = bitcast(isMaximum ? bitsOf(x) & bitsOf(y) : bitsOf(x) | bitsOf(y), x.type());
  return select(equal(x, y), tie, select((isMaximum ? x > y : x < y) | isNan(x), x, y));
}

/// x - y trunc(x / y) is exact with a fused multiply-add, while the quotient is. Its rounding may
/// only make that one too large.
Reg remainderByQuotient(Reg x, Reg y) {
  Reg count = floor(abs(x) / abs(y)), rest = multiplyAdd(-count, abs(y), abs(x));
  Reg isRare = ~(count < std::ldexp(1.0, Format(x).fraction)) | isInfinite(y);
  return orLibm(copySign(select(rest < 0, rest + abs(y), rest), x), isRare, "fmod", {x, y});
}

/// Long division of the significands, which is exact.
Reg remainder(Reg x, Reg y) {
  Format f(x);
  if (f.facts.isCpu)
    return f.facts.hasFma ? remainderByQuotient(x, y) : x % y;
  Code &code = f.code;
  auto [dividend, topExponent] = decompose(x);
  auto [divisor, exponent] = decompose(y);
  Reg isPlain = isFinite(x) & (abs(x) >= abs(y)) & ~equal(y, 0);
  divisor = select(isPlain, divisor, 1);
  int digit = int(f.width) - f.fraction - 1;
  Reg gap = select(isPlain, topExponent - exponent, 0);
  Variable rest = code.variable(dividend % divisor);
  code.repeat((gap + (digit - 1)) / digit, code.types.getAffineConstantExpr(2 * f.bias / digit + 1),
              [&, divisor = divisor](Reg step) {
                Reg shift = apply(Opcode::Min, {gap - step * digit, digit});
                rest.set((rest.get() << resize(shift, f.width)) % divisor);
              });
  Reg size = scaleByPowerOfTwo(code.make(Opcode::UnsignedToFloat, f.type, rest.get()),
                               resize(exponent + (f.bias - f.fraction), f.width));
  return copySign(select(isPlain, size, select(abs(x) < abs(y), abs(x), NAN)), x);
}

Reg emitUnary(StringRef name, Reg x) {
  auto function = llvm::StringSwitch<Reg (*)(Reg)>(name)
                      .Case("negf", [](Reg value) { return -value; })
                      .Case("absf", abs)
                      .Case("floor", floor)
                      .Case("ceil", [](Reg value) { return -floor(-value); })
                      .Case("trunc", [](Reg value) { return copySign(floor(abs(value)), value); })
                      .Case("round", round)
                      .Case("roundeven", [](Reg value) { return apply(Opcode::RoundEven, value); })
                      .Case("isnan", isNan)
                      .Case("isinf", isInfinite)
                      .Case("isfinite", isFinite)
                      .Case("sqrt", sqrt)
                      .Case("rsqrt", rsqrt)
                      .Case("cbrt", cbrt)
                      .Case("exp", exp)
                      .Case("exp2", exp2)
                      .Case("expm1", expm1)
                      .Case("log", log)
                      .Case("log2", log2)
                      .Case("log10", log10)
                      .Case("log1p", log1p)
                      .Case("sinh", sinh)
                      .Case("cosh", cosh)
                      .Case("tanh", tanh)
                      .Case("asinh", asinh)
                      .Case("acosh", acosh)
                      .Case("atanh", atanh)
                      .Case("sin", sin)
                      .Case("cos", cos)
                      .Case("tan", tan)
                      .Case("asin", asin)
                      .Case("acos", acos)
                      .Case("atan", atan)
                      .Case("erf", erf)
                      .Case("erfc", erfc)
                      .Default(nullptr);
  return function ? function(x) : Reg();
}

Reg emitBinary(StringRef name, Reg x, Reg y) {
  if (name == "maximumf" || name == "minimumf")
    return extremum(x, y, name == "maximumf");
  if (name == "maxnumf" || name == "minnumf")
    return select((name == "maxnumf" ? y > x : y < x) | isNan(x), y, x);
  if (name == "powf")
    return pow(x, y);
  if (name == "atan2")
    return atan2(x, y);
  if (name == "remf")
    return remainder(x, y);
  if (name == "copysign")
    return copySign(x, y);
  auto plain = llvm::StringSwitch<std::optional<Opcode>>(name)
                   .Case("addf", Opcode::Add)
                   .Case("subf", Opcode::Subtract)
                   .Case("mulf", Opcode::Multiply)
                   .Case("divf", Opcode::Divide)
                   .Default({});
  return plain ? apply(*plain, {x, y}) : Reg();
}

} // namespace

Reg emitFloatFunction(StringRef name, ArrayRef<Reg> operands) {
  Reg x = operands[0];
  if (name == "fma")
    return x.code().make(Opcode::MultiplyAdd, x.type(), operands, /*number=*/1);
  if (name == "clampf")
    return emitBinary("maximumf", emitBinary("minimumf", x, operands[2]), operands[1]);
  return operands.size() == 1 ? emitUnary(name, x) : emitBinary(name, x, operands[1]);
}

} // namespace kina::kernel

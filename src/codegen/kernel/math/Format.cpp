#include "codegen/kernel/math/Format.h"

namespace kina::kernel {

/// Horner's rule is one chain of dependent steps, so a long polynomial in f64 is cut in two:
/// even(x^2) + x odd(x^2).
Reg polynomial(Reg x, ArrayRef<double> coefficients) {
  constexpr size_t kLongestChain = 8;
  if (x.width() == 64 && coefficients.size() > kLongestChain) {
    // The constant comes last, where its sum hides the others' roundings.
    std::array<SmallVector<double>, 2> halves;
    for (size_t i = 0; i + 1 < coefficients.size(); ++i)
      halves[(coefficients.size() - i) % 2].push_back(coefficients[i]);
    Reg rest = multiplyAdd(polynomial(x * x, halves[1]), x, polynomial(x * x, halves[0]));
    return multiplyAdd(rest, x, coefficients.back());
  }
  Reg sum = Format(x).number(coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum = multiplyAdd(sum, x, coefficient);
  return sum;
}

Reg orLibm(Reg value, Reg isRare, StringRef name, ArrayRef<Reg> operands) {
  Regs all{value, isRare};
  llvm::append_range(all, operands);
  Code &code = value.code();
  return code.make(Opcode::OrLibm, value.type(), all, 0, code.types.getStringAttr(name));
}

Reg unlessRare(Reg usual, Reg isRare, function_ref<Reg()> general) {
  Code &code = usual.code();
  if (!code.arithmetic.isCpu)
    return general();
  Variable result = code.variable(usual);
  code.when(isRare, [&] { result.set(select(isRare, general(), usual)); });
  return result.get();
}

/// Without a fused multiply-add, each factor is cut into halves whose products are exact.
Pair exactProduct(Reg left, Reg right) {
  Format f(left);
  right = f.code.typed(right, f.type);
  Reg product = left * right;
  if (f.facts.hasFma)
    return {product, multiplyAdd(left, right, -product)};
  auto halvesOf = [&](Reg x) {
    Reg high = bitcast(bitsOf(x) & ~llvm::maxUIntN(f.fraction / 2 + 1), f.type);
    return Pair{high, x - high};
  };
  Pair a = halvesOf(left), b = halvesOf(right);
  return {product, a.high * b.high - product + a.high * b.low + a.low * b.high + a.low * b.low};
}

Reg residual(Reg whole, Reg left, Reg right) {
  if (left.code().arithmetic.hasFma)
    return multiplyAdd(-left, right, whole);
  Pair product = exactProduct(left, right);
  return whole - product.high - product.low;
}

Reg quotient(Pair above, Pair below) {
  Reg inverse = 1 / below.high, rough = above.high * inverse;
  Reg left = residual(above.high, rough, below.high) + multiplyAdd(-rough, below.low, above.low);
  return multiplyAdd(left, inverse, rough);
}

std::pair<Reg, Reg> decompose(Reg x) {
  int fraction = Format(x).fraction;
  Reg bits = bitsOf(abs(x));
  Reg exponent = apply(Opcode::Max, {bits >> fraction, 1});
  return {bits - ((exponent - 1) << fraction), resize(exponent, 32)};
}

} // namespace kina::kernel

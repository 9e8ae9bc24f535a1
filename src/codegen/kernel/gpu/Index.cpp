#include "codegen/kernel/gpu/Index.h"

namespace kina::gpu {

Index Index::of(Reg reg) {
  Index index;
  index.form.summands.push_back({reg.source(), 1});
  index.least = llvm::minIntN(reg.width());
  index.most = llvm::maxIntN(reg.width());
  return index;
}

Index Index::within(int64_t low, int64_t high) const {
  Index index = *this;
  index.least = std::max(least, low);
  index.most = std::min(most, high);
  return index;
}

void Index::forgetBounds() {
  least = std::numeric_limits<int64_t>::min();
  most = std::numeric_limits<int64_t>::max();
}

Index operator+(const Index &left, const Index &right) {
  Index sum = left;
  sum.form.add(right.form);
  if (llvm::AddOverflow(left.least, right.least, sum.least) ||
      llvm::AddOverflow(left.most, right.most, sum.most))
    sum.forgetBounds();
  return sum.known() ? Index(*sum.known()) : sum;
}

Index Index::operator*(int64_t factor) const {
  Index product = *this;
  product.form.multiply(factor);
  if (product.known())
    return *product.known();
  if (llvm::MulOverflow(factor > 0 ? least : most, factor, product.least) ||
      llvm::MulOverflow(factor > 0 ? most : least, factor, product.most))
    product.forgetBounds();
  return product;
}

Index Index::times(Code &code, const Index &factor) const {
  if (factor.known())
    return *this * *factor.known();
  return known() ? factor * *known() : of(word(code) * factor.word(code));
}

std::pair<Index, Index> Index::divide(Code &code, const Index &divisor) const {
  if (least >= 0 && most < divisor.least)
    return {0, *this};
  std::optional<int64_t> by = divisor.known();
  if (auto exact = by > 0 ? divideExactly(*by) : std::nullopt)
    return {exact->first, exact->second};
  // Neighbours then share one division: (8 u + 3) / 32 is u / 4.
  int64_t common = form.grain(by.value_or(1));
  Index quotient =
      position(common > 1 && by > 0 ? divideExactly(common)->first.word(code) / (*by / common)
                                    : word(code) / divisor.word(code));
  quotient = quotient.within(0, most / std::max<int64_t>(divisor.least, 1));
  return {quotient, (*this - quotient.times(code, divisor)).within(0, divisor.most - 1)};
}

std::optional<std::pair<Index, int64_t>> Index::divideExactly(int64_t divisor) const {
  if (form.grain(divisor) != divisor)
    return std::nullopt;
  Index quotient = *this;
  int64_t remainder = quotient.form.divideByGrain(divisor);
  quotient.least = llvm::divideFloorSigned(least, divisor);
  quotient.most = llvm::divideFloorSigned(most, divisor);
  return std::pair(quotient, remainder);
}

int64_t Index::scaleOf(Reg reg) const {
  for (auto [source, scale] : form.summands)
    if (source == reg.source())
      return scale;
  return 0;
}

Reg Index::sum(Code &code, unsigned width) const {
  Reg total;
  for (auto [source, scale] : form.summands) {
    Reg part = resize({code, source}, width, /*isSigned=*/true);
    part = scale == 1 ? part : part * scale;
    total = total ? total + part : part;
  }
  if (!total)
    return code.typed(form.constant, code.types.getIntegerType(width));
  return form.constant == 0 ? total : total + form.constant;
}

} // namespace kina::gpu

// An index kept as a linear form with bounds. The form shows which accesses are aligned neighbours,
// and the bounds let a GPU work in 32 bits, although `index` has 64.
#pragma once

#include "codegen/kernel/LinearForm.h"
#include "codegen/kernel/gpu/ShaderCode.h"

namespace kina::gpu {

/// A 32-bit reg counts as signed.
class Index {
public:
  Index(int64_t constant = 0) : least(constant), most(constant), form{constant} {}
  /// Any value of the reg's width.
  static Index of(Reg reg);
  /// A reg that is known to be a position in a tensor or a dispatch.
  static Index position(Reg reg) { return of(reg).within(0, kLargestExtent); }
  /// The same number, which the caller knows to lie in this range.
  Index within(int64_t low, int64_t high) const;

  friend Index operator+(const Index &left, const Index &right);
  friend Index operator-(const Index &left, const Index &right) { return left + right * -1; }
  Index operator*(int64_t factor) const;
  /// For a product that is known to fit in 32 bits.
  Index times(Code &code, const Index &factor) const;
  /// Quotient and remainder of two positions. Multiplying back cancels the division.
  std::pair<Index, Index> divide(Code &code, const Index &divisor) const;
  /// Quotient and remainder, if the remainder is the same whatever the regs hold.
  std::optional<std::pair<Index, int64_t>> divideExactly(int64_t divisor) const;
  bool operator==(const Index &other) const { return form == other.form; }
  /// What `reg` is multiplied by.
  int64_t scaleOf(Reg reg) const;

  std::optional<int64_t> known() const {
    return form.summands.empty() ? std::optional(form.constant) : std::nullopt;
  }
  bool fitsWord() const { return llvm::isInt<32>(least) && llvm::isInt<32>(most); }
  /// The low 32 bits.
  Reg word(Code &code) const { return sum(code, 32); }
  /// All 64 bits.
  Reg wide(Code &code) const { return fitsWord() ? resize(word(code), 64, true) : sum(code, 64); }

  int64_t least, most;

private:
  Reg sum(Code &code, unsigned width) const;
  void forgetBounds();

  LinearForm<kernel::Instruction *> form;
};

using Indices = SmallVector<Index, 4>;

} // namespace kina::gpu

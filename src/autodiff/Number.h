// Real and complex scalar arithmetic that reads as formulas.
#pragma once

#include "autodiff/Values.h"

namespace kina::autodiff {

/// A scalar and the builder for what is computed from it. A null value is a zero that costs
/// nothing: sums skip it and products are null.
struct Number {
  Builder &b;
  Value value;

  operator Value() const { return value; }
  bool isZero() const { return !value; }
  bool isComplex() const { return isa<ComplexType>(value.getType()); }
  Number with(Value other) const { return {b, other}; }
  Number constant(double real) const { return with(b.scalar(value.getType(), real)); }

  /// Applies whichever of the two ops suits the type.
  template <typename RealOp, typename ComplexOp = RealOp, typename... Rest>
  Number apply(Rest... rest) const {
    if (isComplex())
      return with(ComplexOp::create(b, value, Value(rest)...));
    return with(RealOp::create(b, value, Value(rest)...));
  }
};

Number operator-(Number x);
Number operator+(Number x, Number y);
Number operator-(Number x, Number y);
Number operator*(Number x, Number y);
Number operator/(Number x, Number y);
inline Number operator+(double x, Number y) { return y.constant(x) + y; }
inline Number operator-(double x, Number y) { return y.constant(x) - y; }
inline Number operator-(Number x, double y) { return x - x.constant(y); }
inline Number operator*(double x, Number y) { return y.isZero() ? y : y.constant(x) * y; }
inline Number operator/(double x, Number y) { return y.constant(x) / y; }

Number where(Value condition, Number x, Number y);
/// `x` where the condition holds, else zero.
inline Number where(Value condition, Number x) { return where(condition, x, x.with({})); }
Value compare(arith::CmpFPredicate predicate, Number x, Number y);
Value equal(Number x, Number y);

/// A `where` with zero on one side.
struct Masked {
  Value condition;
  bool isTakenIfTrue;
  Number value;

  static std::optional<Masked> match(Number x);
  /// The same `where`, of another value.
  Number around(Number other) const;
};

/// `real` and `conjugate` leave a real number as it is.
Number real(Number x);
Number conjugate(Number x);
Number imaginary(Number x);
Number makeComplex(Number re, Number im);
/// A real `x` in the type of `like`, which may be complex.
Number promote(Number x, Type like);

} // namespace kina::autodiff

// Scalar operations that arith leaves undefined for some operands, built with StableHLO's answers.
#pragma once

#include "core/Builder.h"

namespace kina {

/// How an operation reads a signless integer.
enum class Sign { Signed, Unsigned };

/// The sign that a source type, or its element type, declares. i1 counts as unsigned.
Sign signOf(Type type);
/// The same scalar or tensor type with signless integers.
Type signless(Type type);
/// The type in which sums and products of `element` accumulate: f32 for narrower floats.
Type accumulatorType(Type element);

/// Rounds towards zero. `x / 0` has all bits set, and `INT_MIN / -1` is INT_MIN.
Value guardedDivide(Builder &b, Value left, Value right, Sign sign);
/// Has the sign of `left`. `x % 0` is x, and `INT_MIN % -1` is 0.
Value guardedRemainder(Builder &b, Value left, Value right, Sign sign);

/// An amount that is negative, or at least the width, shifts every bit out.
Value guardedShiftLeft(Builder &b, Value value, Value amount);
Value guardedShiftRight(Builder &b, Value value, Value amount, Sign sign);

/// Rounds towards zero and saturates; NaN gives 0.
Value guardedFloatToInteger(Builder &b, Value value, Type integer, Sign sign);

/// Converts a scalar between any two element types. `from` and `to` matter only for integers.
/// Anything but zero becomes true, integers wrap, and a complex number loses its imaginary part.
Value convert(Builder &b, Value value, Type type, Sign from = Sign::Signed, Sign to = Sign::Signed);
/// `convert` for each element of a tensor.
Value convertElements(Builder &b, Value tensor, Type element, Sign from = Sign::Signed,
                      Sign to = Sign::Signed);

/// An integer as an `index`. A ui64 above the largest index saturates rather than going negative.
Value toIndex(Builder &b, Value value, Sign sign);

} // namespace kina

// Recognises the reductions that have a closed-form derivative.
#pragma once

#include "core/Ops.h"

namespace kina::autodiff {

/// How a body updates one of its accumulators.
struct Combiner {
  enum Kind { Sum, Maximum, Minimum, Replace, Other };
  Kind kind = Other;
  /// What is combined with the accumulator. It depends on no accumulator.
  Value term;

  bool isExtremum() const { return kind == Maximum || kind == Minimum; }
};

/// For one result of a linalg op. One with no reduction loops replaces its accumulator.
Combiner combinerOf(linalg::LinalgOp op, unsigned result);

/// Whether the op's one result is its init plus terms that do not read that.
bool isSum(linalg::LinalgOp op);

/// For a body that takes one accumulator and one element; the term is the element itself.
Combiner::Kind combinerKindOf(Region &body);

} // namespace kina::autodiff

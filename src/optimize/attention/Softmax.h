// Recognises a softmax along one loop, from the formula of one of its elements.
#pragma once

#include "optimize/attention/Formulas.h"

namespace kina {

/// `exp(scores - max(scores))`, which is yet to be divided by its sum.
struct Powers {
  const Formula *formula;
  const Formula *scores;
  /// Whether a row of minus infinities has powers of zero rather than NaN.
  bool zeroesHiddenRows;
};

/// The operands of `exp(scores - shift)`.
struct Shifted {
  const Formula *scores, *shift;
};
std::optional<Shifted> matchShiftedExp(const Formula *formula);

/// `x`, if `formula` is `!(x == x) ? 0 : x`, and else null.
const Formula *unlessNaN(const Formula *formula);

class SoftmaxMatcher {
public:
  SoftmaxMatcher(Formulas &formulas, AffineExpr loop) : formulas(formulas), loop(loop) {}

  /// The powers, if `weight` is one of them divided by their sum.
  std::optional<Powers> matchSoftmax(const Formula *weight);
  std::optional<Powers> matchPowers(const Formula *formula);
  /// Which operand of `quotient` is divided by the sum of `powers`, if one is.
  std::optional<unsigned> matchDivision(const Formula *quotient, const Powers &powers);

  /// If `formula` is such a reduction along the loop, these give what it reduces, and else null.
  const Formula *summandOf(const Formula *formula);
  const Formula *maximumOf(const Formula *formula);
  /// `all(x == -inf)` and `any(!(x == -inf))` give `x`.
  const Formula *allHiddenIn(const Formula *formula);
  const Formula *anyVisibleIn(const Formula *formula);

private:
  template <typename... CombinerOps>
  const Formula *reducedBy(const Formula *formula, double start);
  bool isMaximumOf(const Formula *formula, const Formula *scores);
  bool isRowHidden(const Formula *condition, const Formula *scores);
  const Formula *unlessRowHidden(const Formula *formula, double otherwise, const Formula *scores);

  Formulas &formulas;
  AffineExpr loop;
};

} // namespace kina

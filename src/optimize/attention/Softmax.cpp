// Casts between f32, bf16 and f16 may stand anywhere, since they change only the rounding.

#include "optimize/attention/Softmax.h"

namespace kina {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// The other operand, if `formula` is an `OpT` of `number` and something.
template <typename OpT>
static const Formula *besides(const Formula *formula, double number) {
  if (formula && formula->is<OpT>())
    for (int side : {0, 1})
      if (numberOf(formula->operands[side]) == number)
        return skipRounding(formula->operands[1 - side]);
  return nullptr;
}

/// What `formula` compares with minus infinity.
static const Formula *testedForHiding(const Formula *formula) {
  const Formula *tested = besides<arith::CmpFOp>(formula, kMinusInfinity);
  return tested && cast<arith::CmpFOp>(formula->op).getPredicate() == arith::CmpFPredicate::OEQ
             ? tested
             : nullptr;
}

static const Formula *negated(const Formula *formula) { return besides<arith::XOrIOp>(formula, 1); }

const Formula *unlessNaN(const Formula *formula) {
  formula = skipRounding(formula);
  if (!formula->is<arith::SelectOp>() || numberOf(formula->operands[1]) != 0)
    return nullptr;
  const Formula *x = skipRounding(formula->operands[2]), *test = negated(formula->operands[0]);
  auto isX = [&](const Formula *operand) { return skipRounding(operand) == x; };
  bool testsX = test && test->is<arith::CmpFOp>() && llvm::all_of(test->operands, isX);
  return testsX && cast<arith::CmpFOp>(test->op).getPredicate() == arith::CmpFPredicate::OEQ
             ? x
             : nullptr;
}

/// The formula that is combined along `loop`, if `formula` is such a reduction from `start`.
template <typename... CombinerOps>
const Formula *SoftmaxMatcher::reducedBy(const Formula *formula, double start) {
  if (!formula || formula->kind != Formula::Kind::Element)
    return nullptr;
  auto generic = formula->tensor.getDefiningOp<linalg::GenericOp>();
  if (!generic || generic.getNumResults() != 1 || reductionLoops(generic).size() != 1 ||
      !hasPlainBody(generic))
    return nullptr;
  auto result = cast<OpResult>(formula->tensor);
  OpOperand *init = generic.getTiedOpOperand(result);
  Operation *combiner = combinerOf(generic, 0);
  Value accumulator = generic.getMatchingBlockArgument(init);
  if (!isa_and_nonnull<CombinerOps...>(combiner) ||
      numberOf(formulas.elementOf(init->get(), formula->point)) != start)
    return nullptr;
  Value element = combiner->getOperand(combiner->getOperand(0) == accumulator);
  Point loops = loopsAt(result, formula->point);
  loops[reductionLoops(generic)[0]] = loop;
  return skipRounding(formulas.valueIn(generic, loops, element));
}

const Formula *SoftmaxMatcher::summandOf(const Formula *formula) {
  return reducedBy<arith::AddFOp>(formula, 0);
}

const Formula *SoftmaxMatcher::maximumOf(const Formula *formula) {
  return reducedBy<arith::MaximumFOp>(formula, kMinusInfinity);
}

const Formula *SoftmaxMatcher::allHiddenIn(const Formula *formula) {
  return testedForHiding(reducedBy<arith::AndIOp, arith::MinUIOp>(formula, 1));
}

const Formula *SoftmaxMatcher::anyVisibleIn(const Formula *formula) {
  return testedForHiding(negated(reducedBy<arith::OrIOp, arith::MaxUIOp>(formula, 0)));
}

bool SoftmaxMatcher::isMaximumOf(const Formula *formula, const Formula *scores) {
  // JAX takes the maximum with its `initial` once more.
  if (const Formula *inner = besides<arith::MaximumFOp>(formula, kMinusInfinity))
    formula = inner;
  return maximumOf(formula) == skipRounding(scores);
}

/// The maximum is minus infinity, all scores are, or none is not.
bool SoftmaxMatcher::isRowHidden(const Formula *condition, const Formula *scores) {
  const Formula *all = allHiddenIn(condition);
  all = all ? all : anyVisibleIn(negated(condition));
  return all ? all == skipRounding(scores) : isMaximumOf(testedForHiding(condition), scores);
}

/// `x`, if `formula` is `row is hidden ? otherwise : x`.
const Formula *SoftmaxMatcher::unlessRowHidden(const Formula *formula, double otherwise,
                                               const Formula *scores) {
  bool isGuard = formula->is<arith::SelectOp>() && numberOf(formula->operands[1]) == otherwise &&
                 isRowHidden(formula->operands[0], scores);
  return isGuard ? skipRounding(formula->operands[2]) : nullptr;
}

std::optional<Shifted> matchShiftedExp(const Formula *formula) {
  const Formula *difference =
      formula->is<math::ExpOp>() ? skipRounding(formula->operands[0]) : nullptr;
  if (!difference || !difference->is<arith::SubFOp>())
    return std::nullopt;
  return Shifted{difference->operands[0], skipRounding(difference->operands[1])};
}

std::optional<Powers> SoftmaxMatcher::matchPowers(const Formula *formula) {
  formula = skipRounding(formula);
  std::optional<Shifted> exponent = matchShiftedExp(formula);
  if (!exponent)
    return std::nullopt;
  auto [scores, shift] = *exponent;
  const Formula *guarded = unlessRowHidden(shift, 0, scores);
  if (!isMaximumOf(guarded ? guarded : shift, scores))
    return std::nullopt;
  return Powers{formula, scores, guarded != nullptr};
}

std::optional<unsigned> SoftmaxMatcher::matchDivision(const Formula *quotient,
                                                      const Powers &powers) {
  auto isSum = [&](const Formula *divisor) {
    divisor = skipRounding(divisor);
    if (powers.zeroesHiddenRows)
      divisor = unlessRowHidden(divisor, 1, powers.scores);
    return summandOf(divisor) == powers.formula;
  };
  if (quotient->is<arith::DivFOp>() && isSum(quotient->operands[1]))
    return 0;
  if (quotient->is<arith::MulFOp>()) {
    for (unsigned side : {0, 1}) {
      const Formula *factor = skipRounding(quotient->operands[1 - side]);
      if (factor->is<arith::DivFOp>() && numberOf(factor->operands[0]) == 1 &&
          isSum(factor->operands[1]))
        return side;
    }
  }
  return std::nullopt;
}

std::optional<Powers> SoftmaxMatcher::matchSoftmax(const Formula *weight) {
  weight = skipRounding(weight);
  if (weight->is<arith::SelectOp>()) {
    std::optional<Powers> powers = matchSoftmax(weight->operands[2]);
    if (!powers || !unlessRowHidden(weight, 0, powers->scores))
      return std::nullopt;
    powers->zeroesHiddenRows = true;
    return powers;
  }
  for (auto [side, operand] : llvm::enumerate(weight->operands))
    if (std::optional<Powers> powers = matchPowers(operand))
      if (matchDivision(weight, *powers) == side)
        return powers;
  return std::nullopt;
}

} // namespace kina

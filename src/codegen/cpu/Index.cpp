#include "codegen/cpu/Index.h"

#include <numeric>

namespace kina::cpu {

static int64_t wrappingSum(int64_t left, int64_t right) { return uint64_t(left) + uint64_t(right); }
static int64_t wrappingProduct(int64_t left, int64_t right) {
  return uint64_t(left) * uint64_t(right);
}

Index Index::of(Reg value) {
  Index index;
  if (widthOf(value) > 1)
    index.perLane = value;
  else if (std::optional<int64_t> known = knownValue(value))
    index.constant = *known;
  else
    index.terms.push_back({value, 1});
  return index;
}

Index Index::consecutive(int64_t width) const {
  Index result = *this;
  result.laneStride = width > 1;
  return result;
}

Index Index::operator*(int64_t factor) const {
  if (factor == 0)
    return {};
  Index result = *this;
  for (Term &term : result.terms)
    term.scale = wrappingProduct(term.scale, factor);
  result.constant = wrappingProduct(constant, factor);
  result.laneStride = wrappingProduct(laneStride, factor);
  result.perLaneScale = perLane ? wrappingProduct(perLaneScale, factor) : 1;
  return result;
}

static Reg scaled(CodeBuilder &b, Reg value, int64_t scale) {
  return scale == 1 ? value
                    : b.CreateMul(value, llvm::ConstantInt::getSigned(value->getType(), scale));
}

Index Index::plus(CodeBuilder &b, const Index &other) const {
  Index result = *this;
  result.constant = wrappingSum(constant, other.constant);
  result.laneStride = wrappingSum(laneStride, other.laneStride);
  for (const Term &term : other.terms) {
    Term *same =
        llvm::find_if(result.terms, [&](const Term &own) { return own.scalar == term.scalar; });
    if (same == result.terms.end())
      result.terms.push_back(term);
    else
      same->scale = wrappingSum(same->scale, term.scale);
  }
  llvm::erase_if(result.terms, [](const Term &term) { return term.scale == 0; });
  if (perLane && other.perLane) {
    Reg own = scaled(b, perLane, perLaneScale);
    result.perLane = b.CreateAdd(own, scaled(b, other.perLane, other.perLaneScale));
    result.perLaneScale = 1;
  } else if (other.perLane) {
    result.perLane = other.perLane;
    result.perLaneScale = other.perLaneScale;
  }
  result.straighten();
  return result;
}

void Index::straighten() {
  auto *known = dyn_cast_or_null<llvm::ConstantDataVector>(perLane);
  if (!known)
    return;
  auto at = [&](int64_t lane) {
    return wrappingProduct(known->getElementAsInteger(lane), perLaneScale);
  };
  int64_t step = uint64_t(at(1)) - uint64_t(at(0));
  for (int64_t lane = 2; lane < widthOf(known); ++lane)
    if (at(lane) != wrappingSum(at(lane - 1), step))
      return;
  constant = wrappingSum(constant, at(0));
  laneStride = wrappingSum(laneStride, step);
  perLane = nullptr;
  perLaneScale = 1;
}

Index Index::times(CodeBuilder &b, Reg factor, int64_t width) const {
  if (std::optional<int64_t> known = knownValue(factor))
    return *this * *known;
  if (!isUniform()) {
    Reg lanes = value(b, width);
    return of(b.CreateMul(lanes, b.splat(factor, width)));
  }
  Index result = of(factor) * constant;
  for (const Term &term : terms)
    result.terms.push_back({b.CreateMul(term.scalar, factor), term.scale});
  return result;
}

std::pair<Index, Index> Index::divide(CodeBuilder &b, int64_t divisor, int64_t width) const {
  if (divisor == 1)
    return {*this, 0};
  // The terms move in steps of `grain`. If the rest stays within one step, no lane carries over.
  int64_t grain = divisor;
  for (const Term &term : terms)
    grain = term.scale < 0 ? 1 : std::gcd(grain, term.scale);
  if (perLane || constant < 0 || laneStride < 0 ||
      constant % grain + laneStride * (width - 1) >= grain) {
    Reg whole = value(b, width), by = llvm::ConstantInt::get(whole->getType(), divisor);
    Index quotient = of(b.CreateUDiv(whole, by));
    return {quotient, of(b.CreateURem(whole, by))};
  }
  Index remainder = constant % grain, steps = constant / grain;
  remainder.laneStride = laneStride;
  for (const Term &term : terms)
    steps.terms.push_back({term.scalar, term.scale / grain});
  if (grain == divisor)
    return {steps, remainder};
  Reg whole = steps.value(b, 1), by = b.size(divisor / grain);
  Index quotient = of(b.CreateUDiv(whole, by));
  return {quotient, remainder.plus(b, of(b.CreateURem(whole, by)) * grain)};
}

bool Index::operator==(const Index &other) const {
  return constant == other.constant && laneStride == other.laneStride && perLane == other.perLane &&
         perLaneScale == other.perLaneScale &&
         std::is_permutation(terms.begin(), terms.end(), other.terms.begin(), other.terms.end());
}

std::optional<int64_t> Index::known() const {
  return isUniform() && terms.empty() ? std::optional(constant) : std::nullopt;
}

Index Index::lane(CodeBuilder &b, int64_t lane) const {
  Index result = wrappingSum(constant, wrappingProduct(laneStride, lane));
  result.terms = terms;
  return perLane ? result.plus(b, of(b.CreateExtractElement(perLane, lane)) * perLaneScale)
                 : result;
}

SmallVector<Index::Term, 4> Index::termsByDepth(const CodeBuilder &b) const {
  SmallVector<Term, 4> sorted(terms.begin(), terms.end());
  llvm::sort(sorted, [&](const Term &left, const Term &right) {
    return b.depthOf(left.scalar) < b.depthOf(right.scalar);
  });
  return sorted;
}

Reg Index::value(CodeBuilder &b, int64_t width) const {
  Reg sum = b.size(0);
  for (const Term &term : termsByDepth(b))
    sum = b.add(sum, scaled(b, term.scalar, term.scale));
  sum = b.add(sum, b.size(constant));
  if (isUniform())
    return sum;
  sum = b.splat(sum, width);
  if (laneStride != 0) {
    SmallVector<uint64_t> steps;
    for (int64_t lane = 0; lane < width; ++lane)
      steps.push_back(wrappingProduct(lane, laneStride));
    sum = b.CreateAdd(sum, llvm::ConstantDataVector::get(b.getContext(), steps));
  }
  return perLane ? b.CreateAdd(sum, scaled(b, perLane, perLaneScale)) : sum;
}

Reg Index::addressIn(CodeBuilder &b, Reg base, int64_t elementBytes) const {
  assert(isUniform() && "an address is for one lane");
  Reg shared = nullptr;
  for (const Term &term : termsByDepth(b)) {
    Reg bytes = scaled(b, term.scalar, wrappingProduct(term.scale, elementBytes));
    if (b.sharesOffsetsBelow && b.depthOf(term.scalar) > *b.sharesOffsetsBelow)
      shared = shared ? b.add(shared, bytes) : bytes;
    else
      base = b.advance(base, bytes);
  }
  if (shared)
    base = b.advance(base, b.opaque(shared));
  return b.advance(base, b.size(wrappingProduct(constant, elementBytes)));
}

} // namespace kina::cpu

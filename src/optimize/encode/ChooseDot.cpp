#include "optimize/encode/ChooseDot.h"

#include "optimize/encode/Ranges.h"

namespace kina {

static IntegerRange rangeOf(Field field) {
  int64_t bits = bitsOf(field);
  if (field == Field::U7 || field == Field::U8)
    return {0, field == Field::U7 ? INT8_MAX : UINT8_MAX};
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

/// The first operand's possible fields. `vpmaddubsw` takes 8 bits too, if the second is small.
static SmallVector<Field, 2> leftFieldsOf(const DotInstruction &dot) {
  if (dot.left == Field::U7)
    return {Field::U7, Field::U8};
  return {dot.left};
}

static bool maySaturate(const DotInstruction &dot, IntegerRange first, IntegerRange second) {
  auto largest = [](IntegerRange range) { return std::max(-range.low, range.high); };
  return dot.result == DotInstruction::Result::Halves &&
         2 * largest(first) * largest(second) > INT16_MAX;
}

/// Whether the loop walks one dimension of an input, a step at a time.
static bool walksPlainly(AffineMap map, int64_t loop) {
  auto walks = [&](AffineExpr index) { return index.isFunctionOfDim(loop); };
  return llvm::is_contained(map.getResults(), getAffineDimExpr(loop, map.getContext())) &&
         llvm::count_if(map.getResults(), walks) == 1;
}

std::optional<DotChoice> chooseDot(const Contraction &contraction, ArrayRef<AffineMap> maps,
                                   int columnSide, const CpuTarget &target) {
  int rowSide = 1 - columnSide;
  int64_t depthLoop = contraction.reductionLoops.back();
  if (!walksPlainly(maps[0], depthLoop) || !walksPlainly(maps[1], depthLoop))
    return std::nullopt;
  Type sum = contraction.factors[0].getType();
  const DotInstruction *halves = target.findDot(Field::Bf16, Field::Bf16);
  if (sum.isF32() && halves && llvm::all_of(contraction.factors, holdsBf16))
    return DotChoice{halves, true, {rowSide, Field::Bf16}, {columnSide, Field::Bf16}};
  if (!sum.isInteger(32))
    return std::nullopt;

  IntegerRange rows = *integerRangeOf(contraction.factors[rowSide]),
               columns = *integerRangeOf(contraction.factors[columnSide]);
  bool takesOffset = llvm::all_of(contraction.reductionLoops, [&](int64_t loop) {
    return maps[columnSide].isFunctionOfDim(loop);
  });
  // Narrower fields come first, and among those, the ones that need no offset.
  auto costOf = [](const DotChoice &choice) {
    return std::pair(bitsOf(choice.rows.field), choice.rows.offset != 0);
  };
  std::optional<DotChoice> best;
  auto consider = [&](const DotInstruction *dot, Field left, bool rowsAreLeft) {
    DotChoice choice{dot,
                     rowsAreLeft,
                     {rowSide, rowsAreLeft ? left : dot->right},
                     {columnSide, rowsAreLeft ? dot->right : left}};
    IntegerRange room = rangeOf(choice.rows.field);
    if (takesOffset && !rows.liesIn(room))
      choice.rows.offset = room.low - rows.low;
    IntegerRange moved{rows.low + choice.rows.offset, rows.high + choice.rows.offset};
    if (left != Field::Bf16 && moved.liesIn(room) &&
        columns.liesIn(rangeOf(choice.columns.field)) && !maySaturate(*dot, moved, columns) &&
        (!best || costOf(choice) < costOf(*best)))
      best = choice;
  };
  for (const DotInstruction *dot : target.dots)
    for (Field left : leftFieldsOf(*dot))
      for (bool rowsAreLeft : {true, false})
        consider(dot, left, rowsAreLeft);
  return best;
}

} // namespace kina

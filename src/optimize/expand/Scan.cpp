// A scan becomes one pass along its axis, in place. That keeps the order of the steps, so it takes
// any combiner. The lines are independent, so threads can share them.
//
//   before:  y = scan(x, f), along axis 1
//   after:   y = x;  for each i { t = y[i, 0];  for k in 1..n { t = f(t, y[i, k]);  y[i, k] = t } }
//
// Where the dimensions after the axis fill a vector, `t` is a slice of them, and `f` a map.

#include "optimize/expand/Expansions.h"

namespace kina::expand {

/// Narrower slices cost more to set up than their lanes save.
constexpr int64_t kMinSliceElements = 4;

static bool isSumOfF32(Block &body) {
  auto add = body.getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  return add && add.getType().isF32() && body.getNumArguments() == 2 &&
         llvm::is_contained(add->getOperands(), body.getArgument(0)) &&
         llvm::is_contained(add->getOperands(), body.getArgument(1));
}

Values expandScan(LoopBuilder &b, ScanOp op) {
  size_t axis = op.getAxis();
  Sizes outer = b.sizes(op.getInputs()[0]);
  OpFoldResult length = std::exchange(outer[axis], nullptr);
  ArrayRef<int64_t> inner = tensorTypeOf(op.getInputs()[0]).getShape().drop_front(axis + 1);
  if (ShapedType::isDynamicShape(inner) || ShapedType::getNumElements(inner) >= kMinSliceElements)
    std::fill(outer.begin() + axis, outer.end(), nullptr);

  // A running f32 sum is kept in f64: it would stop growing at 2^24 times its terms.
  Block &body = op.getBody().front();
  bool isWide = isSumOfF32(body);
  auto convertIfWide = [&](ValueRange parts, Type type) -> Values {
    if (!isWide)
      return parts;
    return b.apply(parts, [&](ValueRange x) { return Values{b.convertFloat(x[0], type)}; });
  };
  auto combine = [&](ValueRange elements) -> Values {
    if (isWide)
      return {b.add(elements[0], b.convertFloat(elements[1], b.getF64Type()))};
    return b.inlineBlock(body, elements);
  };

  size_t count = op.getNumResults();
  auto scanLine = [&](const Place &line, ValueRange tensors) {
    auto placeOf = [&](Value step) {
      Place place = line;
      place[axis] = op.getReverse() ? b.minus(b.minus(length, b.getIndexAttr(1)), step) : step;
      return place;
    };
    Values first = convertIfWide(b.read(tensors, placeOf(b.index(0))), b.getF64Type());
    Values last = b.loop(
        b.getIndexAttr(1), length, concatenate(tensors, first), [&](Value step, ValueRange state) {
          Place place = placeOf(step);
          ValueRange current = state.take_front(count);
          Values totals = b.update(state.take_back(count), b.read(current, place), combine);
          return concatenate(b.write(convertIfWide(totals, b.getF32Type()), current, place),
                             totals);
        });
    last.truncate(count);
    return last;
  };
  return b.when(b.isPositive(length), op.getInputs(),
                [&] { return b.independentNest(outer, op.getInputs(), scanLine); });
}

} // namespace kina::expand

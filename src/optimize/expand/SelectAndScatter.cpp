// Two parallel sweeps, with no scatter left: each window finds the number of its chosen element,
// then each input element collects from the windows that cover it and chose it.
#include "optimize/expand/Expansions.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace kina::expand {

/// Covers a 5x5 window. More steps than this run as a loop of passes over the tensors.
constexpr int64_t kMaxUnrolledSteps = 32;

/// Gives an element's next state.
using StepFn = function_ref<Values(ValueRange element, ValueRange step, ValueRange state)>;

/// For each element of `sizes`, folds `advance` over the indices of `steps`, starting from `start`.
static Values sweep(LoopBuilder &b, ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> steps,
                    ValueRange start, StepFn advance) {
  auto elementIndices = [&] {
    Values element;
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      element.push_back(linalg::IndexOp::create(b, dim));
    return element;
  };
  int64_t stepCount = ShapedType::getNumElements(steps);
  if (stepCount <= kMaxUnrolledSteps)
    return b.map(sizes, {}, {}, [&](ValueRange) {
      Values element = elementIndices(), state = start;
      for (int64_t number = 0; number < stepCount; ++number) {
        Values step = llvm::map_to_vector(delinearize(number, computeStrides(steps)),
                                          [&](int64_t offset) { return b.index(offset); });
        state = advance(element, step, state);
      }
      return state;
    });
  Values filled = llvm::map_to_vector(start, [&](Value value) { return b.fill(sizes, value); });
  return b.loopNest(b.sizes(steps), filled, [&](const Place &step, ValueRange tensors) {
    return b.update(tensors, {},
                    [&](ValueRange state) { return advance(elementIndices(), step, state); });
  });
}

/// Whether the windows are single elements in this dimension, so that indices pass through.
static bool isPlain(SelectAndScatterOp op, size_t dim) {
  return op.getWindow()[dim] == 1 && op.getStrides()[dim] == 1 && op.getLow()[dim] == 0 &&
         op.getHigh()[dim] == 0;
}

/// Clamps `position` into `size`, and clears `isValid` if that moved it.
static Value confine(LoopBuilder &b, Value position, OpFoldResult size, Value &isValid) {
  Value isInside = b.isBelow(position, size);
  isValid = b.both(isValid, isInside);
  return b.choose(isInside, position, b.index(0));
}

/// The row-major number of a place in the window.
static Value numberOf(LoopBuilder &b, SelectAndScatterOp op, ValueRange within) {
  Value number = b.index(0);
  for (auto [offset, extent] : llvm::zip_equal(within, op.getWindow()))
    number = b.plus(b.times(number, b.getIndexAttr(extent)), offset);
  bool isHuge = ShapedType::getNumElements(op.getWindow()) > INT32_MAX;
  return b.make<arith::IndexCastOp>(b.getIntegerType(isHuge ? 64 : 32), number);
}

/// The number of each window's chosen element, or -1 if it holds only padding.
static Value findChoices(LoopBuilder &b, SelectAndScatterOp op) {
  Sizes inputSizes = b.sizes(op.getInput());
  Value none = b.integer(numberOf(b, op, Values(inputSizes.size(), b.index(0))).getType(), -1);
  auto consider = [&](ValueRange window, ValueRange within, ValueRange state) -> Values {
    Value isValid = b.integer(b.getI1Type(), 1);
    Place place = window;
    for (auto [dim, position] : llvm::enumerate(place)) {
      if (isPlain(op, dim))
        continue;
      Value corner = b.times(position, b.getIndexAttr(op.getStrides()[dim]));
      Value shifted = b.plus(corner, b.minus(within[dim], b.getIndexAttr(op.getLow()[dim])));
      position = confine(b, shifted, inputSizes[dim], isValid);
    }
    Value number = state[0], best = state[1], next = b.read(op.getInput(), place)[0];
    Value prefersBest = b.inlineBlock(op.getSelect().front(), {best, next})[0];
    Value keeps =
        b.both(prefersBest, b.make<arith::CmpIOp>(arith::CmpIPredicate::ne, number, none));
    keeps = b.choose(isValid, keeps, b.integer(b.getI1Type(), 1));
    return {b.choose(keeps, number, numberOf(b, op, within)), b.choose(keeps, best, next)};
  };
  Value unused = b.scalar(getElementTypeOrSelf(op.getInput()), 0);
  return sweep(b, b.sizes(op.getSource()), op.getWindow(), {none, unused}, consider)[0];
}

static Values collect(LoopBuilder &b, SelectAndScatterOp op, ArrayRef<OpFoldResult> sizes,
                      Value choices, Value init) {
  Sizes sourceSizes = b.sizes(op.getSource());
  SmallVector<int64_t> overlaps;
  for (auto [extent, stride] : llvm::zip_equal(op.getWindow(), op.getStrides()))
    overlaps.push_back(llvm::divideCeil(extent, stride));

  auto receive = [&](ValueRange element, ValueRange overlap, ValueRange state) -> Values {
    Value isValid = b.integer(b.getI1Type(), 1);
    Place window = element;
    Values within(element.size(), b.index(0));
    for (auto [dim, position] : llvm::enumerate(window)) {
      if (isPlain(op, dim))
        continue;
      Value stride = b.index(op.getStrides()[dim]);
      Value padded = b.plus(position, b.getIndexAttr(op.getLow()[dim]));
      // Where `padded` is negative the quotient is wrong, but then `within` is out of range.
      Value latest = b.make<arith::DivSIOp>(padded, stride);
      position = b.plus(latest, b.minus(overlap[dim], b.getIndexAttr(overlaps[dim] - 1)));
      position = confine(b, position, sourceSizes[dim], isValid);
      within[dim] = b.minus(padded, b.times(position, stride));
      isValid = b.both(isValid, b.isBelow(within[dim], b.getIndexAttr(op.getWindow()[dim])));
    }
    Values sent = b.read({choices, op.getSource()}, window);
    Value isChosen =
        b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, sent[0], numberOf(b, op, within));
    Value combined = b.inlineBlock(op.getScatter().front(), {state[0], sent[1]})[0];
    return {b.choose(b.both(isValid, isChosen), combined, state[0])};
  };
  return sweep(b, sizes, overlaps, init, receive);
}

Values expandSelectAndScatter(LoopBuilder &b, SelectAndScatterOp op) {
  Sizes sizes = b.sizes(op.getInput());
  Value init = b.toScalar(op.getInit());
  // Clamped reads need an element to land on.
  Value hasInput = b.isPositive(b.product(sizes));
  Value hasWork = b.both(hasInput, b.isPositive(b.product(b.sizes(op.getSource()))));
  return b.when(hasWork, b.fill(sizes, init),
                [&] { return collect(b, op, sizes, findChoices(b, op), init); });
}

} // namespace kina::expand

#include "import/stablehlo/Window.h"

#include "import/stablehlo/Slicing.h"

namespace kina::hlo {

/// Keeps the product of a dilation with any size that fits in memory from overflowing.
constexpr int64_t kDilationLimit = int64_t{1} << 24;

FailureOr<Window> Window::read(HloOp &op, Sizes sizes, StringRef inputDilations,
                               StringRef windowDilations) {
  size_t count = sizes.size();
  auto onesOr = [&](StringRef name) { return op.b.sizes(op.integers(name, count, 1)); };
  Window window{std::move(sizes),       onesOr("window_strides"), {}, {},
                onesOr(inputDilations), onesOr(windowDilations)};
  Dims padding = op.integers("padding", 2 * count, 0);
  KINA_REQUIRE(padding.size() == 2 * count, "needs low and high padding for each window dimension");
  window.setPadding(op.b.sizes(padding));
  KINA_TRY(window.check(op));
  return window;
}

void Window::setPadding(ArrayRef<OpFoldResult> pairs) {
  low.clear();
  high.clear();
  for (; pairs.size() >= 2; pairs = pairs.drop_front(2)) {
    low.push_back(pairs[0]);
    high.push_back(pairs[1]);
  }
}

LogicalResult Window::check(HloOp &op) const {
  OpFoldResult one = op.b.getIndexAttr(1), limit = op.b.getIndexAttr(kDilationLimit);
  KINA_REQUIRE(llvm::all_equal(
                   {sizes.size(), strides.size(), inputDilations.size(), windowDilations.size()}),
               "needs a stride and dilations for each window dimension");
  for (OpFoldResult stride : strides)
    KINA_TRY(op.table.requireAtMost(one, stride, "strides must be positive"));
  for (OpFoldResult dilation : llvm::concat<const OpFoldResult>(inputDilations, windowDilations)) {
    KINA_TRY(op.table.requireAtMost(one, dilation, "dilations must be positive"));
    KINA_TRY(op.table.requireAtMost(dilation, limit, "dilations are limited"));
  }
  return success();
}

bool Window::hasStaticPadding() const {
  return staticValues(low) && staticValues(high) && staticValues(inputDilations);
}

LogicalResult Window::padExplicitly(HloOp &op, MutableArrayRef<Value> inputs, ValueRange scalars,
                                    int64_t firstDim) {
  OpFoldResult zero = op.b.getIndexAttr(0), one = op.b.getIndexAttr(1);
  Sizes before(rankOf(inputs[0]), zero), after(before), gaps(before);
  for (size_t i = 0; i < sizes.size(); ++i) {
    before[firstDim + i] = std::exchange(low[i], zero);
    after[firstDim + i] = std::exchange(high[i], zero);
    gaps[firstDim + i] = op.b.subtractSizes(std::exchange(inputDilations[i], one), one);
  }
  for (auto [input, scalar] : llvm::zip_equal(inputs, scalars)) {
    FailureOr<Value> padded = pad(op, input, scalar, before, after, gaps);
    KINA_TRY(padded);
    input = *padded;
  }
  return success();
}

Sizes Window::resultSizes(Builder &b, ArrayRef<OpFoldResult> inputSizes) const {
  Sizes result;
  for (auto [i, size] : llvm::enumerate(inputSizes))
    result.push_back(countWindows(b, size, sizes[i], strides[i], b.addSizes(low[i], high[i]),
                                  inputDilations[i], windowDilations[i]));
  return result;
}

Slides Window::slides() const {
  return slidesFrom(*staticValues(strides), *staticValues(low), *staticValues(high),
                    *staticValues(inputDilations), *staticValues(windowDilations));
}

} // namespace kina::hlo

// Pools. TOSA's are of floats over two dimensions with no dilation; the rest are built from slices.
#include "export/tosa/TorchOp.h"

#include <cmath>

namespace kina::to_tosa {

/// With `ceil_mode`, the padding grows to hold the last window, if that starts inside the input.
static FailureOr<TosaWindow> readWindow(TorchOp &op, Node x, Dims dilation, bool roundsUp) {
  TosaWindow window{op.integers(1), op.integers(2), std::move(dilation), {}};
  Dims padding = op.integers(3);
  if (!llvm::all_equal({size_t(x.rank() - 2), window.kernel.size(), window.stride.size(),
                        window.dilation.size(), padding.size()}))
    return op.refuse("it needs a batch, and a window in each spatial dimension");
  for (auto [dim, amount] : llvm::enumerate(padding)) {
    int64_t size = x.size(dim + 2), stride = window.stride[dim], reach = window.reachAlong(dim);
    int64_t room = size + 2 * amount - reach + (roundsUp ? stride - 1 : 0);
    if (std::min({window.kernel[dim], window.dilation[dim], stride}) < 1 || amount < 0 ||
        2 * amount > reach || room < 0)
      return op.refuse("its window is out of range");
    int64_t lastStart = std::min(room, size + amount - 1) / stride * stride;
    window.pad.append({amount, std::max<int64_t>(lastStart + reach - size - amount, 0)});
  }
  return window;
}

static bool isNative(Node x, const TosaWindow &window) {
  return x.isFloat() && window.dilation == Dims{1, 1};
}

static Node poolNatively(StringRef name, Node x, TosaWindow window, ValueRange zeroPoints = {},
                         SmallVector<NamedAttribute> attributes = {}) {
  TosaBuilder &b = *x.b;
  Node image(b, b.dropUnreached(x.moveDim(1, 3).value, window));
  attributes.append({{"kernel", b.getDenseI64ArrayAttr(window.kernel)},
                     {"stride", b.getDenseI64ArrayAttr(window.stride)},
                     {"pad", b.getDenseI64ArrayAttr(window.pad)}});
  Dims sizes{image.size(0), window.countAlong(0, image.size(1)),
             window.countAlong(1, image.size(2)), image.size(3)};
  return image.op(name, sizes, x.element(), zeroPoints, attributes).moveDim(3, 1);
}

/// Each window's elements along one spatial dimension, tap by tap.
static SmallVector<Node> tapsAlong(Node x, const TosaWindow &window, size_t dim, Node filler) {
  int64_t count = window.countAlong(dim, x.size(dim + 2));
  Node padded = x.pad(dim + 2, window.pad[2 * dim], window.pad[2 * dim + 1], filler);
  return llvm::map_to_vector(llvm::seq(window.kernel[dim]), [&](int64_t tap) {
    return padded.slice(dim + 2, tap * window.dilation[dim], count, window.stride[dim]);
  });
}

static Node poolBySlices(StringRef combiner, Node x, const TosaWindow &window, Node filler) {
  for (size_t dim = 0; dim < window.kernel.size(); ++dim) {
    SmallVector<Node> taps = tapsAlong(x, window, dim, filler);
    x = taps.front();
    for (Node tap : llvm::drop_begin(taps))
      x = x.apply(combiner, tap);
  }
  return x;
}

static Node lowest(Node x) {
  return x.like(x.isFloat() ? -INFINITY : -std::ldexp(1, x.element().getIntOrFloatBitWidth() - 1));
}

/// The first largest element of each window, or its last NaN, and that one's place in its image.
static SmallVector<Node> poolWithPlaces(Node x, const TosaWindow &window) {
  Dims image(x.shape().drop_front(2));
  Node places = iota(*x.b, ShapedType::getNumElements(image), x.b->getI32Type())
                    .reshape(image)
                    .withRank(x.rank());
  for (size_t dim : llvm::reverse(llvm::seq(image.size()))) {
    SmallVector<Node> values = tapsAlong(x, window, dim, lowest(x));
    SmallVector<Node> sources = tapsAlong(places, window, dim, places.like(-1));
    x = values.front();
    places = sources.front().broadcast(x.shape());
    for (auto [value, source] : llvm::drop_begin(llvm::zip_equal(values, sources))) {
      Node wins = (value > x) | (places < 0);
      wins = x.isFloat() ? wins | isNan(value) : wins;
      x = select(wins, value, x);
      places = select(wins, source, places);
    }
  }
  return {x, places};
}

static LogicalResult checkTapCount(TorchOp &op, const TosaWindow &window) {
  constexpr int64_t kMostTaps = 256;
  if (llvm::any_of(window.kernel, [](int64_t taps) { return taps > kMostTaps; }))
    return op.refuse("it has no such pool, and this one is too wide to spell out");
  return success();
}

static LogicalResult convertMaxPool(TorchOp &op) {
  Node x = op.computable(0);
  FailureOr<TosaWindow> window = readWindow(op, x, op.integers(4), op.flag(5));
  KINA_TRY(window);
  bool needsPlaces = op.name.ends_with("indices");
  if (!needsPlaces && isNative(x, *window))
    return op.yield(poolNatively("max_pool2d", x, *window));
  KINA_TRY(checkTapCount(op, *window));
  if (!needsPlaces)
    return op.yield(poolBySlices("maximum", x, *window, lowest(x)));
  if (ShapedType::getNumElements(x.shape().drop_front(2)) > kMostSpelledOut)
    return op.refuse("it has no ranges, and this image is too large for a constant");
  return op.yield(poolWithPlaces(x, *window));
}

/// For each window along one dimension, how many of its places lie in the input with `margin` more
/// at each end.
static SmallVector<float> countInside(const TosaWindow &window, size_t dim, int64_t size,
                                      int64_t margin) {
  return llvm::map_to_vector(llvm::seq(window.countAlong(dim, size)), [&](int64_t i) {
    int64_t begin = i * window.stride[dim] - window.pad[2 * dim];
    return float(std::min(begin + window.kernel[dim], size + margin) - std::max(begin, -margin));
  });
}

static LogicalResult convertAveragePool(TorchOp &op) {
  TosaBuilder &b = op.b;
  Node x = op.precise(0);
  FailureOr<TosaWindow> window = readWindow(op, x, Dims(op.integers(1).size(), 1), op.flag(4));
  KINA_TRY(window);
  bool dividesItself = isNative(x, *window);
  if (!dividesItself)
    KINA_TRY(checkTapCount(op, *window));
  Value zero = b.zeroPoint(x.element());
  Node result = dividesItself ? poolNatively("avg_pool2d", x, *window, {zero, zero},
                                             {{"acc_type", TypeAttr::get(x.element())}})
                              : poolBySlices("add", x, *window, x.like(0));
  // TOSA divides by the elements of the input in a window; PyTorch may count the padding too.
  for (size_t dim = 0; dim < window->kernel.size(); ++dim) {
    int64_t size = x.size(dim + 2);
    SmallVector<float> factors = countInside(*window, dim, size, 0);
    SmallVector<float> divisors =
        countInside(*window, dim, size, op.flag(5) ? window->pad[2 * dim] : 0);
    for (auto [factor, divisor] : llvm::zip_equal(factors, divisors))
      factor = (dividesItself ? factor : 1) / (op.isNone(6) ? divisor
                                               : dim == 0   ? op.integer(6)
                                                            : 1);
    Dims sizes(x.rank(), 1);
    sizes[dim + 2] = factors.size();
    auto type = RankedTensorType::get(sizes, x.element());
    result = result * Node(b, b.constant(DenseElementsAttr::get(type, ArrayRef(factors))));
  }
  return op.yield(result);
}

void addPoolRules(Rules &rules) {
  for (std::string rank : {"2d", "3d"}) {
    rules["avg_pool" + rank] = {"fIIIbbj", convertAveragePool};
    rules["max_pool" + rank] = {"tIIIIb", convertMaxPool};
    rules["max_pool" + rank + "_with_indices"] = {"tIIIIb", convertMaxPool};
  }
}

} // namespace kina::to_tosa

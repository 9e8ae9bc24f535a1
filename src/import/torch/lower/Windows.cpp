// Convolution and pooling, on [batch, channel, spatial...].
#include "import/common/Pieces.h"
#include "import/torch/lower/Primitive.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace kina::torch {
namespace {

constexpr int64_t kFirstSpatial = 2;

/// Each list has an entry for each spatial dimension.
struct Window {
  Sizes sizes;
  Dims strides, low, high, inputDilations, dilations;

  /// The operand's sizes, with the spatial ones replaced by the number of places for the window.
  FailureOr<Sizes> slide(Primitive &op) const {
    Builder &b = op.b;
    Sizes result = op.table.sizes(op[0]);
    for (auto [i, size] : llvm::enumerate(MutableArrayRef(result).drop_front(kFirstSpatial))) {
      auto span = [&](OpFoldResult count, int64_t dilation) {
        return b.addSizes(b.multiplySizes(count, b.getIndexAttr(dilation)),
                          b.getIndexAttr(1 - dilation));
      };
      KINA_TRY(op.table.requireAtMost(b.getIndexAttr(1), size, "the input must not be empty"));
      OpFoldResult spread = span(size, inputDilations[i]), reach = span(sizes[i], dilations[i]);
      OpFoldResult padded = b.addSizes(spread, b.getIndexAttr(low[i] + high[i]));
      KINA_TRY(op.table.requireAtMost(reach, padded, "the window must fit in the padded input"));
      OpFoldResult starts = b.addSizes(b.subtractSizes(padded, reach), b.getIndexAttr(1));
      if (strides[i] != 1 || !op.table.areEqual(starts, size))
        size = countSteps(b, starts, b.getIndexAttr(strides[i]));
    }
    KINA_TRY(op.table.requireValid(result));
    return result;
  }
};

FailureOr<Value> splitIntoGroups(Primitive &op, Value tensor, int64_t dim, int64_t groups) {
  return splitDim(op.b, op.table, tensor, dim, groups, "a number of channels");
}

/// The kernel as kina.conv takes it: [spatial..., in, group, out].
FailureOr<Value> arrangeKernel(Primitive &op, Value weight, bool isTransposed, int64_t groups) {
  Builder &b = op.b;
  int64_t count = rankOf(weight) - kFirstSpatial;
  Dims spatial = otherDims({0, 1}, rankOf(weight)), leading = otherDims({}, count);
  FailureOr<Value> split =
      splitIntoGroups(op, b.transpose(weight, concatenate(spatial, {1, 0})), count + 1, groups);
  if (failed(split) || !isTransposed)
    return split;
  return b.reverse(b.transpose(*split, concatenate(leading, {count + 2, count + 1, count})),
                   leading);
}

/// The operands are the input, weight, bias, stride, padding, dilation, whether it is transposed,
/// the output's padding and the groups.
FailureOr<Window> convolutionWindow(Primitive &op) {
  Sizes sizes(ArrayRef<OpFoldResult>(op.table.sizes(op[1])).drop_front(kFirstSpatial));
  Window window{sizes,          op.integers(3),        op.integers(4),
                op.integers(4), Dims(sizes.size(), 1), op.integers(5)};
  for (OpFoldResult size : sizes)
    KINA_TRY(op.table.requireAtMost(op.b.getIndexAttr(1), size, "the kernel must not be empty"));
  if (!op.flag(6))
    return window;
  std::optional<Dims> kernel = staticValues(sizes);
  if (!kernel)
    return op.fail() << "needs a kernel of static size when it is transposed";
  if (!llvm::all_of(*kernel, llvm::isInt<32>))
    return op.fail() << "has a kernel that is too large to transpose";
  std::swap(window.strides, window.inputDilations);
  for (auto [i, extra] : llvm::enumerate(op.integers(7))) {
    window.low[i] = ((*kernel)[i] - 1) * window.dilations[i] - window.low[i];
    window.high[i] = window.low[i] + extra;
  }
  return window;
}

Lowered lowerConvolution(Primitive &op) {
  Builder &b = op.b;
  int64_t rank = rankOf(op[0]), groups = op.integer(8);
  Type element = getElementTypeOrSelf(op[0]), wide = accumulatorType(element);
  FailureOr<Window> window = convolutionWindow(op);
  KINA_TRY(window);
  FailureOr<Sizes> sizes = window->slide(op);
  KINA_TRY(sizes);
  Dims channelsLast = concatenate({0}, otherDims({0, 1}, rank), {1});
  FailureOr<Value> image = splitIntoGroups(
      op, b.transpose(convertElements(b, op[0], wide), channelsLast), rank - 1, groups);
  KINA_TRY(image);
  FailureOr<Value> kernel = arrangeKernel(op, convertElements(b, op[1], wide), op.flag(6), groups);
  KINA_TRY(kernel);
  KINA_TRY(op.table.requireEqual(op.table.size(*image, rank), op.table.size(*kernel, rank - 2),
                                 "each group must have the weight's input channels"));

  Sizes grouped = pick(*sizes, channelsLast);
  grouped.back() = b.getIndexAttr(groups);
  grouped.push_back(op.table.size(*kernel, rank));
  Value result =
      ConvOp::create(b, tensorType(grouped, wide), *image, *kernel, window->strides, window->low,
                     window->high, window->inputDilations, window->dilations);
  op.table.record(result, grouped);
  (*sizes)[1] = b.multiplySizes(grouped.back(), b.getIndexAttr(groups));
  result = b.transpose(b.reshape(result, pick(*sizes, channelsLast)),
                       invertPermutationVector(channelsLast));
  if (op.has(2)) {
    Value bias = op[2];
    KINA_TRY(
        op.table.conform(bias, (*sizes)[1], "the bias must have one element for each channel"));
    result = b.map(*sizes, {result, bias}, {b.getMultiDimIdentityMap(rank), b.projection(rank, 1)},
                   [&](ValueRange x) { return Values{b.add(x[0], convert(b, x[1], wide))}; })[0];
  }
  return Values{convertElements(b, result, element)};
}

/// Operands 1 to 3 are the kernel, stride and padding.
Window poolingWindow(Primitive &op, Dims dilations, bool roundsUp) {
  Dims kernel = op.integers(1);
  Window window{op.b.sizes(kernel), op.integers(2),         op.integers(3),
                op.integers(3),     Dims(kernel.size(), 1), std::move(dilations)};
  // Rounding up adds a window that hangs over the end, unless it would start there.
  if (roundsUp)
    for (auto [i, high] : llvm::enumerate(window.high))
      high = std::min(high + window.strides[i] - 1, (kernel[i] - 1) * window.dilations[i]);
  return window;
}

Lowered reduceWindows(Primitive &op, const Window &window, ValueRange inputs, ValueRange starts,
                      BodyFn combine) {
  Builder &b = op.b;
  FailureOr<Sizes> sizes = window.slide(op);
  KINA_TRY(sizes);
  SmallVector<Type> types, arguments(starts.getTypes());
  llvm::append_range(arguments, starts.getTypes());
  Values inits;
  for (Value start : starts) {
    types.push_back(tensorType(*sizes, start.getType()));
    inits.push_back(b.toTensor(start));
  }
  auto all = [](int64_t leading, ArrayRef<int64_t> spatial) {
    return concatenate(Dims(kFirstSpatial, leading), spatial);
  };
  auto reduced =
      ReduceWindowOp::create(b, types, inputs, inits, all(1, *staticValues(window.sizes)),
                             all(1, window.strides), all(0, window.low), all(0, window.high),
                             all(1, window.inputDilations), all(1, window.dilations));
  reduced.getBody().push_back(buildScalarBody(b, arguments, combine).release());
  for (Value result : reduced.getResults())
    op.table.record(result, *sizes);
  return Values(reduced.getResults());
}

Lowered lowerMaxPool(Primitive &op) {
  return reduceWindows(op, poolingWindow(op, op.integers(4), op.flag(5)), op[0],
                       extremumStart(op.b, op.dtype(0), /*isMaximum=*/true),
                       [&](ValueRange x) { return Values{maximum(op.b, x, op.sign())}; });
}

/// An index counts through one channel's elements. It is that of the first maximum or the last NaN.
Lowered lowerMaxPoolWithIndices(Primitive &op) {
  Builder &b = op.b;
  Sizes sizes = op.table.sizes(op[0]);
  Value positions = b.generate(sizes, [&](ValueRange indices) {
    Value flat = b.index(0);
    for (auto [index, size] : llvm::drop_begin(llvm::zip_equal(indices, sizes), kFirstSpatial))
      flat = b.add(b.multiply(flat, b.index(size)), index);
    return convert(b, flat, b.getI64Type());
  });
  Value padding = b.integer(b.getI64Type(), -1);
  auto choose = [&](ValueRange x) {
    Value best = x[0], bestAt = x[1], next = x[2], nextAt = x[3];
    auto is = [&](Value left, StringRef direction, Value right) {
      return compareScalars(b, direction, left, right, op.sign());
    };
    auto isAfter = [&](Value left, Value right) {
      return compareScalars(b, "GT", left, right, Sign::Signed);
    };
    Value wins =
        b.add(is(next, "GT", best), b.multiply(is(next, "EQ", best), isAfter(bestAt, nextAt)));
    wins = b.add(wins,
                 b.multiply(isNaN(b, next), b.add(is(best, "EQ", best), isAfter(nextAt, bestAt))));
    wins = b.multiply(b.add(wins, is(bestAt, "EQ", padding)), is(nextAt, "NE", padding));
    Value value = b.make<arith::SelectOp>(wins, next, best);
    return Values{value, b.make<arith::SelectOp>(wins, nextAt, bestAt)};
  };
  return reduceWindows(op, poolingWindow(op, op.integers(4), op.flag(5)), {op[0], positions},
                       {extremumStart(b, op.dtype(0), /*isMaximum=*/true), padding}, choose);
}

/// How many elements the current window of an average counts, as an `index`.
Value countWindow(Primitive &op, const Window &window, ArrayRef<OpFoldResult> inputSizes) {
  Builder &b = op.b;
  if (op.has(6))
    return b.index(op.integer(6));
  Value count = b.index(1);
  for (auto [i, size] : llvm::enumerate(window.sizes)) {
    int64_t low = window.low[i], counted = op.flag(5) ? low : 0;
    Value extent = b.index(size);
    if (window.high[i] > counted || low > counted) {
      Value place = linalg::IndexOp::create(b, kFirstSpatial + i);
      Value start = b.add(b.multiply(place, b.index(window.strides[i])), b.index(-low));
      Value limit = b.add(b.index(inputSizes[kFirstSpatial + i]), b.index(counted));
      Value end = b.make<arith::MinSIOp>(b.add(start, extent), limit);
      extent = b.make<arith::SubIOp>(end, b.make<arith::MaxSIOp>(start, b.index(-counted)));
    }
    count = b.multiply(count, extent);
  }
  return count;
}

Lowered lowerAveragePool(Primitive &op) {
  Builder &b = op.b;
  Type element = getElementTypeOrSelf(op[0]), wide = accumulatorType(element);
  Window window = poolingWindow(op, Dims(op.integers(1).size(), 1), op.flag(4));
  Lowered sums = reduceWindows(op, window, convertElements(b, op[0], wide), b.scalar(wide, 0),
                               [&](ValueRange x) { return Values{b.add(x[0], x[1])}; });
  KINA_TRY(sums);
  Sizes inputSizes = op.table.sizes(op[0]);
  return Values{b.elementwise(*sums, [&](ValueRange x) {
    Value count = convert(b, countWindow(op, window, inputSizes), wide);
    if (isa<IntegerType>(wide))
      return guardedDivide(b, x[0], count, op.sign());
    return convert(b, arith::DivFOp::create(b, x[0], count), element);
  })};
}

} // namespace

void addWindowLowerings(Lowerings &table) {
  table["aten.convolution"] = lowerConvolution;
  table["aten.avg_pool2d"] = table["aten.avg_pool3d"] = lowerAveragePool;
  table["aten.max_pool2d"] = table["aten.max_pool3d"] = lowerMaxPool;
  table["aten.max_pool2d_with_indices"] = lowerMaxPoolWithIndices;
  table["aten.max_pool3d_with_indices"] = lowerMaxPoolWithIndices;
}

} // namespace kina::torch

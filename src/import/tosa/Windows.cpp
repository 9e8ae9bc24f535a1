// Convolutions and pools, which become the `kina` ops that have tuned kernels and derivatives.
#include "import/tosa/TosaOp.h"

namespace kina::from_tosa {
namespace {

/// Each list has an entry for each spatial dimension.
struct Window {
  Dims kernel, strides, low, high, inputDilations, dilations;
};

} // namespace

/// TOSA's attributes are i32, and products of these cannot overflow.
static bool areWithin(ArrayRef<int64_t> values, int64_t least) {
  return llvm::all_of(values, [&](int64_t value) { return value >= least && value <= INT32_MAX; });
}

static FailureOr<Window> readWindow(TosaOp &op, ArrayRef<int64_t> kernel) {
  bool isTransposed = op.name == "transpose_conv2d";
  Dims ones(kernel.size(), 1);
  Window window{Dims(kernel), Dims(op.integers("stride")), {}, {}, ones, ones};
  if (op.name.contains("conv") && !isTransposed)
    window.dilations = Dims(op.integers("dilation"));
  ArrayRef<int64_t> pad = op.integers(isTransposed ? "out_pad" : "pad");
  if (!areWithin(kernel, 1) || !areWithin(window.strides, 1) || !areWithin(window.dilations, 1))
    return op.fail(
        "needs a static kernel, and a kernel, stride and dilation that are positive i32");
  if (!areWithin(pad, isTransposed ? -INT32_MAX : 0))
    return op.fail("has padding that is out of range");
  for (auto [dim, size] : llvm::enumerate(kernel)) {
    window.low.push_back(pad[2 * dim] + (isTransposed ? size - 1 : 0));
    window.high.push_back(pad[2 * dim + 1] + (isTransposed ? size - 1 : 0));
  }
  if (!areWithin(window.low, 0) || !areWithin(window.high, 0))
    return op.fail("has padding that is out of range");
  if (isTransposed)
    std::swap(window.strides, window.inputDilations);
  return window;
}

/// The sizes of `input`, with each spatial one replaced by the number of windows along it.
static FailureOr<Sizes> slidSizes(TosaOp &op, Value input, const Window &window) {
  Builder &b = op.b;
  Sizes sizes = op.table.sizes(input), padded = sizes;
  for (auto [dim, stride] : llvm::enumerate(window.strides)) {
    OpFoldResult &size = sizes[dim + 1];
    KINA_TRY(op.table.requireAtMost(size, b.getIndexAttr(INT32_MAX), "an image's sizes are i32"));
    int64_t spread = window.inputDilations[dim];
    padded[dim + 1] = b.addSizes(b.multiplySizes(size, b.getIndexAttr(spread)),
                                 b.getIndexAttr(window.low[dim] + window.high[dim] + 1 - spread));
    OpFoldResult reach = b.getIndexAttr((window.kernel[dim] - 1) * window.dilations[dim] + 1);
    KINA_TRY(op.table.requireAtMost(b.getIndexAttr(1), size, "an image must not be empty"));
    KINA_TRY(
        op.table.requireAtMost(reach, padded[dim + 1], "the kernel must fit the padded input"));
    Value room = b.index(b.subtractSizes(padded[dim + 1], reach));
    size = b.addSizes(foldSize(b.make<arith::DivUIOp>(room, b.index(stride))), b.getIndexAttr(1));
  }
  KINA_TRY(op.table.requireValid(padded));
  return sizes;
}

static LogicalResult yieldWithBias(TosaOp &op, Value sums) {
  Builder &b = op.b;
  Value bias = op.operand(2);
  Sizes sizes = op.table.sizes(sums);
  int64_t rank = sizes.size();
  bool isShared = tensorTypeOf(bias).getDimSize(0) == 1;
  if (!isShared)
    KINA_TRY(op.table.conform(bias, sizes.back(), "there must be a bias for each channel, or one"));
  AffineExpr channel = isShared ? b.getAffineConstantExpr(0) : b.getAffineDimExpr(rank - 1);
  AffineMap maps[] = {b.getMultiDimIdentityMap(rank), AffineMap::get(rank, 0, channel)};
  return op.yield(b.map(sizes, {sums, bias}, maps, [&](ValueRange x) {
    return Values{convert(b, b.add(x[0], convert(b, x[1], x[0].getType())), op.resultElement())};
  }));
}

/// Adds a dimension of size 1 at `dim`.
static Value unsqueeze(TosaOp &op, Value tensor, int64_t dim) {
  Sizes sizes = op.table.sizes(tensor);
  sizes.insert(sizes.begin() + dim, op.b.getIndexAttr(1));
  return op.b.reshape(tensor, sizes);
}

static LogicalResult lowerConvolution(TosaOp &op) {
  Builder &b = op.b;
  FailureOr<Value> input = centeredOperand(op, 0, 3);
  KINA_TRY(input);
  FailureOr<Value> weights = centeredOperand(op, 1, 4);
  KINA_TRY(weights);
  // The weights become [spatial..., in, out]. For a depthwise op they are so already, and each
  // input channel is a group.
  bool isDepthwise = op.name == "depthwise_conv2d";
  int64_t in = rankOf(*input) - 2;
  Value kernel = *weights;
  if (!isDepthwise)
    kernel = b.transpose(kernel, concatenate(otherDims(Dims{0}, in + 2), Dims{0}));
  if (op.name == "transpose_conv2d")
    kernel = b.reverse(kernel, {0, 1});
  KINA_TRY(op.table.requireEqual(op.table.size(*input, in + 1), op.table.size(kernel, in),
                                 "the input must have the weights' channels"));
  FailureOr<Window> window = readWindow(op, tensorTypeOf(kernel).getShape().take_front(in));
  KINA_TRY(window);
  kernel = unsqueeze(op, kernel, isDepthwise ? in : in + 1);
  Value image = unsqueeze(op, *input, isDepthwise ? in + 2 : in + 1);
  FailureOr<Sizes> sizes = slidSizes(op, image, *window);
  KINA_TRY(sizes);
  (*sizes)[in + 1] = op.table.size(kernel, in + 1);
  (*sizes)[in + 2] = op.table.size(kernel, in + 2);
  KINA_TRY(op.table.requireValid(*sizes));
  Value sums = ConvOp::create(b, tensorType(*sizes, getElementTypeOrSelf(image)), image, kernel,
                              window->strides, window->low, window->high, window->inputDilations,
                              window->dilations);
  op.table.record(sums, *sizes);
  OpFoldResult outputsPerGroup = sizes->pop_back_val();
  sizes->back() = b.multiplySizes(sizes->back(), outputsPerGroup);
  return yieldWithBias(op, b.reshape(sums, *sizes));
}

static FailureOr<Value> pool(TosaOp &op, Value input, const Window &window, Value start,
                             function_ref<Value(Value, Value)> combine) {
  Builder &b = op.b;
  for (auto [size, low, high] : llvm::zip_equal(window.kernel, window.low, window.high))
    if (low >= size || high >= size)
      return op.fail("needs less padding than its kernel is wide");
  FailureOr<Sizes> sizes = slidSizes(op, input, window);
  KINA_TRY(sizes);
  auto onImage = [](ArrayRef<int64_t> spatial, int64_t elsewhere) {
    return Dims{elsewhere, spatial[0], spatial[1], elsewhere};
  };
  Type element = start.getType();
  Dims ones(4, 1);
  auto reduction = ReduceWindowOp::create(
      b, Type(tensorType(*sizes, element)), input, b.toTensor(start), onImage(window.kernel, 1),
      onImage(window.strides, 1), onImage(window.low, 0), onImage(window.high, 0), ones, ones);
  auto body = [&](ValueRange x) { return Values{combine(x[0], x[1])}; };
  reduction.getBody().push_back(buildScalarBody(b, {element, element}, body).release());
  return op.table.record(reduction.getResult(0), *sizes);
}

static LogicalResult lowerMaxPool(TosaOp &op) {
  Builder &b = op.b;
  if (op.element(0).isInteger(1))
    return op.refuseTypes();
  FailureOr<Window> window = readWindow(op, op.integers("kernel"));
  KINA_TRY(window);
  Type element = accumulatorType(op.element(0));
  Extremum largest{/*isMax=*/true, op.ignoresNan()};
  Value input = convertElements(b, op.operand(0), element);
  FailureOr<Value> result = pool(op, input, *window, largest.start(b, element),
                                 [&](Value x, Value y) { return largest.combine(b, x, y); });
  KINA_TRY(result);
  return op.yield(convertElements(b, *result, op.element(0)));
}

/// How many elements of the input, not of its padding, the window at this place holds.
static Value countElements(Builder &b, const Window &window, ArrayRef<OpFoldResult> inputSizes,
                           ValueRange place) {
  Value count = b.index(1);
  for (auto [dim, size] : llvm::enumerate(window.kernel)) {
    Value extent = b.index(size);
    if (window.low[dim] != 0 || window.high[dim] != 0) {
      Value offset = b.multiply(place[dim], b.index(window.strides[dim]));
      Value begin = b.make<arith::SubIOp>(offset, b.index(window.low[dim]));
      Value limit = b.index(inputSizes[dim + 1]);
      Value end = b.make<arith::MinSIOp>(b.add(begin, extent), limit);
      extent = b.make<arith::SubIOp>(end, b.make<arith::MaxSIOp>(begin, b.index(0)));
    }
    count = b.multiply(count, extent);
  }
  return convert(b, count, b.getI64Type());
}

/// TOSA's integer mean multiplies by the reciprocal, held in 31 bits.
static Value divideAsTosaDoes(Builder &b, Value sum, Value count) {
  auto number = [&](int64_t n) { return b.integer(count.getType(), n); };
  Value zeros = b.make<math::CountLeadingZerosOp>(b.make<arith::SubIOp>(count, number(1)));
  Value bits = b.make<arith::SubIOp>(number(64), zeros);
  Value numerator = b.make<arith::ShLIOp>(number((1 << 30) + 1), bits);
  Value multiplier = guardedDivide(b, numerator, count, Sign::Unsigned);
  return applyScale(b, sum, multiplier, b.add(bits, number(30)), /*roundsTwice=*/false);
}

static LogicalResult lowerAveragePool(TosaOp &op) {
  Builder &b = op.b;
  FailureOr<Window> window = readWindow(op, op.integers("kernel"));
  KINA_TRY(window);
  FailureOr<Value> input = centeredOperand(op, 0, 1);
  KINA_TRY(input);
  FailureOr<Value> outputZero = op.scalar(2);
  KINA_TRY(outputZero);
  Type element = getElementTypeOrSelf(*input);
  FailureOr<Value> sums = pool(op, *input, *window, b.scalar(element, 0),
                               [&](Value x, Value y) { return b.add(x, y); });
  KINA_TRY(sums);
  Sizes inputSizes = op.table.sizes(*input), sizes = op.table.sizes(*sums);
  Value counts = b.generate({sizes[1], sizes[2]}, [&](ValueRange place) {
    Value count = countElements(b, *window, inputSizes, place);
    return isa<FloatType>(element) ? convert(b, count, element) : count;
  });
  AffineMap maps[] = {b.getMultiDimIdentityMap(4), b.projection(4, {1, 2})};
  return op.yield(b.map(sizes, {*sums, counts}, maps, [&](ValueRange x) -> Values {
    if (isa<FloatType>(element))
      return {convert(b, b.make<arith::DivFOp>(x[0], x[1]), op.resultElement())};
    Value mean = divideAsTosaDoes(b, x[0], x[1]);
    return {saturate(b, b.add(mean, convert(b, *outputZero, mean.getType())), op.resultElement())};
  }));
}

void addWindowRules(Rules &rules) {
  for (StringRef name : {"conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d"})
    rules[name] = {lowerConvolution};
  rules.insert({{"avg_pool2d", {lowerAveragePool}}, {"max_pool2d", {lowerMaxPool}}});
}

} // namespace kina::from_tosa

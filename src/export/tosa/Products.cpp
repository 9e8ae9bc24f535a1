// Matrix products and convolutions.
#include "export/tosa/TorchOp.h"

namespace kina::to_tosa {

/// [batch, rows, inner] by [batch, inner, columns], summed in 32 bits or more.
static Node multiply(Node left, Node right) {
  TosaBuilder &b = *left.b;
  if (!left.isFloat())
    return (left.unsqueeze(3) * right.unsqueeze(1)).reduce("sum", 2).squeeze(2);
  Value zero = b.zeroPoint(left.element());
  return left.op("matmul", {left.size(0), left.size(1), right.size(2)}, b.getF32Type(),
                 {right.value, zero, zero});
}

static LogicalResult convertMatmul(TorchOp &op) {
  Node left = op.computable(0), right = op.computable(1);
  if (left.rank() < 2 || right.rank() < 2 || left.size(-1) != right.size(-2))
    return op.refuse("it needs matrices whose inner sizes agree");
  int64_t rows = left.size(-2), inner = left.size(-1), columns = right.size(-1);
  Dims batches = commonShape(left.shape().drop_back(2), right.shape().drop_back(2));
  auto batched = [&](int64_t height, int64_t width) {
    Dims sizes = batches;
    sizes.append({height, width});
    return sizes;
  };
  int64_t count = ShapedType::getNumElements(batches);
  // Weights that every batch shares are not repeated: the batches become rows.
  if (right.count() == inner * columns) {
    left = left.reshape({1, count * rows, inner});
    right = right.reshape({1, inner, columns});
  } else {
    left = left.broadcast(batched(rows, inner)).reshape({count, rows, inner});
    right = right.broadcast(batched(inner, columns)).reshape({count, inner, columns});
  }
  return op.yield(multiply(left, right).reshape(batched(rows, columns)));
}

namespace {

/// The input is [batch, spatial..., in] and the weights are [out, spatial..., in].
struct Convolution {
  Node input, weights, bias;
  TosaWindow window;
};

} // namespace

static Node emit(StringRef name, const Convolution &conv, Node input, ArrayRef<int64_t> sizes,
                 SmallVector<NamedAttribute> attributes) {
  TosaBuilder &b = *input.b;
  Value zero = b.zeroPoint(input.element());
  attributes.emplace_back("stride", b.getDenseI64ArrayAttr(conv.window.stride));
  attributes.emplace_back("acc_type", TypeAttr::get(b.getF32Type()));
  return input.op(name, sizes, input.element(), {conv.weights.value, conv.bias.value, zero, zero},
                  attributes);
}

static Node slide(StringRef name, Convolution conv, int64_t channels) {
  TosaBuilder &b = *conv.input.b;
  TosaWindow &window = conv.window;
  Node input(b, b.dropUnreached(conv.input.value, window));
  Dims sizes(input.shape());
  for (size_t dim = 0; dim < window.stride.size(); ++dim)
    sizes[dim + 1] = window.countAlong(dim, sizes[dim + 1]);
  sizes.back() = channels;
  return emit(name, conv, input, sizes,
              {{"pad", b.getDenseI64ArrayAttr(window.pad)},
               {"dilation", b.getDenseI64ArrayAttr(window.dilation)}});
}

static Node convolve(const Convolution &conv) {
  return slide(conv.input.rank() == 4 ? "conv2d" : "conv3d", conv, conv.weights.size(0));
}

/// Here `pad` is what the result gains at each end, and is mostly negative.
static Node convolveTransposed(Convolution conv) {
  TosaWindow &window = conv.window;
  bool isNative = conv.input.rank() == 4;
  Dims sizes(conv.input.shape());
  for (auto [dim, taps] : llvm::enumerate(window.kernel)) {
    int64_t low = window.pad[2 * dim], high = window.pad[2 * dim + 1];
    isNative &= window.dilation[dim] == 1 && std::min(low, high) > -taps;
    sizes[dim + 1] = (sizes[dim + 1] - 1) * window.stride[dim] + taps + low + high;
  }
  sizes.back() = conv.weights.size(0);
  if (isNative)
    return emit("transpose_conv2d", conv, conv.input, sizes,
                {{"out_pad", conv.input.b->getDenseI64ArrayAttr(window.pad)}});
  for (auto [dim, stride] : llvm::enumerate(window.stride)) {
    int64_t margin = window.reachAlong(dim) - 1;
    int64_t low = std::exchange(window.pad[2 * dim], 0),
            high = std::exchange(window.pad[2 * dim + 1], 0);
    conv.input = conv.input.spread(dim + 1, std::exchange(stride, 1))
                     .pad(dim + 1, margin + low, margin + high, conv.input.like(0));
    conv.weights = conv.weights.reverse(dim + 1);
  }
  return convolve(conv);
}

/// TOSA has groups only of one input channel each.
static Node convolveGroups(const Convolution &conv, int64_t groups, bool isTransposed) {
  int64_t last = conv.input.rank() - 1, in = conv.input.size(last) / groups,
          out = conv.bias.size(0) / groups;
  if (!isTransposed && groups > 1 && in == 1 && last == 3) {
    Convolution depthwise = conv;
    depthwise.weights = conv.weights.moveDim(0, 3).reshape(
        {conv.weights.size(1), conv.weights.size(2), groups, out});
    return slide("depthwise_conv2d", depthwise, groups * out);
  }
  SmallVector<Node> parts;
  for (int64_t group = 0; group < groups; ++group) {
    Convolution part{conv.input.slice(last, group * in, in),
                     isTransposed ? conv.weights.slice(last, group * in, in)
                                  : conv.weights.slice(0, group * out, out),
                     conv.bias.slice(0, group * out, out), conv.window};
    parts.push_back(isTransposed ? convolveTransposed(part) : convolve(part));
  }
  return concat(parts, last);
}

static FailureOr<TosaWindow> readWindow(TorchOp &op, Node input, Node weights) {
  bool isTransposed = op.flag(6);
  TosaWindow window{Dims(weights.shape().drop_front(2)), op.integers(3), op.integers(5), {}};
  Dims padding = op.integers(4), extra = isTransposed ? op.integers(7) : Dims(padding.size(), 0);
  if (!llvm::all_equal({window.kernel.size(), window.stride.size(), window.dilation.size(),
                        padding.size(), extra.size()}))
    return op.refuse("it needs a stride, padding and dilation for each spatial dimension");
  for (auto [dim, amount] : llvm::enumerate(padding)) {
    window.pad.append(
        {isTransposed ? -amount : amount, isTransposed ? extra[dim] - amount : amount});
    int64_t size = input.size(dim + 2), stride = window.stride[dim];
    if (stride < 1 || window.dilation[dim] < 1 || amount < 0 || extra[dim] < 0 ||
        (isTransposed ? (size - 1) * stride + window.reachAlong(dim) + extra[dim] <= 2 * amount
                      : window.reachAlong(dim) > size + 2 * amount))
      return op.refuse("its window is out of range");
  }
  return window;
}

static LogicalResult convertConvolution(TorchOp &op) {
  Node input = op.tensor(0), weights = op.tensor(1);
  int64_t last = input.rank() - 1, groups = op.integer(8);
  bool isTransposed = op.flag(6);
  if (last < 2 || last > 4 || weights.rank() != input.rank())
    return op.refuse("it needs a batch, channels, and one to three spatial dimensions");
  if (groups < 1 || weights.size(0) % groups != 0 ||
      input.size(1) != (isTransposed ? weights.size(0) : weights.size(1) * groups))
    return op.refuse("its input, weights and groups must agree on the channels");
  int64_t channels = isTransposed ? weights.size(1) * groups : weights.size(0);
  Node bias = op.isNone(2) ? input.like(0).broadcast(channels) : op.tensor(2);
  if (bias.shape() != ArrayRef(channels))
    return op.refuse("it needs a bias for each channel");
  FailureOr<TosaWindow> window = readWindow(op, input, weights);
  KINA_TRY(window);
  input = input.moveDim(1, last);
  weights = weights.moveDim(isTransposed ? 0 : 1, last);
  if (last > 2)
    return op.yield(
        convolveGroups({input, weights, bias, *window}, groups, isTransposed).moveDim(last, 1));
  // A sequence is an image of one column.
  for (Dims *list : {&window->kernel, &window->stride, &window->dilation})
    list->push_back(1);
  window->pad.append(2, 0);
  Node image = convolveGroups({input.unsqueeze(2), weights.unsqueeze(2), bias, *window}, groups,
                              isTransposed);
  return op.yield(image.squeeze(2).moveDim(2, 1));
}

void addProductRules(Rules &rules) {
  rules.insert({
      {"convolution", {"ffoIIIbIi", convertConvolution}},
      {"matmul", {"tt", convertMatmul}},
  });
}

} // namespace kina::to_tosa

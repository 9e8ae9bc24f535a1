// Products and convolutions of bytes. Subtracting zero points first would make nine-bit operands,
// for which no processor has an instruction. So the bytes themselves are multiplied, and then
// corrected:
//
//   sum((a - p) * (b - q)) = sum(a * b) - p * sum(b - q) - q * sum(a)
//
// With constant weights as `b`, the first correction is worked out once.
#include "import/onnx/ops/Quantization.h"

namespace kina::onnx {

static Tensor extended(const Tensor &x) {
  x.graph->require(x.category() == Category::Integer, "needs integers");
  return x.to(x.graph->b.getIntegerType(32, /*isSigned=*/true));
}

static Tensor centred(const Quantized &x) {
  return x.zero ? extended(x.integers) - extended(*x.zero) : extended(x.integers);
}

static Tensor multiplyIntegers(Node &n, const Quantized &left, const Quantized &right) {
  if (std::min(left.integers.rank(), right.integers.rank()) < 2)
    return n.matmul(centred(left), centred(right));
  // The corrections come first, so that subtracting them can be the product's epilogue.
  Tensors corrections;
  auto correct = [&](const Tensor &zero, const Tensor &totals) {
    Tensors both = n.broadcast({extended(zero), totals});
    corrections.push_back(both[0] * both[1]);
  };
  if (left.zero)
    correct(*left.zero, centred(right).sum(-2, true));
  if (right.zero)
    correct(*right.zero, extended(left.integers).sum(-1, true));
  Tensor sums = n.matmul(extended(left.integers), extended(n.t.withKnownRange(right.integers)));
  for (const Tensor &correction : corrections)
    sums = sums - n.fitted(correction, sums);
  return sums;
}

Tensor multiplyQuantized(Node &n, const Quantized &left, const Quantized &right) {
  Tensor scale = left.scale.widen() * right.scale.widen();
  return multiplyIntegers(n, left, right).to(scale.dtype()) * scale;
}

/// From a list that broadcasts to the weights to one that does to a result's channels.
static Tensor byChannel(const Tensor &list) { return list.rank() ? list.squeeze(-1) : list; }

static Tensor convolveIntegers(Node &n, const Quantized &image, const Quantized &weights) {
  Window window = Window::of(n, image.integers, weights.integers);
  int64_t groups = n.count("group", 1), rank = image.integers.rank();
  // Padding stands for zeros, so it is the zero point.
  Tensor x = image.zero ? window.padExplicitly(image.integers, image.zero->view({}))
                        : window.padIfDynamic(image.integers, 0);
  Tensors corrections;
  if (image.zero)
    corrections.push_back(extended(*image.zero) *
                          byChannel(centred(weights).sum(otherDims({0}, rank), true)));
  if (weights.zero) {
    Tensor ofGroups = extended(x).unflatten(1, {groups, x.size(1) / groups}).sum(2);
    Tensor totals = sumWindows(ofGroups, window);
    if (groups > 1)
      totals = n.aten("repeat_interleave.self_int", totals, weights.integers.size(0) / groups, 1);
    corrections.push_back(extended(byChannel(*weights.zero)) * totals);
  }
  Tensor sums =
      window.convolve(extended(x), extended(n.t.withKnownRange(weights.integers)), {}, groups);
  for (const Tensor &correction : corrections)
    sums = sums - correction;
  return sums;
}

Tensor convolveQuantized(Node &n, const Quantized &x, const Quantized &weights) {
  Tensor scale = x.scale.widen() * byChannel(weights.scale).widen();
  return convolveIntegers(n, x, weights).to(scale.dtype()) * scale;
}

/// For the ops that take no scales.
static Quantized unscaled(Node &n, size_t input, int64_t axis) {
  return lineUp(n[input], n.g.full({}, 1, n.g.float32), n.maybe(input + 2), axis);
}

static Tensor withBias(Node &n, const Tensor &x, size_t input) {
  return n.has(input) ? x + n[input] : x;
}

static Tensor quantizedGemm(Node &n) {
  auto side = [&](size_t first, StringRef flag, int64_t axis) {
    Tensor integers = n.t.withKnownRange(n.ranked(first, 2));
    return lineUp(n.flag(flag) ? integers.transpose(0, 1) : integers, n[first + 1],
                  n.maybe(first + 2), axis);
  };
  Quantized left = side(0, "transA", 0), right = side(3, "transB", 1);
  Tensor sums = withBias(n, multiplyIntegers(n, left, right), 6);
  Tensor result = sums.to(n.g.float32) * (left.scale * right.scale * n.real("alpha", 1));
  return n.has(7) ? requantize(n, result, 7) : result;
}

void addIntegerProductRules(Rules &r) {
  r.add("MatMulInteger",
        [](Node &n) { return multiplyIntegers(n, unscaled(n, 0, -2), unscaled(n, 1, -1)); });
  r.add("ConvInteger",
        [](Node &n) { return convolveIntegers(n, unscaled(n, 0, 1), unscaled(n, 1, 0)); });
  r.add("QLinearMatMul", [](Node &n) {
    return requantize(n, multiplyQuantized(n, readQuantized(n, 0, -2), readQuantized(n, 3, -1)), 6);
  });
  r.add("QLinearConv", [](Node &n) {
    Quantized x = readQuantized(n, 0, 1), weights = readQuantized(n, 3, 0);
    Tensor sums = convolveIntegers(n, x, weights);
    sums = n.has(8) ? sums + n[8].trailing(sums.rank() - 2) : sums;
    return requantize(n, sums.to(n.g.float32) * (x.scale * byChannel(weights.scale)), 6);
  });
  r.addMicrosoft("QGemm", quantizedGemm);
  r.addMicrosoft("DynamicQuantizeMatMul", [](Node &n) {
    return withBias(n, multiplyQuantized(n, quantizeDynamically(n[0]), readQuantized(n, 1, -1)), 4);
  });
  r.addMicrosoft("MatMulIntegerToFloat", [](Node &n) {
    Quantized left = lineUp(n[0], n[2], n.maybe(4), -2), right = lineUp(n[1], n[3], n.maybe(5), -1);
    return withBias(n, multiplyQuantized(n, left, right), 6).to(n[2].dtype());
  });
}

} // namespace kina::onnx

// Fourier transforms and their windows. A complex number is a last dimension of size 2.
#include "import/onnx/Rules.h"

#include <numbers>

namespace kina::onnx {

static Tensor complexOf(Node &n, const Tensor &parts) {
  n.g.require(parts.size(-1).is(1) || parts.size(-1).is(2), "needs a last dimension of 1 or 2");
  return parts.size(-1).is(1) ? parts.squeeze(-1).widen()
                              : n.aten("view_as_complex", parts.widen());
}

static Tensor resized(const Tensor &x, int64_t axis, const Int &length) {
  return x.moveDim(axis, -1).pad({0, length - x.size(axis)}, 0).moveDim(-1, axis);
}

static Tensor transform(Node &n, const Tensor &x, int64_t axis, bool isInverse, bool isOneSided) {
  Tensor result = n.aten("_fft_c2c", x, Dims{axis}, isInverse ? 2 : 0, !isInverse);
  result = isOneSided ? result.slice(axis, 0, x.size(axis) / 2 + 1) : result;
  return n.aten("view_as_real", result);
}

static Tensor fourier(Node &n) {
  int64_t axis = n[0].dim(n.has(2) ? n.constantAt(2) : n.integer("axis", n.opset < 20 ? 1 : -2));
  bool isInverse = n.flag("inverse"), isOneSided = n.flag("onesided");
  Int size = n[0].size(axis);
  Int length = n.has(1) ? n.integerAt(1) : isInverse && isOneSided ? (size - 1) * 2 : size;
  if (!isInverse || !isOneSided)
    return transform(n, complexOf(n, resized(n[0], axis, length)), axis, isInverse, isOneSided)
        .to(n[0].dtype());
  Tensor half = complexOf(n, resized(n[0], axis, length / 2 + 1));
  return n.aten("_fft_c2r", half, Dims{axis}, 2, length).trailing(1).to(n[0].dtype());
}

/// The transform is linear, so that of a short frame is its product with the transform of the
/// identity, which is worked out once. That is faster than butterflies. It also keeps the bins of a
/// constant signal from cancelling to exactly 0, where vocoders would take 0 / 0 for their phase.
static Tensor shortTimeFourier(Node &n) {
  constexpr int64_t kLongestProduct = 64;
  Graph &g = n.g;
  Tensor signal = n[0].rank() == 2 ? n[0].trailing(1) : n.ranked(0, 3);
  Int step = n.integerAt(1), length = n.has(3) ? n.integerAt(3) : n[2].size(0);
  g.checkAtMost(1, step, "needs a positive step");
  Tensor starts = g.range((signal.size(1) - length) / step + 1) * step;
  Tensor frames = take(signal, 1, starts.trailing(1) + g.range(length));
  auto spectra = [&](const Tensor &x) {
    Tensor windowed = n.has(2) ? x * n[2].trailing(1) : x;
    return transform(n, complexOf(n, windowed), 2, /*isInverse=*/false, n.flag("onesided", true));
  };
  frames = frames.widen();
  if (!signal.size(2).is(1) || length.known().value_or(INT64_MAX) > kLongestProduct)
    return spectra(frames).to(n[0].dtype());
  Tensor identity = equal(g.range(length).trailing(1), g.range(length)).to(frames.dtype());
  Tensor basis = spectra(identity.view({1, length, length, 1})).squeeze(0);
  return matmul(frames.squeeze(-1), basis.flatten(1, 2))
      .unflatten(-1, basis.sizes(1))
      .to(n[0].dtype());
}

/// A sum of cosines of rising frequency.
static Tensor window(Node &n, ArrayRef<double> weights) {
  Graph &g = n.g;
  Int size = n.integerAt(0);
  Type dtype = n.dtype("output_datatype", g.float32);
  Tensor angles = g.range(size).to(g.float64) * (2 * std::numbers::pi) /
                  (n.flag("periodic", true) ? size : size - 1);
  Tensor sum = g.full(size, 0, g.float64);
  for (auto [frequency, weight] : llvm::enumerate(weights))
    sum = sum + (angles * frequency).apply("aten.cos") * weight;
  return sum.to(dtype);
}

void addSignalRules(Rules &r) {
  r.add("DFT", fourier);
  r.add("STFT", shortTimeFourier);
  r.add("HannWindow", [](Node &n) { return window(n, {0.5, -0.5}); });
  r.add("BlackmanWindow", [](Node &n) { return window(n, {0.42, -0.5, 0.08}); });
  r.add("HammingWindow", [](Node &n) {
    double alpha = n.real("alpha", n.opset < 29 ? 25.0 / 46 : 0.54);
    return window(n, {alpha, -n.real("beta", n.opset < 29 ? 21.0 / 46 : 0.46)});
  });
}

} // namespace kina::onnx

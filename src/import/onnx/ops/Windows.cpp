// Convolution and pooling.
#include "import/onnx/ops/Quantization.h"

namespace kina::onnx {

using torch::spatialList;

Window::Window(Node &n, const Tensor &x, ArrayRef<int64_t> given) {
  Graph &g = n.g;
  int64_t count = std::ssize(given);
  g.require(count >= 1 && x.rank() == count + 2,
            "needs a batch, channels, and a dimension for each of its kernel's");
  kernel = spatialList(g, given, count, 1, "kernel size");
  strides = spatialList(g, n.integers("strides", 1), count, 1, "stride");
  dilations = spatialList(g, n.integers("dilations", 1), count, 1, "dilation");
  Dims pads = spatialList(g, n.integers("pads", {0}), 2 * count, 0, "padding");
  low = intsOf(ArrayRef(pads).take_front(count));
  high = intsOf(ArrayRef(pads).take_back(count));
  StringRef mode = n.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int64_t dim = 0; dim < count && mode.starts_with("SAME"); ++dim) {
    Int last = x.size(dim + 2) - 1, stride = strides[dim];
    Int total =
        stride.is(1) ? reach(dim) : greatest(reach(dim) - (last - last / stride * stride), 0);
    low[dim] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    high[dim] = total - low[dim];
  }
}

Window Window::of(Node &n, const Tensor &x, const Tensor &weights) {
  n.ignore("kernel_shape");
  return {n, x, Dims(weights.shape().drop_front(std::min<int64_t>(weights.rank(), 2)))};
}

Tensor Window::padExplicitly(const Tensor &x, const Operand &filler) {
  Ints amounts;
  for (size_t dim = kernel.size(); dim-- > 0;)
    amounts.append({std::exchange(low[dim], 0), std::exchange(high[dim], 0)});
  return x.pad(amounts, filler);
}

Tensor Window::padIfDynamic(const Tensor &x, const Operand &filler) {
  bool isKnown = llvm::all_of(join(low, high), [](const Int &amount) { return !amount.value; });
  return isKnown ? x : padExplicitly(x, filler);
}

Dims Window::padding() const {
  return llvm::map_to_vector(join(low, high),
                             [](const Int &amount) { return amount.known().value_or(0); });
}

static Tensor emitConvolution(const Window &window, const Tensor &x, const Tensor &weights,
                              const Maybe<Tensor> &bias, int64_t groups, const Maybe<Dims> &extra) {
  Graph &g = *x.graph;
  g.require(x.dtype() == weights.dtype(), "needs an input and weights of one type");
  return g.emit("aten.convolution",
                {x.value, weights.value, bias ? bias->to(x.dtype()).value : g.none(),
                 g.integers(window.strides), g.integers(window.padding()),
                 g.integers(window.dilations), g.flag(extra.has_value()),
                 g.integers(extra.value_or(Dims(window.kernel.size(), 0))), g.integer(groups)},
                x.dtype());
}

Tensor Window::convolve(const Tensor &x, const Tensor &weights, const Maybe<Tensor> &bias,
                        int64_t groups) {
  Tensor padded = padIfDynamic(x, 0);
  return emitConvolution(*this, padded, weights, bias, groups, {});
}

static Tensor convolve(Node &n) {
  Maybe<Quantized> x = bytesBehind(n, n[0]), weights = bytesBehind(n, n[1], 0);
  if (!x || !weights)
    return Window::of(n, n[0], n[1]).convolve(n[0], n[1], n.maybe(2), n.count("group", 1));
  Tensor sums = convolveQuantized(n, *x, *weights);
  return (n.has(2) ? sums + n[2].trailing(sums.rank() - 2) : sums).to(n[0].dtype());
}

static Tensor convolveAndActivate(Node &n) {
  Tensor sums = convolve(n);
  sums = n.has(3) ? sums + n[3] : sums;
  const AttributeProto *given = n.find("activation_params");
  ArrayRef<double> first = given ? ArrayRef(given->reals) : ArrayRef<double>();
  ArrayRef<double> second = first.drop_front(!first.empty());
  if (n.text("activation") == "Clip" && !second.empty())
    return n.aten("clamp", sums, first[0], second[0]);
  return n.has("activation") ? activationNamed(n, n.text("activation"), first, second)(sums) : sums;
}

/// Place `stride * j + r` of a transposed convolution meets only the taps `stride * t + r`, each
/// with `x[j - t]`. So the phases r can be the channels of a plain convolution, which multiplies no
/// holes. Each stride must divide the kernel's size. The optimiser does as much, but only for
/// static sizes.
static Tensor convolveByPhases(const Tensor &x, const Tensor &weights, Window window,
                               const Dims &extra) {
  int64_t count = std::ssize(window.kernel);
  Ints splitKernel, phases = intsOf(window.strides), cuts;
  Dims tapDims, phaseDims, interleaving = {0};
  for (int64_t dim = 0; dim < count; ++dim) {
    int64_t taps = window.kernel[dim] /= window.strides[dim];
    splitKernel.append({taps, phases[dim]});
    tapDims.push_back(2 + 2 * dim);
    phaseDims.push_back(3 + 2 * dim);
    interleaving.append({1 + dim, 1 + count + dim});
    cuts.insert(cuts.begin(), {0 - window.low[dim], extra[dim] - window.high[dim]});
    window.low[dim] = window.high[dim] = taps - 1;
    window.strides[dim] = 1;
  }
  Tensor kernel = weights.view(join(weights.sizes(0, 2), splitKernel)).flip(tapDims);
  kernel = kernel.permute(concatenate(phaseDims, {1, 0}, tapDims)).flatten(0, count);
  // With the channels last, where they will be, the phases of the last dimension need not move.
  Tensor y = window.convolve(x, kernel, {}, 1).moveDim(1, -1);
  y = y.unflatten(-1, join(phases, weights.size(1)))
          .permute(concatenate(interleaving, 2 * count + 1));
  for (int64_t dim = 1; dim <= count; ++dim)
    y = y.flatten(dim, dim + 1);
  return y.pad(join({0, 0}, cuts), 0).moveDim(-1, 1);
}

/// Its padding cuts the result. That may instead be given a shape, from which the padding follows.
/// Only such a shape lengthens the result: SAME never does, in the standard's shape inference or in
/// other runtimes.
static Tensor convolveTransposed(Node &n) {
  Graph &g = n.g;
  Tensor x = n[0];
  Window window = Window::of(n, x, n[1]);
  size_t count = window.kernel.size();
  Dims extra = spatialList(g, n.integers("output_padding", {0}), count, 0, "padding");
  Dims shape = n.integers("output_shape");
  StringRef mode = n.text("auto_pad");
  for (size_t dim = 0; dim < count && (shape.size() >= count || mode.starts_with("SAME")); ++dim) {
    Int total = window.reach(dim) + 1 + extra[dim] - window.strides[dim];
    if (shape.size() >= count)
      total = total + x.size(dim + 2) * window.strides[dim] - shape[shape.size() - count + dim];
    g.require(total.known() && llvm::isInt<32>(*total.known()),
              "needs static sizes to reach its output_shape");
    Int cut = greatest(total, 0);
    window.low[dim] = mode == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    window.high[dim] = (shape.size() >= count ? total : cut) - window.low[dim];
  }
  int64_t groups = n.count("group", 1);
  bool hasPhases = groups == 1 && !staticCount(x) && !g.hasFailed;
  for (size_t dim = 0; dim < count; ++dim)
    hasPhases &= window.dilations[dim] == 1 && window.kernel[dim] % window.strides[dim] == 0;
  if (!hasPhases)
    return emitConvolution(window, x, n[1], n.maybe(2), groups, extra);
  Tensor y = convolveByPhases(x, n[1], window, extra);
  return n.has(2) ? y + n[2].trailing(count) : y;
}

/// Rounding up adds a window that hangs over the end, unless it would start there.
static Window roundedUp(Node &n, Window window) {
  if (n.flag("ceil_mode") && !n.text("auto_pad").starts_with("SAME"))
    for (auto [dim, high] : llvm::enumerate(window.high))
      high = least(high + (window.strides[dim] - 1), window.reach(dim));
  return window;
}

Tensor sumWindows(const Tensor &x, Window window) {
  Graph &g = *x.graph;
  Tensor padded = window.padIfDynamic(x, 0);
  return g.emit("aten.avg_pool2d",
                {padded.value, g.integers(window.kernel), g.integers(window.strides),
                 g.integers(window.padding()), g.flag(false), g.flag(true), g.integer(1),
                 g.integers(window.dilations)},
                x.dtype());
}

/// The standard's own cases count the taps of a dilated window that lie beyond the padding, and
/// other runtimes do not. Either average would be wrong for some model.
static void refuseOverhang(const Tensor &x, const Window &given, const Tensor &sums) {
  for (auto [dim, stride] : llvm::enumerate(given.strides)) {
    Int room = x.size(dim + 2) + given.low[dim] + given.high[dim] - given.reach(dim) - 1;
    x.graph->checkAtMost((sums.size(dim + 2) - 1) * stride, room,
                         "has a dilated window that ceil_mode takes past its padding, where "
                         "runtimes disagree on what count_include_pad means");
  }
}

Tensor averageWindows(Node &n, const Tensor &x) {
  Window given(n, x, n.integers("kernel_shape")), window = roundedUp(n, given);
  Tensor sums = sumWindows(x, window);
  bool countsPadding = n.flag("count_include_pad");
  bool hangsOver = !llvm::equal(given.high, window.high, std::mem_fn(&Int::isSameAs));
  bool isPadded =
      !llvm::all_of(join(given.low, given.high), [](const Int &each) { return each.is(0); });
  if (!hangsOver && (countsPadding || !isPadded))
    return sums / product(intsOf(window.kernel));
  if (countsPadding && llvm::any_of(window.dilations, [](int64_t each) { return each > 1; }))
    refuseOverhang(x, given, sums);
  // Each window's count is the same sum, over ones where the elements count.
  for (auto [low, high, own] : llvm::zip_equal(window.low, window.high, given.high))
    std::tie(low, high) = std::pair(Int(0), high - own);
  Tensor ones = n.g.full(join({1, 1}, x.sizes(2)), 1, x.dtype());
  return sums / sumWindows(given.padExplicitly(ones, countsPadding), window);
}

static Tensors maxPool(Node &n) {
  Graph &g = n.g;
  Window window = roundedUp(n, Window(n, n[0], n.integers("kernel_shape")));
  Tensor x = window.padIfDynamic(n[0], -INFINITY);
  Value operands[] = {x.value,
                      g.integers(window.kernel),
                      g.integers(window.strides),
                      g.integers(window.padding()),
                      g.integers(window.dilations),
                      g.flag(false)};
  Tensor largest = g.emit("aten.max_pool2d", operands, x.dtype());
  bool isColumnMajor = n.flag("storage_order");
  if (!n.wants(1) ||
      !g.require(x.value == n[0].value, "needs static sizes to give indices with SAME padding"))
    return {largest};
  Tensor places = g.emitAll("aten.max_pool2d_with_indices", operands, {x.dtype(), g.int64})[1];
  Int area = product(x.sizes(2));
  if (isColumnMajor && !g.hasFailed) {
    Dims reversed = llvm::to_vector(llvm::reverse(llvm::seq(x.rank() - 2)));
    Ints sizes = llvm::to_vector<4>(llvm::reverse(x.sizes(2)));
    places = g.range(area).view(sizes).permute(reversed).flatten().index(places);
  }
  Tensor planes = g.range(product(x.sizes(0, 2))).view(x.sizes(0, 2)).trailing(x.rank() - 2);
  return {largest, places + planes * area};
}

static Tensor unpool(Node &n) {
  Tensor x = n[0];
  Window window(n, x, n.integers("kernel_shape"));
  Ints sizes = x.sizes(0, 2);
  for (auto [dim, stride] : llvm::enumerate(window.strides))
    sizes.push_back((x.size(dim + 2) - 1) * stride + window.kernel[dim] - window.low[dim] -
                    window.high[dim]);
  sizes = n.has(2) ? n.integersAt(2) : sizes;
  Tensor flat = n.g.full(product(sizes), 0, x.dtype()).scatter(0, n[1].flatten(), x.flatten(), "");
  return flat.view(sizes);
}

/// Adds each block's elements to their places in a padded image, which it then cuts.
static Tensor columnsToImage(Node &n) {
  Graph &g = n.g;
  Tensor x = n.ranked(0, 3);
  Ints image = n.integersAt(1), padded, cuts;
  Window window(n, g.full(join({1, 1}, image), 0, x.dtype()), n.constantsAt(2));
  Tensor places = g.full({1, 1}, 0, g.int64);
  for (auto [dim, size] : llvm::enumerate(ArrayRef(image).take_front(window.kernel.size()))) {
    padded.push_back(size + window.low[dim] + window.high[dim]);
    cuts.insert(cuts.begin(), {0 - window.low[dim], 0 - window.high[dim]});
    Int count = (padded.back() - window.reach(dim) - 1) / window.strides[dim] + 1;
    Tensor along = g.range(window.kernel[dim]).trailing(1) * window.dilations[dim] +
                   g.range(count) * window.strides[dim];
    places = (places.unsqueeze(1).trailing(1) * padded.back() + along.unsqueeze(1))
                 .flatten(2, 3)
                 .flatten(0, 1);
  }
  Tensor elements = x.unflatten(1, {x.size(1) / places.size(0), places.size(0)}).flatten(2, 3);
  Tensor zeros = g.full(elements.sizesWith(2, product(padded)), 0, x.dtype());
  return zeros.scatter(2, places.flatten().expand(elements.sizes()), elements, "sum")
      .unflatten(2, padded)
      .pad(cuts, 0);
}

/// A depthwise convolution that goes on from the last steps of an earlier call.
static Tensors convolveCausally(Node &n) {
  Tensor x = n.ranked(0, 3), weights = n.ranked(1, 3);
  int64_t dilation = n.count("dilation", 1), channels = weights.size(0).known().value_or(0);
  n.ignoreInput(2);
  Int history = (weights.size(2) - 1) * dilation;
  Tensor whole = n.has(3) ? cat({n[3], x}, 2) : x.pad({history, 0}, 0);
  Tensor result =
      x.size(2).is(0) ? x : n.aten("conv1d", whole, weights, n.maybe(2), 1, 0, dilation, channels);
  if (n.choice("activation", {"none", "silu", "swish"}) != "none")
    result = n.aten("silu", result);
  return {result, whole.slice(2, x.size(2), INT64_MAX)};
}

static Dims spatialDims(Node &n) {
  n.g.require(n[0].rank() > 2, "needs a batch, channels and a spatial dimension");
  return otherDims({0, 1}, n[0].rank());
}

void addWindowRules(Rules &r) {
  r.add("Conv", convolve);
  r.addMicrosoft("FusedConv", convolveAndActivate);
  r.add("ConvTranspose", convolveTransposed);
  r.add("CausalConvWithState", convolveCausally);
  r.add("Col2Im", columnsToImage);
  r.add("MaxPool", maxPool);
  r.add("MaxUnpool", unpool);
  r.add("AveragePool", [](Node &n) { return averageWindows(n, n[0].widen()).to(n[0].dtype()); });
  r.add("LpPool", [](Node &n) {
    double order = double(n.count("p", 2));
    Window window = roundedUp(n, Window(n, n[0], n.integers("kernel_shape")));
    return power(sumWindows(power(abs(n[0].widen()), order), window), 1 / order).to(n[0].dtype());
  });
  r.add("GlobalAveragePool", [](Node &n) { return n[0].mean(spatialDims(n), true); });
  r.add("GlobalMaxPool", [](Node &n) { return n[0].amax(spatialDims(n), true); });
  r.add("GlobalLpPool", [](Node &n) {
    return vectorNorm(n[0].widen(), double(n.count("p", 2)), spatialDims(n), true).to(n[0].dtype());
  });
}

} // namespace kina::onnx

#include "import/torch/decompose/Rules.h"

namespace kina::torch {

/// Keeps the product of a stride or dilation with any size that fits in memory from overflowing.
constexpr int64_t kSpatialLimit = int64_t{1} << 24;

Dims spatialList(Graph &g, ArrayRef<int64_t> given, int64_t count, int64_t lowest, StringRef what) {
  Dims list = given.size() == 1 ? Dims(count, given[0]) : Dims(given);
  auto isValid = [&](int64_t number) { return number >= lowest && number <= kSpatialLimit; };
  if (!g.require(std::ssize(list) == count && llvm::all_of(list, isValid),
                 "needs a " + what + " of at least " + Twine(lowest) + " for each of " +
                     Twine(count) + " spatial dimensions"))
    list.assign(count, 1);
  return list;
}

bool Convolution::complete(const Tensor &weight) {
  Graph &g = *weight.graph;
  int64_t count = weight.rank() - 2;
  if (!g.require(count >= 1, "needs a weight with a spatial dimension") ||
      !g.require(groups >= 1 && groups <= kSpatialLimit, "needs a positive number of groups"))
    return false;
  strides = spatialList(g, strides, count, 1, "stride");
  padding = spatialList(g, padding, count, 0, "padding");
  dilations = spatialList(g, dilations, count, 1, "dilation");
  outputPadding =
      isTransposed ? spatialList(g, outputPadding, count, 0, "padding") : Dims(count, 0);
  return !g.hasFailed;
}

Tensor Convolution::apply(const Tensor &input, const Tensor &weight,
                          const Maybe<Tensor> &bias) const {
  Graph &g = *input.graph;
  if (input.rank() + 1 == weight.rank())
    return apply(input.unsqueeze(0), weight, bias).squeeze(0);
  g.require(input.rank() == weight.rank(), "needs an input of its weight's rank");
  g.require(input.dtype() == weight.dtype(), "needs an input and a weight of one dtype");
  return g.emit("aten.convolution",
                {input.value, weight.value, bias ? bias->to(input.dtype()).value : g.none(),
                 g.integers(strides), g.integers(padding), g.integers(dilations),
                 g.flag(isTransposed), g.integers(outputPadding), g.integer(groups)},
                input.dtype());
}

/// The first `sizes[dim]` elements of each spatial dimension.
static Tensor crop(Tensor x, ArrayRef<Int> sizes) {
  for (size_t dim = 2; dim < sizes.size(); ++dim)
    x = x.slice(dim, 0, sizes[dim]);
  return x;
}

Tensor Convolution::inputGradient(const Tensor &gradient, const Tensor &weight,
                                  ArrayRef<Int> inputSizes) const {
  Convolution reverse = *this;
  reverse.isTransposed = !isTransposed;
  // The stride may have left the input's last elements out. With unknown sizes, assume the most.
  for (auto [i, extra] : llvm::enumerate(reverse.outputPadding)) {
    Int reached =
        (gradient.size(i + 2) - 1) * strides[i] + (weight.size(i + 2) - 1) * dilations[i] + 1;
    Int missed = inputSizes[i + 2] + 2 * padding[i] - reached;
    extra = isTransposed
                ? 0
                : std::clamp<int64_t>(missed.known().value_or(INT64_MAX), 0, strides[i] - 1);
  }
  return crop(reverse.apply(gradient, weight), inputSizes);
}

/// Slides `kernel` over `image` with the batch as the channels that are summed.
static Tensor weightGradient(const Convolution &forward, const Tensor &image, const Tensor &kernel,
                             const Tensor &weight) {
  Convolution swapped{
      forward.dilations, forward.padding, forward.strides, false, Dims(forward.strides.size(), 0),
      forward.groups};
  Tensor grouped = image.unflatten(1, {forward.groups, image.size(1) / forward.groups});
  Tensor sums = swapped.apply(grouped.transpose(0, 2).flatten(1, 2), kernel.transpose(0, 1));
  return crop(sums, weight.sizes()).transpose(0, 1);
}

static Tensors convolutionGradients(Graph &g, Tensor gradient, Tensor input, Tensor weight, Ignored,
                                    const Dims &strides, const Dims &padding, const Dims &dilations,
                                    bool isTransposed, const Dims &outputPadding, int64_t groups) {
  Convolution forward{strides, padding, dilations, isTransposed, outputPadding, groups};
  if (!forward.complete(weight) ||
      !g.require(input.rank() == weight.rank() && gradient.rank() == weight.rank(),
                 "needs operands of one rank"))
    return {};
  return {forward.inputGradient(gradient, weight, input.sizes()),
          isTransposed ? weightGradient(forward, gradient, input, weight)
                       : weightGradient(forward, input, gradient, weight),
          gradient.sum(otherDims({1}, gradient.rank()))};
}

static Tensor convolve(Tensor input, Tensor weight, Maybe<Tensor> bias, const Dims &strides,
                       const Dims &padding, const Dims &dilations, bool isTransposed,
                       const Dims &outputPadding, int64_t groups) {
  Convolution convolution{strides, padding, dilations, isTransposed, outputPadding, groups};
  return convolution.complete(weight) ? convolution.apply(input, weight, bias) : input;
}

/// "same" puts the odd element of padding at the end.
static Tensor convolveNamed(Graph &g, Tensor input, Tensor weight, Maybe<Tensor> bias,
                            const Dims &strides, StringRef mode, const Dims &dilations,
                            int64_t groups) {
  Convolution convolution{strides, {0}, dilations, false, {0}, groups};
  if (!convolution.complete(weight) ||
      !g.require(mode == "valid" || mode == "same", "needs the padding \"valid\" or \"same\""))
    return input;
  Ints odd;
  for (int64_t i = weight.rank() - 3; i >= 0 && mode == "same"; --i) {
    Int total = (weight.size(i + 2) - 1) * convolution.dilations[i];
    int64_t each = convolution.padding[i] =
        std::clamp<int64_t>(total.known().value_or(0) / 2, 0, kSpatialLimit);
    odd.append({total / 2 - each, total - total / 2 - each});
  }
  return convolution.apply(input.pad(odd, 0), weight, bias);
}

namespace {

/// The patches of an image, as `im2col` and `col2im` describe them.
struct Patches {
  /// For each element of the kernel and each patch, its index in the flattened, padded image.
  Tensor places;
  Ints paddedSizes, amounts;

  Patches(Graph &g, ArrayRef<Int> sizes, const Dims &kernelGiven, const Dims &dilationsGiven,
          const Dims &paddingGiven, const Dims &stridesGiven) {
    Dims kernel = spatialList(g, kernelGiven, 2, 1, "kernel size");
    Dims dilations = spatialList(g, dilationsGiven, 2, 1, "dilation");
    Dims padding = spatialList(g, paddingGiven, 2, 0, "padding");
    Dims strides = spatialList(g, stridesGiven, 2, 1, "stride");
    Tensors along;
    for (int i : {0, 1}) {
      paddedSizes.push_back(sizes[i] + 2 * padding[i]);
      amounts.append(2, padding[1 - i]);
      Int count = (paddedSizes[i] - (kernel[i] - 1) * dilations[i] - 1) / strides[i] + 1;
      along.push_back(g.range(kernel[i]).trailing(1) * dilations[i] + g.range(count) * strides[i]);
    }
    places = along[0].unsqueeze(1).trailing(1) * paddedSizes[1] + along[1].unsqueeze(1);
    places = places.flatten(2, 3).flatten(0, 1);
  }
};

} // namespace

static Tensor imageToColumns(Graph &g, Tensor x, const Dims &kernel, const Dims &dilations,
                             const Dims &padding, const Dims &strides) {
  Patches patches(g, {x.size(-2), x.size(-1)}, kernel, dilations, padding, strides);
  Tensor elements =
      x.pad(patches.amounts, 0).flatten(-2, -1).indexSelect(-1, patches.places.flatten());
  return elements.unflatten(-1, patches.places.sizes()).flatten(-3, -2);
}

static Tensor columnsToImage(Graph &g, Tensor x, const Ints &sizes, const Dims &kernel,
                             const Dims &dilations, const Dims &padding, const Dims &strides) {
  if (sizes.size() != 2)
    return g.fail("needs a height and a width");
  Patches patches(g, sizes, kernel, dilations, padding, strides);
  Int area = patches.places.size(0);
  Tensor elements = x.unflatten(-2, {x.size(-2) / area, area}).flatten(-2, -1).moveDim(-1, 0);
  Tensor image = g.full(elements.sizesWith(0, product(patches.paddedSizes)), 0, x.dtype())
                     .indexPut(patches.places.flatten(), elements, true);
  Ints cuts = llvm::map_to_vector<4>(patches.amounts, [](const Int &amount) { return 0 - amount; });
  return image.moveDim(0, -1).unflatten(-1, patches.paddedSizes).pad(cuts, 0);
}

void addConvolutionRules(Rules &r) {
  r.add("convolution _convolution _convolution.deprecated", convolve);
  r.add("conv1d conv2d conv3d",
        [](Tensor input, Tensor weight, Maybe<Tensor> bias, const Dims &strides,
           const Dims &padding, const Dims &dilations, int64_t groups) {
          return convolve(input, weight, bias, strides, padding, dilations, false, {}, groups);
        });
  r.add("conv1d.padding conv2d.padding conv3d.padding", convolveNamed);
  r.add("conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
        [](Tensor input, Tensor weight, Maybe<Tensor> bias, const Dims &strides,
           const Dims &padding, const Dims &outputPadding, int64_t groups, const Dims &dilations) {
          return convolve(input, weight, bias, strides, padding, dilations, true, outputPadding,
                          groups);
        });
  r.add("convolution_backward", convolutionGradients);
  r.add("im2col", imageToColumns);
  r.add("col2im", columnsToImage);
}

} // namespace kina::torch

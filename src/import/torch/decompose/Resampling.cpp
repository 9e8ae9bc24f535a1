// Upsampling, one dimension at a time, and sampling at the points of a grid.
#include "import/torch/decompose/Rules.h"

namespace kina::torch {
namespace {

enum class Mode { Nearest, NearestExact, Linear, Cubic };

/// A neighbour of a point on a line: its index, as a float, and its weight.
struct Tap {
  Tensor place, weight;
};

/// `fraction` is the distance of the point past `below`.
SmallVector<Tap, 4> tapsAround(Mode mode, const Tensor &below, const Tensor &fraction) {
  if (mode == Mode::Linear)
    return {{below, 1 - fraction}, {below + 1, fraction}};
  // Keys' cubic kernel, with PyTorch's parameter.
  constexpr double kA = -0.75;
  auto near = [](const Tensor &t) { return ((kA + 2) * t - (kA + 3)) * t * t + 1; };
  auto far = [](const Tensor &t) { return ((kA * t - 5 * kA) * t + 8 * kA) * t - 4 * kA; };
  return {{below - 1, far(fraction + 1)},
          {below, near(fraction)},
          {below + 1, near(1 - fraction)},
          {below + 2, far(2 - fraction)}};
}

Tensor clampPlace(const Tensor &place, const Int &size) {
  return smaller(larger(place, 0), size - 1);
}

/// Positions are computed in the type that PyTorch uses, so that they round to the same elements.
Tensor resample(Graph &g, const Tensor &x, int64_t dim, const Int &count, Mode mode,
                bool alignsCorners, Maybe<double> factor) {
  Int size = x.size(dim);
  factor = factor > 0 ? factor : std::nullopt;
  int64_t ratio = size.known() > 0 && count.known() ? *count.known() / *size.known() : 0;
  bool isWhole = ratio > 0 && (size * ratio).isSameAs(count) && factor.value_or(ratio) == ratio;
  if (isWhole && ratio == 1)
    return x;
  if (isWhole && mode <= Mode::NearestExact && llvm::isPowerOf2_64(ratio)) {
    Tensor spaced = x.unsqueeze(dim + 1);
    return spaced.expand(spaced.sizesWith(dim + 1, {ratio})).flatten(dim, dim + 1);
  }
  Type real = mode >= Mode::Linear ? x.dtype() : g.float32;
  auto toReal = [&](const Term &number) { return number.to(g, real).view({}); };
  Tensor steps = g.range(count).to(real);
  Tensor step = alignsCorners ? toReal(size - 1) / toReal(greatest(count - 1, 1))
                : factor      ? toReal(1 / *factor)
                              : toReal(size) / toReal(count);
  auto read = [&](const Tensor &place) {
    return x.indexSelect(dim, clampPlace(place.to(g.int64), size));
  };
  if (mode <= Mode::NearestExact)
    return read((mode == Mode::Nearest ? steps : steps + 0.5) * step);
  Tensor position = alignsCorners ? steps * step : (steps + 0.5) * step - 0.5;
  if (mode == Mode::Linear)
    position = where(equal(size, count), steps, larger(position, 0));
  Maybe<Tensor> sum;
  for (const Tap &tap : tapsAround(mode, floor(position), position - floor(position))) {
    Tensor term = read(tap.place) * tap.weight.trailing(x.rank() - 1 - dim);
    sum = sum ? *sum + term : term;
  }
  return *sum;
}

using Factors = SmallVector<Maybe<double>, 3>;

template <Mode TheMode>
Tensor upsample(Graph &g, Tensor x, const Maybe<Ints> &sizes, bool alignsCorners,
                const Maybe<Factors> &given) {
  int64_t count = x.rank() - 2;
  Factors factors = given.value_or(Factors(std::max<int64_t>(count, 0)));
  if (count < 1 || std::ssize(factors) < count ||
      (sizes ? std::ssize(*sizes) != count : llvm::is_contained(factors, std::nullopt)))
    return g.fail("needs a size or a factor for each spatial dimension");
  bool interpolates = TheMode >= Mode::Linear;
  g.require(!interpolates || x.category() == Category::Float, "interpolates only floats");
  Tensor result = interpolates ? x.widen() : x;
  for (int64_t i = count - 1; i >= 0; --i) {
    Int size = x.size(i + 2);
    Int wanted = sizes ? (*sizes)[i] : Int(g, g.item((Term(size) * *factors[i]).to(g.int64)));
    result = resample(g, result, i + 2, wanted, TheMode, alignsCorners, factors[i]);
  }
  return result.to(x.dtype());
}

template <Mode TheMode>
Tensor upsampleByEach(Graph &g, Tensor x, const Ints &sizes, bool alignsCorners,
                      Maybe<double> first, Maybe<double> second, Maybe<double> third) {
  return upsample<TheMode>(g, x, sizes, alignsCorners, Factors{first, second, third});
}

template <Mode TheMode>
Tensor nearest(Graph &g, Tensor x, const Maybe<Ints> &sizes, const Maybe<Factors> &factors) {
  return upsample<TheMode>(g, x, sizes, false, factors);
}

template <Mode TheMode>
Tensor nearestByEach(Graph &g, Tensor x, const Ints &sizes, Maybe<double> first,
                     Maybe<double> second, Maybe<double> third) {
  return upsampleByEach<TheMode>(g, x, sizes, false, first, second, third);
}

Tensor interpolate(Graph &g, Tensor x, const Maybe<Ints> &sizes, const Maybe<Factors> &factors,
                   StringRef mode, Maybe<bool> alignsCorners, Maybe<bool> recomputesFactors,
                   bool antialiases) {
  auto *function = StringSwitch<decltype(&upsample<Mode::Linear>)>(mode)
                       .Case("nearest", upsample<Mode::Nearest>)
                       .Cases({"linear", "bilinear", "trilinear"}, upsample<Mode::Linear>)
                       .Case("bicubic", upsample<Mode::Cubic>)
                       .Default(nullptr);
  if (!function || antialiases || recomputesFactors == true)
    return g.fail("supports only plain nearest, linear and cubic interpolation");
  return function(g, x, sizes, alignsCorners == true && mode != "nearest", factors);
}

/// How `grid_sample` treats one axis of its image.
struct Axis {
  enum Padding { Zeros, Border, Reflection };
  Int size;
  int64_t padding;
  bool alignsCorners;

  Tensor bringInside(Tensor place) const {
    if (padding == Reflection) {
      double edge = alignsCorners ? 0 : -0.5;
      Int span = greatest(alignsCorners ? size - 1 : size, 1);
      place = span - abs(span - remainder(place - edge, span * 2)) + edge;
    }
    return padding == Zeros ? place : clampPlace(place, size);
  }

  /// `interpolation` is 0 for linear, 1 for nearest and 2 for cubic.
  SmallVector<Tap, 4> taps(const Tensor &coordinate, int64_t interpolation) const {
    Tensor place =
        alignsCorners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    place = interpolation == 2 ? place : bringInside(place);
    if (interpolation == 1)
      return {{place.apply("aten.round"), Term(1).to(*place.graph, place.dtype())}};
    auto result =
        tapsAround(interpolation ? Mode::Cubic : Mode::Linear, floor(place), place - floor(place));
    for (Tap &tap : result)
      tap.place = interpolation == 2 ? bringInside(tap.place) : tap.place;
    return result;
  }
};

Tensor sampleGrid(Graph &g, Wide x, Wide grid, int64_t interpolation, int64_t padding,
                  bool alignsCorners) {
  if (x.rank() != 4 || grid.rank() != 4 || !areDistinctDims(interpolation, 3) ||
      !areDistinctDims(padding, 3))
    return g.fail("needs a batch of images, one of grids, and modes from 0 to 2");
  g.checkEqual(grid.size(3), 2, "needs two coordinates for each point");
  Axis rows{x.size(2), padding, alignsCorners}, columns{x.size(3), padding, alignsCorners};
  Tensor pixels = x.moveDim(1, -1), batch = g.range(x.size(0)).trailing(2);
  SmallVector<Tap, 4> across = columns.taps(grid.select(3, 0), interpolation);
  Maybe<Tensor> sum;
  for (const Tap &row : rows.taps(grid.select(3, 1), interpolation)) {
    for (const Tap &column : across) {
      Tensor down = clampPlace(row.place.to(g.int64), rows.size);
      Tensor along = clampPlace(column.place.to(g.int64), columns.size);
      Tensor isInside = equal(down, row.place) & equal(along, column.place);
      Tensor term = where(isInside.trailing(1), pixels.index({batch, down, along}), 0) *
                    (row.weight * column.weight).trailing(1);
      sum = sum ? *sum + term : term;
    }
  }
  return sum->moveDim(-1, 1);
}

} // namespace

void addResamplingRules(Rules &r) {
  r.add("upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec",
        nearest<Mode::Nearest>);
  r.add("upsample_nearest1d upsample_nearest2d upsample_nearest3d", nearestByEach<Mode::Nearest>);
  r.add("_upsample_nearest_exact2d.vec", nearest<Mode::NearestExact>);
  r.add("_upsample_nearest_exact2d", nearestByEach<Mode::NearestExact>);
  r.add("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec",
        upsample<Mode::Linear>);
  r.add("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", upsampleByEach<Mode::Linear>);
  r.add("upsample_bicubic2d.vec", upsample<Mode::Cubic>);
  r.add("upsample_bicubic2d", upsampleByEach<Mode::Cubic>);
  r.add("__interpolate.size_list_scale_list", interpolate);
  r.add("grid_sampler_2d grid_sampler", sampleGrid);
}

} // namespace kina::torch

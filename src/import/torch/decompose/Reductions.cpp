#include "import/torch/decompose/Rules.h"

namespace kina::torch {

/// Without a dtype, integers and booleans are summed in si64.
static Tensor summable(const Tensor &x, Maybe<Type> dtype) {
  return x.to(dtype.value_or(x.category() <= Category::Integer ? x.graph->int64 : x.dtype()));
}

static Tensor sum(Tensor x, const Maybe<Dims> &dims, bool keepsDims, Maybe<Type> dtype) {
  return summable(x, dtype).sum(dims.value_or(Dims()), keepsDims);
}

static Tensor mean(Tensor x, const Maybe<Dims> &dims, bool keepsDims, Maybe<Type> dtype) {
  return x.to(dtype.value_or(x.dtype())).mean(dims.value_or(Dims()), keepsDims);
}

static Tensor multiplyAlong(Graph &g, Tensor x, int64_t dim, bool keepsDims, Maybe<Type> dtype) {
  x = summable(x, dtype);
  Value axis = g.integer(x.dim(dim));
  return x.rank()
             ? g.emit("aten.prod.dim_int", {x.value, axis, g.flag(keepsDims), g.none()}, x.dtype())
             : x;
}

static Tensor nonEmpty(const Tensor &x, ArrayRef<int64_t> dims) {
  for (int64_t dim : x.dims(dims))
    x.graph->require(x.shape()[dim] != 0, "cannot choose from an empty dimension");
  return x;
}

template <bool IsMaximum>
static std::array<Tensor, 2> choose(Tensor x, int64_t dim, bool keepsDims) {
  return nonEmpty(x, dim).withIndices(IsMaximum ? "aten.max.dim" : "aten.min.dim", dim, keepsDims);
}

template <bool IsMaximum>
static Tensor chooseIndex(Tensor x, Maybe<int64_t> dim, bool keepsDims) {
  if (dim)
    return choose<IsMaximum>(x, *dim, keepsDims)[1];
  return choose<IsMaximum>(x.flatten(), 0, false)[1].trailing(keepsDims ? x.rank() : 0);
}

/// Here an empty list reduces nothing, and ui8 stays ui8.
template <bool IsAny>
static Tensor test(Graph &g, Tensor x, const Maybe<Dims> &dims, Maybe<bool> keepsDims) {
  Tensor flags = x.to(g.boolean);
  if (!dims || !dims->empty())
    flags =
        (flags.*(IsAny ? &Tensor::amax : &Tensor::amin))(dims.value_or(Dims()), keepsDims == true);
  return x.dtype().isUnsignedInteger(8) ? flags.to(x.dtype()) : flags;
}

/// The variance and the mean, in two passes.
static Tensors moments(Wide x, const Maybe<Dims> &given, Maybe<Term> correction,
                       Maybe<bool> keepsDims) {
  Dims dims = given.value_or(Dims());
  Tensor mean = x.mean(dims, /*keepsDims=*/true), deviation = x - mean;
  if (x.category() == Category::Complex)
    deviation = abs(deviation);
  Tensor degrees = larger(Term(x.countAlong(dims)) - correction.value_or(1), 0);
  Tensor variance = (deviation * deviation).sum(dims, keepsDims == true) / degrees;
  return {variance, mean.view(variance.sizes())};
}

Tensor vectorNorm(const Tensor &x, double order, ArrayRef<int64_t> dims, bool keepsDims) {
  if (order == 0)
    return unequal(x, 0).to(abs(x).dtype()).sum(dims, keepsDims);
  if (std::isinf(order))
    return order > 0 ? abs(x).amax(dims, keepsDims) : abs(x).amin(dims, keepsDims);
  bool isSquared = order == 2 && x.category() == Category::Float;
  Tensor total = power(isSquared ? x : abs(x), order).sum(dims, keepsDims);
  if (order <= 1)
    return power(total, 1 / order);
  // At the origin, PyTorch takes the slope to be 0.
  Tensor isZero = equal(total, 0);
  return where(isZero, 0, power(where(isZero, 1, total), 1 / order));
}

static Tensor norm(Tensor x, Maybe<double> order, const Maybe<Dims> &dims, bool keepsDims,
                   Maybe<Type> dtype) {
  x = x.to(dtype.value_or(x.dtype()));
  Tensor result = vectorNorm(x.widen(), order.value_or(2), dims.value_or(Dims()), keepsDims);
  return x.category() == Category::Float ? result.to(x.dtype()) : result;
}

static Tensor logSumExp(Wide x, const Dims &dims, bool keepsDims) {
  Tensor largest = x.amax(dims, /*keepsDims=*/true).detach();
  Tensor shift = where(equal(abs(largest), INFINITY), 0, largest);
  Tensor total = log(exp(x - shift).sum(dims, keepsDims));
  return total + shift.view(total.sizes());
}

static Tensor differences(Graph &g, Tensor x, int64_t order, int64_t dim, Maybe<Tensor> before,
                          Maybe<Tensor> after) {
  // Each order is written out.
  constexpr int64_t kOrderLimit = 1024;
  if (order < 0 || order > kOrderLimit)
    return g.fail("needs an order from 0 to " + Twine(kOrderLimit));
  if (order == 0)
    return x;
  x = before ? cat({*before, x}, dim) : x;
  x = after ? cat({x, *after}, dim) : x;
  for (; order > 0; --order) {
    Tensor later = x.slice(dim, 1, INT64_MAX), earlier = x.slice(dim, 0, later.size(dim));
    x = x.category() == Category::Boolean ? unequal(later, earlier) : later - earlier;
  }
  return x;
}

static std::array<Tensor, 2> sort(Tensor x, int64_t dim, bool descends) {
  return x.withIndices("aten.sort", dim, descends);
}

/// The lower of the two middle elements, or the first NaN.
static Tensors median(Graph &g, Tensor x, int64_t dim, bool keepsDims) {
  if (nonEmpty(x, dim).rank() == 0)
    return {x, Term(0).to(g, g.int64)};
  Tensor middle =
      sort(x, dim, /*descends=*/false)[1].select(dim, (x.size(dim) - 1) / 2).unsqueeze(x.dim(dim));
  auto [hasNaN, firstNaN] = unequal(x, x).withIndices("aten.max.dim", dim, true);
  Tensor index = where(hasNaN, firstNaN, middle), value = x.gather(dim, index);
  return keepsDims ? Tensors{value, index} : Tensors{value.squeeze(dim), index.squeeze(dim)};
}

/// The indices of the `k` largest of each row. Each step finds the first of the largest that follow
/// the last one in order.
static Tensor selectLargest(Graph &g, const Tensor &x, int64_t k) {
  Tensor places = g.range(x.size(-1)).to(g.b.getIntegerType(32, /*isSigned=*/true)),
         isNaN = unequal(x, x);
  Ints row = x.sizesWith(-1, {1});
  Tensors inits = {g.full(x.sizesWith(-1, {k}), 0, places.dtype()), g.full(row, NAN, x.dtype()),
                   g.full(row, -1, places.dtype())};
  return g.loop(k, inits, [&](const Int &step, const Tensors &carried) -> Tensors {
    const Tensor &last = carried[1];
    Tensor isLastNaN = unequal(last, last);
    Tensor isLeft = (x < last) | (isLastNaN & ~isNaN) |
                    ((equal(x, last) | (isLastNaN & isNaN)) & (places > carried[2]));
    Tensor best = where(isLeft, x, -INFINITY).amax(-1, /*keepsDims=*/true);
    Tensor first =
        where(isLeft & (equal(x, best) | isNaN), places, INT32_MAX).amin(-1, /*keepsDims=*/true);
    return {carried[0].withSelected(first.squeeze(-1), -1, step), best, first};
  })[0];
}

static std::array<Tensor, 2> topK(Graph &g, Tensor x, Int k, int64_t dim, bool wantsLargest) {
  g.checkAtMost(0, k, "k must not be negative");
  g.checkAtMost(k, x.size(dim), "k must not pass the dimension's size");
  // Up to this k, two vectorised passes for each result are faster than a sort.
  constexpr int64_t kSelectionLimit = 128;
  int64_t count = k.known().value_or(0);
  if (count >= 1 && count <= kSelectionLimit && wantsLargest && x.category() == Category::Float &&
      x.rank() > 0) {
    g.checkAtMost(x.size(dim), INT32_MAX, "positions must fit in 32 bits");
    Tensor indices =
        selectLargest(g, x.detach().moveDim(dim, -1), count).moveDim(-1, dim).to(g.int64);
    return {x.gather(dim, indices), indices};
  }
  std::array<Tensor, 2> sorted = sort(x, dim, wantsLargest);
  if (x.rank() > 0)
    for (Tensor &part : sorted)
      part = part.slice(dim, 0, k);
  return sorted;
}

void addReductionRules(Rules &r) {
  r.add("sum.dim_IntList", sum);
  r.add("sum", [](Tensor x, Maybe<Type> dtype) { return sum(x, {}, false, dtype); });
  r.add("mean.dim", mean);
  r.add("mean", [](Tensor x, Maybe<Type> dtype) { return mean(x, {}, false, dtype); });
  r.add("prod.dim_int", multiplyAlong);
  r.add("prod", [](Graph &g, Tensor x, Maybe<Type> dtype) {
    return multiplyAlong(g, x.flatten(), 0, false, dtype);
  });
  r.add("amax max", [](Tensor x, const Maybe<Dims> &dims, Maybe<bool> keepsDims) {
    return nonEmpty(x, dims.value_or(Dims())).amax(dims.value_or(Dims()), keepsDims == true);
  });
  r.add("amin min", [](Tensor x, const Maybe<Dims> &dims, Maybe<bool> keepsDims) {
    return nonEmpty(x, dims.value_or(Dims())).amin(dims.value_or(Dims()), keepsDims == true);
  });
  r.add("max.dim", choose<true>);
  r.add("min.dim", choose<false>);
  r.add("argmax", chooseIndex<true>);
  r.add("argmin", chooseIndex<false>);
  r.add("any any.dim any.dims", test<true>);
  r.add("all all.dim all.dims", test<false>);
  r.add("var_mean.correction var_mean.dim", moments);
  r.add("var.correction var.dim",
        [](Wide x, const Maybe<Dims> &dims, Maybe<Term> correction, bool keepsDims) {
          return moments(x, dims, correction, keepsDims)[0];
        });
  r.add("std.correction std.dim",
        [](Wide x, const Maybe<Dims> &dims, Maybe<Term> correction, bool keepsDims) {
          return sqrt(moments(x, dims, correction, keepsDims)[0]);
        });
  r.add("var", [](Wide x, Term isUnbiased) { return moments(x, {}, isUnbiased, false)[0]; });
  r.add("std", [](Wide x, Term isUnbiased) { return sqrt(moments(x, {}, isUnbiased, false)[0]); });
  r.add("linalg_vector_norm norm.ScalarOpt_dim", norm);
  r.add("logsumexp", logSumExp);
  r.add("cumsum cumprod", [](Graph &g, Tensor x, int64_t dim, Maybe<Type> dtype) {
    return summable(x, dtype).scan(nameOf(g.source), dim);
  });
  r.add("diff", differences);
  r.add("sort", sort);
  r.add("sort.stable",
        [](Tensor x, Ignored, int64_t dim, bool descends) { return sort(x, dim, descends); });
  r.add("argsort", [](Tensor x, int64_t dim, bool descends) { return sort(x, dim, descends)[1]; });
  r.add("topk", topK);
  r.add("median.dim", median);
}

} // namespace kina::torch

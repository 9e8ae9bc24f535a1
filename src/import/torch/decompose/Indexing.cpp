#include "import/torch/decompose/Rules.h"

namespace kina::torch {

using Indices = SmallVector<Maybe<Tensor>, 4>;

static bool isMask(const Tensor &index) {
  return index.category() == Category::Boolean || index.dtype().isUnsignedInteger(8);
}

/// How many of a vector's flags are set before each.
static Tensor countBefore(const Tensor &flags) {
  Tensor ones = flags.to(flags.graph->int64);
  return ones.scan("aten.cumsum", 0) - ones;
}

/// For each dimension, the indices of the elements other than zero.
static Tensors findNonzero(const Tensor &x) {
  Graph &g = *x.graph;
  Tensor flags = x.to(g.boolean).flatten();
  Int count(g, g.item(flags.to(g.int64).sum({})));
  // The zeros all go to one spare place at the end.
  Tensor flat =
      g.full(count + 1, 0, g.int64)
          .indexPut(where(flags, countBefore(flags), count), g.range(flags.size(0)), false)
          .slice(0, 0, count);
  Tensors indices;
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    Tensor quotient = binary("aten.div.Tensor_mode", flat, product(x.sizes(dim + 1)));
    indices.push_back(binary("aten.fmod.Tensor", quotient, x.size(dim)));
  }
  return indices;
}

namespace {

/// NumPy's advanced indexing, brought to the form in which the leading dimensions are indexed.
struct Selection {
  Tensors indices;
  /// The indexed dimensions, then the others.
  Dims order;
  /// Where the indices' own dimensions go in the result, and how many they are.
  int64_t position = 0, rank = 0;

  Selection(const Tensor &x, const Indices &given) {
    Graph &g = *x.graph;
    int64_t dim = 0;
    for (const Maybe<Tensor> &index : given) {
      if (!index) {
        ++dim;
        continue;
      }
      g.require(!isMask(*index) || index->rank() > 0, "cannot index by a single boolean");
      for (int64_t own = 0; isMask(*index) && own < index->rank(); ++own)
        g.checkEqual(index->size(own), x.size(dim + own), "a mask must have the sizes it indexes");
      for (const Tensor &integers : isMask(*index) ? findNonzero(*index) : Tensors{*index}) {
        indices.push_back(integers);
        order.push_back(dim++);
        rank = std::max(rank, integers.rank());
      }
    }
    g.require(dim <= x.rank(), "has more indices than dimensions");
    if (!order.empty() && order.back() - order.front() + 1 == std::ssize(order))
      position = order.front();
    order.append(otherDims(order, x.rank()));
  }

  /// From [indices' dimensions, others] to the order of the result.
  Dims resultOrder(int64_t resultRank) const {
    Dims own = otherDims({}, rank), others = otherDims(own, resultRank);
    others.insert(others.begin() + std::min<size_t>(position, others.size()), own.begin(),
                  own.end());
    return others;
  }
};

} // namespace

static Dims invert(ArrayRef<int64_t> order) {
  return llvm::map_to_vector(llvm::seq<int64_t>(order.size()), [&](int64_t dim) -> int64_t {
    return llvm::find(order, dim) - order.begin();
  });
}

static Tensor index(Tensor x, const Indices &given) {
  Selection selection(x, given);
  if (selection.indices.empty())
    return x;
  Tensor result = x.permute(selection.order).index(selection.indices);
  return result.permute(selection.resultOrder(result.rank()));
}

static Tensor indexPut(Graph &g, Tensor x, const Indices &given, Tensor values, bool accumulates) {
  values = values.to(x.dtype());
  // `x[mask] = number` needs no list of places.
  if (given.size() == 1 && given[0] && isMask(*given[0]) && values.rank() == 0 &&
      given[0]->rank() <= x.rank()) {
    Tensor mask = given[0]->trailing(x.rank() - given[0]->rank());
    return where(mask, accumulates ? x + values : values, x).expand(x.sizes());
  }
  Selection selection(x, given);
  if (!g.require(!selection.indices.empty(), "needs an index") || g.hasFailed)
    return x;
  int64_t rank = selection.rank + x.rank() - selection.indices.size();
  while (values.rank() > rank)
    values = values.squeeze(0);
  values = values.view(join(Ints(rank - values.rank(), 1), values.sizes()));
  return x.permute(selection.order)
      .indexPut(selection.indices, values.permute(invert(selection.resultOrder(rank))), accumulates)
      .permute(invert(selection.order));
}

static Term extremeOf(const Tensor &x, bool isHighest) {
  if (x.category() >= Category::Float)
    return isHighest ? INFINITY : -INFINITY;
  unsigned width = x.dtype().getIntOrFloatBitWidth();
  if (x.dtype().isSignedInteger())
    return isHighest ? llvm::maxIntN(width) : llvm::minIntN(width);
  return isHighest ? -1 : 0; // Wraps to all ones.
}

static Tensor scatterReduce(Graph &g, Tensor x, int64_t dim, Tensor at, Tensor source,
                            StringRef mode, bool includesSelf) {
  if (!llvm::is_contained({"sum", "prod", "mean", "amax", "amin"}, mode))
    return g.fail("does not know the reduction \"" + mode + "\"");
  if (!includesSelf) {
    // What a reduction of nothing gives.
    Term start = mode == "amax" || mode == "amin" ? extremeOf(x, /*isHighest=*/mode == "amin")
                                                  : Term(mode == "prod");
    x = x.scatter(dim, at, start.to(g, x.dtype()), "");
  }
  if (mode != "mean")
    return x.scatter(dim, at, source, mode);
  Tensor counts =
      g.full(x.sizes(), includesSelf, g.int64).scatter(dim, at, Term(1).toTensor(g), "sum");
  Tensor sums = x.scatter(dim, at, source, "sum"), divisor = larger(counts, 1);
  return (x.category() >= Category::Float ? sums / divisor : floorDivide(sums, divisor))
      .to(x.dtype());
}

/// Writes slices of `source` at the places along `dim` that the vector `at` lists.
static Tensor scatterSlices(const Tensor &x, int64_t dim, const Tensor &at, const Tensor &source,
                            bool accumulates) {
  Graph &g = *x.graph;
  g.require(at.rank() <= 1, "needs a vector of indices");
  Tensor places = at.flatten();
  g.check((places >= 0).amin({}), "needs indices that are not negative");
  return x.moveDim(dim, 0).indexPut(places, source.moveDim(dim, 0), accumulates).moveDim(0, dim);
}

static Tensor maskedScatter(Graph &g, Tensor x, Tensor mask, Tensor source) {
  Tensor flags = mask.to(g.boolean).expand(x.sizes()).flatten();
  g.checkAtMost(Int(g, g.item(flags.to(g.int64).sum({}))), source.count(),
                "needs an element of the source for each place");
  Tensor taken = source.flatten().pad({0, 1}, 0).indexSelect(0, countBefore(flags));
  return where(flags, taken.to(x.dtype()), x.flatten()).view(x.sizes());
}

/// The row at `paddingIndex` gets no gradient.
static Tensor embedding(Graph &g, Tensor weight, Tensor ids, int64_t paddingIndex,
                        bool scalesGradient) {
  g.require(weight.rank() == 2, "needs a matrix of weights");
  g.require(!scalesGradient, "cannot scale gradients by frequency");
  Tensor rows = weight.indexSelect(0, ids.flatten()).unflatten(0, ids.sizes());
  if (paddingIndex < 0)
    return rows;
  return where(equal(ids, paddingIndex).trailing(1), rows.detach(), rows);
}

static Tensor embeddingGradient(Graph &g, Tensor gradient, Tensor ids, Int count, Int paddingIndex,
                                bool scalesByFrequency) {
  Tensor places = ids.flatten(), rows = gradient.view({places.size(0), gradient.size(-1)});
  if (scalesByFrequency) {
    Tensor uses = g.full(count, 0, g.int64).scatter(0, places, Term(1).toTensor(g), "sum");
    rows = rows / uses.indexSelect(0, places).trailing(1);
  }
  rows = where(equal(places, paddingIndex).trailing(1), 0, rows);
  return g.full({count, rows.size(1)}, 0, rows.dtype()).indexPut(places, rows, true);
}

/// The other results serve only PyTorch's own backward op.
static Tensors embeddingBag(Graph &g, Wide weight, Tensor ids, Tensor offsets, bool scalesGradient,
                            int64_t mode, Ignored, Maybe<Tensor> factors, bool hasLastOffset,
                            Maybe<int64_t> paddingIndex) {
  g.require(ids.rank() == 1 && offsets.rank() == 1, "needs vectors of indices and offsets");
  g.require(mode >= 0 && mode <= 2, "needs the mode 0 (sum), 1 (mean) or 2 (maximum)");
  Int count = ids.size(0), bagCount = offsets.size(0) - int(hasLastOffset);
  Tensor one = Term(1).toTensor(g), rows = embedding(g, weight, ids, -1, scalesGradient);
  Tensor starts = g.full(count + 1, 0, g.int64).scatter(0, offsets, one, "sum");
  // What belongs to no bag goes to a spare one at the end.
  Tensor bags = starts.scan("aten.cumsum", 0).slice(0, 0, count) - 1;
  bags = where(equal(ids, paddingIndex.value_or(-1)), bagCount, bags);
  rows = factors ? rows * factors->trailing(1) : rows;
  Tensor result = g.full({bagCount + 1, weight.size(1)}, 0, rows.dtype());
  result = scatterReduce(g, result, 0, bags.trailing(1).expand(rows.sizes()), rows,
                         mode == 0   ? "sum"
                         : mode == 1 ? "mean"
                                     : "amax",
                         mode == 0);
  return {result.slice(0, 0, bagCount), {}, {}, {}};
}

static Tensor diagonal(Graph &g, Tensor x, Int offset, int64_t first, int64_t second) {
  Int row = greatest(0 - offset, 0), column = greatest(offset, 0);
  Tensor steps = g.range(greatest(least(x.size(first) - row, x.size(second) - column), 0));
  Dims both = x.dims({first, second});
  return x.permute(concatenate(both, otherDims(both, x.rank())))
      .index({steps + row, steps + column})
      .moveDim(0, -1);
}

static Tensor unfold(Graph &g, Tensor x, int64_t dim, Int size, Int step) {
  g.checkAtMost(1, step, "needs a positive step");
  g.checkAtMost(size, x.size(dim), "needs a window that fits");
  Int count = (x.size(dim) - size) / step + 1;
  Tensor places = g.range(count).trailing(1) * step + g.range(size);
  return x.indexSelect(dim, places.flatten())
      .unflatten(dim, {count, size})
      .moveDim(x.dim(dim) + 1, -1);
}

/// Strides refer to PyTorch's memory, which is known only where a tensor is sure to be contiguous.
/// Most ops pass on the layout of their operands, so any view that it comes from may matter.
static Tensor contiguous(Graph &g, const Tensor &x) {
  SetVector<Operation *> sources;
  if (Operation *op = x.value.getDefiningOp())
    sources.insert(op);
  // A part of a tensor has gaps, until an op computes a new one from it.
  bool isSameMemory = true;
  for (size_t i = 0; i < sources.size(); ++i) {
    StringRef name = nameOf(sources[i]);
    bool isPart = llvm::is_contained({"aten.slice.Tensor", "aten.select.int", "aten.expand",
                                      "aten.index.Tensor", "aten.index_select"},
                                     name);
    g.require(name != "aten.permute" && !(isPart && isSameMemory),
              "needs an operand that is known to be contiguous");
    isSameMemory &=
        llvm::is_contained({"aten.view", "aten.detach", "tensor_static_info_cast"}, name);
    if (name == "aten.matmul" || name == "aten.size.int")
      continue;
    for (Value operand : sources[i]->getOperands())
      if (Operation *op = operand.getDefiningOp();
          op && (!isSameMemory || isa<TensorType>(operand.getType())))
        sources.insert(op);
  }
  return x;
}

static Tensor asStrided(Graph &g, Tensor x, const Ints &sizes, const Ints &strides,
                        Maybe<Int> offset) {
  g.require(sizes.size() == strides.size(), "needs a stride for each size");
  Tensor places = Term(offset.value_or(0)).toTensor(g);
  for (auto [size, stride] : llvm::zip(sizes, strides))
    places = places.trailing(1) + g.range(size) * stride;
  return contiguous(g, x).flatten().indexSelect(0, places.flatten()).view(sizes);
}

static void addScatters(Rules &r) {
  r.add("index_put index_put.hacked_twin _unsafe_index_put _index_put_impl", indexPut);
  r.add("scatter.src scatter.value", [](Graph &g, Tensor x, int64_t dim, Tensor at, Term source) {
    return x.scatter(dim, at, source.to(g, x.dtype()), "");
  });
  r.add("scatter_add", [](Tensor x, int64_t dim, Tensor at, Tensor source) {
    return x.scatter(dim, at, source, "sum");
  });
  r.add("scatter_reduce.two", scatterReduce);
  r.add("index_add", [](Graph &g, Tensor x, int64_t dim, Tensor at, Tensor source, Term alpha) {
    return scatterSlices(x, dim, at, source * alpha.to(g, x.dtype()), true);
  });
  r.add("index_copy", [](Tensor x, int64_t dim, Tensor at, Tensor source) {
    return scatterSlices(x, dim, at, source, false);
  });
  r.add("masked_scatter", maskedScatter);
  r.add("embedding_dense_backward", embeddingGradient);
}

void addIndexingRules(Rules &r) {
  addScatters(r);
  r.add("index.Tensor index.Tensor_hacked_twin _unsafe_index.Tensor", index);
  r.add("index_select", [](Tensor x, int64_t dim, Tensor at) { return x.indexSelect(dim, at); });
  r.add("gather", [](Tensor x, int64_t dim, Tensor at) { return x.gather(dim, at); });
  r.add("embedding", embedding);
  r.add("_embedding_bag _embedding_bag_forward_only embedding_bag.padding_idx", embeddingBag);
  r.add("nonzero", [](Graph &g, Tensor x) {
    return x.rank() ? stack(findNonzero(x), 1)
                    : g.full({findNonzero(x.flatten())[0].size(0), 0}, 0, g.int64);
  });
  r.add("masked_select", [](Tensor x, Tensor mask) {
    Tensor spread = where(mask, x, x);
    return spread.flatten().index(findNonzero(mask.expand(spread.sizes()).flatten()));
  });
  r.add("one_hot", [](Graph &g, Tensor x, Int count) {
    count = count.is(-1) ? Int(g, g.item(x.amax({}))) + 1 : count;
    g.check(((x >= 0) & (x < count)).amin({}), "needs classes from 0 up to their number");
    return equal(x.trailing(1), g.range(count)).to(g.int64);
  });
  r.add("diagonal", diagonal);
  r.add("unfold", unfold);
  r.add("as_strided", asStrided);
  r.add("sym_stride.int", [](Graph &g, Tensor x, int64_t dim) {
    return product(contiguous(g, x).sizes(x.dim(dim) + 1));
  });
  r.add("sym_storage_offset", [](Graph &g, Tensor x) { return Int(0, contiguous(g, x).graph); });
}

} // namespace kina::torch

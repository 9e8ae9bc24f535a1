// Reductions, scans and sorting.
#include "export/tosa/TorchOp.h"

namespace kina::to_tosa {

static Node dropDims(Node x, ArrayRef<int64_t> dims, bool keepsThem) {
  auto sizeAt = [&](int64_t dim) { return x.size(dim); };
  return keepsThem ? x : x.reshape(llvm::map_to_vector(otherDims(dims, x.rank()), sizeAt));
}

static LogicalResult convertReduction(TorchOp &op) {
  bool isSum = op.name == "sum.dim_IntList";
  Node x = op.tensor(0);
  StringRef kind = isSum ? "sum" : op.name.drop_front();
  if (x.isBool() && !isSum)
    kind = kind == "max" ? "any" : "all";
  else
    x = isSum ? op.precise(0) : op.computable(0);
  Dims dims = op.integers(1);
  if (dims.empty())
    dims = llvm::to_vector(llvm::seq(x.rank()));
  for (int64_t dim : dims)
    x = x.reduce(kind, dim);
  return op.yield(dropDims(x, dims, op.flag(2)));
}

/// Each round combines every element with the one twice as far back as in the last.
static Node scan(Node x, int64_t dim, bool isProduct) {
  for (int64_t distance = 1; distance < x.size(dim); distance *= 2)
    x = x.apply(isProduct ? "mul" : "add", x.pad(dim, distance, -distance, x.like(isProduct)));
  return x;
}

static LogicalResult convertScan(TorchOp &op) {
  return op.yield(scan(op.precise(0), op.integer(1), op.name == "cumprod"));
}

static LogicalResult convertProduct(TorchOp &op) {
  Node x = op.precise(0);
  int64_t dim = op.integer(1);
  // TOSA's product is only of floats.
  x = x.isFloat() ? x.reduce("product", dim) : scan(x, dim, true).slice(dim, x.size(dim) - 1, 1);
  return op.yield(dropDims(x, dim, op.flag(2)));
}

static LogicalResult convertExtremum(TorchOp &op) {
  TosaBuilder &b = op.b;
  Node x = op.computable(0);
  int64_t dim = op.integer(1);
  bool isMax = op.name == "max.dim";
  Node values = x.reduce(isMax ? "max" : "min", dim);
  // TOSA's argmax takes neither i32 nor i64, so it looks at where integers equal their extremum.
  Node keys = !x.isFloat() ? (x == values).to(b.getI8Type()) : isMax ? x : -x;
  Node indices = keys.op("argmax", values.squeeze(dim).shape(), b.getI32Type(), {},
                         b.getNamedAttr("axis", b.getI32IntegerAttr(dim)));
  values = dropDims(values, dim, op.flag(2));
  return op.yield({values, indices.reshape(values.shape())});
}

/// Each element's place is the number of others that go before it.
static LogicalResult convertSort(TorchOp &op) {
  TosaBuilder &b = op.b;
  Type i32 = b.getI32Type();
  int64_t dim = op.integer(1);
  Node x = op.computable(0);
  int64_t last = x.rank() - 1, length = x.size(dim), rows = x.count() / length;
  if (double(x.count()) * length > kMostSpelledOut)
    return op.refuse("it has no sort, and these rows are too long to compare all their pairs");
  x = x.moveDim(dim, last);
  Node own = x.reshape({rows, length, 1}), other = x.reshape({rows, 1, length});
  Node high = op.flag(2) ? other : own, low = op.flag(2) ? own : other;
  Node isBefore = high > low, isTied = own == other;
  if (x.isFloat()) {
    // NaN sorts above everything else.
    isBefore = isBefore | (isNan(high) & !isNan(low));
    isTied = isTied | (isNan(high) & isNan(low));
  }
  Node position = iota(b, length, i32, 2);
  isBefore = isBefore | (isTied & (position > position.reshape(length)));
  Node places = isBefore.to(i32).reduce("sum", 2).reshape({rows, length});
  auto permuted = [&](Node items) {
    return scatter(items, places, items).reshape(x.shape()).moveDim(last, dim);
  };
  return op.yield({permuted(own), permuted(position.broadcast(own.shape()))});
}

void addReductionRules(Rules &rules) {
  rules.insert({
      {"amax", {"tDb", convertReduction}},
      {"amin", {"tDb", convertReduction}},
      {"sum.dim_IntList", {"tDb", convertReduction}},
      {"prod.dim_int", {"tdb", convertProduct}},
      {"max.dim", {"tdb", convertExtremum}},
      {"min.dim", {"tdb", convertExtremum}},
      {"cumprod", {"td", convertScan}},
      {"cumsum", {"td", convertScan}},
      {"sort", {"tdb", convertSort}},
  });
}

} // namespace kina::to_tosa

// Gathers and scatters, as TOSA's one of each. TOSA has no assertion, but it requires the indices
// of those ops to be in range. So an index that PyTorch would refuse must reach one of them out of
// range.
#include "export/tosa/TorchOp.h"

namespace kina::to_tosa {

static Node asI32(Node indices) {
  // One that was just widened fits.
  Operation *maker = indices.value.getDefiningOp();
  if (indices.element().isInteger(64) && !indices.constant() &&
      !(maker && maker->getName().getStringRef() == "tosa.cast"))
    indices =
        indices.apply("maximum", indices.like(INT32_MIN)).apply("minimum", indices.like(INT32_MAX));
  return indices.to(indices.b->getI32Type());
}

/// The same indices, read from a table of all the valid ones.
static Node requiredBelow(Node indices, int64_t size) {
  Node valid = iota(*indices.b, size, indices.element()).reshape({1, size, 1});
  return gather(valid, indices.reshape({1, indices.count()})).reshape(indices.shape());
}

/// TOSA's scatter may not name a row twice, so each row looks at every update instead. `kind` is
/// that of a reduction, or `last`.
static FailureOr<Node> combineRows(TorchOp &op, Node rows, Node indices, Node updates,
                                   StringRef kind, bool includesOld = true) {
  if (double(rows.count()) * indices.size(1) > kMostSpelledOut)
    return op.refuse("its scatter cannot combine updates, and there are too many to compare");
  Node hits = indices.unsqueeze(1) == iota(op.b, rows.size(1), indices.element(), 2);
  Node isHit = hits.reduce("any", 2);
  if (kind == "last") {
    Node order = iota(op.b, indices.size(1), indices.element());
    Node last = select(hits, order, order.like(0)).reduce("max", 2).squeeze(2);
    return select(isHit, gather(updates, last), movable(rows));
  }
  if (kind == "product" && !rows.isFloat())
    return op.refuse("it has no product of integers");
  Node offered = updates.unsqueeze(1);
  // An update that is the extreme one the other way changes no maximum or minimum.
  Node neutral = kind == "max" || kind == "min" ? offered.reduce(kind == "max" ? "min" : "max", 2)
                                                : rows.like(kind == "product");
  if (rows.isFloat() && (kind == "max" || kind == "min"))
    neutral = rows.like(kind == "max" ? -INFINITY : INFINITY);
  Node combined = select(hits.unsqueeze(3), offered, neutral).reduce(kind, 2).squeeze(2);
  if (includesOld)
    combined = rows.apply(llvm::StringSwitch<StringRef>(kind)
                              .Case("sum", "add")
                              .Case("product", "mul")
                              .Case("max", "maximum")
                              .Default("minimum"),
                          combined);
  return select(isHit, combined, rows);
}

static LogicalResult convertIndexSelect(TorchOp &op) {
  Node x = op.tensor(0), indices = asI32(op.tensor(2));
  int64_t dim = op.integer(1), count = indices.count();
  Dims sizes(x.shape());
  int64_t batch = ShapedType::getNumElements(x.shape().take_front(dim));
  Node rows = x.reshape({batch, sizes[dim], x.count() / batch / sizes[dim]});
  sizes[dim] = count;
  return op.yield(
      gather(rows, indices.reshape({1, count}).broadcast({batch, count})).reshape(sizes));
}

/// Cuts each dimension but `whole` to the size that `indices` has there.
static FailureOr<Node> cutLike(TorchOp &op, Node x, Node indices, int64_t whole = -1) {
  if (x.rank() != indices.rank())
    return op.refuse("it needs indices of its input's rank");
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    if (dim != whole && indices.size(dim) > x.size(dim))
      return op.refuse("it needs indices that are no larger than its input");
    x = dim == whole ? x : x.slice(dim, 0, indices.size(dim));
  }
  return x;
}

/// As [batch, size of `dim`, 1].
static Node asColumns(Node x, int64_t dim) {
  return x.moveDim(dim, x.rank() - 1).reshape({x.count() / x.size(dim), x.size(dim), 1});
}

static Node fromColumns(Node columns, int64_t dim, ArrayRef<int64_t> shape) {
  Dims sizes(shape);
  std::rotate(sizes.begin() + dim, sizes.begin() + dim + 1, sizes.end());
  return columns.reshape(sizes).moveDim(sizes.size() - 1, dim);
}

static LogicalResult convertGather(TorchOp &op) {
  int64_t dim = op.integer(1);
  Node indices = asI32(op.tensor(2));
  FailureOr<Node> x = cutLike(op, op.tensor(0), indices, dim);
  KINA_TRY(x);
  Node columns = asColumns(*x, dim);
  return op.yield(
      fromColumns(gather(columns, asColumns(indices, dim).squeeze(2)), dim, indices.shape()));
}

static LogicalResult convertScatter(TorchOp &op) {
  bool replaces = op.name == "scatter.src";
  StringRef kind = replaces ? "last"
                            : llvm::StringSwitch<StringRef>(op.word(4))
                                  .Case("sum", "sum")
                                  .Case("prod", "product")
                                  .Case("amax", "max")
                                  .Case("amin", "min")
                                  .Default("");
  if (kind.empty())
    return op.refuse("it has no reduction '" + op.word(4) + "'");
  int64_t dim = op.integer(1);
  Node x = op.precise(0), indices = asI32(op.tensor(2));
  FailureOr<Node> updates = cutLike(op, op.precise(3), indices);
  if (failed(updates) || failed(cutLike(op, x, indices, dim)))
    return failure();
  indices = requiredBelow(indices, x.size(dim));
  // Where the indices are smaller than the input, they gain places that name no row.
  for (int64_t other = 0; other < x.rank(); ++other) {
    int64_t missing = other == dim ? 0 : x.size(other) - indices.size(other);
    indices = indices.pad(other, 0, missing, indices.like(-1));
    updates = updates->pad(other, 0, missing, x.like(0));
  }
  Node rows = asColumns(x, dim), places = asColumns(indices, dim).squeeze(2);
  FailureOr<Node> columns =
      combineRows(op, rows, places, asColumns(*updates, dim), kind, replaces || op.flag(5));
  KINA_TRY(columns);
  return op.yield(fromColumns(*columns, dim, x.shape()));
}

namespace {

/// What tensors that index the leading dimensions of an input select.
struct Selection {
  /// The input with those dimensions as one, and the indices into that.
  Node rows, indices;
  Dims shape;
};

} // namespace

static FailureOr<Selection> selectRows(TorchOp &op, Node x) {
  SmallVector<Node> lists = op.tensors(1);
  if (std::ssize(lists) > x.rank() || llvm::any_of(lists, [](Node list) {
        return list.isFloat() || list.element().getIntOrFloatBitWidth() < 32;
      }))
    return op.refuse("it needs integers that index leading dimensions");
  std::optional<Node> flat;
  for (auto [list, size] : llvm::zip(lists, x.shape())) {
    Node index = asI32(list);
    index = select(index < 0, index + size, index);
    // One that is out of range must not pass for a neighbour's in the flattened tensor.
    if (lists.size() > 1 && !index.constant())
      index = requiredBelow(index, size);
    flat = flat ? *flat * size + index : index;
  }
  int64_t rowCount = ShapedType::getNumElements(x.shape().take_front(lists.size()));
  if (rowCount > INT32_MAX)
    return op.refuse("its indices are i32");
  Dims shape(flat->shape());
  llvm::append_range(shape, x.shape().drop_front(lists.size()));
  return Selection{x.reshape({1, rowCount, x.count() / rowCount}),
                   flat->reshape({1, flat->count()}), shape};
}

static LogicalResult convertIndex(TorchOp &op) {
  FailureOr<Selection> selection = selectRows(op, op.tensor(0));
  KINA_TRY(selection);
  return op.yield(gather(selection->rows, selection->indices).reshape(selection->shape));
}

static LogicalResult convertIndexPut(TorchOp &op) {
  bool accumulates = op.flag(3);
  auto read = [&](unsigned position) {
    return accumulates ? op.precise(position) : movable(op.tensor(position));
  };
  Node x = read(0);
  FailureOr<Selection> selection = selectRows(op, x);
  KINA_TRY(selection);
  auto [rows, indices, shape] = *selection;
  Node updates = read(2).broadcast(shape).reshape({1, indices.size(1), rows.size(2)});
  // PyTorch too leaves it open what a repeated index does, unless it accumulates.
  if (!accumulates && indices.size(1) <= rows.size(1))
    return op.yield(scatter(rows, indices, updates).reshape(x.shape()));
  FailureOr<Node> combined = combineRows(op, rows, requiredBelow(indices, rows.size(1)), updates,
                                         accumulates ? "sum" : "last");
  KINA_TRY(combined);
  return op.yield(combined->reshape(x.shape()));
}

void addIndexingRules(Rules &rules) {
  rules.insert({
      {"gather", {"tdx", convertGather}},
      {"index.Tensor", {"tl", convertIndex}},
      {"index_put", {"tltb", convertIndexPut}},
      {"index_select", {"tdx", convertIndexSelect}},
      {"scatter.src", {"tdxt", convertScatter}},
      {"scatter_reduce.two", {"tdxtsb", convertScatter}},
  });
}

} // namespace kina::to_tosa

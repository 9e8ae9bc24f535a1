// Constants, and the ops that only move elements.
#include "export/tosa/Boundary.h"
#include "export/tosa/TorchOp.h"
#include "import/common/Constants.h"

namespace kina::to_tosa {

static LogicalResult convertLiteral(TorchOp &op) {
  FailureOr<DenseElementsAttr> values = readDense(op.source->getAttr("value"), op.source);
  KINA_TRY(values);
  if (values->getElementType() != op.resultElement())
    return op.refuse("it needs a value of its own dtype");
  return op.yield(Node(op.b, op.b.constant(*values)));
}

static LogicalResult checkSizes(TorchOp &op, ArrayRef<int64_t> sizes) {
  if (llvm::any_of(sizes, [](int64_t size) { return size < 0; }))
    return op.refuse("it needs sizes that are not negative");
  std::string reason = whyNotTosa(RankedTensorType::get(sizes, op.resultElement()));
  return reason.empty() ? success() : op.refuse(reason);
}

static LogicalResult convertFull(TorchOp &op) {
  KINA_TRY(checkSizes(op, op.integers(0)));
  return op.yield(op.number(1, op.resultElement()).broadcast(op.integers(0)));
}

static LogicalResult convertArange(TorchOp &op) {
  KINA_TRY(checkSizes(op, op.integer(0)));
  if (op.integer(0) > kMostSpelledOut)
    return op.refuse("it has no ranges, and this one is too long for a constant");
  Type element = op.resultElement();
  return op.yield(iota(op.b, op.integer(0), element.isInteger(64) ? element : op.b.getI32Type()));
}

static LogicalResult convertView(TorchOp &op) {
  KINA_TRY(checkSizes(op, op.integers(1)));
  return op.yield(op.tensor(0).reshape(op.integers(1)));
}

static LogicalResult convertExpand(TorchOp &op) {
  KINA_TRY(checkSizes(op, op.integers(1)));
  return op.yield(op.tensor(0).broadcast(op.integers(1)));
}

static LogicalResult convertPermute(TorchOp &op) {
  Node x = op.tensor(0);
  if (std::ssize(op.integers(1)) != x.rank())
    return op.refuse("it needs to name each dimension");
  return op.yield(x.transpose(op.integers(1)));
}

static LogicalResult convertFlip(TorchOp &op) {
  Node x = op.tensor(0);
  for (int64_t dim : op.integers(1))
    x = x.reverse(dim);
  return op.yield(x);
}

static LogicalResult convertCat(TorchOp &op) {
  SmallVector<Node> parts = op.tensors(0);
  int64_t dim = op.integer(1);
  if (dim < 0 || llvm::any_of(parts, [&](Node part) { return part.rank() <= dim; }))
    return op.refuse("it needs a dimension of each tensor");
  return op.yield(concat(parts, dim));
}

static LogicalResult convertPad(TorchOp &op) {
  Node x = op.tensor(0);
  Dims amounts = op.integers(1), sizes(x.shape());
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.rank())
    return op.refuse("it needs two amounts for each of the last dimensions");
  for (int64_t i = 0; 2 * i < std::ssize(amounts); ++i) {
    int64_t dim = x.rank() - 1 - i, low = amounts[2 * i], high = amounts[2 * i + 1];
    sizes[dim] += low + high;
    KINA_TRY(checkSizes(op, sizes));
    x = x.pad(dim, low, high, op.number(2, x.element()));
  }
  return op.yield(x);
}

namespace {

struct Range {
  int64_t dim, start, length, step;
};

} // namespace

/// From the operands `dim, start, end, step`, or `dim, index`, of which the first is at `position`.
static FailureOr<Range> readRange(TorchOp &op, Node x, unsigned position) {
  int64_t dim = op.integer(position), start = op.integer(position + 1);
  bool isOne = op.name.starts_with("select");
  start += isOne && start < 0 ? x.size(dim) : 0;
  int64_t end = isOne ? start + 1 : op.integer(position + 2),
          step = isOne ? 1 : op.integer(position + 3);
  if (start < 0 || end > x.size(dim) || step < 1)
    return op.refuse("it needs bounds within the tensor, and a positive step");
  return Range{dim, start, llvm::divideCeilSigned(end - start, step), step};
}

static LogicalResult convertSlice(TorchOp &op) {
  Node x = op.tensor(0);
  FailureOr<Range> range = readRange(op, x, 1);
  KINA_TRY(range);
  KINA_TRY(checkSizes(op, range->length));
  Node part = x.slice(range->dim, range->start, range->length, range->step);
  return op.yield(op.name == "select.int" ? part.squeeze(range->dim) : part);
}

static LogicalResult convertSliceScatter(TorchOp &op) {
  Node x = op.tensor(0), update = op.tensor(1);
  FailureOr<Range> range = readRange(op, x, 2);
  KINA_TRY(range);
  auto [dim, start, length, step] = *range;
  if (op.name == "select_scatter" && update.rank() == x.rank() - 1)
    update = update.unsqueeze(dim);
  if (update.rank() != x.rank() || update.size(dim) != length)
    return op.refuse("it needs an update of the slice's shape");
  int64_t end = start + (length - 1) * step + 1, rest = x.size(dim) - end;
  if (step > 1) {
    auto place = [&](Node part) {
      return part.spread(dim, step).pad(dim, start, rest, part.like(0));
    };
    Dims marks(x.rank(), 1);
    marks[dim] = length;
    Node isUpdated = place(splat(op.b, marks, op.b.getBoolAttr(true)));
    return op.yield(select(isUpdated, place(update), x));
  }
  SmallVector<Node> parts;
  if (start > 0)
    parts.push_back(x.slice(dim, 0, start));
  parts.push_back(update);
  if (rest > 0)
    parts.push_back(x.slice(dim, end, rest));
  return op.yield(concat(parts, dim));
}

void addMovementRules(Rules &rules) {
  rules.insert({
      {"arange", {"i", convertArange}},
      {"cat", {"li", convertCat}},
      {"constant_pad_nd", {"tIn", convertPad}},
      {"expand", {"tI", convertExpand}},
      {"flip", {"tD", convertFlip}},
      {"full", {"In", convertFull}},
      {"permute", {"tD", convertPermute}},
      {"select.int", {"tdi", convertSlice}},
      {"select_scatter", {"ttdi", convertSliceScatter}},
      {"slice.Tensor", {"tdiii", convertSlice}},
      {"slice_scatter", {"ttdiii", convertSliceScatter}},
      {"view", {"tI", convertView}},
      {"vtensor.literal", {"", convertLiteral}},
  });
}

} // namespace kina::to_tosa

// Gathers and scatters. Their indices are si64, and one outside its dimension ends the call.
#include "import/common/Indices.h"
#include "import/torch/lower/Primitive.h"

namespace kina::torch {

namespace {

/// Index tensors of one shape, for some dimensions of the first operand.
struct Places {
  Values indices;
  Dims axes;

  /// Of what they select.
  Sizes sizes(Primitive &op) const {
    Sizes result = op.table.sizes(indices[0]);
    result.append(pick(op.table.sizes(op[0]), otherDims(axes, rankOf(op[0]))));
    return result;
  }

  Value read(Primitive &op) const {
    Type type = tensorType(sizes(op), getElementTypeOrSelf(op[0]));
    return op.table.record(GatherOp::create(op.b, type, op[0], indices, axes), sizes(op));
  }

  /// `mode` is "sum", "prod", "amax" or "amin"; any other replaces.
  Lowered write(Primitive &op, Value updates, StringRef mode) const {
    Builder &b = op.b;
    KINA_TRY(op.table.conform(updates, sizes(op), "the values must have the shape of the places"));
    Type element = getElementTypeOrSelf(op[0]);
    Type wide = mode == "sum" || mode == "prod" ? accumulatorType(element) : element;
    Value target = convertElements(b, op[0], wide);
    auto scatter = ScatterOp::create(b, target.getType(), target, indices,
                                     convertElements(b, updates, wide), axes);
    auto combine = [&](ValueRange x) -> Values {
      if (mode == "sum" || mode == "prod")
        return {mode == "sum" ? b.add(x[0], x[1]) : b.multiply(x[0], x[1])};
      if (mode == "amax" || mode == "amin")
        return {(mode == "amax" ? maximum : minimum)(b, x, op.sign())};
      return {x[1]};
    };
    scatter.getBody().push_back(buildScalarBody(b, {wide, wide}, combine).release());
    Value result = op.table.record(scatter.getResult(0), op.table.sizes(op[0]));
    return Values{convertElements(b, result, element)};
  }
};

} // namespace

/// `x[a, b]`: the list at operand 1 indexes the leading dimensions.
static FailureOr<Places> leadingPlaces(Primitive &op) {
  Values indices = op.list(1);
  FailureOr<Sizes> sizes = broadcastSizes(op, indices);
  KINA_TRY(sizes);
  for (auto [dim, index] : llvm::enumerate(indices))
    index = broadcastTo(
        op.b, checkedIndices(op.b, op.table, index, op.table.size(op[0], dim), /*wraps=*/true),
        *sizes);
  return Places{indices, otherDims({}, indices.size())};
}

/// Operand 2 gives each element's index along the dimension at operand 1.
static FailureOr<Places> placesAlong(Primitive &op) {
  int64_t dim = op.integer(1);
  Sizes sizes = op.table.sizes(op[2]);
  Places places{{}, otherDims({}, sizes.size())};
  for (int64_t axis : places.axes) {
    if (axis != dim)
      KINA_TRY(op.table.requireAtMost(sizes[axis], op.table.size(op[0], axis),
                                      "the index must fit in the other dimensions"));
    places.indices.push_back(
        axis == dim
            ? checkedIndices(op.b, op.table, op[2], op.table.size(op[0], dim), /*wraps=*/false)
            : iota(op.b, sizes, axis, op.b.getIndexType()));
  }
  return places;
}

static Lowered read(Primitive &op, const FailureOr<Places> &places) {
  KINA_TRY(places);
  return Values{places->read(op)};
}

static Lowered write(Primitive &op, const FailureOr<Places> &places, Value updates,
                     StringRef mode) {
  KINA_TRY(places);
  return places->write(op, updates, mode);
}

static Lowered lowerIndexSelect(Primitive &op) {
  int64_t dim = op.integer(1);
  Places places{{checkedIndices(op.b, op.table, op[2], op.table.size(op[0], dim), /*wraps=*/false)},
                {dim}};
  Dims order = otherDims({0}, rankOf(op[0]));
  order.insert(order.begin() + dim, 0);
  return Values{op.b.transpose(places.read(op), order)};
}

void addIndexingLowerings(Lowerings &table) {
  table["aten.gather"] = [](Primitive &op) { return read(op, placesAlong(op)); };
  table["aten.index.Tensor"] = [](Primitive &op) { return read(op, leadingPlaces(op)); };
  table["aten.index_put"] = [](Primitive &op) {
    return write(op, leadingPlaces(op), op[2], op.flag(3) ? "sum" : "");
  };
  table["aten.index_select"] = lowerIndexSelect;
  table["aten.scatter.src"] = [](Primitive &op) { return write(op, placesAlong(op), op[3], ""); };
  table["aten.scatter_reduce.two"] = [](Primitive &op) {
    return write(op, placesAlong(op), op[3], *constantString(op.source->getOperand(4)));
  };
}

} // namespace kina::torch

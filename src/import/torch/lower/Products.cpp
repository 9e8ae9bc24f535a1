#include "import/torch/lower/Primitive.h"

namespace kina::torch {

/// The loops are the batch, the rows, the columns and the sum. A batch broadcasts by the maps.
static Lowered lowerMatmul(Primitive &op) {
  Builder &b = op.b;
  Values sides = {op[0], op[1]};
  FailureOr<Sizes> batch = broadcastSizes(op, sides, /*skipped=*/2);
  KINA_TRY(batch);
  Sizes left = op.table.sizes(sides[0]), right = op.table.sizes(sides[1]);
  OpFoldResult &depth = right.end()[-2];
  left.back() = depth = isa<Attribute>(depth) ? depth : left.back();
  constexpr llvm::StringLiteral kRule = "the left's columns must match the right's rows";
  KINA_TRY(op.table.conform(sides[0], left, kRule));
  KINA_TRY(op.table.conform(sides[1], right, kRule));

  Sizes sizes = *batch;
  sizes.append({left.end()[-2], right.back()});
  Type element = getElementTypeOrSelf(sides[0]), wide = accumulatorType(element);
  Value zeros = b.zeros(sizes, wide);
  if (batch->empty() && wide == element && isa<FloatType>(wide))
    return Values{linalg::MatmulOp::create(b, zeros.getType(), sides, zeros).getResult(0)};

  int64_t row = batch->size(), column = row + 1, sum = row + 2;
  auto mapOf = [&](Value side, int64_t first, int64_t second) {
    SmallVector<AffineExpr> indices = broadcastIndices(side, rankOf(side) - 2, *batch);
    indices.append({b.getAffineDimExpr(first), b.getAffineDimExpr(second)});
    return AffineMap::get(sum + 1, 0, indices, b.getContext());
  };
  // A stretched dimension is dropped, which leaves the plain maps of a contraction.
  SmallVector<AffineMap> maps = {mapOf(sides[0], row, sum), mapOf(sides[1], sum, column)};
  for (auto [side, map] : llvm::zip_equal(sides, maps)) {
    Dims stretched = llvm::filter_to_vector(llvm::seq(rankOf(side)), [&](int64_t dim) {
      return isa<AffineConstantExpr>(map.getResult(dim));
    });
    if (stretched.empty())
      continue;
    side = reshapeTo(op, side, pick(op.table.sizes(side), otherDims(stretched, rankOf(side))));
    map = map.dropResults(stretched);
  }
  maps.push_back(b.projection(sum + 1, otherDims({}, sum)));
  Value product = b.accumulate(sides, zeros, maps, [&](ValueRange x) {
    Value first = convert(b, x[0], wide);
    return Values{b.add(x[2], b.multiply(first, convert(b, x[1], wide)))};
  })[0];
  return Values{convertElements(b, product, element)};
}

void addProductLowerings(Lowerings &table) { table["aten.matmul"] = lowerMatmul; }

} // namespace kina::torch

// The linalg ops that are not one loop nest with affine accesses.
#include "import/linalg/Families.h"

namespace kina::upstream {

LogicalResult lowerSoftmax(Importer &importer, linalg::SoftmaxOp op) {
  Builder &b = importer.b;
  Value input = valueOf(importer, op.getInput());
  Type element = getElementTypeOrSelf(input), wide = accumulatorType(element);
  if (!isa<FloatType>(element))
    return op.emitOpError("needs float elements");
  int64_t dim = op.getDimension();
  Sizes sizes = importer.sizes.sizes(input);
  AffineMap identity = b.getMultiDimIdentityMap(sizes.size());
  auto withRowValue = [&](Value tensor, Value rowValues, ElementFn body) {
    return b.map(sizes, {tensor, rowValues}, {identity, identity.dropResult(dim)},
                 [&](ValueRange x) { return Values{body(x)}; })[0];
  };
  input = convertElements(b, input, wide);
  Value largest = b.reduce(input, b.scalar(wide, -INFINITY), dim, [&](ValueRange x) {
    return Values{b.make<arith::MaximumFOp>(x[1], x[0])};
  })[0];
  Value powers = withRowValue(input, largest, [&](ValueRange x) {
    return b.make<math::ExpOp>(b.make<arith::SubFOp>(x[0], x[1]));
  });
  Value result = withRowValue(powers, b.sum(powers, dim), [&](ValueRange x) {
    return convert(b, b.make<arith::DivFOp>(x[0], x[1]), element);
  });
  return importer.bind(op->getResults(), result);
}

namespace {

/// How the dimensions of a plain tensor lie in its packed form.
struct Tiling {
  template <typename OpT>
  Tiling(const Importer &importer, OpT op, int64_t rank)
      : order(op.getOuterDimsPerm()), tiled(op.getInnerDimsPos()),
        tiles(sizesOf(importer, op.getMixedTiles())) {
    if (order.empty())
      order = llvm::to_vector(llvm::seq(rank));
  }

  /// Requires that `packed` has just enough tiles for `plain`.
  LogicalResult check(Importer &importer, Value plain, Value &packed) const {
    Builder &b = importer.b;
    OpFoldResult one = b.getIndexAttr(1);
    Sizes counts = importer.sizes.sizes(plain);
    for (auto [dim, tile] : llvm::zip_equal(tiled, tiles)) {
      KINA_TRY(importer.sizes.requireAtMost(one, tile, "a tile size must be positive"));
      Value rounded = b.index(b.addSizes(counts[dim], b.subtractSizes(tile, one)));
      counts[dim] = foldSize(guardedDivide(b, rounded, b.index(tile), Sign::Unsigned));
    }
    Sizes sizes = llvm::map_to_vector<4>(order, [&](int64_t dim) { return counts[dim]; });
    sizes.append(tiles);
    return importer.sizes.conform(packed, sizes, "the tiles must just cover the plain tensor");
  }

  /// The plain dimension of each outer one, and of each inner one.
  SmallVector<int64_t> order, tiled;
  Sizes tiles;
};

} // namespace

LogicalResult lowerPack(Importer &importer, linalg::PackOp op) {
  Builder &b = importer.b;
  Value plain = valueOf(importer, op.getSource()), packed = valueOf(importer, op.getDest());
  int64_t rank = rankOf(plain);
  Tiling tiling(importer, op, rank);
  KINA_TRY(tiling.check(importer, plain, packed));
  Sizes sizes = importer.sizes.sizes(plain);
  Value padding = op.getPaddingValue() ? valueOf(importer, op.getPaddingValue())
                                       : b.scalar(getElementTypeOrSelf(plain), 0);
  Value result = b.generate(importer.sizes.sizes(packed), [&](ValueRange indices) {
    Values read(rank);
    for (auto [dim, index] : llvm::zip(tiling.order, indices))
      read[dim] = index;
    Value isInside = b.integer(b.getI1Type(), 1);
    for (auto [dim, tile, inner] :
         llvm::zip_equal(tiling.tiled, tiling.tiles, indices.drop_front(rank))) {
      Value index = b.add(b.multiply(read[dim], b.index(tile)), inner);
      isInside = b.multiply(compare(b, arith::CmpIPredicate::slt, index, sizes[dim]), isInside);
      read[dim] = b.clampIndex(index, b.index(b.subtractSizes(sizes[dim], b.getIndexAttr(1))));
    }
    return b.make<arith::SelectOp>(isInside, b.make<tensor::ExtractOp>(plain, read), padding);
  });
  return importer.bind(op->getResults(), result);
}

LogicalResult lowerUnpack(Importer &importer, linalg::UnPackOp op) {
  Builder &b = importer.b;
  Value packed = valueOf(importer, op.getSource()), plain = valueOf(importer, op.getDest());
  Tiling tiling(importer, op, rankOf(plain));
  KINA_TRY(tiling.check(importer, plain, packed));
  Value result = b.generate(importer.sizes.sizes(plain), [&](ValueRange indices) {
    Values outer(indices), inner;
    for (auto [dim, tile] : llvm::zip_equal(tiling.tiled, tiling.tiles)) {
      Value size = b.index(tile);
      outer[dim] = guardedDivide(b, indices[dim], size, Sign::Unsigned);
      inner.push_back(guardedRemainder(b, indices[dim], size, Sign::Unsigned));
    }
    Values read = llvm::map_to_vector(tiling.order, [&](int64_t dim) { return outer[dim]; });
    read.append(inner);
    return b.make<tensor::ExtractOp>(packed, read);
  });
  return importer.bind(op->getResults(), result);
}

} // namespace kina::upstream

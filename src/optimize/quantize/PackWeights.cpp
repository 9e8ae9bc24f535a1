#include "optimize/quantize/PackWeights.h"

#include "optimize/Rewriting.h"
#include "optimize/encode/Narrowing.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace kina {

static AffineMap projectOnto(Builder &b, ArrayRef<int64_t> all, ArrayRef<int64_t> some) {
  return b.projection(all.size(), llvm::map_to_vector(some, [&](int64_t loop) -> int64_t {
                        return llvm::find(all, loop) - all.begin();
                      }));
}

WeightPacker::WeightPacker(Builder &b, Value matrix, function_ref<Value(Value)> widen,
                           ArrayRef<int64_t> order, int64_t depthRank, Roundings roundings)
    : b(b), tree(tensorTypeOf(matrix).getShape()),
      leadingSizes(tree.sizes(b, order.drop_back(depthRank))) {
  auto dims =
      llvm::map_to_vector(llvm::seq(rankOf(matrix)), [](int64_t dim) { return Loops{dim}; });
  Derivation derivation = Derivation::trace(tree, matrix, dims);
  leading = tree.leaves(order.drop_back(depthRank));
  depth = tree.leaves(order.take_back(depthRank));
  Loops all = tree.leaves(order);
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  derivation.forEachRead([&](Derivation &read) {
    read.input = inputs.size();
    inputLoops.push_back(tree.leaves(read.loops));
    inputs.push_back(reshapeTo(b, read.value, tree.sizes(b, inputLoops.back())));
    maps.push_back(projectOnto(b, all, inputLoops.back()));
  });
  whole =
      mapOne(b, tree.sizes(b, all), inputs, maps, [&](ValueRange x) {
        return widen(derivation.evaluate(b, [&](const Derivation &read) { return x[read.input]; }));
      }).getDefiningOp<linalg::GenericOp>();

  formula = WeightFormula::match(whole.getBody()->back().getOperand(0), roundings,
                                 [&](Value scalar) { return dependsOn(scalar, depth.back()); });
  if (!formula)
    return;
  for (Part part : {Part::Zero, Part::Scale, Part::Offset})
    for (Value source : formula->sourcesOf(part))
      groupRank = std::max(groupRank, depthRankOf(source));
}

size_t WeightPacker::depthRankOf(Value scalar) {
  size_t rank = depth.size();
  while (rank > 0 && !dependsOn(scalar, depth[rank - 1]))
    --rank;
  return rank;
}

bool WeightPacker::dependsOn(Value scalar, int64_t loop) {
  llvm::SetVector<Value> found;
  found.insert(scalar);
  for (size_t next = 0; next < found.size(); ++next) {
    if (Value(found[next]).getParentBlock() != whole.getBody())
      continue;
    if (Operation *op = found[next].getDefiningOp())
      found.insert_range(op->getOperands());
    else if (llvm::is_contained(inputLoops[cast<BlockArgument>(found[next]).getArgNumber()], loop))
      return true;
  }
  return false;
}

bool WeightPacker::canPack() const {
  // A group must be whole words, of either width.
  return formula &&
         (groupRank == 0 ||
          estimateProduct(tree.sizes(b, ArrayRef(depth).drop_front(groupRank))) % 8 == 0);
}

Value WeightPacker::tabulate(ArrayRef<int64_t> loops, Formula body) {
  Loops all = leading;
  llvm::append_range(all, loops);
  SmallVector<Value> inputs, arguments;
  SmallVector<AffineMap> maps;
  for (auto [position, own] : llvm::enumerate(inputLoops)) {
    if (!llvm::all_of(own, [&](int64_t loop) { return llvm::is_contained(all, loop); }))
      continue;
    inputs.push_back(whole.getInputs()[position]);
    arguments.push_back(whole.getBody()->getArgument(position));
    maps.push_back(projectOnto(b, all, own));
  }
  Value table = mapOne(b, tree.sizes(b, all), inputs, maps, [&](ValueRange x) {
    IRMapping copies;
    copies.map(arguments, x);
    std::function<Value(Value)> copy = [&](Value scalar) {
      if (scalar.getParentBlock() == whole.getBody() && !copies.contains(scalar)) {
        llvm::for_each(scalar.getDefiningOp()->getOperands(), copy);
        b.clone(*scalar.getDefiningOp(), copies);
      }
      return copies.lookupOrDefault(scalar);
    };
    return body(copy);
  });
  Sizes sizes = leadingSizes;
  sizes.push_back(b.getIndexAttr(estimateProduct(tree.sizes(b, loops))));
  return reshapeTo(b, table, sizes);
}

static Value inPanels(Value table, int64_t width) {
  setPanels(table, rankOf(table) - 2, width);
  return table;
}

Value WeightPacker::tabulateQuads() {
  Type i32 = b.getI32Type();
  Value bytes = tabulate(depth, [&](function_ref<Value(Value)> copy) {
    Value q = convertScalarToDtype(b, b.getLoc(), copy(formula->quantized), i32,
                                   /*isUnsignedCast=*/false);
    return b.make<arith::TruncIOp>(b.getI8Type(), b.add(q, b.integer(i32, -formula->range.low)));
  });
  return viewAsWords(b,
                     padToMultiple(b, bytes, rankOf(bytes) - 1, groupRank == 0 ? kDepthBlock : 1));
}

/// Takes `bits` bits of each byte, from bit `first` up, and fills a word with those of `8 / bits`
/// neighbouring quads.
static Value packPlane(Builder &b, Value quads, int64_t first, int64_t bits, int64_t width) {
  int64_t rank = rankOf(quads), count = 8 / bits;
  Sizes sizes = sizesOf(quads);
  sizes.back() = divideUp(b, sizes.back(), count);
  AffineExpr word = b.getAffineDimExpr(rank - 1);
  auto maps = llvm::map_to_vector(llvm::seq(count), [&](int64_t quad) {
    return b.getMultiDimIdentityMap(rank).replace(word, word * count + quad, rank, 0);
  });
  auto number = [&](int64_t value) { return b.integer(b.getI32Type(), int32_t(value)); };
  auto join = [&](ValueRange x) {
    Value joined;
    for (int64_t quad = 0; quad < count; ++quad) {
      Value own = b.make<arith::AndIOp>(b.make<arith::ShRUIOp>(x[quad], number(first)),
                                        number(((1 << bits) - 1) * int64_t(0x01010101)));
      own = b.make<arith::ShLIOp>(own, number(quad * bits));
      joined = joined ? b.make<arith::OrIOp>(joined, own) : own;
    }
    return count == 1 ? x[0] : joined;
  };
  return inPanels(mapOne(b, sizes, SmallVector<Value>(count, quads), maps, join), width);
}

Value WeightPacker::packTable(size_t rank, int64_t width, Formula body) {
  Value table = tabulate(ArrayRef(depth).take_front(rank), body);
  return inPanels(createCopy(b, sizesOf(table), table, b.getMultiDimIdentityMap(rankOf(table))),
                  width);
}

/// What is only a widened f16 or bf16 is stored as that.
static Value withoutWidening(Value value) {
  while (auto widening = value.getDefiningOp<arith::ExtFOp>()) {
    if (widening.getIn().getType().getIntOrFloatBitWidth() < 16)
      break;
    value = widening.getIn();
  }
  return value;
}

/// Null if every group would have the same.
Value WeightPacker::packPart(Part part, int64_t width, bool rounds) {
  IntegerRange zeros = formula->zeroRange;
  if (part == Part::Zero ? zeros.low == zeros.high : formula->sourcesOf(part).empty())
    return {};
  return packTable(groupRank, width, [&](function_ref<Value(Value)> copy) {
    Value value = formula->build(b, part, copy);
    if (part == Part::Zero)
      return b.make<arith::FPToUIOp>(b.getI8Type(),
                                     b.add(value, b.scalar(value.getType(), double(-zeros.low))));
    value = withoutWidening(value);
    return rounds && value.getType().isF32() ? b.make<arith::TruncFOp>(b.getBF16Type(), value)
                                             : value;
  });
}

std::pair<Value, Value> WeightPacker::packLevels(Part part, int64_t width, bool rounds) {
  auto [product, isSubtracted] = formula->productOf(part);
  for (unsigned side = 0; product && side < 2; ++side) {
    Value own = product->getOperand(side), shared = product->getOperand(1 - side);
    std::optional<IntegerRange> range = integerRangeOf(own);
    size_t blockRank = depthRankOf(shared);
    if (!range || !range->liesIn({INT8_MIN, INT8_MAX}) || blockRank >= groupRank)
      continue;
    Value bytes = packTable(groupRank, width, [&](function_ref<Value(Value)> copy) {
      return b.make<arith::FPToSIOp>(b.getI8Type(), copy(own));
    });
    return {bytes, packTable(blockRank, width, [&](function_ref<Value(Value)> copy) {
              Value factor = withoutWidening(copy(shared));
              return isSubtracted ? b.make<arith::NegFOp>(factor) : factor;
            })};
  }
  return {packPart(part, width, rounds), Value()};
}

int64_t WeightPacker::chooseBits() const {
  // The high bits must fill their words.
  bool hasWholeWords = groupRank == 0 || estimateProduct(tree.sizes(b, depth)) % kDepthBlock == 0;
  for (int64_t bits : {4, 5, 6})
    if (formula->range.fitsBits(bits) && (bits == 4 || hasWholeWords))
      return bits;
  return 8;
}

DequantizeOp WeightPacker::pack(int64_t width, bool roundsScales) {
  int64_t bits = chooseBits(), lowBits = bits == 8 ? 8 : 4;
  // Beside the error of four bits, that of a bf16 is nothing.
  roundsScales &= bits == 4 && !formula->sourcesOf(Part::Offset).empty();
  Value quads = tabulateQuads(), words = packPlane(b, quads, 0, lowBits, width),
        high = bits == lowBits ? Value() : packPlane(b, quads, lowBits, bits - lowBits, width);
  auto [scales, blockScales] = packLevels(Part::Scale, width, roundsScales);
  Value zeros = packPart(Part::Zero, width);
  auto [offsets, blockOffsets] = packLevels(Part::Offset, width, roundsScales);
  SmallVector<int64_t> shape(tensorTypeOf(words).getShape());
  shape.back() *= 32 / lowBits;
  int64_t groups = estimateProduct(tree.sizes(b, ArrayRef(depth).take_front(groupRank)));
  return DequantizeOp::create(b, tensorTypeOf(words).clone(shape, b.getF32Type()), words, scales,
                              zeros, offsets, /*sums=*/Value(), high, blockScales, blockOffsets,
                              bits, formula->zeroRange.low - formula->range.low,
                              shape.back() / groups);
}

} // namespace kina

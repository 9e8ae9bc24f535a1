#include "optimize/PackOperands.h"

#include "optimize/Rewriting.h"

namespace kina {

OperandPacker::OperandPacker(const Contraction &contraction)
    : contraction(contraction), generic(contraction.op), b(generic),
      loopSizes(loopSizesOf(generic)), maps(generic.getIndexingMapsArray()),
      element(getElementTypeOrSelf(generic.getType(0))) {}

int64_t OperandPacker::extentOf(ArrayRef<int64_t> loops) const {
  int64_t extent = 1;
  for (int64_t loop : loops) {
    if (!isa<Attribute>(loopSizes[loop]))
      return -1;
    extent *= *getConstantIntValue(loopSizes[loop]);
  }
  return extent;
}

void OperandPacker::sumInMemoryOrder(int side) {
  SmallVector<int64_t> sorted = inMemoryOrder(contraction.reductionLoops, maps[side]);
  SmallVector<AffineExpr> renamed(b.getMultiDimIdentityMap(loopSizes.size()).getResults());
  Sizes oldSizes = loopSizes;
  for (auto [old, loop] : llvm::zip_equal(sorted, contraction.reductionLoops)) {
    renamed[old] = b.getAffineDimExpr(loop);
    loopSizes[loop] = oldSizes[old];
  }
  for (AffineMap &map : maps)
    map = map.replaceDimsAndSymbols(renamed, {}, loopSizes.size(), 0);
}

OperandPacker::Layout OperandPacker::layoutFor(int side, SmallVector<int64_t> loops) {
  Sizes sizes;
  SmallVector<AffineExpr> renamed(loopSizes.size(), b.getAffineConstantExpr(0));
  for (auto [dim, loop] : llvm::enumerate(loops)) {
    sizes.push_back(loopSizes[loop]);
    renamed[loop] = b.getAffineDimExpr(dim);
  }
  AffineMap read = maps[side].replaceDimsAndSymbols(renamed, {}, loops.size(), 0);
  return {std::move(loops), sizes, read};
}

/// An input's loops in the order that the tile reads them.
OperandPacker::Layout OperandPacker::tileLayout(int side, int64_t panelLoop) {
  SmallVector<int64_t> loops(contraction.batchLoops);
  for (int64_t loop : contraction.freeLoops[side])
    if (loop != panelLoop)
      loops.push_back(loop);
  if (llvm::is_contained(contraction.freeLoops[side], panelLoop))
    loops.push_back(panelLoop);
  llvm::append_range(loops, contraction.reductionLoops);
  llvm::erase_if(loops, [&](int64_t loop) { return !maps[side].isFunctionOfDim(loop); });
  return layoutFor(side, loops);
}

static Value repeatCasts(Builder &b, Value last, Value value) {
  if (isa<BlockArgument>(last))
    return value;
  Value operand = repeatCasts(b, last.getDefiningOp()->getOperand(0), value);
  Operation *cast = b.clone(*last.getDefiningOp());
  cast->setOperand(0, operand);
  return cast->getResult(0);
}

/// Repeats on `value` the casts that lead to one side's factor.
Value OperandPacker::widen(int side, Value value) {
  return repeatCasts(b, contraction.factors[side], value);
}

Operand OperandPacker::encode(Value packed, const Layout &layout, int64_t panelLoop, int64_t width,
                              bool isWidened) {
  ArrayRef<int64_t> loops = layout.loops;
  int64_t dim = std::min<int64_t>(llvm::find(loops, panelLoop) - loops.begin(), loops.size() - 1);
  setPanels(packed, dim, width);
  return {packed, b.projection(loopSizes.size(), loops), isWidened};
}

Operand OperandPacker::copy(int side, const Layout &layout, int64_t panelLoop, int64_t width,
                            bool widens) {
  Value packed = b.map(layout.sizes, generic.getInputs()[side], layout.read, [&](ValueRange x) {
    return SmallVector<Value>{widens ? widen(side, x[0]) : x[0]};
  })[0];
  return encode(packed, layout, panelLoop, width, widens);
}

Operand OperandPacker::inPlace(int side) {
  return {generic.getInputs()[side], maps[side], /*isWidened=*/false};
}

Operand OperandPacker::pack(int side, int64_t panelLoop, int64_t width, bool widens) {
  return copy(side, tileLayout(side, panelLoop), panelLoop, width, widens);
}

Operand OperandPacker::packWithInnermost(int side, int64_t loop) {
  SmallVector<int64_t> loops = tileLayout(side, loop).loops;
  llvm::erase(loops, loop);
  loops.push_back(loop);
  return copy(side, layoutFor(side, loops), loop, /*width=*/1, /*widens=*/true);
}

Operand OperandPacker::packRows(int side, int64_t height) {
  ArrayRef<int64_t> rowLoops = contraction.freeLoops[side];
  if (rowLoops.size() == 1)
    return pack(side, rowLoops[0], height, /*widens=*/true);
  auto [order, sizes, read] = tileLayout(side, rowLoops.back());
  Value input = generic.getInputs()[side];
  Value ordered = read.isIdentity() ? input : createCopy(b, sizes, input, read);

  int64_t dim = llvm::find(order, rowLoops.front()) - order.begin();
  SmallVector<AffineExpr> indices(b.projection(loopSizes.size(), order).getResults());
  for (int64_t loop : rowLoops.drop_front())
    indices[dim] = indices[dim] * extentOf(loop) + b.getAffineDimExpr(loop);
  indices.erase(indices.begin() + dim + 1, indices.begin() + dim + rowLoops.size());
  sizes.erase(sizes.begin() + dim + 1, sizes.begin() + dim + rowLoops.size());
  sizes[dim] = b.getIndexAttr(extentOf(rowLoops));

  auto type = RankedTensorType::get(decomposeMixedValues(sizes).first, element);
  Value packed = createCopy(b, sizes, createReshape(b, ordered, type, sizes),
                            b.getMultiDimIdentityMap(sizes.size()));
  setPanels(packed, dim, height);
  return {packed, AffineMap::get(loopSizes.size(), 0, indices, b.getContext()), true};
}

Value OperandPacker::pairUp(int side, Value input, Sizes sizes, AffineMap read, int64_t dim) {
  sizes[dim] = b.getIndexAttr((*getConstantIntValue(sizes[dim]) + 1) / 2);
  AffineExpr pair = b.getAffineDimExpr(dim);
  AffineMap reads[] = {read.replace(pair, pair * 2, sizes.size(), 0),
                       read.replace(pair, pair * 2 + 1, sizes.size(), 0)};
  return b.map(sizes, {input, input}, reads, [&](ValueRange x) {
    Value low = b.make<arith::AndIOp>(widen(side, x[0]), b.integer(element, 0xffff));
    Value high = b.make<arith::ShLIOp>(widen(side, x[1]), b.integer(element, 16));
    return SmallVector<Value>{b.make<arith::OrIOp>(low, high)};
  })[0];
}

Operand OperandPacker::packPairs(int side, int64_t panelLoop, int64_t width) {
  int64_t depthLoop = contraction.reductionLoops.back(), depth = extentOf(depthLoop);
  int64_t depthDim = *maps[side].getResultPosition(b.getAffineDimExpr(depthLoop));
  Value input = generic.getInputs()[side];
  if (depth % 2 != 0) {
    Sizes padded = b.sizes(input);
    padded[depthDim] = b.addSizes(padded[depthDim], b.getIndexAttr(1));
    Value zero = b.integer(getElementTypeOrSelf(input), 0);
    Value zeros = b.map(padded, {}, {}, [&](ValueRange) { return SmallVector<Value>{zero}; })[0];
    input = b.insertSlice(input, zeros, Sizes(padded.size(), b.getIndexAttr(0)));
  }
  if (!maps[side].isProjectedPermutation()) {
    // Windows overlap, so they are still read in place.
    Sizes sizes = sizesOf(generic.getInputs()[side]);
    sizes[depthDim] = b.getIndexAttr(depth);
    Value packed = pairUp(side, input, sizes, b.getMultiDimIdentityMap(rankOf(input)), depthDim);
    setPanels(packed, rankOf(packed) - 1, 1);
    return {packed, maps[side], /*isWidened=*/true};
  }
  Layout layout = tileLayout(side, panelLoop);
  return encode(pairUp(side, input, layout.sizes, layout.read, std::ssize(layout.loops) - 1),
                layout, panelLoop, width, /*isWidened=*/true);
}

void OperandPacker::replace(int firstSide, const Operand &first, const Operand &second) {
  auto step = [&](ValueRange x) -> SmallVector<Value> {
    Value left = first.isWidened ? x[0] : widen(firstSide, x[0]);
    Value right = second.isWidened ? x[1] : widen(1 - firstSide, x[1]);
    Value product = b.multiply(left, right);
    // On i1, `b.add` would give `or`, where the contraction's sum wraps.
    return {element.isInteger(1) ? b.make<arith::AddIOp>(x[2], product) : b.add(x[2], product)};
  };
  replaceOp(generic, b.accumulate({first.value, second.value}, generic.getOutputs(),
                                  {first.map, second.map, maps[2]}, step));
}

void OperandPacker::replaceWithPairs(const Operand &first, const Operand &second) {
  auto step = [&](ValueRange x) -> SmallVector<Value> {
    Value half = b.integer(element, 16);
    auto high = [&](Value pair) { return b.make<arith::ShRSIOp>(pair, half); };
    auto low = [&](Value pair) { return high(b.make<arith::ShLIOp>(pair, half)); };
    Value halves[] = {low(x[0]), low(x[1]), high(x[0]), high(x[1])};
    Value lows = b.multiply(halves[0], halves[1]);
    return {b.add(x[2], b.add(lows, b.multiply(halves[2], halves[3])))};
  };
  Value result = b.accumulate({first.value, second.value}, generic.getOutputs(),
                              {first.map, second.map, maps[2]}, step)[0];
  result.getDefiningOp()->setAttr(kPairedAttr, b.getUnitAttr());
  replaceOp(generic, result);
}

bool fitsInI16(Value scalar) {
  // Scalars, and tensors of which every element must fit.
  llvm::SetVector<Value> pending;
  pending.insert(scalar);
  for (size_t next = 0; next < pending.size(); ++next) {
    Value value = pending[next];
    Operation *op = value.getDefiningOp();
    auto generic = dyn_cast<linalg::GenericOp>(op ? op : value.getParentBlock()->getParentOp());
    if (generic && !op) {
      OpOperand *operand = generic.getMatchingOpOperand(cast<BlockArgument>(value));
      if (generic.isDpsInit(operand))
        return false;
      pending.insert(operand->get());
    } else if (generic && !isReduction(generic)) {
      pending.insert(
          generic.getBody()->getTerminator()->getOperand(cast<OpResult>(value).getResultNumber()));
    } else if (isa_and_nonnull<tensor::InsertSliceOp>(op)) {
      pending.insert_range(op->getOperands().take_front(2));
    } else if (isa_and_nonnull<ReshapeOp, tensor::ExtractSliceOp>(op)) {
      pending.insert(op->getOperand(0));
    } else if (isa_and_nonnull<arith::ExtSIOp, arith::ExtUIOp>(op)) {
      if (op->getOperand(0).getType().getIntOrFloatBitWidth() > (isa<arith::ExtSIOp>(op) ? 16 : 15))
        return false;
    } else if (!isa_and_nonnull<tensor::EmptyOp>(op) &&
               !llvm::isInt<16>(getConstantIntValue(value).value_or(INT64_MAX))) {
      return false;
    }
  }
  return true;
}

} // namespace kina

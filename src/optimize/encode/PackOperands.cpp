#include "optimize/encode/PackOperands.h"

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

Value repeatCasts(Builder &b, Value last, Value value) {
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

ContractionInput OperandPacker::encode(Value packed, const Layout &layout, int64_t panelLoop,
                                       int64_t width, bool isWidened) {
  ArrayRef<int64_t> loops = layout.loops;
  int64_t dim = std::min<int64_t>(llvm::find(loops, panelLoop) - loops.begin(), loops.size() - 1);
  setPanels(packed, dim, width);
  return {packed, b.projection(loopSizes.size(), loops), isWidened};
}

ContractionInput OperandPacker::copy(int side, const Layout &layout, int64_t panelLoop,
                                     int64_t width, bool widens) {
  Value packed = b.map(layout.sizes, generic.getInputs()[side], layout.read, [&](ValueRange x) {
    return SmallVector<Value>{widens ? widen(side, x[0]) : x[0]};
  })[0];
  return encode(packed, layout, panelLoop, width, widens);
}

ContractionInput OperandPacker::inPlace(int side) {
  return {generic.getInputs()[side], maps[side], /*isWidened=*/false};
}

ContractionInput OperandPacker::pack(int side, int64_t panelLoop, int64_t width, bool widens) {
  return copy(side, tileLayout(side, panelLoop), panelLoop, width, widens);
}

ContractionInput OperandPacker::packWithInnermost(int side, int64_t loop) {
  SmallVector<int64_t> loops = tileLayout(side, loop).loops;
  llvm::erase(loops, loop);
  loops.push_back(loop);
  return copy(side, layoutFor(side, loops), loop, /*width=*/1, /*widens=*/true);
}

ContractionInput OperandPacker::packRows(int side, int64_t height) {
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

void OperandPacker::replace(int firstSide, const ContractionInput &first,
                            const ContractionInput &second) {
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

} // namespace kina

// Generic and named linalg ops.
#include "core/Legality.h"
#include "import/linalg/Families.h"

namespace kina::upstream {

using arith::CmpIPredicate;

/// The least and greatest values of a linear expression over loops that are not empty.
static std::pair<OpFoldResult, OpFoldResult> rangeOf(Builder &b, AffineExpr expr,
                                                     ArrayRef<OpFoldResult> loopSizes) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return {b.getIndexAttr(0), b.subtractSizes(loopSizes[dim.getPosition()], b.getIndexAttr(1))};
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return {b.getIndexAttr(constant.getValue()), b.getIndexAttr(constant.getValue())};
  auto binary = cast<AffineBinaryOpExpr>(expr);
  auto [leftLow, leftHigh] = rangeOf(b, binary.getLHS(), loopSizes);
  auto [rightLow, rightHigh] = rangeOf(b, binary.getRHS(), loopSizes);
  if (expr.getKind() == AffineExprKind::Add)
    return {b.addSizes(leftLow, rightLow), b.addSizes(leftHigh, rightHigh)};
  if (getConstantIntValue(rightLow) < 0)
    std::swap(leftLow, leftHigh);
  return {b.multiplySizes(leftLow, rightLow), b.multiplySizes(leftHigh, rightLow)};
}

/// Checks each operand's sizes against the loops', which it gives.
static FailureOr<Sizes> checkSizes(Importer &importer, linalg::LinalgOp op) {
  Builder &b = importer.b;
  SmallVector<std::pair<AffineExpr, OpFoldResult>> accesses;
  for (auto [operand, map] : llvm::zip_equal(op->getOperands(), op.getIndexingMapsArray()))
    for (auto [dim, expr] : llvm::enumerate(map.getResults()))
      accesses.emplace_back(expr, importer.sizes.size(valueOf(importer, operand), dim));
  Sizes loopSizes(op.getNumLoops());
  for (auto [expr, size] : accesses) {
    auto dim = dyn_cast<AffineDimExpr>(expr);
    if (!dim)
      continue;
    OpFoldResult &loopSize = loopSizes[dim.getPosition()];
    if (loopSize)
      KINA_TRY(importer.sizes.requireEqual(loopSize, size, "its operands' sizes must agree"));
    loopSize = !loopSize || isa<Attribute>(size) ? size : loopSize;
  }
  for (auto [expr, size] : accesses) {
    if (isa<AffineDimExpr>(expr))
      continue;
    auto [low, high] = rangeOf(b, expr, loopSizes);
    Value startsInside = compare(b, CmpIPredicate::sge, low, b.getIndexAttr(0));
    Value fits = b.multiply(startsInside, compare(b, CmpIPredicate::slt, high, size));
    KINA_TRY(importer.sizes.require(b.add(isEmpty(b, loopSizes), fits),
                                    "must index within its operands"));
  }
  return loopSizes;
}

/// Gives an op the general form, in which its body and maps may change.
static linalg::GenericOp generalize(Builder &b, linalg::LinalgOp &op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(*op))
    return generic;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(op);
  auto generic =
      linalg::GenericOp::create(b, op->getResultTypes(), op.getDpsInputs(), op.getDpsInits(),
                                op.getIndexingMapsArray(), op.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  for (Value operand : op->getOperands().drop_front(generic.getBody()->getNumArguments()))
    generic.getBody()->addArgument(getElementTypeOrSelf(operand), b.getLoc());
  std::exchange(op, generic)->erase();
  return generic;
}

static void replaceInit(linalg::LinalgOp op, unsigned result, Value init) {
  op.setDpsInitOperand(result, init);
  op->getResult(result).setType(init.getType());
}

/// The sum or product by which a result accumulates a narrow float, if it does.
static Operation *findNarrowAccumulation(linalg::LinalgOp op, unsigned result) {
  if (op.getNumReductionLoops() == 0)
    return nullptr;
  Value accumulator = op.getRegionOutputArgs()[result];
  Operation *combine = op.getBlock()->getTerminator()->getOperand(result).getDefiningOp();
  bool matches = accumulatorType(accumulator.getType()) != accumulator.getType() &&
                 isa_and_nonnull<arith::AddFOp, arith::MulFOp>(combine) && combine->hasOneUse() &&
                 accumulator.hasOneUse() && *accumulator.user_begin() == combine;
  return matches ? combine : nullptr;
}

static void widenAccumulation(Builder &b, linalg::GenericOp op, unsigned result,
                              Operation *combine) {
  Type wide = b.getF32Type();
  b.setInsertionPoint(op);
  replaceInit(op, result, convertElements(b, op.getDpsInits()[result], wide));
  b.setInsertionPoint(combine);
  BlockArgument accumulator = op.getRegionOutputArgs()[result];
  OpOperand &term = combine->getOpOperand(combine->getOperand(0) == accumulator);
  auto product = term.get().getDefiningOp<arith::MulFOp>();
  if (product && isa<arith::AddFOp>(combine)) {
    Value left = convert(b, product.getLhs(), wide);
    term.set(b.multiply(left, convert(b, product.getRhs(), wide)));
  } else {
    term.set(convert(b, term.get(), wide));
  }
  accumulator.setType(wide);
  combine->getResult(0).setType(wide);
}

/// A reduction that keeps its dimensions writes them at the constant 0. Core IR leaves them out.
static void dropUnitOutputs(Builder &b, linalg::GenericOp op, unsigned result) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  AffineMap &map = maps[op.getNumDpsInputs() + result];
  Value init = op.getDpsInits()[result];
  b.setInsertionPoint(op);
  Sizes sizes = b.sizes(init);
  for (int64_t dim = map.getNumResults(); dim-- > 0;) {
    if (map.getResult(dim) != 0 || !isOneInteger(sizes[dim]))
      continue;
    map = map.dropResult(dim);
    sizes.erase(sizes.begin() + dim);
  }
  replaceInit(op, result, b.reshape(init, sizes));
  op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
}

/// Whether a start of zero would show in the result, as it does in a maximum of negative numbers.
static bool needsOwnStart(BlockArgument accumulator) {
  return llvm::any_of(
      accumulator.getUsers(),
      llvm::IsaPred<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp, arith::MinimumFOp,
                    arith::MinNumFOp, arith::MinSIOp, arith::MinUIOp, arith::MulFOp, arith::MulIOp,
                    complex::MulOp, arith::AndIOp, arith::CmpFOp, arith::CmpIOp>);
}

static LogicalResult zeroUndefinedInits(Importer &importer, linalg::LinalgOp source,
                                        linalg::LinalgOp op) {
  Builder &b = importer.b;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(op);
  for (auto [i, init] : llvm::enumerate(source.getDpsInitsMutable())) {
    if (!init.get().getDefiningOp<tensor::EmptyOp>() || !source.payloadUsesValueFromOperand(&init))
      continue;
    if (needsOwnStart(source.getMatchingBlockArgument(&init)))
      return source->emitOpError("starts from tensor.empty, whose elements are undefined; give it "
                                 "a first value with linalg.fill");
    emitWarning(source.getLoc()) << "'" << source->getName()
                                 << "' accumulates into tensor.empty, so it counts from zero";
    Value empty = op.getDpsInits()[i];
    Value zeros = b.zeros(importer.sizes.sizes(empty), getElementTypeOrSelf(empty));
    op.setDpsInitOperand(i, b.castShape(zeros, empty.getType()));
  }
  return success();
}

static bool hasSameOps(Block &first, Block &second) {
  return llvm::equal(first, second,
                     [](Operation &l, Operation &r) { return l.getName() == r.getName(); });
}

LogicalResult lowerStructured(Importer &importer, linalg::LinalgOp source) {
  Builder &b = importer.b;
  KINA_TRY(checkLinearMaps(source));
  FailureOr<Sizes> loopSizes = checkSizes(importer, source);
  KINA_TRY(loopSizes);
  KINA_TRY(requireReadable(importer, source, *loopSizes));
  FailureOr<Operation *> copy = importer.clone(source);
  KINA_TRY(copy);
  auto op = cast<linalg::LinalgOp>(*copy);
  KINA_TRY(zeroUndefinedInits(importer, source, op));
  // A named op stands for its usual body, and guards make it another.
  if (!hasSameOps(*source.getBlock(), *op.getBlock()))
    generalize(b, op);

  Values inits(op.getDpsInits());
  OpBuilder::InsertPoint after = b.saveInsertionPoint();
  for (unsigned i = 0; i < inits.size(); ++i) {
    if (!op.getIndexingMapMatchingResult(op->getResult(i)).isProjectedPermutation())
      dropUnitOutputs(b, generalize(b, op), i);
    if (Operation *combine = findNarrowAccumulation(op, i))
      widenAccumulation(b, generalize(b, op), i, combine);
    b.restoreInsertionPoint(after);
  }
  Values results;
  for (auto [result, init] : llvm::zip_equal(op->getResults(), inits)) {
    Value narrow = convertElements(b, result, getElementTypeOrSelf(init));
    results.push_back(rankOf(init) == rankOf(narrow) ? narrow : b.reshape(narrow, b.sizes(init)));
  }
  return importer.bindResults(source, results);
}

} // namespace kina::upstream

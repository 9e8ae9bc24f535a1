#include "import/common/Constants.h"
#include "import/linalg/Families.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"

namespace kina::upstream {

using arith::CmpIPredicate;

/// Divides, and rounds towards plus infinity (`direction` 1) or minus infinity (-1).
static Value divideRounding(Builder &b, Value left, Value right, Sign sign, int direction) {
  Type type = left.getType();
  Value zero = b.integer(type, 0), rest = guardedRemainder(b, left, right, sign);
  Value adjusts = b.make<arith::CmpIOp>(CmpIPredicate::ne, rest, zero);
  if (sign == Sign::Signed) {
    CmpIPredicate towards = direction > 0 ? CmpIPredicate::sge : CmpIPredicate::slt;
    Value signs = b.make<arith::XOrIOp>(rest, right);
    adjusts = b.make<arith::AndIOp>(adjusts, b.make<arith::CmpIOp>(towards, signs, zero));
  }
  Value quotient = guardedDivide(b, left, right, sign);
  return b.add(quotient, b.make<arith::SelectOp>(adjusts, b.integer(type, direction), zero));
}

/// Null if the op is defined for all operands.
static Value buildGuarded(Builder &b, Operation *op, ValueRange x, Type type) {
  using enum Sign;
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::DivSIOp) { return guardedDivide(b, x[0], x[1], Signed); })
      .Case([&](arith::DivUIOp) { return guardedDivide(b, x[0], x[1], Unsigned); })
      .Case([&](arith::RemSIOp) { return guardedRemainder(b, x[0], x[1], Signed); })
      .Case([&](arith::RemUIOp) { return guardedRemainder(b, x[0], x[1], Unsigned); })
      .Case([&](arith::CeilDivSIOp) { return divideRounding(b, x[0], x[1], Signed, 1); })
      .Case([&](arith::CeilDivUIOp) { return divideRounding(b, x[0], x[1], Unsigned, 1); })
      .Case([&](arith::FloorDivSIOp) { return divideRounding(b, x[0], x[1], Signed, -1); })
      .Case([&](arith::ShLIOp) { return guardedShiftLeft(b, x[0], x[1]); })
      .Case([&](arith::ShRSIOp) { return guardedShiftRight(b, x[0], x[1], Signed); })
      .Case([&](arith::ShRUIOp) { return guardedShiftRight(b, x[0], x[1], Unsigned); })
      .Case([&](arith::FPToSIOp) { return guardedFloatToInteger(b, x[0], type, Signed); })
      .Case([&](arith::FPToUIOp) { return guardedFloatToInteger(b, x[0], type, Unsigned); })
      .Default(Value());
}

/// What `op` does to one element.
static Values buildScalar(Builder &b, Operation *op, ValueRange operands) {
  auto types = llvm::map_to_vector(op->getResultTypes(),
                                   [](Type type) { return signless(getElementTypeOrSelf(type)); });
  if (Value guarded = buildGuarded(b, op, operands, types[0]))
    return {guarded};
  // These flags promise things of the operands, and make the result undefined where that is false.
  NamedAttrList attributes(op->getAttrDictionary());
  attributes.erase("fastmath");
  attributes.erase("overflowFlags");
  return b.create(b.getLoc(), op->getName().getIdentifier(), operands, types, attributes)
      ->getResults();
}

static LogicalResult lowerOnTensors(Importer &importer, Operation *op) {
  Builder &b = importer.b;
  Values operands = importer.lookup(op->getOperands());
  // Only the condition of a select can be a scalar.
  MutableArrayRef<Value> tensors = MutableArrayRef(operands).drop_front(!isTensor(operands[0]));
  KINA_TRY(importer.sizes.unify(tensors, "its operands must have the same shape"));
  Sizes sizes = importer.sizes.sizes(tensors[0]);
  if (!isTensor(operands[0]))
    operands[0] = b.fill(sizes, operands[0]);
  SmallVector<AffineMap> maps(operands.size(), b.getMultiDimIdentityMap(sizes.size()));
  return importer.bindResults(
      op, b.map(sizes, operands, maps, [&](ValueRange x) { return buildScalar(b, op, x); }));
}

LogicalResult lowerArithmetic(Importer &importer, Operation *op) {
  bool givesTensors = llvm::any_of(op->getResults(), isTensor);
  if (auto constant = dyn_cast<arith::ConstantOp>(op); constant && givesTensors) {
    FailureOr<Value> value = buildConstant(importer.b, constant.getValue(), op);
    KINA_TRY(value);
    return importer.bind(op->getResults(), *value);
  }
  if (givesTensors)
    return lowerOnTensors(importer, op);
  return importer.bindResults(op, buildScalar(importer.b, op, importer.lookup(op->getOperands())));
}

/// `operands` are the dimensions, then the symbols.
static Value evaluate(Builder &b, AffineExpr expr, ValueRange operands, unsigned dimCount) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return b.index(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return operands[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return operands[dimCount + symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Value left = evaluate(b, binary.getLHS(), operands, dimCount);
  Value right = evaluate(b, binary.getRHS(), operands, dimCount);
  if (expr.getKind() == AffineExprKind::Add)
    return b.add(left, right);
  if (expr.getKind() == AffineExprKind::Mul)
    return b.multiply(left, right);
  int direction = expr.getKind() == AffineExprKind::CeilDiv ? 1 : -1;
  Value quotient = divideRounding(b, left, right, Sign::Signed, direction);
  if (expr.getKind() == AffineExprKind::Mod)
    return b.make<arith::SubIOp>(left, b.multiply(quotient, right));
  return quotient;
}

LogicalResult lowerAffine(Importer &importer, Operation *op) {
  Builder &b = importer.b;
  if (!isa<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(op))
    return op->emitOpError("is not supported");
  AffineMap map = op->getAttrOfType<AffineMapAttr>("map").getValue();
  Value result;
  for (AffineExpr expr : map.getResults()) {
    Value value = evaluate(b, expr, importer.lookup(op->getOperands()), map.getNumDims());
    if (result)
      value = isa<affine::AffineMinOp>(op) ? b.make<arith::MinSIOp>(result, value)
                                           : b.make<arith::MaxSIOp>(result, value);
    result = value;
  }
  return importer.bind(op->getResults(), result);
}

} // namespace kina::upstream

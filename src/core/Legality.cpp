#include "core/Legality.h"

#include "core/OpChecks.h"
#include "core/ShapeLimits.h"
#include "support/Signature.h"

namespace kina {

bool isCoreType(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type)) {
    if (tensor.getEncoding())
      return false;
    type = tensor.getElementType();
  }
  auto integer = dyn_cast<IntegerType>(type);
  return (!integer || integer.isSignless()) && elementTypeOf(type, /*isUnsigned=*/false);
}

bool hasScalarBody(Operation *op) {
  return isa<linalg::LinalgOp, tensor::PadOp, ReduceWindowOp, SelectAndScatterOp, ScatterOp, SortOp,
             ScanOp>(op);
}

static bool usesTensors(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
         llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
}

static bool isArithmetic(Operation *op) {
  return isa_and_nonnull<arith::ArithDialect, math::MathDialect, complex::ComplexDialect>(
             op->getDialect()) &&
         !isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op);
}

static bool isCoreOp(Operation *op) {
  if (isArithmetic(op))
    return isa<arith::ConstantOp>(op) || !usesTensors(op);
  if (isa_and_nonnull<KinaDialect>(op->getDialect()))
    return !isa<ReshapeOp, CallRuntimeOp>(op);
  return isa<func::FuncOp, func::CallOp, func::ReturnOp, scf::ForOp, scf::WhileOp, scf::IfOp,
             scf::ConditionOp, scf::YieldOp, linalg::LinalgOp, linalg::IndexOp, linalg::YieldOp,
             tensor::EmptyOp, tensor::DimOp, tensor::ExtractOp, tensor::InsertOp,
             tensor::FromElementsOp, tensor::ExtractSliceOp, tensor::InsertSliceOp,
             tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp, tensor::CastOp,
             tensor::PadOp, tensor::YieldOp, tensor::ConcatOp>(op);
}

static bool isLinear(AffineExpr expr) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return !isa<AffineSymbolExpr>(expr);
  if (expr.getKind() == AffineExprKind::Mul)
    return isLinear(binary.getLHS()) && isa<AffineConstantExpr>(binary.getRHS());
  return expr.getKind() == AffineExprKind::Add && isLinear(binary.getLHS()) &&
         isLinear(binary.getRHS());
}

LogicalResult checkLinearMaps(linalg::LinalgOp op) {
  for (AffineMap map : op.getIndexingMapsArray())
    if (!llvm::all_of(map.getResults(), isLinear))
      return op->emitOpError() << "has the indexing map " << AffineMapAttr::get(map)
                               << ", but only linear maps are supported";
  return success();
}

static LogicalResult checkMaps(linalg::LinalgOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (AffineMap map : llvm::drop_begin(maps, op.getNumDpsInputs()))
    if (!map.isProjectedPermutation())
      return op->emitOpError() << "writes through " << AffineMapAttr::get(map)
                               << ", but only projected permutations are supported";
  return checkLinearMaps(op);
}

static LogicalResult checkForm(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return checkMaps(structured);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    if (!isa<IntegerAttr, FloatAttr, DenseIntOrFPElementsAttr>(constant.getValue()))
      return op->emitOpError("must have a dense value");
  if (auto pad = dyn_cast<tensor::PadOp>(op); pad && !pad.getConstantPaddingValue())
    return op->emitOpError("must pad with one value");
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op)) {
    Value shape = reshape.getShape();
    if (!isa_and_nonnull<tensor::FromElementsOp, arith::ConstantOp, tensor::EmptyOp>(
            shape.getDefiningOp()))
      return op->emitOpError("must take its shape from tensor.from_elements or a constant");
  }
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op))
    if (narrowing.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
        arith::RoundingMode::to_nearest_even)
      return op->emitOpError("can only round to nearest, with ties to even");
  return checkKinaOp(op);
}

static bool isAllowedInScalarBody(Operation *op) {
  return isa<tensor::ExtractOp, linalg::IndexOp>(op) || op->hasTrait<OpTrait::IsTerminator>() ||
         (isArithmetic(op) && !usesTensors(op));
}

static LogicalResult checkOp(Operation *op) {
  if (!isCoreOp(op))
    return op->emitOpError("is not supported");
  for (TypeRange types : {TypeRange(op->getOperandTypes()), TypeRange(op->getResultTypes())})
    for (Type type : types)
      if (!isCoreType(type))
        return op->emitOpError() << "uses the type " << type << ", which is not supported";
  for (Type type : op->getResultTypes())
    if (failed(checkShapeLimits(type, op)))
      return failure();
  Operation *parent = op->getParentOp();
  if (hasScalarBody(parent) && !isAllowedInScalarBody(op))
    return op->emitOpError() << "is not supported in the body of '" << parent->getName() << "'";
  return checkForm(op);
}

LogicalResult checkCoreIR(ModuleOp module) {
  auto visit = [](Operation *op) { return WalkResult(checkOp(op)); };
  return failure(module.getBody()->walk<WalkOrder::PreOrder>(visit).wasInterrupted());
}

namespace {

struct CheckCore : PassWrapper<CheckCore, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckCore)

  StringRef getArgument() const override { return "kina-check-core"; }
  StringRef getDescription() const override { return "Fails unless the module is legal core IR"; }
  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (failed(checkCoreIR(getOperation())))
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass> createCheckCorePass() { return std::make_unique<CheckCore>(); }

} // namespace kina

#include "import/linalg/Lower.h"

#include "import/linalg/Families.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

namespace kina {
namespace upstream {

LogicalResult copyOp(Importer &importer, Operation *op) {
  FailureOr<Operation *> copy = importer.clone(op);
  KINA_TRY(copy);
  return importer.bind(op->getResults(), (*copy)->getResults());
}

Sizes sizesOf(const Importer &importer, ArrayRef<OpFoldResult> sources) {
  return llvm::map_to_vector<4>(sources, [&](OpFoldResult source) {
    return isa<Value>(source) ? foldSize(valueOf(importer, cast<Value>(source))) : source;
  });
}

Value compare(Builder &b, arith::CmpIPredicate predicate, OpFoldResult left, OpFoldResult right) {
  Value first = b.index(left);
  return b.make<arith::CmpIOp>(predicate, first, b.index(right));
}

Value isEmpty(Builder &b, ArrayRef<OpFoldResult> sizes) {
  Value result = b.integer(b.getI1Type(), 0);
  for (OpFoldResult size : sizes)
    result = b.add(compare(b, arith::CmpIPredicate::eq, size, b.getIndexAttr(0)), result);
  return result;
}

} // namespace upstream

LogicalResult lowerUpstreamOp(Importer &importer, Operation *op) {
  using namespace upstream;
  StringRef dialect = op->getName().getDialectNamespace();
  if (dialect == "arith" || dialect == "math" || dialect == "complex")
    return lowerArithmetic(importer, op);
  if (dialect == "affine")
    return lowerAffine(importer, op);
  if (dialect == "func" || dialect == "scf")
    return lowerControlFlow(importer, op);
  if (dialect == "tensor")
    return lowerTensorOp(importer, op);
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](linalg::LinalgOp structured) { return lowerStructured(importer, structured); })
      .Case([&](linalg::SoftmaxOp softmax) { return lowerSoftmax(importer, softmax); })
      .Case([&](linalg::PackOp pack) { return lowerPack(importer, pack); })
      .Case([&](linalg::UnPackOp unpack) { return lowerUnpack(importer, unpack); })
      .Case([&](cf::AssertOp check) {
        AssertOp::create(importer.b, valueOf(importer, check.getArg()), check.getMsg(), {});
        return success();
      })
      .Case([&](ub::PoisonOp) {
        auto any = [&](Type type) { return placeholder(importer.b, type); };
        return importer.bindResults(op,
                                    Values(llvm::map_range(coreTypes(op->getResultTypes()), any)));
      })
      .Case([&](UnrealizedConversionCastOp) {
        return importer.bindResults(op, importer.lookup(op->getOperands()));
      })
      .Default([&](Operation *) { return copyOp(importer, op); });
}

} // namespace kina

#include "import/tosa/Upstream.h"

#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/IR/Verifier.h"

namespace kina {

OwningOpRef<func::FuncOp> lowerThroughUpstream(Operation *op, TypeRange operands, Type result) {
  MLIRContext *context = op->getContext();
  OpBuilder b(context);
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(op->getLoc(), "lowered", b.getFunctionType(operands, result));
  b.setInsertionPointToEnd(function->addEntryBlock());
  Operation *copy = b.clone(*op);
  copy->setOperands(function->getArguments());
  copy->getResult(0).setType(result);
  func::ReturnOp::create(b, op->getLoc(), copy->getResults());

  TypeConverter converter;
  tosa::populateTosaTypeConversion(converter);
  RewritePatternSet patterns(context);
  tosa::populateTosaToLinalgConversionPatterns(converter, &patterns);
  ConversionTarget target(*context);
  target.addLegalDialect<arith::ArithDialect, linalg::LinalgDialect, math::MathDialect,
                         tensor::TensorDialect>();
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  if (failed(applyPartialConversion(*function, target, std::move(patterns), config)) ||
      function->getOps<linalg::GenericOp>().empty())
    return nullptr;
  // For some types that it should refuse, upstream makes invalid IR.
  ScopedDiagnosticHandler silence(context, [](Diagnostic &) { return success(); });
  if (failed(verify(*function)))
    return nullptr;
  return function;
}

std::unique_ptr<Pass> createMakeBroadcastablePass() {
  return tosa::createTosaMakeBroadcastablePass();
}

void registerUpstreamTosaPasses() { tosa::registerTosaPasses(); }

} // namespace kina

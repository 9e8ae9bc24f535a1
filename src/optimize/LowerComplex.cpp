#include "optimize/Rewriting.h"
#include "optimize/Steps.h"

#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Transforms/DialectConversion.h"

namespace kina {

/// The textbook product. Upstream's recovers infinities from NaNs, at ten times the cost; XLA does
/// not either.
static void lowerProduct(complex::MulOp product) {
  Builder b(product);
  auto parts = [&](Value z) {
    Value real = complex::ReOp::create(b, z);
    return std::pair<Value, Value>(real, complex::ImOp::create(b, z));
  };
  auto [leftReal, leftImaginary] = parts(product.getLhs());
  auto [rightReal, rightImaginary] = parts(product.getRhs());
  Value reals = b.multiply(leftReal, rightReal);
  Value real = arith::SubFOp::create(b, reals, b.multiply(leftImaginary, rightImaginary));
  Value cross = b.multiply(leftReal, rightImaginary);
  Value imaginary = b.add(cross, b.multiply(leftImaginary, rightReal));
  replaceOp(product, complex::CreateOp::create(b, product.getType(), real, imaginary).getResult());
}

LogicalResult lowerComplex(ModuleOp module) {
  for (complex::MulOp product : collectOps<complex::MulOp>(module))
    lowerProduct(product);

  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa_and_nonnull<complex::ComplexDialect>(op->getDialect()))
      ops.push_back(op);
  });
  if (ops.empty())
    return success();
  MLIRContext *context = module.getContext();
  ConversionTarget target(*context);
  target.addLegalDialect<arith::ArithDialect, math::MathDialect>();
  target.addIllegalDialect<complex::ComplexDialect>();
  target.addLegalOp<complex::CreateOp, complex::ReOp, complex::ImOp, complex::ConstantOp,
                    complex::BitcastOp>();
  RewritePatternSet patterns(context);
  populateComplexToStandardConversionPatterns(patterns);
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyPartialConversion(ops, target, std::move(patterns), config);
}

} // namespace kina

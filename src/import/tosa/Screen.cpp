#include "import/tosa/Screen.h"

#include "import/common/Constants.h"
#include "import/tosa/Dialect.h"
#include "import/tosa/TosaBuilder.h"
#include "support/Limits.h"

namespace kina {

/// Upstream reads zero points and shifts, and cannot read a resource.
static LogicalResult inlineSingleValue(Operation *constant) {
  auto resource = constant->getAttrOfType<DenseResourceElementsAttr>("values");
  auto isOne = [](int64_t size) { return size == 1; };
  if (!resource || !resource.getType().hasRank() ||
      !llvm::all_of(resource.getType().getShape(), isOne))
    return success();
  FailureOr<DenseElementsAttr> dense = readDense(resource, constant);
  if (failed(dense))
    return failure();
  constant->setAttr("values",
                    DenseElementsAttr::getFromRawBuffer(resource.getType(), dense->getRawData()));
  return success();
}

/// Upstream divides by the product of the sizes.
static LogicalResult checkReshape(Operation *reshape) {
  if (reshape->getNumOperands() != 2)
    return success();
  double count = 1;
  for (int64_t size : constantIntegers(reshape->getOperand(1)).value_or(SmallVector<int64_t>())) {
    if (size == 0 || size < -1)
      return reshape->emitOpError() << "has the size " << size << ", but sizes are positive, or -1";
    count *= std::max<int64_t>(size, 1);
  }
  return count > limits::kMostElements ? reshape->emitOpError("has too many elements") : success();
}

LogicalResult screenTosaOp(Operation *op) {
  for (Type type : op->getResultTypes())
    if (auto shape = dyn_cast<tosa::shapeType>(type); shape && shape.getRank() > kLongestTosaShape)
      return op->emitOpError() << "has a shape of more than " << kLongestTosaShape << " sizes";
  StringRef name = op->getName().stripDialect();
  if (name == "const")
    return inlineSingleValue(op);
  return name == "reshape" ? checkReshape(op) : success();
}

} // namespace kina

#include "import/tosa/Types.h"

#include "import/tosa/Dialect.h"
#include "import/tosa/Lower.h"
#include "import/tosa/Screen.h"

#include "mlir/Dialect/Quant/IR/QuantTypes.h"

namespace kina {

Type storageType(Type element) {
  auto quantized = dyn_cast<quant::QuantizedType>(element);
  if (!quantized)
    return element;
  return IntegerType::get(element.getContext(), quantized.getStorageTypeIntegralWidth(),
                          quantized.isSigned() ? IntegerType::Signless : IntegerType::Unsigned);
}

static Type replaceType(Type type) {
  MLIRContext *context = type.getContext();
  if (auto shape = dyn_cast<tosa::shapeType>(type); shape && shape.getRank() <= kLongestTosaShape)
    return TupleType::get(context, SmallVector<Type>(shape.getRank(), IndexType::get(context)));
  if (auto function = dyn_cast<FunctionType>(type))
    return function.clone(llvm::map_to_vector(function.getInputs(), replaceType),
                          llvm::map_to_vector(function.getResults(), replaceType));
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return tensor.clone(replaceType(tensor.getElementType()));
  return type.isSignlessInteger(48) ? IntegerType::get(context, 64) : storageType(type);
}

void replaceTosaTypes(ModuleOp module) {
  auto findTosa = [](Operation *op) {
    return isTosaOp(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  if (!module.getContext()->getLoadedDialect<tosa::TosaDialect>() ||
      !module.walk(findTosa).wasInterrupted())
    return;
  module.walk([](Operation *op) {
    if (auto function = dyn_cast<func::FuncOp>(op))
      function.setType(replaceType(function.getFunctionType()));
    // Other ops keep their types, and so are refused if they use these.
    if (!isTosaOp(op) && !isa<func::FuncOp, func::CallOp>(op))
      return;
    for (Value result : op->getResults())
      result.setType(replaceType(result.getType()));
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (Value argument : block.getArguments())
          argument.setType(replaceType(argument.getType()));
  });
}

} // namespace kina

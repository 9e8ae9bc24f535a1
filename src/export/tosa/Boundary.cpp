#include "export/tosa/Boundary.h"

#include "core/Guards.h"
#include "import/torch/Dialect.h"

namespace kina::to_tosa {

RankedTensorType builtinType(Type type) {
  auto tensor = dyn_cast<torch::TensorType>(type);
  if (!tensor || !tensor.isValue() || !tensor.builtin())
    return nullptr;
  return cast<RankedTensorType>(signless(tensor.builtin()));
}

std::string whyNotTosa(RankedTensorType type) {
  if (!type.hasStaticShape())
    return "its sizes must be static";
  if (llvm::is_contained(type.getShape(), 0))
    return "it has no tensors without elements";
  double count = 1;
  for (int64_t size : type.getShape())
    count *= size;
  if (count > 0x1p40)
    return "a tensor has too many elements";
  Type element = type.getElementType();
  if (element.isF32() || element.isF16() || element.isBF16() ||
      (element.isInteger() &&
       llvm::is_contained({1U, 8U, 16U, 32U, 64U}, element.getIntOrFloatBitWidth())))
    return "";
  std::string reason = "it has no tensors of ";
  llvm::raw_string_ostream(reason) << element;
  return reason;
}

Value castSource(Value value) {
  Operation *op = torch::definedBy(value, "torch_c.from_builtin_tensor");
  return op && op->getNumOperands() == 1 && isTensor(op->getOperand(0)) ? op->getOperand(0)
                                                                        : nullptr;
}

Value toBuiltin(OpBuilder &b, Value value) {
  if (Value source = castSource(value))
    return source;
  return torch::createOp(b, value.getLoc(), "torch_c.to_builtin_tensor", value,
                         builtinType(value.getType()))
      ->getResult(0);
}

Value fromBuiltin(OpBuilder &b, Value tensor, Type type) {
  return torch::createOp(b, tensor.getLoc(), "torch_c.from_builtin_tensor", tensor, type)
      ->getResult(0);
}

Value createInteger(ImplicitLocOpBuilder &b, int64_t value, Type type) {
  NamedAttribute attribute("value", b.getI64IntegerAttr(value));
  return torch::createOp(b, b.getLoc(), "constant.int", {}, type, attribute)->getResult(0);
}

} // namespace kina::to_tosa

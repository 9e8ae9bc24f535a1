#include "export/tosa/TorchOp.h"

#include "export/tosa/Boundary.h"
#include "import/torch/Dialect.h"

namespace kina::to_tosa {

TorchOp::TorchOp(Operation *source) : source(source), b(source), name(torch::nameOf(source)) {
  name.consume_front("aten.");
}

LogicalResult TorchOp::refuse(const Twine &reason) {
  return source->emitOpError("cannot become TOSA: ") << reason;
}

LogicalResult TorchOp::yield(ArrayRef<Node> results) {
  if (results.size() != source->getNumResults())
    return refuse("it needs " + Twine(results.size()) + " results");
  for (auto [node, result] : llvm::zip_equal(results, source->getResults())) {
    if (result.use_empty())
      continue;
    RankedTensorType type = builtinType(result.getType());
    if (type && failed(verifyCompatibleShape(type.getShape(), node.shape())))
      return source->emitOpError() << "declares its result as " << result.getType()
                                   << ", but it is " << node.value.getType();
    Value value = type ? node.to(type.getElementType()).value : node.value;
    result.replaceAllUsesWith(fromBuiltin(b, value, result.getType()));
  }
  return success();
}

Node TorchOp::nodeOf(Value value) {
  if (std::optional<bool> truth = torch::constantBool(value))
    return splat(b, {}, b.getBoolAttr(*truth));
  if (std::optional<int64_t> whole = torch::constantInt(value))
    return splat(b, {}, b.getI64IntegerAttr(*whole));
  if (std::optional<double> real = torch::constantNumber(value))
    return splat(b, {}, cast<TypedAttr>(b.getFloatAttr(b.getF32Type(), *real)));
  return {b, toBuiltin(b, value)};
}

Node TorchOp::computable(unsigned position) {
  Node node = tensor(position);
  if (node.isFloat() || node.element().getIntOrFloatBitWidth() >= 32)
    return node;
  uint64_t mask = llvm::maxUIntN(node.element().getIntOrFloatBitWidth());
  node = node.to(b.getI32Type());
  auto declared = dyn_cast<torch::TensorType>(source->getOperand(position).getType());
  bool isUnsigned = declared && declared.dtype() && declared.dtype().isUnsignedInteger();
  return isUnsigned ? node.apply("bitwise_and", node.like(mask)) : node;
}

Node TorchOp::precise(unsigned position) {
  Node node = computable(position);
  return node.isFloat() ? node.to(b.getF32Type()) : node;
}

SmallVector<Node> TorchOp::tensors(unsigned position) {
  SmallVector<Node> nodes;
  ValueRange items = *torch::listItems(source->getOperand(position));
  for (Value item : items)
    if (!llvm::is_contained(builtinType(item.getType()).getShape(), 0))
      nodes.push_back(nodeOf(item));
  return nodes;
}

Node TorchOp::number(unsigned position, Type element) {
  Value value = source->getOperand(position);
  double real = *torch::constantNumber(value);
  if (isa<FloatType>(element))
    return splat(b, {}, b.getFloatAttr(element, real));
  if (element.isInteger(1))
    return splat(b, {}, b.getBoolAttr(real != 0));
  int64_t whole = torch::constantInt(value).value_or(std::abs(real) < 0x1p63 ? int64_t(real) : 0);
  APInt bits = APInt(64, whole, /*isSigned=*/true).sextOrTrunc(element.getIntOrFloatBitWidth());
  return splat(b, {}, b.getIntegerAttr(element, bits));
}

bool TorchOp::isNone(unsigned position) const {
  return position >= source->getNumOperands() || torch::isNone(source->getOperand(position));
}

int64_t TorchOp::integer(unsigned position) const {
  return *torch::constantInt(source->getOperand(position));
}

Dims TorchOp::integers(unsigned position) const {
  return *torch::constantInts(source->getOperand(position));
}

bool TorchOp::flag(unsigned position) const {
  return *torch::constantBool(source->getOperand(position));
}

StringRef TorchOp::word(unsigned position) const {
  return *torch::constantString(source->getOperand(position));
}

Type TorchOp::resultElement() const {
  return builtinType(source->getResult(0).getType()).getElementType();
}

} // namespace kina::to_tosa

#include "import/common/Constants.h"

#include "core/Guards.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace kina {

DenseElementsAttr denseFromBytes(RankedTensorType type, ArrayRef<char> bytes) {
  auto complex = dyn_cast<ComplexType>(type.getElementType());
  Type part = complex ? complex.getElementType() : type.getElementType();
  if (!part.isIntOrIndexOrFloat())
    return {};
  uint64_t size = part.isIndex() ? 8 : llvm::divideCeil(part.getIntOrFloatBitWidth(), 8);
  for (int64_t factor : type.getShape())
    size = llvm::SaturatingMultiply<uint64_t>(size, factor);
  if (llvm::SaturatingMultiply<uint64_t>(size, complex ? 2 : 1) != bytes.size())
    return {};
  // A dense attribute holds a bit for each boolean.
  if (type.getElementType().isInteger(1)) {
    SmallVector<bool> flags(bytes.begin(), bytes.end());
    return DenseElementsAttr::get(type, flags);
  }
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

FailureOr<DenseElementsAttr> readDense(Attribute elements, Operation *user) {
  auto typed = dyn_cast_or_null<ElementsAttr>(elements);
  auto type = typed ? dyn_cast<RankedTensorType>(signless(typed.getType())) : nullptr;
  if (!type || !type.hasStaticShape() ||
      !isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(elements))
    return user->emitOpError("needs a dense tensor as its value");
  if (auto dense = dyn_cast<DenseElementsAttr>(elements))
    return dense.getType() == type ? dense
                                   : DenseElementsAttr::getFromRawBuffer(type, dense.getRawData());
  if (DenseElementsAttr dense =
          denseFromBytes(type, cast<DenseResourceElementsAttr>(elements).getData()))
    return dense;
  return user->emitOpError("has a resource that is missing or of the wrong size");
}

FailureOr<Value> buildConstant(Builder &b, Attribute elements, Operation *user) {
  FailureOr<DenseElementsAttr> dense = readDense(elements, user);
  if (failed(dense))
    return failure();
  return arith::ConstantOp::create(b, *dense).getResult();
}

} // namespace kina

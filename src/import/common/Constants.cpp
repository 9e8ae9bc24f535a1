#include "import/common/Constants.h"

#include "core/Guards.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace kina {

FailureOr<Value> buildConstant(Builder &b, Attribute elements, Operation *user) {
  auto typed = dyn_cast_or_null<ElementsAttr>(elements);
  auto type = typed ? dyn_cast<RankedTensorType>(signless(typed.getType())) : nullptr;
  if (!type || !isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(elements))
    return user->emitOpError("needs a dense tensor as its value");
  auto dense = dyn_cast<DenseElementsAttr>(elements);
  if (!dense || dense.getType() != type) {
    ArrayRef<char> bytes =
        dense ? dense.getRawData() : cast<DenseResourceElementsAttr>(elements).getData();
    bool isSplat = false;
    if (!DenseElementsAttr::isValidRawBuffer(type, bytes, isSplat))
      return user->emitOpError("has a resource that is missing or of the wrong size");
    dense = DenseElementsAttr::getFromRawBuffer(type, bytes);
  }
  return arith::ConstantOp::create(b, dense).getResult();
}

} // namespace kina

#include "import/linalg/Lower.h"

namespace kina {

LogicalResult lowerUpstreamOp(Importer &importer, Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op)) {
    FailureOr<Region *> body = importer.findBody(call.getCalleeAttr());
    KINA_TRY(body);
    FailureOr<Values> results = importer.inlineRegion(**body, importer.lookup(op->getOperands()));
    KINA_TRY(results);
    return importer.bind(op->getResults(), *results);
  }
  FailureOr<Operation *> copy = importer.clone(op);
  KINA_TRY(copy);
  return importer.bind(op->getResults(), (*copy)->getResults());
}

} // namespace kina

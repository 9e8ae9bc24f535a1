#include "import/common/Loops.h"
#include "import/tosa/TosaOp.h"

namespace kina::from_tosa {

static LogicalResult lowerIf(TosaOp &op) {
  FailureOr<Value> condition = op.scalar(0);
  KINA_TRY(condition);
  Values inputs = op.importer.lookup(op.source->getOperands().drop_front());
  auto branch = [&](bool isThen) {
    return op.importer.inlineRegion(op.source->getRegion(!isThen), inputs);
  };
  return op.importer.bindResults(
      op.source, buildIf(op.importer, *condition, op.source->getResultTypes(), branch));
}

static LogicalResult lowerWhile(TosaOp &op) {
  auto condition = [&](ValueRange carried) -> FailureOr<Value> {
    FailureOr<Values> results = op.importer.inlineRegion(op.source->getRegion(0), carried);
    KINA_TRY(results);
    if (results->size() != 1 || !getElementTypeOrSelf(results->front()).isInteger(1))
      return op.fail("needs one condition, of i1");
    return op.onlyElement(results->front(), "the condition");
  };
  auto body = [&](ValueRange carried) {
    return op.importer.inlineRegion(op.source->getRegion(1), carried);
  };
  return op.importer.bindResults(
      op.source, buildWhile(op.importer, op.importer.lookup(op.source->getOperands()),
                            op.source->getResultTypes(), condition, body));
}

void addControlFlowRules(Rules &rules) {
  rules.insert(
      {{"cond_if", {lowerIf, kTakesUnsigned}}, {"while_loop", {lowerWhile, kTakesUnsigned}}});
}

} // namespace kina::from_tosa

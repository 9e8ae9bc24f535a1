// Assertions, printing and files.
#include "interp/Invocation.h"

namespace kina::interp {

static LogicalResult evaluateAssert(AssertOp op, Invocation &call) {
  if (call.operand(op.getCondition()).scalar.bits)
    return success();
  std::string message;
  for (StringRef rest = op.getMessage(); !rest.empty();) {
    StringRef after = rest;
    size_t position = 0;
    if (after.consume_front("{") && !after.consumeInteger(10, position) &&
        after.consume_front("}") && position < op.getValues().size()) {
      message += std::to_string(call.integer(op.getValues()[position]));
      rest = after;
    } else {
      message += rest.front();
      rest = rest.drop_front();
    }
  }
  return emitError(op.getLoc()) << message;
}

void addEffectEvaluators(EvaluatorTable &table) { addEvaluator<AssertOp, evaluateAssert>(table); }

} // namespace kina::interp

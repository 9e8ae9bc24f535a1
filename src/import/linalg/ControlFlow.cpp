#include "import/common/Loops.h"
#include "import/linalg/Families.h"

namespace kina::upstream {

static FailureOr<Values> lowerCall(Importer &importer, func::CallOp call) {
  FailureOr<Region *> body = importer.findBody(call.getCalleeAttr());
  KINA_TRY(body);
  return importer.inlineRegion(**body, importer.lookup(call.getOperands()));
}

static FailureOr<Values> lowerIf(Importer &importer, scf::IfOp op) {
  auto branch = [&](bool isThen) -> FailureOr<Values> {
    Region &region = isThen ? op.getThenRegion() : op.getElseRegion();
    return region.empty() ? Values() : importer.inlineRegion(region, {});
  };
  return buildIf(importer, valueOf(importer, op.getCondition()), op.getResultTypes(), branch);
}

/// Chooses among the cases from `first` on.
static FailureOr<Values> lowerSwitch(Importer &importer, scf::IndexSwitchOp op, unsigned first) {
  Builder &b = importer.b;
  if (first == op.getNumCases())
    return importer.inlineRegion(op.getDefaultRegion(), {});
  Value matches = compare(b, arith::CmpIPredicate::eq, valueOf(importer, op.getArg()),
                          b.getIndexAttr(op.getCases()[first]));
  return buildIf(importer, matches, op.getResultTypes(), [&](bool isThen) {
    return isThen ? importer.inlineRegion(op.getCaseRegions()[first], {})
                  : lowerSwitch(importer, op, first + 1);
  });
}

static FailureOr<Values> lowerFor(Importer &importer, scf::ForOp op) {
  Builder &b = importer.b;
  Sign sign = op.getUnsignedCmp() ? Sign::Unsigned : Sign::Signed;
  auto bound = [&](Value source) { return toIndex(b, valueOf(importer, source), sign); };
  Value lower = bound(op.getLowerBound()), upper = bound(op.getUpperBound());
  Value step = bound(op.getStep());
  KINA_TRY(
      importer.sizes.requireAtMost(b.getIndexAttr(1), foldSize(step), "a step must be positive"));
  return buildFor(importer, lower, upper, step, importer.lookupAsDeclared(op.getInitArgs()),
                  [&](Value index, ValueRange carried) {
                    Values arguments = {convert(b, index, op.getInductionVar().getType())};
                    llvm::append_range(arguments, carried);
                    return importer.inlineRegion(op.getRegion(), arguments);
                  });
}

static FailureOr<Values> lowerWhile(Importer &importer, scf::WhileOp op) {
  // This gives the condition, then the values for the body.
  auto before = [&](ValueRange carried) { return importer.inlineRegion(op.getBefore(), carried); };
  auto after = [&](ValueRange carried) { return importer.inlineRegion(op.getAfter(), carried); };
  Values inits = importer.lookup(op.getInits());
  if (llvm::equal(op.getConditionOp().getArgs(), op.getBeforeArguments())) {
    auto condition = [&](ValueRange carried) -> FailureOr<Value> {
      FailureOr<Values> values = before(carried);
      KINA_TRY(values);
      return values->front();
    };
    return buildWhile(importer, inits, op.getResultTypes(), condition, after);
  }

  // Any other loop is rotated, so that it carries its condition.
  FailureOr<Values> first = before(inits);
  KINA_TRY(first);
  FailureOr<Values> last = buildWhile(
      importer, *first, op.getConditionOp()->getOperandTypes(),
      [](ValueRange carried) { return carried[0]; },
      [&](ValueRange carried) {
        FailureOr<Values> next = after(carried.drop_front());
        return succeeded(next) ? before(*next) : next;
      });
  KINA_TRY(last);
  return Values(llvm::drop_begin(*last));
}

LogicalResult lowerControlFlow(Importer &importer, Operation *op) {
  return importer.bindResults(
      op,
      TypeSwitch<Operation *, FailureOr<Values>>(op)
          .Case([&](func::CallOp call) { return lowerCall(importer, call); })
          .Case([&](scf::IfOp branch) { return lowerIf(importer, branch); })
          .Case([&](scf::IndexSwitchOp cases) { return lowerSwitch(importer, cases, 0); })
          .Case([&](scf::ForOp loop) { return lowerFor(importer, loop); })
          .Case([&](scf::WhileOp loop) { return lowerWhile(importer, loop); })
          .Case([&](scf::ExecuteRegionOp) { return importer.inlineRegion(op->getRegion(0), {}); })
          .Default([&](Operation *) { return op->emitOpError("is not supported"); }));
}

} // namespace kina::upstream

#include "import/stablehlo/ScalarBody.h"

namespace kina::hlo {

static LogicalResult lowerReduce(HloOp &op) {
  Builder &b = op.b;
  unsigned count = op.resultTypes.size();
  KINA_REQUIRE(op.operands.size() == 2 * count, "needs an input and an init value for each result");
  KINA_TRY(checkInputsAndInits(op, count));
  ValueRange inputs = ValueRange(op.operands).take_front(count);
  Dims dims = op.integers("dimensions");
  KINA_REQUIRE(areDistinctDims(dims, rankOf(inputs[0])), "needs distinct dimensions of its inputs");
  FailureOr<Combiner> combiner = Combiner::lower(op, op.source->getRegion(0), count);
  KINA_TRY(combiner);
  combiner->widen(b);

  auto promote = [&](Value scalar, unsigned i) {
    return convert(b, scalar, combiner->type(i), op.sign(i));
  };
  Values inits;
  for (unsigned i = 0; i < count; ++i)
    inits.push_back(promote(b.toScalar(op.operands[count + i]), i));
  Values results = b.reduce(inputs, inits, dims, [&](ValueRange elements) {
    Values arguments(elements.drop_front(count));
    for (unsigned i = 0; i < count; ++i)
      arguments.push_back(promote(elements[i], i));
    return b.inlineBlock(*combiner->body, arguments);
  });
  return op.yield(combiner->demote(b, results));
}

static LogicalResult lowerMap(HloOp &op) {
  KINA_TRY(op.table.unify(op.operands, "its inputs must have the same shape"));
  KINA_REQUIRE(op.integers("dimensions") == otherDims({}, rankOf(op.operands[0])),
               "needs all dimensions of its inputs, in order");
  FailureOr<ScalarBody> body =
      lowerScalarBody(op, op.source->getRegion(0), elementTypes(op.operands), op.resultElement());
  KINA_TRY(body);
  return op.yield(op.b.elementwise(
      op.operands, [&](ValueRange elements) { return op.b.inlineBlock(**body, elements)[0]; }));
}

void addReductionRules(Rules &rules) {
  rules.insert({
      {"map", {atLeast(1), 1, lowerMap, 1}},
      {"reduce", {atLeast(2), atLeast(1), lowerReduce, 1}},
  });
}

} // namespace kina::hlo

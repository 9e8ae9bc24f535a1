#include "core/GradientRule.h"

namespace kina {

bool hasInexactElements(Value value) {
  return isa<FloatType, ComplexType>(getElementTypeOrSelf(value));
}

/// Moves the builder into a new block, and gives its arguments, which are like `groups`.
static ValueRange beginBlock(Builder &b, Region &region, std::initializer_list<ValueRange> groups) {
  Block *block = b.createBlock(&region);
  for (ValueRange group : groups)
    for (Value value : group)
      block->addArgument(value.getType(), b.getLoc());
  return block->getArguments();
}

FailureOr<CustomGradientOp> attachGradient(Builder &b, ValueRange inputs,
                                           MutableArrayRef<Value> results, GradientFn rule) {
  SmallVector<Value> outputs = llvm::filter_to_vector(results, hasInexactElements);
  auto op = CustomGradientOp::create(b, ValueRange(outputs).getTypes(), inputs);
  OpBuilder::InsertionGuard guard(b);
  beginBlock(b, op.getBody(), {inputs});
  YieldOp::create(b, outputs);
  ValueRange arguments = beginBlock(b, op.getRule(), {inputs, outputs, outputs});
  FailureOr<SmallVector<Value>> gradients =
      rule(arguments.take_front(inputs.size()), arguments.take_back(outputs.size()));
  if (failed(gradients))
    return failure();
  YieldOp::create(b, *gradients);
  for (auto [result, replacement] :
       llvm::zip_equal(llvm::make_filter_range(results, hasInexactElements), op.getResults()))
    result = replacement;
  return op;
}

void refuseGradient(Builder &b, ValueRange inputs, MutableArrayRef<Value> results,
                    const Twine &message) {
  auto neverRun = [](ValueRange own, ValueRange) { return SmallVector<Value>(own); };
  CustomGradientOp op =
      *attachGradient(b, llvm::filter_to_vector(inputs, hasInexactElements), results, neverRun);
  op->setAttr(kRefusalAttr, b.getStringAttr(message));
}

Value isUnderDerivative(Builder &b, ValueRange inputs) {
  SmallVector<Value> inexact = llvm::filter_to_vector(inputs, hasInexactElements);
  auto op = CustomGradientOp::create(b, b.getI1Type(), inexact);
  op->setAttr(kDerivativeTestAttr, b.getUnitAttr());
  OpBuilder::InsertionGuard guard(b);
  beginBlock(b, op.getBody(), {inexact});
  YieldOp::create(b, b.integer(b.getI1Type(), 0));
  // An i1 has no cotangent, so the rule never runs.
  YieldOp::create(b, beginBlock(b, op.getRule(), {inexact, op.getResults()}).drop_back());
  return op.getResult(0);
}

} // namespace kina

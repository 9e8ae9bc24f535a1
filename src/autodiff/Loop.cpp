#include "autodiff/Loop.h"

namespace kina::autodiff {

std::optional<Loop> Loop::match(Operation *op) {
  auto loop = dyn_cast_or_null<scf::WhileOp>(op);
  if (isa_and_nonnull<scf::ForOp>(op) ||
      (loop && llvm::equal(loop.getConditionOp().getArgs(), loop.getBeforeArguments())))
    return Loop(op);
  return std::nullopt;
}

std::optional<unsigned> Loop::carryOf(BlockArgument argument) const {
  unsigned counters = test() ? 0 : 1;
  if (argument.getArgNumber() < counters)
    return std::nullopt;
  return argument.getArgNumber() - counters;
}

unsigned Loop::addCarry(Value init) {
  appendOperand(&body().back(), body().addArgument(init.getType(), loop->getLoc()));
  if (Block *block = test())
    appendOperand(&block->back(), block->addArgument(init.getType(), loop->getLoc()));
  loop = extend(loop, init, init.getType());
  return carryCount() - 1;
}

/// Moves the first region's work to before the loop and to the end of the body, and carries the
/// condition.
static Operation *rotate(scf::WhileOp loop) {
  Builder b(loop);
  Block &before = *loop.getBeforeBody(), &after = *loop.getAfterBody();
  SmallVector<Value> inits = b.inlineBlock(before, loop.getInits());
  TypeRange types = ValueRange(inits).getTypes();
  auto rotated = scf::WhileOp::create(b, types, inits);

  SmallVector<Location> locations(inits.size(), loop.getLoc());
  ValueRange tested = b.createBlock(&rotated.getBefore(), {}, types, locations)->getArguments();
  scf::ConditionOp::create(b, tested.front(), tested);
  ValueRange carries = b.createBlock(&rotated.getAfter(), {}, types, locations)->getArguments();
  scf::YieldOp::create(b, b.inlineBlock(before, b.inlineBlock(after, carries.drop_front())));

  loop->replaceAllUsesWith(rotated.getResults().drop_front());
  loop.erase();
  return rotated;
}

static void forwardInvariants(Loop loop) {
  for (unsigned i = 0; i < loop.carryCount(); ++i) {
    Value init = loop.init(i).get(), next = loop.next(i).get();
    if (next != loop.argument(i) && next != init)
      continue;
    loop.argument(i).replaceAllUsesWith(init);
    loop.result(i).replaceAllUsesWith(init);
    if (Block *test = loop.test())
      test->getArgument(i).replaceAllUsesExcept(init, &test->back());
  }
}

void normalizeLoops(Operation *root) {
  root->walk([](Operation *op) {
    if (auto loop = dyn_cast<scf::WhileOp>(op); loop && !Loop::match(loop))
      op = rotate(loop);
    if (std::optional<Loop> loop = Loop::match(op))
      forwardInvariants(*loop);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      for (OpResult result : branch.getResults())
        if (Value taken = branch.thenYield().getOperand(result.getResultNumber());
            taken == branch.elseYield().getOperand(result.getResultNumber()))
          result.replaceAllUsesWith(taken);
  });
}

} // namespace kina::autodiff

// Memory.cpp asks whether a step may overwrite a value, which saves a copy. It may if no read can
// follow. The steps' numbers tell that, except in branches and loops:
//
//   1  if c
//   2    then  b = update(a)     may overwrite a: step 3 has a higher number, but cannot follow
//   3    else  b = a + 1
//   4  for i
//   5    d = update(b)           may not overwrite b: the next iteration reads it again
//
// For the same reason, a buffer that is made before a loop and read in it lives to the loop's end.

#include "plan/Liveness.h"

namespace kina {

static bool isLoop(Operation *op) { return isa_and_nonnull<scf::ForOp, scf::WhileOp>(op); }

SmallVector<Value> updatesOf(const Step &step) {
  if (isa_and_nonnull<tensor::InsertOp>(step.op))
    return {step.op->getResult(0)};
  SmallVector<Value> updates;
  if (step.kernel)
    for (const Stage &stage : step.kernel->stages)
      for (const Member &store : stage.stores)
        if (targetOf(store.value))
          updates.push_back(store.value);
  return updates;
}

void Liveness::number(const std::vector<Step> &steps, const Scope *scope, const Loop *around) {
  for (const Step &step : steps) {
    Position position = next++;
    Loop *own = isLoop(step.op) ? &loops.emplace_back(Loop{{}, around}) : nullptr;
    loopAt.push_back(own ? own : around);
    for (Value value : step.reads)
      reads[value].push_back(position);
    for (Value update : updatesOf(step))
      reads[skipReshapes(targetOf(update))].push_back(position);

    Scope *first = nullptr;
    for (const std::vector<Step> &region : step.regions) {
      Operation *loop = isLoop(step.op) ? step.op : (scope ? scope->loop : nullptr);
      Scope &inner = scopes.emplace_back(Scope{scope, loop});
      Position start = next;
      number(region, &inner, loopAt[position]);
      if (!first)
        first = &inner;
      else if (isa<scf::IfOp>(step.op))
        first->alternative = {start, next - 1};
    }
    places[&step] = {{position, next - 1}, scope};
    if (own)
      own->span = {position, next - 1};
  }
}

bool Liveness::isLastUse(Value value, const Step &step, int64_t ownReads,
                         bool ignoreRegions) const {
  const Place &place = places.at(&step);
  // The next iteration needs a value from outside the loop again.
  Operation *loop = place.scope ? place.scope->loop : nullptr;
  if (loop && !loop->isAncestor(value.getParentBlock()->getParentOp()))
    return false;

  auto found = reads.find(value);
  if (found == reads.end())
    return true;
  for (Position read : llvm::reverse(found->second)) {
    if (read < place.span.first)
      break;
    if (read == place.span.first ? ownReads-- > 0 : ignoreRegions && place.span.contains(read))
      continue;
    const Scope *scope = place.scope;
    while (scope && !scope->alternative.contains(read))
      scope = scope->parent;
    if (!scope)
      return false;
  }
  return true;
}

Span Liveness::coverLoops(Span span) const {
  for (const Loop *loop = loopAt[span.last]; loop && span.first <= loop->span.first;
       loop = loop->outer)
    span.last = loop->span.last;
  return span;
}

} // namespace kina

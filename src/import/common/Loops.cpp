#include "import/common/Loops.h"

#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace kina {
namespace {

/// Folds the comparisons and clamps that a loop's bounds decide. JAX wraps and clamps every index,
/// and this leaves the plain induction variable, which later passes can recognise.
class RangeFolder {
public:
  explicit RangeFolder(scf::ForOp loop) : loop(loop) {
    APInt lowest = rangeOf(loop.getLowerBound()).smin();
    APInt limit = rangeOf(loop.getUpperBound()).smax();
    if (lowest.slt(limit))
      ranges.try_emplace(loop.getInductionVar(), ConstantIntRanges::fromSigned(lowest, limit - 1));
  }

  void run() {
    for (Operation &op : *loop.getBody()) {
      auto inference = dyn_cast<InferIntRangeInterface>(op);
      if (!inference || op.getNumResults() != 1 || !op.getResult(0).getType().isIntOrIndex() ||
          !llvm::all_of(op.getOperandTypes(), [](Type type) { return type.isIntOrIndex(); }))
        continue;
      auto operands = llvm::map_to_vector(op.getOperands(), [&](Value v) { return rangeOf(v); });
      inference.inferResultRanges(operands, [&](Value result, const ConstantIntRanges &range) {
        ranges.try_emplace(result, range);
      });
      if (Value same = findEquivalent(&op, operands))
        op.replaceAllUsesWith(ValueRange(same));
    }
  }

private:
  ConstantIntRanges rangeOf(Value value) const {
    if (APInt known; matchPattern(value, m_ConstantInt(&known)))
      return ConstantIntRanges::constant(known);
    auto found = ranges.find(value);
    return found != ranges.end() ? found->second
                                 : ConstantIntRanges::maxRange(
                                       ConstantIntRanges::getStorageBitwidth(value.getType()));
  }

  /// The operand that `op` always gives, if there is one.
  Value findEquivalent(Operation *op, ArrayRef<ConstantIntRanges> operands) const {
    if (isa<arith::SelectOp>(op))
      if (std::optional<APInt> condition = operands[0].getConstantValue())
        return op->getOperand(condition->isOne() ? 1 : 2);
    if (isa<arith::MinSIOp, arith::MaxSIOp>(op))
      for (unsigned smaller : {0, 1})
        if (operands[smaller].smax().sle(operands[1 - smaller].smin()))
          return op->getOperand(isa<arith::MinSIOp>(op) ? smaller : 1 - smaller);
    // The counter fits its own type, because both bounds do.
    if (isa<arith::IndexCastOp>(op) && op->getResult(0).getType().isIndex())
      if (op->getOperand(0).getDefiningOp() == &loop->getRegion(0).front().front())
        return loop->getRegion(0).getArgument(0);
    return {};
  }

  scf::ForOp loop;
  DenseMap<Value, ConstantIntRanges> ranges;
};

/// A carry that goes up by one while it is below an invariant bound.
struct Counter {
  unsigned position;
  Value bound;
};

} // namespace

/// The position of the argument of `block` whose one element `scalar` is.
static std::optional<unsigned> scalarArgument(Value scalar, Block &block) {
  auto extract = scalar.getDefiningOp<tensor::ExtractOp>();
  auto argument = extract ? dyn_cast<BlockArgument>(extract.getTensor()) : nullptr;
  if (!argument || argument.getOwner() != &block || rankOf(argument) != 0)
    return std::nullopt;
  return argument.getArgNumber();
}

static std::optional<Counter> findCounter(scf::WhileOp loop) {
  Block &before = *loop.getBeforeBody();
  auto compare = loop.getConditionOp().getCondition().getDefiningOp<arith::CmpIOp>();
  if (!compare || !llvm::all_of(before.without_terminator(), [](auto &op) { return isPure(&op); }))
    return std::nullopt;
  Value value = compare.getLhs(), bound = compare.getRhs();
  if (compare.getPredicate() == arith::CmpIPredicate::sgt)
    std::swap(value, bound);
  else if (compare.getPredicate() != arith::CmpIPredicate::slt)
    return std::nullopt;
  std::optional<unsigned> position = scalarArgument(value, before);
  if (!position || bound.getParentBlock() == &before || value.getType().isIndex())
    return std::nullopt;
  auto next = loop.getYieldOp().getOperand(*position).getDefiningOp<tensor::FromElementsOp>();
  auto sum = next ? next.getOperand(0).getDefiningOp<arith::AddIOp>() : nullptr;
  if (!sum || !matchPattern(sum.getRhs(), m_One()) ||
      scalarArgument(sum.getLhs(), *loop.getAfterBody()) != position)
    return std::nullopt;
  return Counter{*position, bound};
}

/// A loop with an empty body. `range` is the lower bound, the upper bound and the step.
static scf::ForOp createFor(Builder &b, std::array<Value, 3> range, ValueRange inits) {
  return scf::ForOp::create(b, range[0], range[1], range[2], inits,
                            [](OpBuilder &, Location, Value, ValueRange) {});
}

static Values convertToFor(Builder &b, scf::WhileOp loop, Counter counter) {
  Values inits(loop.getInits());
  Value first = b.toScalar(inits[counter.position]);
  inits.erase(inits.begin() + counter.position);
  Value lower = toIndex(b, first, Sign::Signed), upper = toIndex(b, counter.bound, Sign::Signed);
  scf::ForOp counted = createFor(b, {lower, upper, b.index(1)}, inits);
  Block *body = counted.getBody();
  Builder inside(b.getLoc(), b.getContext());
  inside.setInsertionPointToEnd(body);
  Value current = arith::IndexCastOp::create(inside, first.getType(), counted.getInductionVar());
  Values carried(counted.getRegionIterArgs().begin(), counted.getRegionIterArgs().end());
  carried.insert(carried.begin() + counter.position, inside.toTensor(current));
  for (Operation *user : loop.getAfterArguments()[counter.position].getUsers())
    if (isa<tensor::ExtractOp>(user))
      user->replaceAllUsesWith(ValueRange(current));
  for (auto [argument, value] : llvm::zip_equal(loop.getAfterArguments(), carried))
    argument.replaceAllUsesWith(value);
  loop.getYieldOp()->eraseOperand(counter.position);
  body->getOperations().splice(body->end(), loop.getAfterBody()->getOperations());
  RangeFolder(counted).run();

  Values results(counted.getResults());
  Value last = b.toTensor(b.make<arith::MaxSIOp>(first, counter.bound));
  results.insert(results.begin() + counter.position, last);
  loop.erase();
  return results;
}

/// The condition runs at least once, so what it computes from invariants can go before the loop.
static void hoistFromCondition(scf::WhileOp loop) {
  Block *before = loop.getBeforeBody();
  for (Operation &op : llvm::make_early_inc_range(before->without_terminator())) {
    if (!isPure(&op))
      return;
    if (op.getNumRegions() == 0 &&
        llvm::none_of(op.getOperands(), [&](Value v) { return v.getParentBlock() == before; }))
      op.moveBefore(loop);
  }
}

/// Replaces `loop` by one without the carries that never change, and says which those were.
static BitVector dropInvariants(Builder &b, scf::WhileOp &loop) {
  BitVector isInvariant(loop.getNumResults());
  Values kept;
  for (auto [i, init] : llvm::enumerate(loop.getInits())) {
    Value next = loop.getYieldOp().getOperand(i);
    if (next != loop.getAfterArguments()[i] && next != init) {
      kept.push_back(init);
      continue;
    }
    isInvariant.set(i);
    loop.getBeforeArguments()[i].replaceAllUsesWith(init);
    loop.getAfterArguments()[i].replaceAllUsesWith(init);
  }
  loop.getYieldOp()->eraseOperands(isInvariant);
  loop.getBeforeBody()->eraseArguments(isInvariant);
  loop.getAfterBody()->eraseArguments(isInvariant);
  loop.getConditionOp().getArgsMutable().assign(loop.getBeforeArguments());
  auto smaller = scf::WhileOp::create(b, ValueRange(kept).getTypes(), kept);
  smaller.getBefore().takeBody(loop.getBefore());
  smaller.getAfter().takeBody(loop.getAfter());
  std::exchange(loop, smaller).erase();
  return isInvariant;
}

FailureOr<Values> buildFor(Importer &importer, OpFoldResult lower, OpFoldResult upper,
                           OpFoldResult step, ValueRange inits,
                           function_ref<FailureOr<Values>(Value, ValueRange)> body) {
  Builder &b = importer.b;
  scf::ForOp loop = createFor(b, {b.index(lower), b.index(upper), b.index(step)}, inits);
  OpBuilder::InsertionGuard guard(b);
  SizeTable::Scope scope(importer.sizes);
  b.setInsertionPointToEnd(loop.getBody());
  FailureOr<Values> next = body(loop.getInductionVar(), loop.getRegionIterArgs());
  KINA_TRY(next);
  KINA_TRY(importer.castTo(loop.getResultTypes(), *next, "result"));
  scf::YieldOp::create(b, *next);
  return Values(loop.getResults());
}

FailureOr<Values> buildFor(Importer &importer, OpFoldResult count, ValueRange inits,
                           function_ref<FailureOr<Values>(Value, ValueRange)> body) {
  Builder &b = importer.b;
  return buildFor(importer, b.getIndexAttr(0), count, b.getIndexAttr(1), inits, body);
}

FailureOr<Values> buildWhile(Importer &importer, Values inits, TypeRange types,
                             function_ref<FailureOr<Value>(ValueRange)> condition,
                             function_ref<FailureOr<Values>(ValueRange)> body) {
  Builder &b = importer.b;
  KINA_TRY(importer.castTo(types, inits, "result"));
  auto loop = scf::WhileOp::create(b, ValueRange(inits).getTypes(), inits);
  for (Region &region : loop->getRegions()) {
    OpBuilder::InsertionGuard guard(b);
    SizeTable::Scope scope(importer.sizes);
    SmallVector<Location> locations(inits.size(), b.getLoc());
    ValueRange carried =
        b.createBlock(&region, {}, loop.getResultTypes(), locations)->getArguments();
    if (&region == &loop.getBefore()) {
      FailureOr<Value> continues = condition(carried);
      KINA_TRY(continues);
      scf::ConditionOp::create(b, *continues, carried);
      continue;
    }
    FailureOr<Values> next = body(carried);
    KINA_TRY(next);
    KINA_TRY(importer.castTo(types, *next, "result"));
    scf::YieldOp::create(b, *next);
  }

  BitVector isInvariant = dropInvariants(b, loop);
  hoistFromCondition(loop);
  std::optional<Counter> counter = findCounter(loop);
  Values changed = counter ? convertToFor(b, loop, *counter) : Values(loop.getResults());
  const Value *next = changed.begin();
  for (auto [i, result] : llvm::enumerate(inits))
    result = isInvariant[i] ? result : *next++;
  return inits;
}

} // namespace kina

// A reduction that chooses, as argmax does, must take its steps in order, but few of them change
// its choice. So a vector of steps is first tried all at once, each against the same accumulators.
// If none would change them, the steps in order would not either. Otherwise they are taken one by
// one, on the terms that the vector has computed.
//
//   largest so far: 7     3 1 4 1     passed over
//                         5 9 2 8     9 and 8 would change it: replayed, which leaves 9

#include "codegen/cpu/Choice.h"

namespace kina::cpu {
namespace {

/// The values that do not depend on the accumulators, and meet one that does.
SmallVector<Value> termsOf(linalg::GenericOp generic) {
  DenseSet<Value> dependent(llvm::from_range, generic.getRegionOutputArgs());
  auto isDependent = [&](Value value) { return dependent.contains(value); };
  llvm::SetVector<Value> terms;
  for (Operation &op : *generic.getBody()) {
    if (!isa<linalg::YieldOp>(op) && llvm::none_of(op.getOperands(), isDependent))
      continue;
    dependent.insert_range(op.getResults());
    for (Value operand : op.getOperands())
      if (!isDependent(operand) && operand.getParentBlock() == generic.getBody())
        terms.insert(operand);
  }
  return llvm::to_vector(terms);
}

class ChoiceEmitter {
public:
  ChoiceEmitter(Scope &scope, const Stage &stage)
      : scope(scope), b(scope.b), stage(stage), generic(stage.reduction), terms(termsOf(generic)),
        sizes(scope.sizes(loopSizesOf(generic))), loops(sizes.size()) {}

  SmallVector<Reg> run(ArrayRef<Index> point) {
    for (auto [loop, index] : llvm::zip_equal(resultLoops(generic), point))
      loops[loop] = index;
    for (auto [init, member] : llvm::zip(generic.getOutputs(), stage.members))
      accumulators.push_back(b.variableHolding(
          ElementEmitter(scope, 1).element(init, indicesAt<Index>(member.access, point))));
    SmallVector<int64_t> order = reductionLoops(generic);
    forEachPoint(b, ArrayRef(order).drop_back(), sizes, loops, [&] {
      forEachVector(b, sizes[stage.vectorLoop], b.target.lanes(4), {},
                    [&](const Index &first, int64_t width) { tryAtOnce(first, width); });
    });
    return chosen();
  }

private:
  SmallVector<Reg> chosen() {
    return llvm::map_to_vector(accumulators, [&](Variable each) { return b.get(each); });
  }

  /// What a step makes of the accumulators, given its terms.
  ElementEmitter::Regs step(SmallVector<Reg> given, int64_t width) {
    SmallVector<Value> values = terms;
    llvm::append_range(values, generic.getRegionOutputArgs());
    llvm::append_range(given, chosen());
    return ElementEmitter(scope, width)
        .bodyValues(generic, generic.getBody()->back().getOperands(), loops, values, given);
  }

  Reg bitsOf(Reg value, int64_t width) {
    value = b.splat(value, width);
    return b.CreateBitCast(
        value, CodeBuilder::typeLike(b.getIntNTy(value->getType()->getScalarSizeInBits()), value));
  }

  void tryAtOnce(const Index &first, int64_t width) {
    loops[stage.vectorLoop] = first.consecutive(width);
    SmallVector<Reg> lanes(ElementEmitter(scope, width).bodyValues(generic, terms, loops));
    Reg changes = b.splat(b.getFalse(), width);
    ElementEmitter::Regs tried = step(lanes, width);
    for (auto [next, old] : llvm::zip_equal(tried, chosen()))
      changes = b.CreateOr(b.CreateICmpNE(bitsOf(next, width), bitsOf(old, width)), changes);
    b.branch(width == 1 ? changes : b.CreateOrReduce(changes), [&] { replay(lanes, width); });
  }

  void replay(ArrayRef<Reg> lanes, int64_t width) {
    SmallVector<Variable> arrays;
    for (auto [term, value] : llvm::zip_equal(terms, lanes)) {
      arrays.push_back(b.variable(b.getIntNTy(8 * elementBytes(term.getType())), width));
      storeElements(b, value, arrays.back(), Index(0).consecutive(width), term.getType(), width);
    }
    b.repeat(b.size(width), [&](Reg lane) {
      SmallVector<Reg> own;
      for (auto [term, array] : llvm::zip_equal(terms, arrays))
        own.push_back(loadElements(b, array, Index::of(lane), term.getType(), 1));
      ElementEmitter::Regs next = step(own, 1);
      for (auto [accumulator, value] : llvm::zip_equal(accumulators, next))
        b.set(accumulator, value);
    });
  }

  Scope &scope;
  CodeBuilder &b;
  const Stage &stage;
  linalg::GenericOp generic;
  SmallVector<Value> terms;
  SmallVector<Reg> sizes;
  Indices loops;
  SmallVector<Variable> accumulators;
};

} // namespace

SmallVector<Reg> emitChoice(Scope &scope, const Stage &stage, ArrayRef<Index> point) {
  return ChoiceEmitter(scope, stage).run(point);
}

} // namespace kina::cpu

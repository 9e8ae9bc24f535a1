#include "autodiff/DeadCode.h"

#include "autodiff/Loop.h"

namespace kina::autodiff {
namespace {

/// Whether the op's results can be removed one by one.
bool isSeparable(Operation *op) { return isa<scf::IfOp, CheckpointOp>(op) || Loop::match(op); }

class DeadCode {
public:
  void remove(func::FuncOp function) {
    function.getBody().walk([&](Operation *op) {
      if (hasOwnEffect(op) || isa<func::ReturnOp>(op))
        markOp(op);
    });
    while (!pending.empty())
      markSourcesOf(pending.pop_back_val());
    sweep(function.front());
  }

private:
  void mark(ValueRange values) {
    for (Value value : values)
      if (liveValues.insert(value).second)
        pending.push_back(value);
  }

  void markOp(Operation *op) {
    if (isa<func::FuncOp>(op) || !liveOps.insert(op).second)
      return;
    markOp(op->getParentOp());
    if (std::optional<Loop> loop = Loop::match(op)) {
      mark(op->getOperands().drop_back(loop->carryCount()));
      if (Block *test = loop->test())
        mark(test->back().getOperand(0));
      return;
    }
    mark(op->getOperands());
    if (!isSeparable(op))
      for (Region &region : op->getRegions())
        markOp(&region.front().back());
  }

  void markSourcesOf(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      std::optional<Loop> loop = Loop::match(argument.getOwner()->getParentOp());
      if (std::optional<unsigned> carry = loop ? loop->carryOf(argument) : std::nullopt)
        mark(loop->result(*carry));
      return;
    }
    Operation *op = value.getDefiningOp();
    unsigned position = cast<OpResult>(value).getResultNumber();
    markOp(op);
    if (std::optional<Loop> loop = Loop::match(op))
      mark({loop->init(position).get(), loop->next(position).get()});
    else if (isSeparable(op))
      for (Region &region : op->getRegions())
        mark(region.front().back().getOperand(position));
  }

  void sweep(Block &block) {
    auto ops = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
    for (Operation *op : llvm::reverse(ops)) {
      if (!liveOps.contains(op)) {
        op->erase();
      } else if (isSeparable(op)) {
        narrow(op);
      } else {
        for (Region &region : op->getRegions())
          sweep(region.front());
      }
    }
  }

  void narrow(Operation *op) {
    bool isLoop = Loop::match(op).has_value();
    SmallVector<Value> kept = llvm::filter_to_vector(
        ValueRange(op->getResults()), [&](Value result) { return liveValues.contains(result); });
    // Every list that goes with the results ends with them.
    auto deadAmong = [&](unsigned size) {
      BitVector dead(size);
      for (auto [i, result] : llvm::enumerate(op->getResults()))
        dead[size - op->getNumResults() + i] = !liveValues.contains(result);
      return dead;
    };
    for (Region &region : op->getRegions()) {
      for (Block &block : region) {
        block.back().eraseOperands(deadAmong(block.back().getNumOperands()));
        sweep(block);
        if (isLoop)
          block.eraseArguments(deadAmong(block.getNumArguments()));
      }
    }
    if (kept.size() == op->getNumResults())
      return;
    if (isLoop)
      op->eraseOperands(deadAmong(op->getNumOperands()));
    Operation *narrowed = rebuild(op, op->getOperands(), ValueRange(kept).getTypes());
    for (auto [old, result] : llvm::zip_equal(kept, narrowed->getResults()))
      old.replaceAllUsesWith(result);
    op->erase();
  }

  DenseSet<Operation *> liveOps;
  DenseSet<Value> liveValues;
  SmallVector<Value> pending;
};

} // namespace

void removeDeadCode(func::FuncOp function) { DeadCode().remove(function); }

} // namespace kina::autodiff

#pragma once

#include "autodiff/Values.h"

namespace kina::autodiff {

/// An scf.for, or an scf.while whose test passes its arguments on unchanged: one body and one list
/// of carries either way.
class Loop {
public:
  static std::optional<Loop> match(Operation *op);

  Operation *op() const { return loop; }
  Block &body() const { return loop->getRegions().back().front(); }
  /// The block that tests a while loop; null for a counted one.
  Block *test() const { return isa<scf::WhileOp>(loop) ? &loop->getRegion(0).front() : nullptr; }

  unsigned carryCount() const { return loop->getNumResults(); }
  OpOperand &init(unsigned i) const { return loop->getOpOperands().take_back(carryCount())[i]; }
  BlockArgument argument(unsigned i) const {
    return body().getArguments().take_back(carryCount())[i];
  }
  OpOperand &next(unsigned i) const { return body().back().getOpOperand(i); }
  Value result(unsigned i) const { return loop->getResult(i); }
  /// Which carry an argument of the body or the test is, if any.
  std::optional<unsigned> carryOf(BlockArgument argument) const;

  /// Adds a carry that stays as it is until `next` is set. This replaces the op, but not its body.
  unsigned addCarry(Value init);

private:
  explicit Loop(Operation *op) : loop(op) {}
  Operation *loop;
};

/// Makes every scf.while under `root` a Loop, and lets uses of a carry that never changes read its
/// initial value. Exported scans carry their weights that way.
void normalizeLoops(Operation *root);

} // namespace kina::autodiff

// Numbers a function's steps, and tells when a stored value is no longer needed.
#pragma once

#include "plan/Plan.h"

namespace kina {

/// A step's number in a walk that visits a step before its regions.
using Position = int64_t;

struct Span {
  Position first = 0;
  Position last = 0;

  bool contains(Position position) const { return first <= position && position <= last; }
  bool overlaps(const Span &other) const { return first <= other.last && other.first <= last; }
};

class Liveness {
public:
  explicit Liveness(const std::vector<Step> &steps) { number(steps, nullptr, nullptr); }

  /// From the step to the last step of its regions.
  Span spanOf(const Step &step) const { return places.at(&step).span; }

  /// Whether `step` may overwrite `value`, which it reads `ownReads` times in order to do so.
  /// Reads inside the step's regions forbid that, unless `ignoreRegions`.
  bool isLastUse(Value value, const Step &step, int64_t ownReads, bool ignoreRegions = false) const;

  /// Stretches `span` to the end of every loop that it enters.
  Span coverLoops(Span span) const;

private:
  /// A region, with the chain of those around it.
  struct Scope {
    const Scope *parent;
    /// The innermost loop around or of this region.
    Operation *loop;
    /// For the first region of an scf.if: the steps of the second.
    Span alternative{0, -1};
  };

  struct Place {
    Span span;
    const Scope *scope;
  };

  struct Loop {
    Span span;
    const Loop *outer;
  };

  void number(const std::vector<Step> &steps, const Scope *scope, const Loop *around);

  Position next = 1;
  std::deque<Scope> scopes;
  DenseMap<const Step *, Place> places;
  /// In increasing order.
  DenseMap<Value, SmallVector<Position, 2>> reads;
  std::deque<Loop> loops;
  /// By position, the innermost loop whose span holds it.
  std::vector<const Loop *> loopAt{nullptr};
};

/// The updates that a step makes: each is the result of an op with a target.
SmallVector<Value> updatesOf(const Step &step);

} // namespace kina

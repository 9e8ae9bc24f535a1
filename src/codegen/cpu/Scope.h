#pragma once

#include "codegen/cpu/Index.h"
#include "plan/Plan.h"

namespace kina::cpu {

/// A function being generated, and how it reaches what the host has computed.
class Scope {
public:
  Scope(llvm::Function *function, const CpuTarget &target, const Plan &plan)
      : b(function, target), plan(plan) {}
  virtual ~Scope() = default;

  /// A scalar that is defined outside any generic.
  virtual Reg scalar(Value value) = 0;
  virtual Reg address(const Buffer *buffer) = 0;
  /// Whether the buffer stays unchanged for as long as this function runs.
  virtual bool isReadOnly(const Buffer *buffer) const = 0;

  Reg size(OpFoldResult size) {
    auto dynamic = dyn_cast<Value>(size);
    return dynamic ? scalar(dynamic) : b.size(*getConstantIntValue(size));
  }
  SmallVector<Reg> sizes(ArrayRef<OpFoldResult> sizes) {
    return llvm::map_to_vector(sizes, [&](OpFoldResult each) { return size(each); });
  }

  CodeBuilder b;
  const Plan &plan;
  /// In a row program: the dimensions that its stages share, and the first row that its row buffers
  /// hold, if they hold a tile of rows rather than one.
  int32_t sharedRank = 0;
  std::optional<Index> firstRow;
  /// Makes loads volatile. LLVM otherwise groups those with one base, and a full register tile
  /// spills.
  bool keepsLoadOrder = false;
  /// Turns each load and store of a tensor into a prefetch, if it is large, and the loaded value
  /// into zero. Any index is then safe.
  bool onlyPrefetches = false;
  /// The buffers whose whole cache lines are written past the caches (Streaming.h).
  DenseSet<const Buffer *> streamed;
};

} // namespace kina::cpu

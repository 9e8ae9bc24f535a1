// StableHLO's processes as the ranks of a job, and tensors cut into parts for them.
#pragma once

#include "core/Collectives.h"
#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

/// Rank `replica * partitions + partition` runs that process.
struct ProcessGrid {
  /// Takes each count from the module's attribute or, without one, from its ops.
  static FailureOr<ProcessGrid> of(HloOp &op);

  int64_t size() const { return replicas * partitions; }
  /// Checks, at run time, that the job has a rank for each process. A program for one process
  /// leaves the job alone.
  void requireRanks(HloOp &op) const;

  int64_t replicas, partitions;
};

/// What the numbers in a collective's groups are.
enum class Grouping { Replicas, Partitions, ReplicasWithAllPartitions, Ranks };
Grouping groupingOf(Operation *collective);

/// The groups, or the sources and targets, of a collective, as written but for their padding.
std::optional<SmallVector<RankList>> writtenGroupsOf(Operation *collective);
/// The same as ranks.
SmallVector<RankList> toRanks(ArrayRef<RankList> groups, Grouping grouping, ProcessGrid grid);

/// Cuts dimension `dim` into `count` parts, and stacks them along a new first dimension.
FailureOr<Value> stackParts(HloOp &op, Value whole, int64_t dim, int64_t count);
/// Joins parts that are stacked in row-major order, `counts[d]` of them along dimension d.
Value joinParts(HloOp &op, Value stacked, ArrayRef<int64_t> counts);

} // namespace kina::hlo

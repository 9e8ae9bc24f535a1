// Maps, reductions and row programs: each stage is a loop nest with its vector dimension innermost.

#include "codegen/cpu/KernelScope.h"

namespace kina::cpu {
namespace {

/// Enough for threads to even out their shares.
constexpr int64_t kWantedTasks = 64;
/// The least work, in scalar ops, of a task that is part of a row.
constexpr int64_t kSmallestTask = 4096;

class LoopKernelEmitter {
public:
  explicit LoopKernelEmitter(KernelScope &scope) : scope(scope), b(scope.b) {}

  void emitRowProgram() {
    int32_t rank = scope.kernel.sharedRank;
    ArrayRef<OpFoldResult> rows = ArrayRef(scope.kernel.stages[0].domain).take_front(rank);
    scope.forEachTask(scope.host.sizes(rows), [&](ArrayRef<Reg> row) {
      for (const Stage &stage : scope.kernel.stages) {
        Indices point(stage.domain.size());
        llvm::transform(row, point.begin(), Index::of);
        emitNest(stage, point, ArrayRef<int64_t>(outerDims(stage)).drop_front(rank), {});
      }
    });
  }

  /// Tasks are points of as few outer dimensions as give enough of them, or else parts of rows.
  void emitSingleStage(const Stage &stage) {
    SmallVector<int64_t> outer = outerDims(stage);
    SmallVector<Reg> extents;
    int64_t tasks = 1;
    for (int64_t dim : outer) {
      if (tasks >= kWantedTasks)
        break;
      extents.push_back(scope.host.size(stage.domain[dim]));
      tasks *= estimateProduct(stage.domain[dim], /*guess=*/2);
    }
    size_t taskRank = extents.size();

    int64_t chunkSteps = 0;
    if (tasks < kWantedTasks && stage.vectorDim >= 0) {
      int64_t width = widthOf(stage);
      chunkSteps = llvm::divideCeil(kSmallestTask, width * costOfPoint(stage));
      OpFoldResult row = stage.domain[stage.vectorDim];
      int64_t steps = estimateProduct(row, /*guess=*/1 << 16) / width;
      chunkSteps = llvm::PowerOf2Ceil(std::max(chunkSteps, steps * tasks / (4 * kWantedTasks)));
      extents.push_back(scope.host.b.divideUp(scope.host.size(row), chunkSteps * width));
    }
    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      Indices point(stage.domain.size());
      for (size_t i = 0; i < taskRank; ++i)
        point[outer[i]] = Index::of(task[i]);
      emitNest(stage, point, ArrayRef(outer).drop_front(taskRank),
               chunkSteps ? Chunk{task.back(), chunkSteps} : Chunk{});
    });
  }

private:
  static SmallVector<int64_t> outerDims(const Stage &stage) {
    SmallVector<int64_t> dims = llvm::to_vector(llvm::seq<int64_t>(stage.domain.size()));
    llvm::erase(dims, stage.vectorDim);
    return dims;
  }

  int64_t widthOf(const Stage &stage) const {
    return chooseWidth(b.target, stage, stage.reduction ? stage.stepCost : stage.pointCost);
  }

  void emitNest(const Stage &stage, Indices &point, ArrayRef<int64_t> dims, Chunk chunk) {
    SmallVector<Reg> sizes = scope.sizes(stage.domain);
    forEachPoint(b, dims, sizes, point, [&] {
      if (stage.vectorDim < 0)
        return emitPoint(stage, point, 1);
      forEachVector(b, sizes[stage.vectorDim], widthOf(stage), chunk,
                    [&](const Index &first, int64_t width) {
                      point[stage.vectorDim] = first.consecutive(width);
                      emitPoint(stage, point, width);
                    });
    });
  }

  void emitPoint(const Stage &stage, ArrayRef<Index> point, int64_t width) {
    SmallVector<Reg> reduced;
    if (stage.reduction)
      reduced = emitReduction(scope, stage, point, width);
    ElementEmitter elements(scope, width, &stage);
    elements.store(point, elements.storedValues(point, reduced));
  }

  KernelScope &scope;
  CodeBuilder &b;
};

} // namespace

void emitLoopKernel(KernelScope &scope) {
  if (scope.kernel.stages.size() > 1)
    LoopKernelEmitter(scope).emitRowProgram();
  else
    LoopKernelEmitter(scope).emitSingleStage(scope.kernel.stages[0]);
}

} // namespace kina::cpu

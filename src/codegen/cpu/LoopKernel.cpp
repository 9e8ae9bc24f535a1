// Maps, reductions and row programs: each stage is a loop nest with its vector dimension innermost.
// This file chooses the loops and cuts them into tasks; `ElementEmitter` and `emitReduction` give
// what happens at a point.
//
//   plan:  reduce-rows[64][1000] map[64x1000]
//   code:  task i of 64:  m = max(x[i, :]);  for j by w { y[i, j:j+w] = exp(x[i, j:j+w] - m) }
//
// A row program's task is a row, or a block of rows if a stage takes several at once. A lone stage
// has no such tie, so it is cut wherever that gives the threads enough tasks.

#include "codegen/cpu/BodyOrder.h"
#include "codegen/cpu/JammedRows.h"
#include "codegen/cpu/Streaming.h"
#include "core/Free.h"
#include "plan/Jam.h"

#include <numeric>

namespace kina::cpu {
namespace {

/// Enough for threads to even out their shares.
constexpr int64_t kWantedTasks = 64;
/// The least work, in scalar ops, of a task that is part of a row.
constexpr int64_t kSmallestTask = 4096;

bool isContraction(const Stage &stage) { return stage.kind == Stage::Kind::Contraction; }

/// Whether a stage of a row program takes several of its rows at once.
bool takesBlocksOfRows(const Kernel &kernel, const Stage &stage) {
  return isContraction(stage) ||
         (kernel.stages.size() > 1 && jammedDimOf(stage) == kernel.sharedRank - 1);
}

/// Whether a stage computes a view that clamps its indices, as a roll or a padding does.
bool readsPieces(const Plan &plan, const Stage &stage) {
  llvm::SetVector<Value> found;
  for (const Member &member : stage.members)
    found.insert(member.value);
  for (size_t next = 0; next < found.size(); ++next) {
    Operation *op = found[next].getDefiningOp();
    if (auto map = dyn_cast<linalg::GenericOp>(op);
        map && map->hasAttr(kFreeAttr) && map.hasIndexSemantics() &&
        llvm::any_of(*map.getBody(), llvm::IsaPred<arith::MinSIOp, arith::MaxSIOp>))
      return true;
    for (Value input : op->getOperands())
      if (isTensor(input) && input.getDefiningOp() && !plan.placeOf(input))
        found.insert(input);
  }
  return false;
}

class LoopKernelEmitter {
public:
  explicit LoopKernelEmitter(KernelScope &scope) : scope(scope), b(scope.b) {}

  void emitRowProgram() {
    int32_t rank = scope.kernel.sharedRank;
    for (const Stage &stage : scope.kernel.stages)
      if (!stage.reduction && (!busiest || stage.pointCost > busiest->pointCost))
        busiest = &stage;
    ArrayRef<OpFoldResult> rows = ArrayRef(scope.kernel.stages[0].domain).take_front(rank);
    scope.forEachTask(scope.host.sizes(rows), [&](ArrayRef<Reg> row) {
      for (const Stage &stage : scope.kernel.stages) {
        Indices point(stage.domain.size());
        llvm::transform(row, point.begin(), Index::of);
        emitNest(stage, point, ArrayRef<int64_t>(outerDims(stage)).drop_front(rank), {});
      }
    });
  }

  /// A row program with contractions or jammed reductions takes a block of rows through each stage
  /// in turn.
  void emitTiledRowProgram() {
    ArrayRef<Stage> stages = scope.kernel.stages;
    for (const Stage &stage : stages)
      if (isContraction(stage))
        scope.bufferedRows = std::lcm(scope.bufferedRows, tileRowsOf(b.target, stage));
    int32_t rowDim = scope.sharedRank - 1;
    if (llvm::none_of(stages, isContraction))
      scope.bufferedRows = jamFactor(b.target, getConstantIntValue(stages[0].domain[rowDim]));
    SmallVector<Reg> extents = scope.host.sizes(ArrayRef(stages[0].domain).take_front(rowDim + 1));
    extents.back() = scope.host.b.divideUp(extents.back(), scope.bufferedRows);

    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      auto batch = llvm::map_to_vector<4>(task.drop_back(), Index::of);
      scope.firstRow = Index::of(task.back()) * scope.bufferedRows;
      Reg rowsLeft = b.CreateSub(scope.size(stages[0].domain[rowDim]), scope.firstRow->value(b, 1));
      Reg rows = b.minimum(rowsLeft, b.size(scope.bufferedRows));
      for (const Stage &stage : stages) {
        if (isContraction(stage)) {
          emitContractionOfRows(scope, stage, batch, task.back());
          continue;
        }
        if (jammedDimOf(stage) == rowDim) {
          emitJammedBlock(stage, batch, rows);
          continue;
        }
        b.repeat(rows, [&](Reg row) {
          Indices point = batch;
          point.push_back(scope.firstRow->plus(b, Index::of(row)));
          point.resize(stage.domain.size());
          emitNest(stage, point, ArrayRef<int64_t>(outerDims(stage)).drop_front(rowDim + 1), {});
        });
      }
    });
  }

  /// For a light reduction of rows that come from memory, as in a matrix-vector product: a task
  /// takes one row from each of several distant parts, side by side.
  void emitDistantRows(const Stage &stage) {
    Scope &host = scope.host;
    Reg hostRows = host.b.product(host.sizes(stage.domain));
    Reg hostPart = host.b.divideUp(hostRows, kMemoryStreams);
    scope.forEachTask(hostPart, [&](ArrayRef<Reg> task) {
      Reg lastRow = b.add(scope.capture(hostRows), b.size(-1));
      SmallVector<Reg> rows;
      std::vector<Indices> points;
      for (int64_t part = 0; part < kMemoryStreams; ++part) {
        rows.push_back(b.add(task[0], b.multiply(scope.capture(hostPart), b.size(part))));
        points.push_back(llvm::map_to_vector<4>(
            b.delinearize(b.minimum(rows.back(), lastRow), scope.sizes(stage.domain)), Index::of));
      }
      SmallVector<Reg> reduced = emitReduction(scope, stage, points, 1);
      size_t count = reduced.size() / points.size();
      for (size_t part = 0; part < points.size(); ++part) {
        b.branch(b.CreateICmpSLE(rows[part], lastRow), [&] {
          ElementEmitter elements(scope, 1, &stage);
          elements.store(
              points[part],
              elements.storedValues(points[part], ArrayRef(reduced).slice(part * count, count)));
        });
      }
    });
  }

  bool streamsRows(const Stage &stage) const {
    constexpr int64_t kLightStep = 6, kFewestRows = 64;
    linalg::GenericOp generic = stage.reduction;
    return stage.kind == Stage::Kind::RowReduction && generic.getNumResults() == 1 &&
           stage.stepCost <= kLightStep && estimateProduct(stage.domain) >= kFewestRows &&
           estimateProduct(loopSizesOf(generic)) >= b.target.l2Bytes;
  }

  /// For a map whose rows are shorter than a vector, as with colours or coordinates: each vector
  /// holds several whole rows, so that a dense tensor is still read with plain loads.
  void emitShortRows(const Stage &stage, int64_t rowLength) {
    int64_t rowDim = stage.vectorDim - 1, lanes = std::min(b.target.lanes(4), widthOf(stage));
    int64_t rowsPerVector = std::max<int64_t>(
        lanes / std::gcd(rowLength, lanes), llvm::bit_floor(uint64_t(widthOf(stage) / rowLength)));
    int64_t chunkSteps =
        llvm::divideCeil(4 * kSmallestTask, rowsPerVector * rowLength * stage.pointCost);
    SmallVector<Reg> extents = scope.host.sizes(ArrayRef(stage.domain).drop_back());
    extents.back() = scope.host.b.divideUp(extents.back(), chunkSteps * rowsPerVector);
    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      auto point = llvm::map_to_vector<4>(task, Index::of);
      point.emplace_back();
      forEachVector(b, scope.size(stage.domain[rowDim]), rowsPerVector, {task.back(), chunkSteps},
                    [&](const Index &first, int64_t rows) {
                      spreadOverRows(b, point, first, rows, rowLength);
                      emitPoint(stage, point, rows * rowLength);
                    });
    });
  }

  /// Tasks are points of as few outer dimensions as give enough of them, or else parts of rows.
  void emitSingleStage(const Stage &stage) {
    if (streamsRows(stage))
      return emitDistantRows(stage);
    if (jammedDimOf(stage) >= 0)
      return emitJammedStage(stage);
    constexpr int64_t kShortRow = 8, kManyRows = 32;
    if (stage.kind == Stage::Kind::Map && stage.domain.size() > 1 &&
        isa<Attribute>(stage.domain.back()) && estimateProduct(stage.domain.back()) > 1 &&
        estimateProduct(stage.domain.back()) < std::min(kShortRow, b.target.lanes(4)) &&
        estimateProduct(stage.domain[stage.vectorDim - 1]) >= kManyRows)
      return emitShortRows(stage, estimateProduct(stage.domain.back()));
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
    // A few long rows are most likely a batch of short items. Each thread takes the same items as
    // in the loops over tiles around this, and so finds them in its own cache.
    constexpr int64_t kLargestItem = 16;
    Sizes item = stage.domain;
    if (chunkSteps)
      item.erase(item.begin() + stage.vectorDim);
    bool isBatch = chunkSteps && estimateProduct(item, /*guess=*/kLargestItem + 1) <= kLargestItem;
    std::rotate(extents.begin(), extents.end() - isBatch, extents.end());
    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      Indices point(stage.domain.size());
      for (size_t i = 0; i < taskRank; ++i)
        point[outer[i]] = Index::of(task[i + isBatch]);
      emitNest(stage, point, ArrayRef(outer).drop_front(taskRank),
               chunkSteps ? Chunk{isBatch ? task.front() : task.back(), chunkSteps} : Chunk{});
    });
  }

private:
  /// A task is one group of jammed points, with all of its lanes unless there are too few groups.
  void emitJammedStage(const Stage &stage) {
    int32_t dim = jammedDimOf(stage);
    int64_t factor = jamFactor(b.target, getConstantIntValue(stage.domain[dim]));
    auto [laneDim, step] = jammedLanes(b.target, stage);
    int64_t groups =
        llvm::divideCeil(estimateProduct(ArrayRef(stage.domain).take_front(laneDim)), factor);
    int64_t vectors = llvm::divideCeil(estimateProduct(stage.domain[laneDim]), step);
    int64_t chunkSteps = llvm::divideCeil(vectors, llvm::divideCeil(kWantedTasks / 2, groups));
    SmallVector<Reg> extents = scope.host.sizes(ArrayRef(stage.domain).take_front(laneDim + 1));
    extents[dim] = scope.host.b.divideUp(extents[dim], factor);
    extents[laneDim] = scope.host.b.divideUp(extents[laneDim], chunkSteps * step);
    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      auto point = llvm::map_to_vector<4>(task, Index::of);
      point.resize(stage.domain.size());
      forEachVector(b, scope.size(stage.domain[dim]), factor, {task[dim], 1},
                    [&](const Index &first, int64_t count) {
                      point[dim] = first;
                      emitJammedRows(scope, stage, point, count, {task.back(), chunkSteps});
                    });
    });
  }

  /// The `rows` rows of a row program's block. Where the sizes are static, so are both the whole
  /// blocks and the last one.
  void emitJammedBlock(const Stage &stage, Indices point, Reg rows) {
    size_t dim = point.size();
    point.resize(stage.domain.size());
    auto emit = [&](Reg count, int64_t most) {
      int64_t factor = jamFactor(b.target, most);
      forEachVector(b, count, factor, {}, [&](const Index &first, int64_t each) {
        point[dim] = scope.firstRow->plus(b, first);
        emitJammedRows(scope, stage, point, each);
      });
    };
    std::optional<int64_t> all = getConstantIntValue(stage.domain[dim]);
    int64_t whole = scope.bufferedRows, last = all.value_or(0) % whole;
    if (!all)
      emit(rows, whole);
    else if (last == 0 || *all < whole)
      emit(b.size(std::min(*all, whole)), std::min(*all, whole));
    else
      b.branch(
          b.CreateICmpEQ(rows, b.size(whole)), [&] { emit(b.size(whole), whole); },
          [&] { emit(b.size(last), last); });
  }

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
    if (int32_t jammed = jammedDimOf(stage); jammed >= 0) {
      return forEachPoint(
          b, dims.take_while([&](int64_t dim) { return dim < jammed; }), sizes, point, [&] {
            forEachVector(b, sizes[jammed],
                          jamFactor(b.target, getConstantIntValue(stage.domain[jammed])), {},
                          [&](const Index &first, int64_t count) {
                            point[jammed] = first;
                            emitJammedRows(scope, stage, point, count);
                          });
          });
    }
    forEachPoint(b, dims, sizes, point, [&] {
      if (stage.vectorDim < 0)
        return emitPoint(stage, point, 1);
      auto step = [&](const Index &first, int64_t width) {
        point[stage.vectorDim] = first.consecutive(width);
        if (&stage == busiest)
          prefetchNextRow(stage, point, width);
        emitPoint(stage, point, width);
      };
      int64_t width = widthOf(stage);
      if (chunk.index || !writesRowsOut(stage))
        return forEachVector(b, sizes[stage.vectorDim], width, chunk, step);
      int64_t length = estimateProduct(stage.domain[stage.vectorDim]);
      for (int64_t first = 0; first < length; first += width)
        step(first, std::min(width, length - first));
    });
  }

  /// Most of a stencil's instructions find the lanes that lie beyond an edge. Where each step of a
  /// row has its own code, those are constants.
  bool writesRowsOut(const Stage &stage) const {
    constexpr int64_t kMostOps = 2048, kMostSteps = 16;
    std::optional<int64_t> length = getConstantIntValue(stage.domain[stage.vectorDim]);
    int64_t steps = llvm::divideCeilSigned(length.value_or(0), widthOf(stage));
    return length && stage.kind == Stage::Kind::Map && steps <= kMostSteps &&
           steps * stage.pointCost <= kMostOps && readsPieces(scope.plan, stage);
  }

  /// A row's first stage would wait for memory and its last for ownership of what it writes, with
  /// the arithmetic idle. So the busiest stage fetches both, a row ahead.
  void prefetchNextRow(const Stage &stage, Indices point, int64_t width) {
    const Kernel &kernel = scope.kernel;

    llvm::SetVector<Value> streams;
    for (const KernelRead &read : kernel.reads)
      streams.insert(read.value);
    for (const Stage &each : kernel.stages)
      for (const Member &store : each.stores)
        streams.insert(store.value);
    point[kernel.sharedRank - 1] = point[kernel.sharedRank - 1].plus(b, 1);
    point[stage.vectorDim] = point[stage.vectorDim].lane(b, 0);
    for (Value tensor : streams) {
      const Buffer *buffer = scope.plan.placeOf(tensor);
      int64_t bytes = elementBytes(getElementTypeOrSelf(tensor));
      if (buffer->kind == Buffer::Kind::Row || scope.streamed.contains(buffer) ||
          sizesOf(tensor) != stage.domain ||
          estimateProduct(stage.domain) * bytes < 2 * b.target.l2Bytes)
        continue;
      Reg base = scope.address(buffer);
      Reg address = offsetOf(scope, tensor, point, 1).addressIn(b, base, bytes);
      for (int64_t line = 0; line < width * bytes; line += kCacheLine)
        b.prefetch(b.advance(address, b.size(line)));
    }
  }

  void emitPoint(const Stage &stage, ArrayRef<Index> point, int64_t width) {
    if (emitInBodyOrder(scope, stage, point, width))
      return;
    SmallVector<Reg> reduced;
    if (stage.reduction)
      reduced = emitReduction(scope, stage, Indices(point), width);
    ElementEmitter elements(scope, width, &stage);
    elements.store(point, elements.storedValues(point, reduced));
  }

  KernelScope &scope;
  CodeBuilder &b;
  /// The map of a row program with the most arithmetic.
  const Stage *busiest = nullptr;
};

} // namespace

void emitLoopKernel(KernelScope &scope) {
  chooseStreamedBuffers(scope);
  if (llvm::any_of(scope.kernel.stages,
                   [&](const Stage &stage) { return takesBlocksOfRows(scope.kernel, stage); }))
    LoopKernelEmitter(scope).emitTiledRowProgram();
  else if (scope.kernel.stages.size() > 1)
    LoopKernelEmitter(scope).emitRowProgram();
  else
    LoopKernelEmitter(scope).emitSingleStage(scope.kernel.stages[0]);
  finishStreams(scope);
}

} // namespace kina::cpu

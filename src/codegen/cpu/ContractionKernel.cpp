// A task keeps a block of the packed operand's panels in the second-level cache, and streams tiles
// of the other operand's rows past it. Each row has its own address, so several row loops, and the
// windows of a convolution, need no copy. Sums go to scratch memory, from where a plain vector loop
// applies the epilogue: the tile stays small whatever is fused, and edges need no special case.

#include "codegen/cpu/QuantizedWeights.h"

#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace kina::cpu {
namespace {

class ContractionEmitter : ContractionNest {
public:
  using ContractionNest::ContractionNest;

  void runForRows(ArrayRef<Index> batch, Reg rowBlock) {
    SmallVector<int64_t> parallel = resultLoops(generic);
    for (auto [loop, index] : llvm::zip(parallel, batch))
      loops[loop] = index;
    rowLoops = {parallel[batch.size()]};
    rowCount = sizes[rowLoops[0]];
    blocking = blockingOfRows({tileRowsOf(b.target, stage), panelsOf(packedOperand()).getWidth()},
                              scope.bufferedRows, estimate(columnLoop));
    sums = scope.scratch(blocking.tile.rows * blockColumns() * elementBytes(element));
    forEachPoint(b, ArrayRef(parallel).drop_back().drop_front(batch.size() + 1), sizes, loops, [&] {
      b.repeat(b.divideUp(sizes[columnLoop], blockColumns()),
               [&](Reg columnBlock) { emitTask(columnBlock, rowBlock); });
    });
  }

  void run() {
    rowCount = b.product(sizesOf(rowLoops));
    ProductShape product = describeProduct();
    DequantizeOp weights = quantizedOperand(1);
    bool unpacks = weights && !quantizedOperand(0) &&
                   knownValue(rowCount).value_or(INT64_MAX) >= fewestRowsToUnpack(b.target);
    blocking = unpacks   ? chooseUnpackingBlocking(b.target, product, floatSpanOf(weights))
               : weights ? chooseQuantizedBlocking(b.target, product)
                         : chooseBlocking(b.target, product);
    bool ownsPanels = unpacks || packsInTask();
    Scope &host = scope.host;
    auto [rows, columns] = blocking.tile;
    SmallVector<Reg> extents = host.sizes(loopSizesOf(batchLoops));
    extents.push_back(host.b.divideUp(host.size(loopSizes[columnLoop]), blockColumns()));
    extents.push_back(host.b.divideUp(host.b.product(host.sizes(loopSizesOf(rowLoops))),
                                      rows * blocking.tilesPerTask));
    int64_t keptTiles = blocking.depthPerPass ? blocking.tilesPerTask : 1;
    int64_t sumBytes = keptTiles * rows * blockColumns() * elementBytes(element);
    int64_t depth =
        blocking.depthPerPass ? blocking.depthPerPass : estimate(contraction.reductionLoops);
    sums =
        scope.scratch(sumBytes + (ownsPanels ? blockColumns() * depth * elementBytes(element) : 0));
    if (ownsPanels)
      ownPanels = {b.advance(sums, b.size(sumBytes)), contraction.factors[1].getType(), columns,
                   depth};
    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      for (auto [loop, index] : llvm::zip(batchLoops, task))
        loops[loop] = Index::of(index);
      Reg columnBlock = task[batchLoops.size()];
      if (!unpacks || knownValue(rowCount))
        return emitTask(columnBlock, task.back());
      // So few rows are one block, with either blocking.
      b.branch(
          b.CreateICmpSLT(rowCount, b.size(fewestRowsToUnpack(b.target))),
          [&] {
            llvm::SaveAndRestore narrow(blocking, chooseQuantizedBlocking(b.target, product));
            llvm::SaveAndRestore inPlace(ownPanels, PanelBlock());
            emitTask(columnBlock, b.size(0));
          },
          [&] { emitTask(columnBlock, task.back()); });
    });
  }

private:
  std::optional<int64_t> contiguousLoopOf(unsigned side) {
    return contiguousLoop(generic, generic.getDpsInputOperand(side),
                          [&](Value value) { return !scope.plan.placeOf(value); });
  }

  ProductShape describeProduct() {
    ArrayRef<int64_t> reduction = contraction.reductionLoops;
    PanelsAttr rowPanels = panelsOf(generic.getInputs()[0]);
    std::optional<int64_t> contiguous = contiguousLoopOf(0);
    return {.batch = estimate(batchLoops),
            .rows = estimate(rowLoops),
            .columns = estimate(columnLoop),
            .outerDepth = estimate(reduction.front()),
            .innerDepth = estimate(reduction.drop_front()),
            .hasStaticRows = hasStaticRows(),
            .hasStaticDepth = llvm::all_of(loopSizesOf(reduction), llvm::IsaPred<Attribute>),
            .elementBytes = elementBytes(element),
            .panelWidth = panelsOf(packedOperand()).getWidth(),
            .rowPanelWidth = rowPanels ? rowPanels.getWidth() : 1,
            .rowsAreRuns = !contiguous || llvm::is_contained(reduction, *contiguous),
            .packsInTask = packsInTask(),
            .packsAlongSteps = packsInTask() && contiguousLoopOf(1) == reduction.front()};
  }

  void packOwnPanels(Reg columnBlock, Reg pass) {
    int64_t loop = contraction.reductionLoops.front();
    auto [firstStep, steps] = stepsOf(pass);
    packBlock(b, ownPanels, countInPart(sizes[columnLoop], columnBlock, blockColumns()), steps,
              contiguousLoopOf(1) == loop,
              [&](const Index &column, const Index &step, int64_t lanes) {
                loops[columnLoop] = column.plus(b, Index::of(columnBlock) * blockColumns());
                loops[loop] = step.plus(b, firstStep);
                return factor(1, lanes);
              });
  }

  /// Panels that are packed across their steps come in pieces too short for the processor to see a
  /// stream, so each tile fetches its share of the next pass.
  void prefetchNextPass(Reg pass, Reg tile) {
    int64_t loop = contraction.reductionLoops.front(), columns = blocking.tile.columns;
    if (!blocking.depthPerPass || contiguousLoopOf(1) == loop)
      return;
    llvm::SaveAndRestore prefetching(scope.onlyPrefetches, true);
    llvm::SaveAndRestore column(loops[columnLoop], loops[columnLoop].consecutive(columns));
    int64_t share = llvm::divideCeil(blocking.depthPerPass, blocking.tilesPerTask);
    Index first =
        (Index::of(pass).plus(b, 1) * blocking.depthPerPass).plus(b, Index::of(tile) * share);
    b.repeat(b.size(share), [&](Reg step) {
      loops[loop] = first.plus(b, Index::of(step));
      factor(1, columns);
    });
  }

  void emitTask(Reg columnBlock, Reg rowBlock) {
    auto [rows, columns] = blocking.tile;
    Reg panelCount =
        countInPart(b.divideUp(sizes[columnLoop], columns), columnBlock, blocking.panelsPerTask);
    Reg tileCount = countInPart(b.divideUp(rowCount, rows), rowBlock, blocking.tilesPerTask);
    bool readsWords = quantizedOperand(1) && !ownPanels.memory;
    Reg passCount = b.size(1);
    if (blocking.depthPerPass) {
      // An empty reduction still takes a pass, for its epilogue.
      passCount = b.divideUp(sizes[contraction.reductionLoops[0]], blocking.depthPerPass);
      passCount = b.CreateSelect(b.CreateIsNull(passCount), b.size(1), passCount);
    }
    b.repeat(passCount, [&](Reg pass) {
      Reg isLastPass = b.CreateICmpEQ(b.add(pass, b.size(1)), passCount);
      if (packsInTask())
        packOwnPanels(columnBlock, pass);
      else if (ownPanels.memory)
        unpackPanels(*this, columnBlock, panelCount, pass);
      b.repeat(tileCount, [&](Reg tile) {
        Index firstRow =
            (Index::of(rowBlock) * blocking.tilesPerTask).plus(b, Index::of(tile)) * rows;
        Index tileSums =
            blocking.depthPerPass ? Index::of(tile) * (rows * blockColumns()) : Index();
        Reg height = b.size(rows);
        if (knownValue(rowCount).value_or(1) % rows != 0 || !knownValue(rowCount))
          height = b.minimum(b.CreateSub(rowCount, firstRow.value(b, 1)), height);

        chooseTile(height, [&](int64_t tileRows) {
          std::vector<Indices> rowPoints = rowsOfTile(firstRow, tileRows);
          b.repeat(panelCount, [&](Reg panel) {
            Index column = Index::of(panel) * columns;
            loops[columnLoop] = (Index::of(columnBlock) * blockColumns()).plus(b, column);
            b.branch(isLastPass, [&] { prefetchEpilogue(rowPoints); });
            if (packsInTask())
              prefetchNextPass(pass, tile);
            (readsWords ? emitQuantizedTile
                        : emitTile)(*this, {rowPoints, rowBlock, tile, pass, isLastPass,
                                            Index::of(panel), tileSums.plus(b, column)});
          });
        });
        b.branch(isLastPass, [&] { emitEpilogue(firstRow, height, columnBlock, tileSums); });
      });
    });
  }

  /// A dynamic last tile repeats its last row. For a large matrix it is worth more code to cut it
  /// instead, if it is at most half full. This is the greatest height that is cut, or 0.
  int64_t tallestCutTile() {
    constexpr int64_t kFewestWeights = 1 << 12;
    bool cuts = !knownValue(rowCount) && !scope.firstRow &&
                estimateProduct(kina::sizesOf(packedOperand()), /*guess=*/0) >= kFewestWeights;
    return cuts ? blocking.tile.rows / 2 : 0;
  }

  /// Calls `body` with the rows of each tile that may have to cover `height` rows.
  void chooseTile(Reg height, function_ref<void(int64_t)> body) {
    int64_t rows = blocking.tile.rows, leftOver = knownValue(rowCount).value_or(0) % rows;
    int64_t tallest = leftOver ? leftOver : tallestCutTile();
    if (tallest == 0)
      return body(rows);
    b.branch(
        b.CreateICmpSGT(height, b.size(tallest)), [&] { body(rows); },
        [&] {
          if (leftOver)
            return body(leftOver);
          for (int64_t each = 1; each <= tallest; ++each)
            b.branch(b.CreateICmpEQ(height, b.size(each)), [&] { body(each); });
        });
  }

  /// The indices of the row loops for one row.
  Indices rowPoint(const Index &row) {
    if (rowLoops.size() == 1)
      return {row};
    return llvm::map_to_vector<4>(b.delinearize(row.value(b, 1), sizesOf(rowLoops)), Index::of);
  }

  std::vector<Indices> rowsOfTile(const Index &firstRow, int64_t count) {
    PanelsAttr panels = panelsOf(generic.getInputs()[0]);
    bool mayOverrun = !knownValue(rowCount) && !(panels && panels.getWidth() > 1);
    std::vector<Indices> points;
    for (int64_t i = 0; i < count; ++i) {
      Index row = firstRow.plus(b, i);
      if (mayOverrun && i > tallestCutTile())
        row = Index::of(b.minimum(row.value(b, 1), b.add(rowCount, b.size(-1))));
      points.push_back(rowPoint(row));
    }
    return points;
  }

  /// The epilogue would otherwise wait for memory with the arithmetic idle.
  void prefetchEpilogue(ArrayRef<Indices> rowPoints) {
    llvm::SaveAndRestore prefetching(scope.onlyPrefetches, true);
    int64_t columns = blocking.tile.columns;
    llvm::SaveAndRestore column(loops[columnLoop], loops[columnLoop].consecutive(columns));
    for (const Indices &row : rowPoints) {
      setRow(row);
      finishVector(llvm::Constant::getNullValue(b.registerType(element, columns)), columns);
    }
  }

  void emitEpilogue(const Index &firstRow, Reg height, Reg columnBlock, const Index &tileSums) {
    int64_t width = chooseWidth(b.target, stage, stage.pointCost);
    width = blockColumns() < 2 * width ? blockColumns() : std::gcd(blockColumns(), width);
    Index blockStart = Index::of(columnBlock) * blockColumns();
    b.repeat(height, [&](Reg row) {
      setRow(rowPoint(firstRow.plus(b, Index::of(row))));
      Index rowSums = tileSums.plus(b, Index::of(row) * blockColumns()).plus(b, blockStart * -1);
      forEachVector(b, sizes[columnLoop], width, {columnBlock, blockColumns() / width},
                    [&](const Index &column, int64_t lanes) {
                      loops[columnLoop] = column.consecutive(lanes);
                      finishVector(
                          loadElements(b, sums, rowSums.plus(b, loops[columnLoop]), element, lanes),
                          lanes);
                    });
    });
  }

  void finishVector(Reg sum, int64_t lanes) {
    Indices point = currentPoint();
    ElementEmitter elements(scope, lanes, &stage);
    Reg start = elements.element(generic.getOutputs()[0], point);
    auto *known = dyn_cast<llvm::Constant>(start);
    if (!known || !known->isZeroValue())
      sum = add(b.splat(start, lanes), sum);
    elements.store(point, elements.storedValues(point, sum));
  }
};

} // namespace

void emitContraction(KernelScope &scope) {
  for (const Stage &stage : scope.kernel.stages)
    ContractionEmitter(scope, stage).run();
}

int64_t tileRowsOf(const CpuTarget &target, const Stage &stage) {
  linalg::GenericOp generic = stage.reduction;
  return target.mostTileRows(panelsOf(generic.getInputs()[1]).getWidth(),
                             elementBytes(getElementTypeOrSelf(generic.getType(0))));
}

void emitContractionOfRows(KernelScope &scope, const Stage &stage, ArrayRef<Index> batch,
                           Reg rowBlock) {
  ContractionEmitter(scope, stage).runForRows(batch, rowBlock);
}

} // namespace kina::cpu

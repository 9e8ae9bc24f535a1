// A task keeps a block of the packed operand's panels in the second-level cache, and streams tiles
// of the other operand's rows past it. Each row has its own address, so several row loops, and the
// windows of a convolution, need no copy. Sums go to scratch memory, from where a plain vector loop
// applies the epilogue: the tile stays small whatever is fused, and edges need no special case.
//
// Under a mask, as in causal attention, hidden tiles and trailing zeros are skipped, with the same
// results for every input.

#include "codegen/cpu/Blocking.h"
#include "codegen/cpu/KernelScope.h"
#include "codegen/cpu/Packing.h"
#include "core/Contraction.h"

#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace kina::cpu {
namespace {

/// With fewer steps than this, testing a mask costs about what it saves.
constexpr int64_t kShallowestMaskedTile = 16;

class ContractionEmitter {
public:
  ContractionEmitter(KernelScope &scope, const Stage &stage)
      : scope(scope), b(scope.b), stage(stage), generic(stage.reduction),
        contraction(*matchContraction(generic)), element(getElementTypeOrSelf(generic.getType(0))),
        loopSizes(loopSizesOf(generic)), sizes(scope.sizes(loopSizes)), loops(sizes.size()),
        columnLoop(resultLoops(generic)[stage.vectorDim]), rowLoops(contraction.freeLoops[0]),
        batchLoops(contraction.batchLoops) {
    llvm::append_range(batchLoops, contraction.freeLoops[1]);
    llvm::erase(batchLoops, columnLoop);
    PanelsAttr rowPanels = panelsOf(generic.getInputs()[0]);
    if (AffineMap rows = generic.getIndexingMapsArray()[0];
        !rows.isProjectedPermutation() && (!rowPanels || rowPanels.getWidth() == 1))
      rowLoops = inMemoryOrder(rowLoops, rows);
  }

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
    blocking = chooseBlocking(b.target, describeProduct());
    rowCount = b.product(sizesOf(rowLoops));
    Scope &host = scope.host;
    auto [rows, columns] = blocking.tile;
    SmallVector<Reg> extents = host.sizes(loopSizesFor(batchLoops));
    extents.push_back(host.b.divideUp(host.size(loopSizes[columnLoop]), blockColumns()));
    extents.push_back(host.b.divideUp(host.b.product(host.sizes(loopSizesFor(rowLoops))),
                                      rows * blocking.tilesPerTask));
    int64_t keptTiles = blocking.depthPerPass ? blocking.tilesPerTask : 1;
    int64_t sumBytes = keptTiles * rows * blockColumns() * elementBytes(element);
    int64_t depth =
        blocking.depthPerPass ? blocking.depthPerPass : estimate(contraction.reductionLoops);
    sums = scope.scratch(sumBytes +
                         (packsInTask() ? blockColumns() * depth * elementBytes(element) : 0));
    if (packsInTask())
      ownPanels = {b.advance(sums, b.size(sumBytes)), element, columns, depth};
    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      for (auto [loop, index] : llvm::zip(batchLoops, task))
        loops[loop] = Index::of(index);
      emitTask(task[batchLoops.size()], task.back());
    });
  }

private:
  Sizes loopSizesFor(ArrayRef<int64_t> some) const {
    return llvm::map_to_vector<4>(some, [&](int64_t loop) { return loopSizes[loop]; });
  }
  SmallVector<Reg> sizesOf(ArrayRef<int64_t> some) const {
    return llvm::map_to_vector(some, [&](int64_t loop) { return sizes[loop]; });
  }
  int64_t estimate(ArrayRef<int64_t> some) const {
    return estimateProduct(loopSizesFor(some), kTypicalSize);
  }
  int64_t blockColumns() const { return blocking.panelsPerTask * blocking.tile.columns; }

  /// Whether the packed operand is not stored, so that each task packs its own block of it.
  bool packsInTask() { return !scope.plan.placeOf(packedOperand()); }

  std::optional<int64_t> contiguousLoopOf(unsigned side) {
    return contiguousLoop(generic, generic.getDpsInputOperand(side),
                          [&](Value value) { return !scope.plan.placeOf(value); });
  }

  Product describeProduct() {
    ArrayRef<int64_t> reduction = contraction.reductionLoops;
    PanelsAttr rowPanels = panelsOf(generic.getInputs()[0]);
    std::optional<int64_t> contiguous = contiguousLoopOf(0);
    return {.batch = estimate(batchLoops),
            .rows = estimate(rowLoops),
            .columns = estimate(columnLoop),
            .outerDepth = estimate(reduction.front()),
            .innerDepth = estimate(reduction.drop_front()),
            .hasStaticDepth = llvm::all_of(loopSizesFor(reduction), llvm::IsaPred<Attribute>),
            .elementBytes = elementBytes(element),
            .panelWidth = panelsOf(packedOperand()).getWidth(),
            .rowPanelWidth = rowPanels ? rowPanels.getWidth() : 1,
            .rowsAreRuns = !contiguous || llvm::is_contained(reduction, *contiguous),
            .packsInTask = packsInTask(),
            .packsAlongSteps = packsInTask() && contiguousLoopOf(1) == reduction.front()};
  }

  /// The first index of the outermost reduction loop in a pass, and their number.
  std::pair<Index, Reg> stepsOf(Reg pass) {
    Reg length = sizes[contraction.reductionLoops.front()];
    if (!blocking.depthPerPass)
      return {Index(), length};
    return {Index::of(pass) * blocking.depthPerPass,
            countInPart(length, pass, blocking.depthPerPass)};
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

  /// One vector of the packed operand, at the current step of the current panel.
  Reg packedVector(const Index &firstColumn, Reg pass, int64_t vector, int64_t lanes) {
    loops[columnLoop] = firstColumn.plus(b, vector * lanes).consecutive(lanes);
    if (!ownPanels.memory)
      return factor(1, lanes);
    Index step =
        loops[contraction.reductionLoops.front()].plus(b, Index::of(pass) * -blocking.depthPerPass);
    Index offset = ownPanels.offsetOf(b, currentPanel, step).plus(b, vector * lanes);
    return loadElements(b, ownPanels.memory, offset.consecutive(lanes), element, lanes,
                        LoadKind::InOrder);
  }

  /// How many of `total` items part number `part` has.
  Reg countInPart(Reg total, Reg part, int64_t perPart) {
    std::optional<int64_t> known = knownValue(total);
    if (known && *known % perPart == 0)
      return b.size(perPart);
    return b.minimum(b.CreateSub(total, b.multiply(part, b.size(perPart))), b.size(perPart));
  }

  void emitTask(Reg columnBlock, Reg rowBlock) {
    auto [rows, columns] = blocking.tile;
    Reg panelCount =
        countInPart(b.divideUp(sizes[columnLoop], columns), columnBlock, blocking.panelsPerTask);
    Reg tileCount = countInPart(b.divideUp(rowCount, rows), rowBlock, blocking.tilesPerTask);
    Reg passCount = b.size(1);
    if (blocking.depthPerPass) {
      // An empty reduction still takes a pass, for its epilogue.
      passCount = b.divideUp(sizes[contraction.reductionLoops[0]], blocking.depthPerPass);
      passCount = b.CreateSelect(b.CreateIsNull(passCount), b.size(1), passCount);
    }
    b.repeat(passCount, [&](Reg pass) {
      Reg isLastPass = b.CreateICmpEQ(b.add(pass, b.size(1)), passCount);
      if (ownPanels.memory)
        packOwnPanels(columnBlock, pass);
      b.repeat(tileCount, [&](Reg tile) {
        Index firstRow =
            (Index::of(rowBlock) * blocking.tilesPerTask).plus(b, Index::of(tile)) * rows;
        Index tileSums =
            blocking.depthPerPass ? Index::of(tile) * (rows * blockColumns()) : Index();
        Reg height = b.size(rows);
        if (knownValue(rowCount).value_or(1) % rows != 0 || !knownValue(rowCount))
          height = b.minimum(b.CreateSub(rowCount, firstRow.value(b, 1)), height);

        Index ahead = prefetchDistance(
            b.add(b.multiply(rowBlock, b.size(blocking.tilesPerTask)), tile), pass, passCount);
        forEachTileHeight(height, [&](int64_t tileRows) {
          std::vector<Indices> rowPoints = rowsOfTile(firstRow, tileRows);
          usedDepth = followsMask() ? findUsedDepth(rowPoints) : nullptr;
          b.repeat(panelCount, [&](Reg panel) {
            currentPanel = Index::of(panel);
            Index column = currentPanel * columns;
            loops[columnLoop] = (Index::of(columnBlock) * blockColumns()).plus(b, column);
            b.branch(isLastPass, [&] { prefetchEpilogue(rowPoints); });
            if (ownPanels.memory)
              prefetchNextPass(pass, tile);
            b.branch(isTileNeeded(rowPoints),
                     [&] { emitTile(rowPoints, pass, tileSums.plus(b, column), ahead); });
          });
        });
        b.branch(isLastPass, [&] { emitEpilogue(firstRow, height, columnBlock, tileSums); });
      });
    });
  }

  /// A static last tile gets code of its own height; a dynamic one repeats its last row.
  void forEachTileHeight(Reg height, function_ref<void(int64_t)> body) {
    int64_t rows = blocking.tile.rows, leftOver = knownValue(rowCount).value_or(0) % rows;
    if (leftOver == 0)
      return body(rows);
    b.branch(b.CreateICmpEQ(height, b.size(rows)), [&] { body(rows); }, [&] { body(leftOver); });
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
      if (mayOverrun && i > 0)
        row = Index::of(b.minimum(row.value(b, 1), b.add(rowCount, b.size(-1))));
      points.push_back(rowPoint(row));
    }
    return points;
  }

  void setRow(ArrayRef<Index> point) {
    for (auto [loop, index] : llvm::zip_equal(rowLoops, point))
      loops[loop] = index;
  }

  /// False where the mask hides every sum of the tile at the current panel.
  Reg isTileNeeded(ArrayRef<Indices> rowPoints) {
    int64_t columns = blocking.tile.columns;
    if (!stage.mask || estimate(contraction.reductionLoops) < kShallowestMaskedTile ||
        estimate(columnLoop) < columns)
      return b.getTrue();
    // The last panel may reach past the mask, so the test moves back to end with it.
    Index first = loops[columnLoop];
    Reg lastStart = b.CreateSub(sizes[columnLoop], b.size(columns));
    Variable isNeeded = b.variableHolding(b.getTrue());
    b.branch(b.CreateIsNotNeg(lastStart), [&] {
      loops[columnLoop] = Index::of(b.minimum(first.value(b, 1), lastStart)).consecutive(columns);
      const Member &store = stage.stores[0];
      auto select = store.value.getDefiningOp<linalg::GenericOp>();
      Reg kept = b.splat(b.getFalse(), columns);
      for (const Indices &row : rowPoints) {
        setRow(row);
        Indices indices = indicesAt(store.access, currentPoint()), selectLoops(indices.size());
        for (auto [loop, index] : llvm::zip_equal(resultLoops(select), indices))
          selectLoops[loop] = index;
        Reg condition = ElementEmitter(scope, columns)
                            .bodyValues(select, stage.mask->condition, selectLoops)[0];
        kept = b.CreateOr(
            b.splat(stage.mask->keepsWhen ? condition : b.CreateNot(condition), columns), kept);
      }
      b.set(isNeeded, b.CreateOrReduce(kept));
    });
    loops[columnLoop] = first;
    return b.get(isNeeded);
  }

  /// Whether the rows come from a masked stage of this kernel, and so may well end in zeros.
  bool followsMask() const {
    return scope.firstRow && element.isF32() && contraction.reductionLoops.size() == 1 &&
           std::any_of(scope.kernel.stages.begin(), &stage,
                       [](const Stage &earlier) { return earlier.mask; });
  }

  /// A length beyond which all the tile's rows are zero.
  Reg findUsedDepth(ArrayRef<Indices> rowPoints) {
    int64_t loop = contraction.reductionLoops[0];
    Variable depth = b.variableHolding(b.size(0));
    forEachVector(
        b, sizes[loop], 2 * b.target.lanes(4), {}, [&](const Index &first, int64_t lanes) {
          loops[loop] = first.consecutive(lanes);
          llvm::Type *words = b.registerType(IntegerType::get(element.getContext(), 32), lanes);
          Reg bits = llvm::Constant::getNullValue(words);
          for (const Indices &row : rowPoints) {
            setRow(row);
            bits = b.CreateOr(b.CreateBitCast(factor(0, lanes), words), bits);
          }
          Reg isUsed =
              b.CreateIsNotNull(b.CreateBitCast(b.CreateShl(bits, 1), b.getIntNTy(32 * lanes)));
          Reg end = first.plus(b, lanes).value(b, 1);
          b.set(depth, b.CreateSelect(isUsed, end, b.get(depth)));
        });
    return b.get(depth);
  }

  /// What the steps past the used depth add to every row: zero, or NaN where the panel is not
  /// finite.
  SmallVector<Reg> sumSkippedSteps(const Index &firstColumn, int64_t vectors, int64_t lanes) {
    Reg zero = llvm::Constant::getNullValue(b.registerType(element, lanes));
    if (!usedDepth)
      return SmallVector<Reg>(vectors, zero);
    int64_t loop = contraction.reductionLoops[0];
    llvm::Type *words = zero->getType()->getWithNewType(b.getInt32Ty());
    SmallVector<Variable> merged;
    for (int64_t vector = 0; vector < vectors; ++vector)
      merged.push_back(b.variableHolding(llvm::Constant::getNullValue(words)));
    forEachUnrolled(b, b.CreateSub(sizes[loop], usedDepth), kUnroll, {}, [&](const Index &step) {
      loops[loop] = step.plus(b, Index::of(usedDepth));
      for (auto [vector, bits] : llvm::enumerate(merged)) {
        loops[columnLoop] = firstColumn.plus(b, vector * lanes).consecutive(lanes);
        Reg product = b.CreateBitCast(b.CreateFMul(factor(1, lanes), zero), words);
        b.set(bits, b.CreateOr(b.get(bits), product));
      }
    });
    return llvm::map_to_vector(merged, [&](Variable bits) {
      return b.CreateFAdd(b.CreateBitCast(b.get(bits), zero->getType()), zero);
    });
  }

  Reg factor(unsigned side, int64_t lanes) {
    llvm::SaveAndRestore inOrder(scope.keepsLoadOrder, true);
    return b.splat(
        ElementEmitter(scope, lanes).bodyValues(generic, contraction.factors[side], loops)[0],
        lanes);
  }

  Indices currentPoint() {
    return llvm::map_to_vector<4>(resultLoops(generic), [&](int64_t loop) { return loops[loop]; });
  }

  void emitTile(ArrayRef<Indices> rowPoints, Reg pass, const Index &firstSum, const Index &ahead) {
    // One accumulator for each register: LLVM would round a wider vector up to a power of two.
    int64_t lanes = b.target.lanes(elementBytes(element)), vectors = blocking.tile.columns / lanes;
    Index firstColumn = loops[columnLoop];
    SmallVector<Reg> starts = sumSkippedSteps(firstColumn, vectors, lanes);
    SmallVector<Variable> accumulators;
    for (size_t i = 0; i < rowPoints.size() * vectors; ++i)
      accumulators.push_back(b.variableHolding(starts[i % vectors]));

    std::optional<unsigned> tileDepth;
    if (rowLoops.size() > 1)
      tileDepth = b.currentDepth();
    int64_t step = 0;
    forEachStep(contraction.reductionLoops, pass, [&] {
      loops[columnLoop] = firstColumn;
      if (step++ % kUnroll == 0 && needsPrefetch())
        prefetch(ahead);
      SmallVector<Reg> packed(vectors);
      auto load = [&](int64_t i) {
        return packed[i] = packed[i] ? packed[i] : packedVector(firstColumn, pass, i, lanes);
      };
      // A single row has no registers to spare, so it loads each vector at its use.
      for (int64_t i = 0; i < vectors && rowPoints.size() > 1; ++i)
        load(i);
      Variable *accumulator = accumulators.begin();
      for (const Indices &point : rowPoints) {
        setRow(point);
        b.sharesOffsetsBelow = tileDepth;
        Reg scalar = factor(0, lanes);
        b.sharesOffsetsBelow.reset();
        for (int64_t i = 0; i < vectors; ++i, ++accumulator)
          b.set(*accumulator, accumulate(b.get(*accumulator), scalar, load(i)));
      }
    });

    auto offsetOf = [&](int64_t i) {
      return firstSum.plus(b, i / vectors * blockColumns() + i % vectors * lanes)
          .consecutive(lanes);
    };
    b.branch(b.CreateIsNotNull(pass), [&] {
      for (auto [i, accumulator] : llvm::enumerate(accumulators)) {
        Reg earlier = loadElements(b, sums, offsetOf(i), element, lanes);
        b.set(accumulator, add(b.get(accumulator), earlier));
      }
    });
    for (auto [i, accumulator] : llvm::enumerate(accumulators))
      storeElements(b, b.get(accumulator), sums, offsetOf(i), element, lanes);
  }

  Value packedOperand() { return generic.getInputs()[1]; }
  int64_t packedStepBytes() {
    return blocking.tile.columns * elementBytes(getElementTypeOrSelf(packedOperand()));
  }

  /// How far past the panel's current step this tile prefetches, in bytes. Tiles take turns at the
  /// cache lines of the block that comes next, so that it arrives from memory while this one is
  /// used.
  Index prefetchDistance(Reg tile, Reg pass, Reg passCount) {
    ArrayRef<int64_t> reduction = contraction.reductionLoops;
    Reg panelBytes = b.multiply(b.product(sizesOf(reduction)), b.size(packedStepBytes()));
    Reg distance = b.multiply(panelBytes, b.size(blocking.panelsPerTask));
    if (blocking.depthPerPass) {
      Reg passBytes = b.multiply(b.product(sizesOf(reduction.drop_front())),
                                 b.size(blocking.depthPerPass * packedStepBytes()));
      Reg nextBlock = b.CreateSub(distance, b.multiply(pass, passBytes));
      distance =
          b.CreateSelect(b.CreateICmpEQ(b.add(pass, b.size(1)), passCount), nextBlock, passBytes);
    }
    int64_t lines = llvm::divideCeil(kUnroll * packedStepBytes(), kCacheLine);
    return Index::of(
        b.add(distance, b.multiply(b.CreateURem(tile, b.size(lines)), b.size(kCacheLine))));
  }

  bool comesFromMemory() {
    Value packed = packedOperand();
    int64_t bytes =
        estimateProduct(kina::sizesOf(packed)) * elementBytes(getElementTypeOrSelf(packed));
    return bytes >= b.target.l2Bytes && !scope.firstRow && !packsInTask();
  }
  bool isOneTile() const { return estimate(rowLoops) <= blocking.tile.rows; }
  /// The processor streams for a single tile by itself.
  bool needsPrefetch() { return comesFromMemory() && !isOneTile(); }

  /// Runs a pass over the only reduction loop as several distant parts, side by side.
  void forEachStepInParts(int64_t loop, Reg pass, function_ref<void()> body) {
    auto [first, length] = stepsOf(pass);
    Index part = Index::of(b.divide(length, kMemoryStreams));
    b.repeat(part.value(b, 1), [&](Reg step) {
      for (int64_t i = 0; i < kMemoryStreams; ++i) {
        loops[loop] = first.plus(b, part * i).plus(b, Index::of(step));
        body();
      }
    });
    b.repeat(b.CreateURem(length, b.size(kMemoryStreams)), [&](Reg step) {
      loops[loop] = first.plus(b, part * kMemoryStreams).plus(b, Index::of(step));
      body();
    });
  }

  void prefetch(const Index &ahead) {
    Value packed = packedOperand();
    AffineMap map = generic.getIndexingMapsArray()[1];
    Indices indices;
    for (unsigned dim = 0; dim < map.getNumResults(); ++dim)
      indices.push_back(loops[map.getDimPosition(dim)]);
    Index here = offsetOf(scope, packed, indices, 1) * elementBytes(getElementTypeOrSelf(packed));
    Reg base = scope.address(scope.plan.placeOf(packed));
    b.prefetch(here.plus(b, ahead).addressIn(b, base, 1));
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

  void forEachStep(ArrayRef<int64_t> rest, Reg pass, function_ref<void()> body) {
    if (rest.empty())
      return body();
    int64_t loop = rest.front(), copies = rest.size() == 1 ? kUnroll : 1;
    if (contraction.reductionLoops.size() == 1 && knownValue(sizes[loop]) && isOneTile() &&
        comesFromMemory())
      return forEachStepInParts(loop, pass, body);
    Chunk chunk;
    if (blocking.depthPerPass && loop == contraction.reductionLoops.front())
      chunk = {pass, blocking.depthPerPass / copies};
    forEachUnrolled(b, usedDepth ? usedDepth : sizes[loop], copies, chunk, [&](const Index &index) {
      loops[loop] = index;
      forEachStep(rest.drop_front(), pass, body);
    });
  }

  Reg add(Reg left, Reg right) {
    return isa<FloatType>(element) ? b.CreateFAdd(left, right) : b.CreateAdd(left, right);
  }

  Reg accumulate(Reg sum, Reg left, Reg right) {
    if (isa<FloatType>(element))
      return b.multiplyAdd(left, right, sum);
    return b.CreateAdd(sum, contraction.isPaired ? multiplyPairs(left, right)
                                                 : b.CreateMul(left, right));
  }

  Reg multiplyPairs(Reg left, Reg right) {
    int64_t lanes = b.target.lanes(4);
    llvm::Intrinsic::ID instruction = lanes == 16  ? llvm::Intrinsic::x86_avx512_pmaddw_d_512
                                      : lanes == 8 ? llvm::Intrinsic::x86_avx2_pmadd_wd
                                                   : llvm::Intrinsic::x86_sse2_pmadd_wd;
    llvm::Type *halves = llvm::FixedVectorType::get(b.getInt16Ty(), 2 * lanes);
    Reg operands[] = {b.CreateBitCast(left, halves), b.CreateBitCast(right, halves)};
    return b.CreateIntrinsic(instruction, {}, operands);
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

  KernelScope &scope;
  CodeBuilder &b;
  const Stage &stage;
  linalg::GenericOp generic;
  Contraction contraction;
  Type element;
  Sizes loopSizes;
  SmallVector<Reg> sizes;
  Indices loops;
  int64_t columnLoop;
  SmallVector<int64_t> rowLoops, batchLoops;
  Blocking blocking{};
  Reg rowCount = nullptr;
  Reg sums = nullptr;
  /// Has no memory unless the task packs for itself.
  PanelBlock ownPanels;
  Index currentPanel;
  /// Null unless the current tile's steps end early.
  Reg usedDepth = nullptr;
};

} // namespace

void emitContraction(KernelScope &scope) {
  ContractionEmitter(scope, scope.kernel.stages[0]).run();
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

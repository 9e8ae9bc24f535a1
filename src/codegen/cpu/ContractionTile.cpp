// The register tile. Each step loads one row of a panel, and broadcasts one element of each of the
// tile's rows against it.

#include "codegen/cpu/Dots.h"
#include "codegen/cpu/Lookahead.h"

namespace kina::cpu {

namespace {

class TileEmitter {
public:
  TileEmitter(ContractionNest &nest, const Tile &tile)
      : nest(nest), tile(tile), b(nest.b), loops(nest.loops),
        reduction(nest.contraction.reductionLoops), firstColumn(loops[nest.columnLoop]),
        lanes(b.target.lanes(elementBytes(nest.element))),
        vectors(nest.blocking.tile.columns / lanes) {}

  void run() {
    std::optional<int64_t> depth = knownValue(nest.sizes[reduction[0]]);
    bool isShort = isOnlyTile(nest, tile);
    // The processor streams for a single tile by itself.
    if (reduction.size() > 1 || !depth || !isShort || !comesFromMemory(nest, nest.packedOperand()))
      return emitPass(/*looksAhead=*/!isShort);
    emitShortTile(*depth);
  }

private:
  /// Passes would cut a lone tile's panel into pieces too short for memory. So it takes the longest
  /// that keep an f32 sum accurate, and has nothing left to do in the later passes.
  void emitShortTile(int64_t depth) {
    constexpr int64_t kLongestSum = 2048;
    int64_t longest = kLongestSum * setCount();
    auto [first, length] = nest.stepsOf(tile.pass);
    if (!nest.blocking.depthPerPass || nest.blocking.depthPerPass >= longest)
      return emitStreams(first, length);
    // After other tiles, it finds each pass in the cache.
    Reg isAlone = b.CreateICmpSLE(nest.rowCount, b.size(std::ssize(tile.rows)));
    Reg start = b.CreateSelect(isAlone, b.multiply(tile.pass, b.size(longest)), first.value(b, 1));
    Reg steps =
        b.CreateSelect(isAlone, nest.countInPart(b.size(depth), tile.pass, longest), length);
    b.branch(b.CreateICmpSLT(start, b.size(depth)), [&] { emitStreams(Index::of(start), steps); });
  }

  int64_t sumCount() const { return std::ssize(tile.rows) * vectors; }

  void startSums(int64_t count) {
    Reg zero = llvm::Constant::getNullValue(b.registerType(nest.element, lanes));
    for (int64_t i = 0; i < count; ++i)
      accumulators.push_back(b.variableHolding(zero));
    if (nest.rowLoops.size() > 1)
      tileDepth = b.currentDepth();
  }

  void emitPass(bool looksAhead) {
    startSums(sumCount());
    Value packed = nest.packedOperand();
    std::optional<Lookahead> lookahead;
    if (looksAhead)
      lookahead.emplace(nest, tile, packed,
                        kUnroll * vectors * lanes * elementBytes(getElementTypeOrSelf(packed)));
    int64_t step = 0;
    forEachStep(reduction, [&] {
      loops[nest.columnLoop] = firstColumn;
      if (lookahead && step++ % kUnroll == 0)
        lookahead->fetch();
      emitStep(accumulators.begin());
    });
    storeSums();
  }

  void forEachStep(ArrayRef<int64_t> rest, function_ref<void()> body) {
    if (rest.empty())
      return body();
    int64_t loop = rest.front(), copies = rest.size() == 1 ? kUnroll : 1;
    Chunk chunk;
    if (nest.blocking.depthPerPass && loop == reduction.front())
      chunk = {tile.pass, nest.blocking.depthPerPass / copies};
    forEachUnrolled(b, nest.sizes[loop], copies, chunk, [&](const Index &index) {
      loops[loop] = index;
      forEachStep(rest.drop_front(), body);
    });
  }

  /// Sums that are too few to hide a multiply-add's latency have a set for each of several streams.
  int64_t setCount() const {
    constexpr int64_t kSumsToHideLatency = 8;
    return std::clamp<int64_t>(kSumsToHideLatency / sumCount(), 1, kMemoryStreams);
  }

  /// Runs steps of the only reduction loop as several distant parts, side by side.
  void emitStreams(const Index &first, Reg length) {
    int64_t count = sumCount(), sets = setCount();
    startSums(sets * count);
    auto emitAt = [&](const Index &step, int64_t set) {
      loops[reduction[0]] = first.plus(b, step);
      loops[nest.columnLoop] = firstColumn;
      emitStep(accumulators.begin() + set * count);
    };
    Index part = Index::of(b.divide(length, kMemoryStreams));
    b.repeat(part.value(b, 1), [&](Reg step) {
      for (int64_t i = 0; i < kMemoryStreams; ++i)
        emitAt((part * i).plus(b, Index::of(step)), i % sets);
    });
    b.repeat(b.CreateURem(length, b.size(kMemoryStreams)),
             [&](Reg step) { emitAt((part * kMemoryStreams).plus(b, Index::of(step)), 0); });
    for (int64_t i = count; i < sets * count; ++i)
      b.set(accumulators[i % count],
            nest.add(b.get(accumulators[i % count]), b.get(accumulators[i])));
    accumulators.resize(count);
    storeSums();
  }

  void emitStep(Variable *accumulator) {
    SmallVector<Reg> packed(vectors);
    auto load = [&](int64_t i) { return packed[i] = packed[i] ? packed[i] : packedVector(i); };
    // A single row has no registers to spare, so it loads each vector at its use.
    for (int64_t i = 0; i < vectors && tile.rows.size() > 1; ++i)
      load(i);
    for (const Indices &row : tile.rows) {
      nest.setRow(row);
      b.sharesOffsetsBelow = tileDepth;
      Reg scalar = nest.factor(0, lanes);
      b.sharesOffsetsBelow.reset();
      for (int64_t i = 0; i < vectors; ++i, ++accumulator)
        b.set(*accumulator, accumulate(b.get(*accumulator), scalar, load(i)));
    }
  }

  /// One vector of the panel, at the current step.
  Reg packedVector(int64_t vector) {
    loops[nest.columnLoop] = firstColumn.plus(b, vector * lanes).consecutive(lanes);
    const PanelBlock &own = nest.ownPanels;
    if (!own.memory)
      return nest.factor(1, lanes);
    Index step =
        loops[reduction.front()].plus(b, Index::of(tile.pass) * -nest.blocking.depthPerPass);
    Index offset = own.offsetOf(b, tile.panel, step).plus(b, vector * lanes);
    return loadElements(b, own.memory, offset.consecutive(lanes), own.element, lanes,
                        LoadKind::InOrder);
  }

  Reg accumulate(Reg sum, Reg left, Reg right) {
    if (nest.generic->hasAttr(kDotIsSwappedAttr))
      std::swap(left, right);
    if (nest.dot)
      return addDot(b, *nest.dot, sum, left, right);
    return isa<FloatType>(nest.element) ? b.multiplyAdd(left, right, sum)
                                        : b.CreateAdd(sum, b.CreateMul(left, right));
  }

  void storeSums() {
    auto placeOf = [&](int64_t i) {
      return tile.firstSum.plus(b, i / vectors * nest.blockColumns() + i % vectors * lanes)
          .consecutive(lanes);
    };
    b.branch(b.CreateIsNotNull(tile.pass), [&] {
      for (auto [i, accumulator] : llvm::enumerate(accumulators)) {
        Reg earlier = loadElements(b, nest.sums, placeOf(i), nest.element, lanes);
        b.set(accumulator, nest.add(b.get(accumulator), earlier));
      }
    });
    for (auto [i, accumulator] : llvm::enumerate(accumulators))
      storeElements(b, b.get(accumulator), nest.sums, placeOf(i), nest.element, lanes);
  }

  ContractionNest &nest;
  const Tile &tile;
  CodeBuilder &b;
  Indices &loops;
  ArrayRef<int64_t> reduction;
  Index firstColumn;
  int64_t lanes, vectors;
  /// One for each register: LLVM would round a wider vector up to a power of two.
  SmallVector<Variable> accumulators;
  /// How many loops surround the tile, if each of its rows has an address of its own.
  std::optional<unsigned> tileDepth;
};

} // namespace

void emitTile(ContractionNest &nest, const Tile &tile) { TileEmitter(nest, tile).run(); }

} // namespace kina::cpu

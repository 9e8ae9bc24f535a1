#include "codegen/gpu/SlabRing.h"

namespace kina::gpu {

/// The swizzle repeats after eight lines, and is taken from the address.
constexpr int64_t kSlotAlignment = 8 * kLineBytes;

/// A factor that must be turned is read four lines at a time, which are one load.
static int64_t linesOfPatch(const ShaderCode &code, const Side &side) {
  bool takesQuads =
      !side.runsAlongDepth && side.tile % (kQuad * code.groupSize / kChunksInLine) == 0;
  return takesQuads ? kQuad : 1;
}

SlabRing::SlabRing(Scope &scope, const Stage &stage, const Side &side, const Indices &batchPoint,
                   Factor factor, int64_t depth, int64_t slotCount)
    : scope(scope), code(scope.code), stage(stage), side(side), factor(factor), depth(depth),
      slotCount(slotCount), perChunk(kWidestAccess / nvidia::bytesOf(factor)),
      runsAlongDepth(side.runsAlongDepth || nvidia::bytesOf(factor) != 2),
      lineCount(runsAlongDepth ? side.tile : depth),
      panelCount(
          llvm::divideCeilSigned(runsAlongDepth ? depth : side.tile, perChunk * kChunksInLine)),
      chunks(code.newSharedArray(VectorType::get(kQuad, code.types.getI32Type()),
                                 slotCount * panelCount * lineCount * kChunksInLine,
                                 kSlotAlignment)),
      reader(scope, stage, side, batchPoint, runsAlongDepth ? linesOfPatch(code, side) : perChunk,
             runsAlongDepth ? perChunk : 1) {
  if (code.target.copiesSlabs)
    findTileMap(batchPoint);
  // What this emits is never used.
  Index anywhere = Index::position(code.append(Opcode::Add, code.types.getI32Type(), {0, 0}));
  if (!map)
    code.when(code.typed(0, code.types.getI1Type()), [&] {
      forEachChunk(anywhere, anywhere, 0,
                   [&](const Chunk &chunk, Reg) { usesRegisters |= !chunk.pointer; });
    });
}

/// Reads the factor at unknown loop indices, and sees whether the offset is linear in them.
void SlabRing::findTileMap(const Indices &batchPoint) {
  constexpr size_t kMostDimensions = 5;
  constexpr int64_t kLongestBox = 256;
  Regs unknowns;
  Indices loops;
  for (size_t loop = 0; loop < side.loopSizes.size(); ++loop) {
    unknowns.push_back(code.append(Opcode::Add, code.types.getI32Type(), {0, 0}));
    loops.push_back(Index::position(unknowns.back()));
  }
  auto stored =
      findStored(scope, Elements(scope, stage).bodyValues(side.op, side.factor, loops)[0], factor);
  // A map cannot be empty, and a dispatch is made even where there is no depth.
  if (!stored || stored->isWanted || !stored->origin.array.isConstant || !knownValue(side.depth) ||
      lineCount > kLongestBox)
    return;
  Index start = stored->origin.offset;
  auto strideOf = [&](int64_t loop) { return stored->origin.offset.scaleOf(unknowns[loop]); };
  for (auto [loop, index] : llvm::enumerate(loops))
    start = start - index * strideOf(int64_t(loop));
  // The stride of a group of loops that step through memory as one, or 0.
  auto strideOfGroup = [&](ArrayRef<int64_t> group) -> int64_t {
    for (auto [outer, inner] : llvm::zip(group, group.drop_front()))
      if (strideOf(outer) !=
          strideOf(inner) * getConstantIntValue(side.loopSizes[inner]).value_or(0))
        return 0;
    return strideOf(group.back());
  };
  if (!start.known() || *start.known() % perChunk != 0 ||
      strideOfGroup(runsAlongDepth ? side.depthLoops : side.loops) != 1)
    return;

  LaunchBuilder &builder = scope.builder;
  int64_t bytes = nvidia::bytesOf(factor);
  TileMap found{
      .binding = stored->origin.array.binding,
      .elementBytes = unsigned(bytes),
      .offset = builder.count(*start.known() * bytes),
      .sizes = {runsAlongDepth ? side.depth : side.size, runsAlongDepth ? side.size : side.depth},
      .box = {unsigned(kLineBytes / bytes), unsigned(lineCount)},
      .swizzleBytes = kLineBytes};
  SmallVector<int64_t> strides{strideOfGroup(runsAlongDepth ? side.loops : side.depthLoops)};
  for (auto [loop, size] : llvm::enumerate(side.loopSizes)) {
    if (strideOf(int64_t(loop)) == 0 || llvm::is_contained(side.loops, loop) ||
        llvm::is_contained(side.depthLoops, loop))
      continue;
    strides.push_back(strideOf(int64_t(loop)));
    found.sizes.push_back(builder.count(size));
    found.box.push_back(1);
    batchCoordinates.push_back(batchPoint[loop].word(code));
  }
  if (found.sizes.size() > kMostDimensions ||
      llvm::any_of(strides, [&](int64_t stride) { return stride <= 0 || stride % perChunk != 0; }))
    return;
  for (int64_t stride : strides)
    found.strides.push_back(builder.count(stride * bytes));
  map = code.tileMap(scope.dispatch.tileMaps.size());
  scope.dispatch.tileMaps.push_back(std::move(found));
}

void SlabRing::prepare(Scope &scope, ArrayRef<SlabRing *> rings, bool hasCopier) {
  ShaderCode &code = scope.code;
  auto copied = llvm::filter_to_vector(rings, std::mem_fn(&SlabRing::usesTileCopies));
  if (copied.empty())
    return;
  code.when(equal(scope.invocation.word(code), 0), [&] {
    for (SlabRing *ring : copied) {
      auto newCounters = [&](int64_t count) {
        Reg counters = code.newSharedArray(code.types.getI64Type(), ring->slotCount);
        for (int64_t slot = 0; slot < ring->slotCount; ++slot)
          nvidia::initializeArrival(ring->addressIn(counters, slot), count);
        return counters;
      };
      ring->arrivals = newCounters(1);
      if (hasCopier)
        ring->departures = newCounters(code.groupSize / code.target.subgroupSize);
    }
    nvidia::fenceSharedWrites(code);
  });
  code.barrier();
}

Reg SlabRing::addressIn(Reg counters, const Index &use) const {
  return nvidia::addressOf(code.pointerInto(counters, slotOf(use).word(code)));
}

SwizzledSlab SlabRing::slab(const Index &use) const {
  Index first = slotOf(use) * (panelCount * lineCount * kChunksInLine);
  return {nvidia::addressOf(code.pointerInto(chunks, first.word(code))), factor, runsAlongDepth,
          lineCount};
}

/// Each eight invocations take a line, or the four lines of a patch.
void SlabRing::forEachChunk(const Index &tile, const Index &number, const Index &use,
                            function_ref<void(const Chunk &, Reg)> visit) const {
  int64_t height = runsAlongDepth ? reader.lines : 1,
          patchesAtOnce = code.groupSize / kChunksInLine;
  auto [ownPatch, ownChunk] = scope.invocation.divide(code, kChunksInLine);
  for (int64_t panel = 0; panel < panelCount; ++panel) {
    for (int64_t first = 0; first < lineCount / height; first += patchesAtOnce) {
      Index chunk = ownChunk + panel * kChunksInLine, patchNumber = ownPatch + first;
      Patch patch =
          reader.read(tile * (side.tile / reader.lines) + (runsAlongDepth ? patchNumber : chunk),
                      number * (depth / reader.steps) + (runsAlongDepth ? chunk : patchNumber));
      for (int64_t line = 0; line < height; ++line) {
        Reg swizzled =
            ownChunk.word(code) ^ ((ownPatch * height + line).word(code) & (kChunksInLine - 1));
        Index cell =
            ((slotOf(use) * panelCount + panel) * lineCount + patchNumber * height + line) *
                kChunksInLine +
            Index::position(swizzled);
        visit(Chunk(scope, factor, patch, runsAlongDepth ? std::optional(line) : std::nullopt),
              code.pointerInto(chunks, cell.word(code)));
      }
    }
  }
}

void SlabRing::preload(const Index &tile, const Index &number) {
  if (usesRegisters)
    code.prefetch(
        [&] { forEachChunk(tile, number, 0, [](const Chunk &chunk, Reg) { chunk.cell(); }); });
}

void SlabRing::fetch(const Index &tile, const Index &number, const Index &use, Reg isWanted) {
  if (usesRegisters)
    return;
  if (!map)
    return code.when(isWanted, [&] {
      forEachChunk(tile, number, use, [](const Chunk &chunk, Reg pointer) {
        nvidia::startCopy(nvidia::addressOf(pointer), chunk.pointer, chunk.isWanted);
      });
    });
  code.when(both(isWanted, equal(scope.invocation.word(code), 0)),
            [&] { copyTile(tile, number, use); });
}

void SlabRing::copyTile(const Index &tile, const Index &number, const Index &use) {
  SwizzledSlab target = slab(use);
  Reg arrival = addressIn(arrivals, use);
  nvidia::expectBytes(arrival, panelCount * target.panelBytes());
  Index across = tile * side.tile, along = number * depth;
  for (int64_t panel = 0; panel < panelCount; ++panel) {
    Index inLine = (runsAlongDepth ? along : across) + panel * kChunksInLine * perChunk;
    Regs coordinates{inLine.word(code), (runsAlongDepth ? across : along).word(code)};
    llvm::append_range(coordinates, batchCoordinates);
    nvidia::startTileCopy(target.address + panel * target.panelBytes(), map, coordinates, arrival);
  }
}

void SlabRing::refill(const Index &tile, const Index &number, const Index &use) {
  // The round before the first counts as done.
  nvidia::awaitArrival(addressIn(departures, use),
                       (use.divide(code, slotCount).first + 1).word(code));
  copyTile(tile, number, use);
}

void SlabRing::release(const Index &use) const {
  if (departures)
    code.when(code.isFirstInSubgroup(), [&] { nvidia::arrive(addressIn(departures, use)); });
}

void SlabRing::publish(const Index &tile, const Index &number, const Index &use) {
  if (!usesRegisters)
    return;
  // All the loads come before the first store, which would otherwise hold them back.
  SmallVector<std::pair<Reg, Reg>> stores;
  forEachChunk(tile, number, use, [&](const Chunk &chunk, Reg pointer) {
    stores.emplace_back(pointer, chunk.cell());
  });
  for (auto [pointer, cell] : stores)
    code.store(pointer, cell);
}

void SlabRing::await(const Index &use) const {
  if (map)
    nvidia::awaitArrival(addressIn(arrivals, use), use.divide(code, slotCount).first.word(code));
}

} // namespace kina::gpu

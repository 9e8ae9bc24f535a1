#include "codegen/gpu/BlockedAttention.h"

#include "codegen/kernel/NarrowFloat.h"

namespace kina::gpu {

static int64_t productLoopFor(const Attention &attention, int64_t loop) {
  return llvm::find(attention.productLoops, loop) - attention.productLoops.begin();
}

AttentionShape::AttentionShape(LaunchBuilder &builder, const Stage &stage)
    : builder(builder), stage(stage), attention(*attentionOf(stage.reduction)),
      queries(builder, attention.products, 0, productLoopFor(attention, attention.queryLoop)),
      keys(builder, attention.products, 1, productLoopFor(attention, attention.keyLoop)),
      weights(builder, attention.output, 0, attention.queryLoop),
      values(builder, attention.output, 1, attention.featureLoop),
      batch(builder, values.loopSizes, llvm::to_vector(llvm::seq(attention.queryLoop))) {}

void AttentionShape::setTiles(int64_t queryTile, int64_t keyTile, int64_t featureTile) {
  queries.tile = weights.tile = queryTile;
  keys.tile = keyTile;
  values.tile = featureTile;
}

bool AttentionShape::fillsGpuWith(int64_t queryTile) const {
  return queries.estimate > queryTile / 2 &&
         batch.estimate * llvm::divideCeilSigned(queries.estimate, queryTile) >=
             builder.target.busyGroups / 2;
}

void AttentionShape::considerSkipping() {
  // With fewer, the second dispatch costs more than is saved.
  constexpr int64_t kFewestKeys = 384;
  // A hidden score that is only lowered by less than this could still win.
  constexpr double kOutweighsAnyScore = -1e30;
  const std::optional<Band> &band = attention.band;
  if (hiddenBlocks != HiddenBlocks::Take || !band ||
      (band->isAdded && band->hidden > kOutweighsAnyScore) ||
      band->lowest.value_or(INT64_MIN) > band->highest.value_or(INT64_MAX) ||
      knownValue(keys.size).value_or(kFewestKeys) < kFewestKeys)
    return;
  // An update in place cannot be made twice.
  for (const KernelRead &read : builder.kernel.reads)
    for (const Member &store : stage.stores)
      if (builder.plan.placeOf(read.value) == builder.plan.placeOf(store.value))
        return;
  hiddenBlocks = HiddenBlocks::Skip;
  failuresEach = tileCount();
  failures = builder.newTemporary(groupCount(), IntegerType::get(builder.context, 32));
}

void emitAttention(LaunchBuilder &builder, const Stage &stage) {
  AttentionShape shape(builder, stage);
  if (builder.target.matrixUnits != MatrixUnits::TensorCores || !emitTensorCoreAttention(shape))
    emitPlainAttention(shape);
  if (shape.hiddenBlocks == HiddenBlocks::Skip) {
    shape.hiddenBlocks = HiddenBlocks::TakeWhereSkippingFailed;
    emitPlainAttention(shape);
  }
}

RunningRow::RunningRow(ShaderCode &code)
    : largest(code.variable(code.typed(-INFINITY, code.types.getF32Type()))),
      total(code.variable(code.typed(0, code.types.getF32Type()))) {}

/// Joins in a tree, whose short chains leave more to run at once.
static Reg joinAll(ArrayRef<Reg> values, function_ref<Reg(Reg, Reg)> join) {
  size_t half = values.size() / 2;
  return half == 0
             ? values[0]
             : join(joinAll(values.take_front(half), join), joinAll(values.drop_front(half), join));
}

Reg largestOf(ArrayRef<Reg> scores) {
  return joinAll(scores, [](Reg one, Reg other) {
    return one.code().arithmetic.hasIeeeMaximum ? apply(Opcode::Max, {one, other})
                                                : select(one > other, one, other);
  });
}

Reg RunningRow::advance(Reg largestInBlock, MutableArrayRef<Reg> scores,
                        function_ref<Reg(Reg)> exp) const {
  Reg before = largest.get(), after = largestOf({largestInBlock, before});
  // While all is hidden the weights are zero, not NaN.
  Reg shift = select(equal(after, -INFINITY), 0, after), factor = exp(before - shift);
  for (Reg &score : scores)
    score = exp(score - shift);
  largest.set(after);
  total.set(multiplyAdd(total.get(), factor, joinAll(scores, std::plus<>())));
  return factor;
}

QueryTile::QueryTile(Scope &scope, const AttentionShape &shape)
    : scope(scope), code(scope.code), shape(shape),
      allBlocks(shape.keys.size.ceilDiv(shape.keys.tile)) {
  // Under a causal mask the last tiles take longest, so they start first. A few batch elements go
  // together, whose keys and values stay in the cache.
  constexpr int64_t kMostTogether = 16;
  int64_t together = std::gcd(knownValue(shape.batch.units).value_or(1), kMostTogether);
  Index tileCount = scope.count(shape.tileCount());
  auto [rest, inGroup] = scope.group.divide(code, together);
  auto [group, fromLast] = rest.divide(code, tileCount);
  place.tiles[0] = (tileCount - 1 - fromLast).within(0, tileCount.most - 1);
  batchNumber = group * together + inGroup;
  place.batchPoint =
      shape.batch.pointsAt(scope, batchNumber, Indices(shape.values.loopSizes.size()))[0];
  for (int64_t loop : shape.attention.productLoops)
    productPoint.push_back(loop < 0 ? 0 : place.batchPoint[loop]);
  blockCount = scope.count(allBlocks);
  if (shape.hiddenBlocks == HiddenBlocks::Skip)
    skipHiddenBlocks(*shape.attention.band);
}

/// The first tile also takes the blocks before its own, and the last those after.
void QueryTile::skipHiddenBlocks(const Band &band) {
  Reg tile = place.tiles[0].word(code), all = blockCount.word(code), first = code.word(0),
      end = all;
  auto blockOfKey = [&](int64_t offset) {
    return apply(Opcode::MaxSigned, {tile * shape.queries.tile + offset, 0}) / shape.keys.tile;
  };
  if (band.highest)
    end = select(equal(tile + 1, scope.count(shape.tileCount()).word(code)), all,
                 apply(Opcode::Min, {blockOfKey(shape.queries.tile - 1 + *band.highest) + 1, all}));
  if (band.lowest)
    first = select(equal(tile, 0), 0, apply(Opcode::Min, {blockOfKey(*band.lowest), end}));
  firstBlock = band.lowest ? Index::position(first) : 0;
  blockCount = Index::position(end - first).within(0, blockCount.most);
}

Index QueryTile::blockAt(const Index &number) const {
  return (firstBlock + number).within(0, scope.count(allBlocks).most - 1);
}

void QueryTile::forEachBlock(int64_t first, function_ref<void(const Index &)> body) {
  if (blockCount.most > first)
    code.repeat((blockCount - first).word(code), allBlocks, [&](Reg number) {
      body((Index::position(number) + first).within(first, blockCount.most - 1));
    });
}

/// Whether any invocation calls `test`'s argument with a condition that holds.
Reg QueryTile::holdsAnywhere(function_ref<void(function_ref<void(Reg)>)> test) {
  Array vote = Array::inSharedMemory(code, code.types.getI1Type(), 1);
  auto cast = [&](bool value) { vote.store(Index(0), code.typed(value, vote.element)); };
  code.when(equal(scope.invocation.word(code), 0), [&] { cast(false); });
  code.barrier();
  test([&](Reg condition) { code.when(condition, [&] { cast(true); }); });
  code.barrier();
  return vote.load(0);
}

void QueryTile::ifWanted(function_ref<void()> body) {
  if (shape.hiddenBlocks != HiddenBlocks::TakeWhereSkippingFailed)
    return body();
  Array failures = scope.temporary(shape.failures, code.types.getI32Type(), /*isWritten=*/false);
  Count rounds = shape.failuresEach.ceilDiv(code.groupSize);
  Reg hasFailed = holdsAnywhere([&](function_ref<void(Reg)> note) {
    code.repeat(scope.count(rounds).word(code), rounds, [&](Reg round) {
      Index tile = scope.confine(Index::position(round) * code.groupSize + scope.invocation,
                                 shape.failuresEach);
      note(~equal(failures.load(batchNumber.times(code, scope.count(shape.failuresEach)) + tile),
                  0));
    });
  });
  code.when(hasFailed, body);
}

void QueryTile::reportFailure(ArrayRef<RunningRow> rows, ArrayRef<Variable> sums, double unit) {
  if (shape.hiddenBlocks != HiddenBlocks::Skip)
    return;
  Reg isRight;
  for (Variable sum : sums)
    isRight = both(isRight, apply(Opcode::Abs, sum.get()) < INFINITY);
  // The hidden score is under -1000, so its weight beside half of it is zero.
  if (double hidden = shape.attention.band->hidden; std::isfinite(hidden))
    for (const RunningRow &row : rows)
      isRight = isRight & (row.largest.get() > hidden * unit / 2);
  Reg hasFailed = holdsAnywhere([&](function_ref<void(Reg)> note) { note(~isRight); });
  code.when(equal(scope.invocation.word(code), 0), [&] {
    scope.temporary(shape.failures, code.types.getI32Type(), /*isWritten=*/true)
        .store(batchNumber.times(code, scope.count(shape.failuresEach)) + place.tiles[0],
               select(hasFailed, 1, 0));
  });
}

Index QueryTile::queryAt(const Index &row) {
  return scope.confine(place.tiles[0] * shape.queries.tile + row, shape.queries.size);
}

Reg QueryTile::score(Reg product, const Index &row, const Index &block, const Index &column,
                     int64_t lanes) {
  linalg::GenericOp scores = shape.attention.scores;
  Indices loops(ArrayRef(place.batchPoint).take_front(shape.attention.queryLoop));
  loops.append({queryAt(row), scope.confine(block * shape.keys.tile + column, shape.keys.size)});
  Value yielded = scores.getBody()->back().getOperand(0);
  Reg score = Elements(scope, shape.stage, lanes)
                  .bodyValues(scores, yielded, loops, scores.getBody()->getArgument(0), product)[0];
  return isNarrowFloat(yielded.getType()) ? widenFloat(score, yielded.getType()) : score;
}

std::optional<Reg> QueryTile::isPartlyHidden(const Index &block) {
  Index firstKey = block * shape.keys.tile, lastKey = firstKey + (shape.keys.tile - 1);
  Index firstQuery = place.tiles[0] * shape.queries.tile,
        lastQuery = firstQuery + (shape.queries.tile - 1);
  Reg isWhole = scope.isBelow(lastKey, shape.keys.size);
  const std::optional<Band> &band = shape.attention.band;
  if (band && band->lowest)
    isWhole = both(isWhole, ~isNegative((firstKey - lastQuery - *band->lowest).word(code)));
  if (band && band->highest)
    isWhole = both(isWhole, ~isNegative((firstQuery + *band->highest - lastKey).word(code)));
  return isWhole ? std::optional(~isWhole) : std::nullopt;
}

Reg QueryTile::hide(Reg score, const Index &row, const Index &block, const Index &column,
                    double unit) {
  Index key = block * shape.keys.tile + column;
  if (const std::optional<Band> &band = shape.attention.band) {
    double number =
        std::isfinite(band->hidden)
            ? std::max<double>(band->hidden * unit, std::numeric_limits<float>::lowest())
            : band->hidden;
    Reg hidden = band->isAdded ? score + number : code.typed(number, score.type());
    Index distance = key - queryAt(row);
    if (band->lowest)
      score = select(compare(arith::CmpIPredicate::slt, distance.word(code), *band->lowest), hidden,
                     score);
    if (band->highest)
      score = select(compare(arith::CmpIPredicate::sgt, distance.word(code), *band->highest),
                     hidden, score);
  }
  Reg isKey = scope.isBelow(key, shape.keys.size);
  return isKey ? select(isKey, score, -INFINITY) : score;
}

/// A row with no weight gets 0 / 0, unless it is to be zero.
Reg QueryTile::normalizer(Reg total) {
  Reg isZero = shape.attention.zeroesHiddenRows ? equal(total, 0)
                                                : equal(scope.count(shape.keys.size).word(code), 0);
  return select(isZero, 1, select(equal(total, 0), NAN, 1 / total));
}

} // namespace kina::gpu

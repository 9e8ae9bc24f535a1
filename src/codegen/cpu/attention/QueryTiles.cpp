// Skipping never changes a result. No product exceeds `depth * max|query| * max|key|`, so a score's
// formula at that bound gives a *ceiling* for it without the product. Keys whose ceilings are too
// low to have any weight are cut from both ends of a span. That takes masks of any kind: a select,
// a sum with a large negative number, a tensor from memory. A band needs no test at all.

#include "codegen/cpu/attention/QueryTiles.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina::cpu {

/// Wider tiles load less for each multiply-add, but compute more of what a causal mask hides.
constexpr int64_t kTileVectors = 2;

static int64_t longestRunFor(const AttentionNest &nest, int64_t rowsPerTile) {
  // With this many, packing a block takes about a fiftieth of the time of its products.
  constexpr int64_t kMostQueries = 256;
  int64_t fitting = nest.b.target.l2Bytes / 3 / (rowsPerTile * nest.realBytes);
  int64_t all = estimateProduct(nest.sizes[nest.queryLoop], kMostQueries);
  return llvm::divideCeil(std::max<int64_t>(std::min({kMostQueries, fitting, all}), 1),
                          kTileVectors * nest.lanes);
}

QueryTiles::QueryTiles(AttentionNest &nest, Scratch &scratch, Reg queryCount,
                       ArrayRef<linalg::GenericOp> maps, int64_t rowsPerTile)
    : width(kTileVectors * nest.lanes), longestRun(longestRunFor(nest, rowsPerTile)), nest(nest),
      b(nest.b), scratch(scratch), queryCount(queryCount), knownHead(b.variableHolding(b.size(-1))),
      isFinite(b.variableHolding(b.getFalse())), productBound(b.variableHolding(nest.number(0))) {
  for (linalg::GenericOp map : maps) {
    for (int input = 0; input < map.getNumDpsInputs(); ++input) {
      Operand operand = nest.inputOf(map, input);
      Operation *maker = operand.tensor.getDefiningOp();
      Type element = getElementTypeOrSelf(operand.tensor);
      // `inputAt` finds it by its tensor, which another input may read the other way round.
      auto readsOtherwise = [&](linalg::GenericOp other) {
        return llvm::any_of(llvm::seq<int>(int(other.getNumDpsInputs())), [&](int i) {
          return other.getInputs()[i] == operand.tensor && nest.inputOf(other, i) != operand;
        });
      };
      if (operand.has(nest.queryLoop) && operand.has(nest.keyLoop) && element.isIntOrFloat() &&
          !(maker && isPartOfAttention(maker)) && llvm::none_of(maps, readsOtherwise) &&
          llvm::none_of(turned, [&](const Turned &each) { return each.operand == operand; }))
        turned.push_back({operand, scratch.take(kBlockKeys, width,
                                                std::max<int64_t>(elementBytes(element), 4))});
    }
  }
  const std::optional<Band> &band = nest.options.band;
  bool varies = nest.scoresVaryAlong(nest.keyLoop);
  hasUniformBand = band && (!band->isAdded ||
                            (nest.isMonotonic && !varies && !nest.scoresVaryAlong(nest.queryLoop)));
  testsKeys = nest.isMonotonic && (varies || (band && !hasUniformBand));
}

PackedProduct QueryTiles::prepare(const InnerProduct &product) {
  int64_t steps = llvm::divideCeil(product.depth, product.dot ? 2 : 1);
  return {product, steps, takeForRun(steps), scratch.take(kBlockKeys, steps, nest.realBytes),
          scratch.take(kBlockKeys, width, nest.realBytes)};
}

/// As integers, the magnitudes of floats are in order, with NaN above infinity.
Reg QueryTiles::largestIn(const Operand &operand) {
  int64_t rowLoop = operand.has(nest.keyLoop) ? nest.keyLoop : nest.queryLoop;
  Reg outer = rowLoop == nest.keyLoop ? nest.keyCount : nest.queryCount;
  Reg inner = b.size(nest.featuresOf(operand));
  bool isTransposed = nest.isContiguousAlong(operand, rowLoop);
  if (isTransposed)
    std::swap(outer, inner);
  int64_t most = 4 * nest.lanes;
  llvm::Type *words = nest.vectorType(most)->getWithNewType(b.getIntNTy(8 * nest.realBytes));
  Variable largest = b.variableHolding(llvm::Constant::getNullValue(words));
  b.repeat(outer, [&](Reg counter) {
    forEachVector(b, inner, most, {}, [&](const Index &first, int64_t count) {
      Index place = Index::of(counter), run = first.consecutive(count);
      Reg value = isTransposed ? nest.read(operand, run, place, count)
                               : nest.read(operand, place, run, count);
      value = nest.widen(value, getElementTypeOrSelf(operand.tensor));
      value = padLanes(b, b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value), most);
      b.set(largest, b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b.get(largest),
                                             b.CreateBitCast(value, words)));
    });
  });
  return b.CreateBitCast(b.CreateIntMaxReduce(b.get(largest), true), nest.vectorType(1));
}

Reg QueryTiles::maySkip(Reg head, ArrayRef<Operand> operands) {
  if (!testsKeys && !hasUniformBand)
    return b.getFalse();
  // No sum of products of two such numbers overflows.
  constexpr double kLargestOperand = 1e15;
  const InnerProduct &products = nest.products;
  b.branch(b.CreateICmpNE(head, b.get(knownHead)), [&] {
    b.set(knownHead, head);
    SmallVector<std::pair<Operand, Reg>> known;
    Reg finite = b.getTrue();
    auto measure = [&](const Operand &operand) {
      for (const auto &[earlier, largest] : known)
        if (earlier == operand)
          return largest;
      Reg largest = known.emplace_back(operand, largestIn(operand)).second;
      finite = b.CreateAnd(finite, b.CreateFCmpOLT(largest, nest.number(kLargestOperand)));
      return largest;
    };
    llvm::for_each(operands, measure);
    if (testsKeys || nest.options.band->isAdded) {
      // The factor of 2 covers any rounding.
      Reg bound =
          b.CreateFMul(measure(products.queries), nest.number(2.0 * double(products.depth)));
      b.set(productBound, b.CreateFMul(bound, measure(products.keys)));
    }
    b.set(isFinite, finite);
  });
  return b.get(isFinite);
}

void QueryTiles::prefetchAfter(Reg head, ArrayRef<Operand> operands,
                               ArrayRef<const Stage *> stages) {
  Reg rows = larger(b, nest.queryCount, nest.keyCount);
  Reg isShort = b.CreateICmpSLE(rows, b.size(longestRun * width));
  if (nest.queryLoop == 0 || knownValue(isShort) == 0)
    return;
  llvm::SaveAndRestore own(nest.batch);
  nest.setHead(b.add(head, b.size(1)));
  ahead = {nest.batch,
           {},
           llvm::to_vector(stages),
           b.variableHolding(b.size(0)),
           b.CreateSelect(isShort, rows, b.size(0))};
  for (const Operand &operand : operands)
    if (!llvm::is_contained(ahead.operands, operand))
      ahead.operands.push_back(operand);
}

void QueryTiles::prefetchRows() {
  constexpr int64_t kRowsAtOnce = 5;
  if (!ahead.row)
    return;
  llvm::SaveAndRestore head(nest.batch, ahead.head);
  llvm::SaveAndRestore prefetching(nest.scope.onlyPrefetches, true);
  Reg first = b.get(ahead.row), end = b.minimum(b.add(first, b.size(kRowsAtOnce)), ahead.rows);
  b.set(ahead.row, end);
  b.repeat(b.CreateSub(end, first), [&](Reg later) {
    Index row = Index::of(b.add(first, later));
    for (const Operand &operand : ahead.operands)
      nest.prefetchRow(operand, row);
    for (const Stage *stage : ahead.stages)
      nest.storeRow(*stage, row, {});
  });
}

Reg QueryTiles::setRun(Reg run, Reg runs) {
  auto firstOf = [&](Reg each) {
    return b.CreateUDiv(b.multiply(each, b.divideUp(queryCount, width)), runs);
  };
  firstTile = firstOf(run);
  return tileCount = b.CreateSub(firstOf(b.add(run, b.size(1))), firstTile);
}

void QueryTiles::forEachTile(function_ref<void(const QueryTile &)> body) {
  b.repeat(tileCount, [&](Reg number) {
    Index first = Index::of(b.add(firstTile, number)) * width;
    std::optional<int64_t> all = knownValue(queryCount);
    Reg queries = all && *all % width == 0
                      ? b.size(width)
                      : b.minimum(b.CreateSub(queryCount, first.value(b, 1)), b.size(width));
    body({Index::of(number), first, queries, b.divideUp(queries, nest.lanes)});
  });
}

Index QueryTiles::queriesAt(const Index &first, int64_t count) {
  Index queries = first.consecutive(count);
  if (std::optional<int64_t> all = knownValue(queryCount); all && *all % count == 0)
    return queries;
  return Index::of(b.CreateBinaryIntrinsic(llvm::Intrinsic::smin, queries.value(b, count),
                                           b.splat(b.add(queryCount, b.size(-1)), count)));
}

void QueryTiles::forEachVectorOf(const QueryTile &tile,
                                 function_ref<void(const Index &, const Index &)> body) {
  b.repeat(tile.vectors, [&](Reg vector) {
    Index lane = Index::of(vector) * nest.lanes;
    body(lane, queriesAt(tile.firstQuery.plus(b, lane), nest.lanes));
  });
}

Reg QueryTiles::ceilingBeyondBand() {
  const Band &band = *nest.options.band;
  if (!band.isAdded)
    return nest.number(band.hidden);
  return nest.ceiling(b.get(productBound), 0, band.highest ? *band.highest + 1 : *band.lowest - 1,
                      1);
}

std::pair<Reg, Reg> QueryTiles::keysInBand(Reg usesBand, const Index &firstQuery, Reg queries) {
  Reg first = b.size(0), end = nest.keyCount;
  if (!hasUniformBand)
    return {first, end};
  const Band &band = *nest.options.band;
  if (band.lowest)
    first = b.CreateSelect(usesBand, firstQuery.plus(b, *band.lowest).value(b, 1), first);
  if (band.highest)
    end = b.CreateSelect(usesBand, b.add(firstQuery.plus(b, *band.highest).value(b, 1), queries),
                         end);
  return {first, end};
}

void QueryTiles::turnInputs(const QueryTile &tile, const Index &firstKey, Reg keys) {
  for (const Turned &each : turned) {
    auto element = [&](const Index &key, const Index &query, int64_t count) {
      Reg value = nest.read(
          each.operand, {tile.firstQuery.plus(b, query), firstKey.plus(b, key), Index()}, count);
      return value->getType()->getScalarSizeInBits() < 32
                 ? b.CreateZExt(value, b.typeLike(b.getInt32Ty(), value))
                 : value;
    };
    pack(b, each.block,
         {keys, tile.queries, nest.isContiguousAlong(each.operand, nest.queryLoop), element},
         Pairs::None, b.size(width));
  }
}

Reg QueryTiles::inputAt(Value tensor, const Index &keyInBlock, const Index &lane, int64_t count) {
  for (const Turned &each : turned) {
    if (each.operand.tensor != tensor)
      continue;
    llvm::Type *type = b.registerType(getElementTypeOrSelf(tensor), count);
    llvm::Type *words = type->getScalarSizeInBits() < 32 ? type->getWithNewBitWidth(32) : type;
    return b.CreateTrunc(each.block.load(b, words, keyInBlock, lane), type);
  }
  return nullptr;
}

void QueryTiles::trim(const Walk &walk, const QueryTile &tile, const Index &blockStart,
                      Variable from, Variable to, Variable highest) {
  Index queries = queriesAt(tile.firstQuery, width);
  Reg limit = b.splat(walk.limit(queries, width), width), bound = b.get(productBound);
  for (int64_t step : {1, -1}) {
    Variable end = step > 0 ? from : to;
    b.branch(b.CreateICmpSLT(b.get(from), b.get(to)), [&] {
      repeatWhile(b, [&] {
        Index key = Index::of(b.get(end)).plus(b, step > 0 ? 0 : -1);
        Reg ceiling = nest.ceiling(bound, queries, blockStart.plus(b, key), width,
                                   [&](Value tensor) { return inputAt(tensor, key, 0, width); });
        Variable goesOn = b.variableHolding(b.getFalse());
        b.branch(b.CreateAndReduce(b.CreateFCmpOLT(ceiling, limit)), [&] {
          b.set(highest, larger(b, b.get(highest), ceiling));
          b.set(end, b.add(b.get(end), b.size(step)));
          b.set(goesOn, b.CreateICmpSLT(b.get(from), b.get(to)));
        });
        return b.get(goesOn);
      });
    });
  }
}

Reg QueryTiles::walk(const Walk &walk) {
  Variable highest = b.variableHolding(nest.minusInfinity(width));
  Reg usesBand = walk.skips;
  if (hasUniformBand) {
    Reg beyond = b.splat(ceilingBeyondBand(), width);
    Variable isLow = b.variableHolding(walk.skips);
    forEachTile([&](const QueryTile &tile) {
      Reg limit = b.splat(walk.limit(queriesAt(tile.firstQuery, width), width), width);
      b.set(isLow, b.CreateAnd(b.get(isLow), b.CreateAndReduce(b.CreateFCmpOLT(beyond, limit))));
    });
    usesBand = b.get(isLow);
    b.set(highest, b.CreateSelect(usesBand, beyond, b.get(highest)));
  }

  auto [first, end] =
      keysInBand(usesBand, Index::of(firstTile) * width, b.multiply(tileCount, b.size(width)));
  Reg firstBlock = b.divide(larger(b, first, walk.firstKey), kBlockKeys);
  Reg endBlock = b.divideUp(larger(b, b.minimum(end, walk.endKey), b.size(0)), kBlockKeys);
  b.repeat(b.CreateSub(endBlock, firstBlock), [&](Reg block) {
    Index blockStart = Index::of(b.add(firstBlock, block)) * kBlockKeys;
    Reg start = blockStart.value(b, 1);
    Reg keys = b.minimum(b.CreateSub(nest.keyCount, start), b.size(kBlockKeys));
    Variable isPacked = b.variableHolding(b.getFalse());
    forEachTile([&](const QueryTile &tile) {
      auto [firstSeen, endSeen] = keysInBand(usesBand, tile.firstQuery, tile.queries);
      Variable from = b.variableHolding(larger(b, b.CreateSub(firstSeen, start), b.size(0)));
      Variable to = b.variableHolding(b.minimum(b.CreateSub(endSeen, start), keys));
      auto isSeen = [&] { return b.CreateICmpSLT(b.get(from), b.get(to)); };
      b.branch(isSeen(), [&] {
        turnInputs(tile, blockStart, keys);
        if (testsKeys)
          b.branch(walk.skips, [&] { trim(walk, tile, blockStart, from, to, highest); });
      });
      b.branch(isSeen(), [&] {
        b.branch(b.CreateNot(b.get(isPacked)), [&] { walk.packBlock(blockStart, keys); });
        b.set(isPacked, b.getTrue());
        // Two keys may share a word.
        Reg offset = b.CreateAnd(b.get(from), -2);
        Reg stop = b.minimum(b.CreateAnd(b.add(b.get(to), b.size(1)), -2), keys);
        walk.visit(tile,
                   {blockStart.plus(b, Index::of(offset)), offset, b.CreateSub(stop, offset)});
      });
    });
  });
  return b.CreateFPMaxReduce(b.get(highest));
}

void QueryTiles::packQueries(const PackedProduct &packed, const QueryTile &tile) {
  nest.packColumns(packed.queries.from(b, tile.number * packed.steps), packed.product.queries,
                   tile.firstQuery, tile.queries, packed.product.dot ? Pairs::OfRows : Pairs::None,
                   b.multiply(tile.vectors, b.size(nest.lanes)));
}

void QueryTiles::packKeys(const PackedProduct &packed, const Index &firstKey, Reg keys) {
  nest.packRows(packed.keys, packed.product.keys, firstKey, keys,
                packed.product.dot ? Pairs::OfColumns : Pairs::None);
}

/// A last tile that lacks a vector takes those that it has one by one.
void QueryTiles::multiplyTile(BlockProduct product, const QueryTile &tile,
                              function_ref<void(const Index &, const Index &, Reg)> finish) {
  auto run = [&](const Index &lane, int64_t vectors) {
    BlockProduct part = product;
    part.right = product.right.from(b, 0, lane);
    multiply(b, part, vectors, [&](const Index &row, int64_t vector, Reg sum) {
      finish(row, lane.plus(b, vector * nest.lanes), sum);
    });
  };
  Reg isWhole = b.CreateICmpEQ(tile.vectors, b.size(kTileVectors));
  if (std::optional<int64_t> all = knownValue(b.divideUp(queryCount, nest.lanes)))
    isWhole = *all % kTileVectors == 0 ? b.getTrue() : *all < kTileVectors ? b.getFalse() : isWhole;
  b.branch(
      isWhole, [&] { run(0, kTileVectors); },
      [&] { b.repeat(tile.vectors, [&](Reg vector) { run(Index::of(vector) * nest.lanes, 1); }); });
}

void QueryTiles::computeProducts(const PackedProduct &packed, const QueryTile &tile,
                                 const Span &span) {
  multiplyTile({.left = packed.keys.from(b, Index::of(span.offset)),
                .isLeftTransposed = false,
                .right = packed.queries.from(b, tile.number * packed.steps),
                .rows = span.keys,
                .steps = b.size(packed.steps),
                .type = nest.vectorType(1),
                .dot = packed.product.dot,
                .meanwhile = [&] { prefetchRows(); }},
               tile, [&](const Index &key, const Index &lane, Reg sum) {
                 packed.results.store(b, sum, key, lane);
               });
}

void QueryTiles::accumulate(const OuterProduct &product, const Block &operand, const Block &weights,
                            const Block &sums, const QueryTile &tile, const Span &span,
                            const Block *factors) {
  int64_t keysPerStep = product.dot ? 2 : 1;
  Block own = sums.from(b, tile.number * product.features);
  multiplyTile({.left = operand.from(b, Index::of(b.divide(span.offset, keysPerStep))),
                .isLeftTransposed = true,
                .right = weights,
                .rows = b.size(product.features),
                .steps = b.divideUp(span.keys, keysPerStep),
                .type = nest.vectorType(1),
                .dot = product.dot},
               tile, [&](const Index &feature, const Index &lane, Reg sum) {
                 Reg old = own.load(b, sum->getType(), feature, lane);
                 own.store(b,
                           factors
                               ? b.multiplyAdd(old, factors->load(b, sum->getType(), 0, lane), sum)
                               : b.CreateFAdd(old, sum),
                           feature, lane);
               });
}

void QueryTiles::forEachRow(const Block &sums, int64_t features, const QueryTile &tile,
                            function_ref<void(const Index &, const Block &)> body) {
  Block own = sums.from(b, tile.number * features);
  Block rows = scratch.take(width, features, nest.realBytes);
  auto element = [&](const Index &query, const Index &feature, int64_t count) {
    return own.load(b, nest.vectorType(count), feature, query);
  };
  pack(b, rows, {b.size(width), b.size(features), /*isContiguousInRows=*/false, element});
  b.repeat(tile.queries,
           [&](Reg query) { body(Index::of(query), rows.from(b, Index::of(query))); });
}

} // namespace kina::cpu

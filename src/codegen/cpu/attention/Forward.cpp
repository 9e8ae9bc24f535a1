// Attention with a running softmax. Each query keeps the largest score m that it has met, the sum l
// of its powers and the sum y of its weighted values. A span of keys with scores s then does
//
//   m' = max(m, s);  e = exp(s - m');  l = l * exp(m - m') + sum(e);  y = y * exp(m - m') + e @ v
//
// and the result is y / l. A task is one run of a head. Decode.h takes the queries instead if
// they are few, and also the last few, if they would have a vector almost to themselves.

#include "codegen/cpu/attention/Attention.h"
#include "codegen/cpu/attention/Decode.h"
#include "codegen/cpu/attention/QueryTiles.h"

namespace kina::cpu {
namespace {

class ForwardEmitter {
public:
  ForwardEmitter(AttentionNest &nest, const Scratch &free, Reg queryCount)
      : nest(nest), b(nest.b), scratch(free),
        output(nest.outerProductOf(nest.scope.kernel.stages[0])),
        tiles(nest, scratch, queryCount, nest.scores, nest.products.depth + output.features),
        products(tiles.prepare(nest.products)),
        values(scratch.take(kBlockKeys, output.features, nest.realBytes)),
        weights(output.dot ? scratch.take(kBlockKeys / 2, tiles.width, 4) : products.results),
        sums(tiles.takeForRun(output.features)), maxima(tiles.takeForRun(1)),
        totals(tiles.takeForRun(1)), factors(scratch.take(1, tiles.width, nest.realBytes)) {}

  /// As long as the caches allow, while each thread still gets several.
  Reg countRuns(Reg heads, Reg queries, Reg threads) {
    constexpr int64_t kTasksPerThread = 4, kFewestTiles = 2;
    CodeBuilder &h = nest.scope.host.b;
    Reg count = h.divideUp(queries, tiles.width);
    Reg wanted =
        h.CreateUDiv(h.multiply(threads, h.size(kTasksPerThread)), larger(h, heads, h.size(1)));
    return larger(h, h.divideUp(count, tiles.longestRun),
                  h.minimum(wanted, h.divide(count, kFewestTiles)));
  }

  void emitTask(Reg head, Reg number, Reg runs) {
    // Under a causal mask later runs are longer, so threads get early and late ones in turn.
    Reg half = b.divide(number, 2);
    Reg run = b.CreateSelect(b.CreateTrunc(number, b.getInt1Ty()), half,
                             b.CreateSub(b.add(runs, b.size(-1)), half));
    nest.setHead(head);
    tiles.prefetchAfter(head, {nest.products.queries, nest.products.keys, output.operand},
                        output.stage);
    Reg count = tiles.setRun(run, runs);
    tiles.forEachTile([&](const QueryTile &tile) { tiles.packQueries(products, tile); });

    // A finite mask still gives weight to its keys if a row has no better ones. That shows only in
    // the end, and the run is then done again in full.
    Variable skips = b.variableHolding(tiles.maySkip(head, output.operand));
    repeatWhile(b, [&] {
      sums.clear(b, b.multiply(count, b.size(output.features)));
      Reg isWrong = b.CreateNot(outweighsAll(attend(b.get(skips))));
      b.set(skips, b.getFalse());
      return isWrong;
    });

    tiles.forEachTile([&](const QueryTile &tile) {
      tiles.forEachRow(sums, output.features, tile, [&](const Index &query, const Block &row) {
        auto of = [&](const Block &block) {
          return block.load(b, nest.vectorType(1), tile.number, query);
        };
        Reg maximum = of(maxima);
        nest.finishRow(tile.firstQuery.plus(b, query), row, maximum, of(totals));
      });
    });
  }

private:
  /// Gives the most that a skipped score can be.
  Reg attend(Reg skips) {
    tiles.forEachTile([&](const QueryTile &tile) {
      maxima.store(b, nest.minusInfinity(tiles.width), tile.number, 0);
      totals.store(b, nest.number(0, tiles.width), tile.number, 0);
    });
    auto limit = [&](const Index &, int64_t) { return nest.number(kHighestHidden); };
    auto packBlock = [&](const Index &firstKey, Reg keys) {
      tiles.packKeys(products, firstKey, keys);
      nest.packRows(values, output.operand, firstKey, keys,
                    output.dot ? Pairs::OfRows : Pairs::None);
    };
    auto visit = [&](const QueryTile &tile, const Span &span) {
      tiles.computeProducts(products, tile, span);
      tiles.forEachVectorOf(
          tile, [&](const Index &lane, const Index &queries) { weigh(tile, span, lane, queries); });
      tiles.accumulate(output, values, weights, sums, tile, span, &factors);
    };
    return tiles.walk({b.size(0), nest.keyCount, skips, limit, packBlock, visit});
  }

  /// Turns one vector's products into weights.
  void weigh(const QueryTile &tile, const Span &span, const Index &lane, const Index &queries) {
    llvm::Type *type = nest.vectorType(nest.lanes);
    const Block &scores = products.results;
    Reg old = maxima.load(b, type, tile.number, lane);
    Variable maximum = b.variableHolding(old);
    forEachUnrolled(b, span.keys, 2, {}, [&](const Index &key) {
      Reg score = nest.score(scores.load(b, type, key, lane), queries, span.firstKey.plus(b, key),
                             nest.lanes, [&](Value tensor) {
                               return tiles.inputAt(tensor, key.plus(b, Index::of(span.offset)),
                                                    lane, nest.lanes);
                             });
      scores.store(b, score, key, lane);
      b.set(maximum, nest.maximumOf(b.get(maximum), score));
    });
    maxima.store(b, b.get(maximum), tile.number, lane);

    Reg shift = nest.shiftFor(b.get(maximum));
    Variable total = b.variableHolding(nest.number(0, nest.lanes));
    scores.store(b, nest.minusInfinity(nest.lanes), Index::of(span.keys), lane);
    b.repeat(b.divideUp(span.keys, 2), [&](Reg pair) {
      Index keys[] = {Index::of(pair) * 2, (Index::of(pair) * 2).plus(b, 1)};
      auto powers = llvm::map_to_vector(keys, [&](const Index &key) {
        return nest.power(b.CreateFSub(scores.load(b, type, key, lane), shift));
      });
      b.set(total, b.CreateFAdd(b.get(total), b.CreateFAdd(powers[0], powers[1])));
      if (output.dot)
        return weights.store(b, nest.pairUp(powers[0], powers[1]), Index::of(pair), lane);
      for (auto [key, power] : llvm::zip(keys, powers))
        weights.store(b, power, key, lane);
    });
    Reg factor = nest.power(b.CreateFSub(old, shift));
    factors.store(b, factor, 0, lane);
    totals.store(b, b.multiplyAdd(totals.load(b, type, tile.number, lane), factor, b.get(total)),
                 tile.number, lane);
  }

  Reg outweighsAll(Reg hidden) {
    Variable holds = b.variableHolding(b.getTrue());
    tiles.forEachTile([&](const QueryTile &tile) {
      tiles.forEachVectorOf(tile, [&](const Index &lane, const Index &) {
        Reg maximum = maxima.load(b, nest.vectorType(nest.lanes), tile.number, lane);
        b.set(holds, b.CreateAnd(b.get(holds), b.CreateAndReduce(nest.outweighs(maximum, hidden))));
      });
    });
    return b.get(holds);
  }

  AttentionNest &nest;
  CodeBuilder &b;
  Scratch scratch;
  OuterProduct output;
  QueryTiles tiles;
  PackedProduct products;
  Block values, weights;
  /// y, m and l, for each tile of the run.
  Block sums, maxima, totals;
  /// exp(m - m'), for the current tile.
  Block factors;
};

} // namespace

void emitAttention(KernelScope &scope, const Caller &caller) {
  AttentionNest nest(scope);
  Scratch scratch(scope);
  CodeBuilder &host = scope.host.b;
  Reg heads = host.product(scope.host.sizes(ArrayRef(nest.sizes).take_front(nest.queryLoop)));
  Reg queries = scope.host.size(nest.sizes[nest.queryLoop]);
  // Statistics may be for a gradient, whose tiles must find the very same scores again.
  bool mayDecode = nest.options.hasOneQuery || !nest.hasStatistics();
  auto isAtMost = [&](Reg count, int64_t most) {
    return mayDecode ? host.CreateICmpSLE(count, host.size(most)) : host.getFalse();
  };
  Reg decodes = isAtMost(queries, DecodeEmitter::kMostQueries);
  Reg rest = host.CreateURem(queries, host.size(nest.lanes));
  Reg leftOver = mayDecode ? host.CreateSelect(isAtMost(rest, nest.lanes / 4), rest, host.size(0))
                           : host.size(0);
  Reg tiled = host.CreateSub(queries, leftOver);

  std::optional<DecodeEmitter> decode;
  std::optional<ForwardEmitter> forward;
  std::array<Reg, 2> extents{};
  if (knownValue(decodes) != 0 || knownValue(leftOver) != 0)
    decode.emplace(nest, scratch, /*maySplit=*/knownValue(decodes) != 0);
  if (knownValue(decodes) != 0)
    extents = decode->prepareTasks(heads, caller.scratch);
  if (knownValue(decodes).value_or(0) == 0) {
    forward.emplace(nest, scratch, scope.capture(tiled));
    Reg runs = forward->countRuns(heads, tiled, caller.threadCount);
    extents = {extents[0] ? host.CreateSelect(decodes, extents[0], heads) : heads,
               extents[1] ? host.CreateSelect(decodes, extents[1], runs) : runs};
  }

  CodeBuilder &b = scope.b;
  scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
    Reg isDecoding = scope.capture(decodes), count = scope.capture(leftOver);
    b.branch(b.CreateNot(isDecoding),
             [&] { forward->emitTask(task[0], task[1], scope.capture(extents[1])); });
    if (!decode)
      return;
    // The first task of a head has its last run.
    Reg hasRest = b.CreateAnd(b.CreateIsNull(task[1]), b.CreateIsNotNull(count));
    DecodeEmitter::Task own{task[0], scope.capture(tiled), count, b.size(0), b.size(0), b.size(1)};
    if (knownValue(decodes) != 0) {
      DecodeEmitter::Task whole = decode->taskAt(task[0], task[1]);
      for (auto field : DecodeEmitter::kTaskFields)
        own.*field = b.CreateSelect(isDecoding, whole.*field, own.*field);
    }
    b.branch(forward ? b.CreateOr(isDecoding, hasRest) : b.getTrue(),
             [&] { decode->emitTask(own, /*skips=*/isDecoding); });
  });
}

} // namespace kina::cpu

// The products of attention's gradient, as one kernel. For each span it computes the scores and
// dp = dy @ v' again, then the weights of each product, and adds to all of the results:
//
//   e = exp(s - shift);  p = f(e);  ds = g(e, dp);  dq += ds @ k;  dk += ds' @ q;  dv += p' @ dy
//
// A run's dq stays in scratch memory, and dk and dv grow in place, so a task is a whole head. With
// too few heads for the threads, some tasks instead take dq for one run, and others dk and dv for a
// few blocks. That makes seven products of five, but adds the same terms in the same order.

#include "codegen/cpu/attention/Attention.h"
#include "codegen/cpu/attention/QueryTiles.h"

namespace kina::cpu {
namespace {

constexpr int64_t kKeysPerTask = 4 * kBlockKeys;

/// How the weights are laid out for a product.
enum class Layout { Plain, PairsOfKeys, PairsOfQueries };

struct Weights {
  linalg::GenericOp map;
  Layout layout;
  Block block;
};

struct Result {
  OuterProduct product;
  Block weights;
  /// Of a block if the keys are summed, and otherwise of a run.
  Block operand;
  /// Only if the keys are summed.
  Block sums;
};

class GradientEmitter {
public:
  explicit GradientEmitter(KernelScope &scope) : nest(scope), b(nest.b), scratch(scope) {
    llvm::SetVector<linalg::GenericOp> maps;
    maps.insert(nest.scores);
    int64_t rowsPerTile = nest.products.depth;
    for (const Stage &stage : scope.kernel.stages) {
      results.push_back({nest.outerProductOf(stage)});
      maps.insert(results.back().product.weights);
      rowsPerTile += results.back().product.features * 4 / 3;
    }
    powers = maps[1]->getOperand(0).getDefiningOp<linalg::GenericOp>();
    tiles.emplace(nest, scratch, nest.queryCount, maps.getArrayRef(), rowsPerTile);
    products.push_back(tiles->prepare(nest.products));
    for (linalg::GenericOp map : llvm::drop_begin(maps))
      addProductsOf(map);
    llvm::for_each(results, [&](Result &result) { prepare(result); });
  }

  void run(Reg threads) {
    Scope &host = nest.scope.host;
    CodeBuilder &h = host.b;
    Reg heads = h.product(host.sizes(ArrayRef(nest.sizes).take_front(nest.queryLoop)));
    Reg runs = h.divideUp(host.size(nest.sizes[nest.queryLoop]), tiles->longestRun * tiles->width);
    Reg pieces = h.add(runs, h.divideUp(host.size(nest.sizes[nest.keyLoop]), kKeysPerTask));
    // Whole heads would leave the threads idle for over a third of the time.
    Reg slots =
        h.multiply(h.CreateUDiv(h.add(heads, h.add(threads, h.size(-1))), threads), threads);
    Reg isSplit = h.CreateICmpSGT(h.multiply(slots, h.size(2)), h.multiply(heads, h.size(3)));
    Reg perHead = h.CreateSelect(isSplit, pieces, h.size(1));
    nest.scope.forEachTask({heads, perHead}, [&](ArrayRef<Reg> task) {
      // Long and short pieces alternate, whatever the mask.
      Reg half = b.divide(task[1], 2), last = b.add(nest.scope.capture(perHead), b.size(-1));
      Reg piece =
          b.CreateSelect(b.CreateTrunc(task[1], b.getInt1Ty()), half, b.CreateSub(last, half));
      emitTask(task[0], piece, nest.scope.capture(runs), b.CreateNot(nest.scope.capture(isSplit)));
    });
  }

private:
  void addProductsOf(linalg::GenericOp map) {
    for (auto [input, tensor] : llvm::drop_begin(llvm::enumerate(map.getInputs()))) {
      Operation *maker = tensor.getDefiningOp();
      if (maker && maker->hasAttr(kScoresAttr) && !productOf(tensor))
        products.push_back(tiles->prepare(nest.innerProductOf(map, int(input))));
    }
  }

  const PackedProduct *productOf(Value tensor) const {
    const auto *found = llvm::find_if(
        products, [&](const PackedProduct &each) { return each.product.result == tensor; });
    return found == products.end() ? nullptr : found;
  }

  void prepare(Result &result) {
    const OuterProduct &product = result.product;
    Layout layout = !product.dot       ? Layout::Plain
                    : product.sumsKeys ? Layout::PairsOfKeys
                                       : Layout::PairsOfQueries;
    auto *known = llvm::find_if(weights, [&](const Weights &each) {
      return each.map == product.weights && each.layout == layout;
    });
    if (known == weights.end())
      known = &weights.emplace_back(product.weights, layout,
                                    scratch.take(kBlockKeys, tiles->width, nest.realBytes));
    result.weights = known->block;
    result.operand = scratch.take(product.sumsKeys ? kBlockKeys : tiles->longestRun * tiles->width,
                                  product.features, nest.realBytes);
    if (product.sumsKeys)
      result.sums = tiles->takeForRun(product.features);
  }

  static Pairs pairsOf(const Result &result) {
    return result.product.dot ? Pairs::OfRows : Pairs::None;
  }

  /// Runs `body` for the results that sum along the keys, or else the queries, if the task has
  /// them.
  void forEachResult(bool sumsKeys, function_ref<void(const Result &)> body) {
    b.branch(sumsKeys ? hasQueries : hasKeys, [&] {
      for (const Result &result : results)
        if (result.product.sumsKeys == sumsKeys)
          body(result);
    });
  }

  void emitTask(Reg head, Reg piece, Reg runs, Reg isWhole) {
    Reg isRun = b.CreateICmpSLT(piece, runs);
    hasQueries = b.CreateOr(isWhole, isRun);
    hasKeys = b.CreateOr(isWhole, b.CreateNot(isRun));
    Reg start = b.multiply(b.CreateSub(piece, runs), b.size(kKeysPerTask));
    Reg firstKey = b.CreateSelect(hasQueries, b.size(0), start);
    Reg endKey = b.CreateSelect(hasQueries, nest.keyCount,
                                b.minimum(b.add(start, b.size(kKeysPerTask)), nest.keyCount));
    nest.setHead(head);
    forEachResult(false, [&](const Result &result) {
      Block rows = rowsOf(result, Index::of(firstKey));
      rows.clear(b, b.CreateSub(endKey, firstKey));
    });

    SmallVector<Operand> operands;
    for (const PackedProduct &packed : products)
      operands.append({packed.product.queries, packed.product.keys});
    SmallVector<const Stage *> stages;
    for (const Result &result : results) {
      operands.push_back(result.product.operand);
      stages.push_back(result.product.stage);
    }
    tiles->prefetchAfter(head, operands, stages);
    Reg skips = tiles->maySkip(head, operands);

    Reg firstRun = b.CreateSelect(hasKeys, b.size(0), piece);
    b.repeat(b.CreateSelect(hasKeys, runs, b.size(1)), [&](Reg later) {
      Reg count = tiles->setRun(b.add(firstRun, later), runs);
      forEachResult(true, [&](const Result &result) {
        result.sums.clear(b, b.multiply(count, b.size(result.product.features)));
      });
      emitRun(firstKey, endKey, skips);
    });
  }

  void emitRun(Reg firstKey, Reg endKey, Reg skips) {
    tiles->forEachTile([&](const QueryTile &tile) {
      for (const PackedProduct &packed : products)
        tiles->packQueries(packed, tile);
      forEachResult(false, [&](const Result &result) {
        nest.packRows(result.operand.from(b, tile.number * tiles->width), result.product.operand,
                      tile.firstQuery, tile.queries, pairsOf(result));
      });
    });
    auto limit = [&](const Index &queries, int64_t width) {
      return b.CreateFSub(shiftOf(queries, width), nest.number(nest.vanishingGap(), width));
    };
    auto packBlock = [&](const Index &first, Reg keys) {
      for (const PackedProduct &packed : products)
        tiles->packKeys(packed, first, keys);
      forEachResult(true, [&](const Result &result) {
        nest.packRows(result.operand, result.product.operand, first, keys, pairsOf(result));
      });
    };
    auto visit = [&](const QueryTile &tile, const Span &span) {
      for (const PackedProduct &packed : products)
        tiles->computeProducts(packed, tile, span);
      tiles->forEachVectorOf(
          tile, [&](const Index &lane, const Index &queries) { weigh(span, lane, queries); });
      forEachResult(true, [&](const Result &result) {
        tiles->accumulate(result.product, result.operand, result.weights, result.sums, tile, span);
      });
      forEachResult(false, [&](const Result &result) { addToKeys(result, tile, span); });
    };
    tiles->walk({firstKey, endKey, skips, limit, packBlock, visit});

    forEachResult(true, [&](const Result &result) {
      tiles->forEachTile([&](const QueryTile &tile) {
        tiles->forEachRow(
            result.sums, result.product.features, tile, [&](const Index &query, const Block &row) {
              nest.storeRow(*result.product.stage, tile.firstQuery.plus(b, query), row);
            });
      });
    });
  }

  Reg shiftOf(const Index &queries, int64_t width) {
    return nest.read(nest.inputOf(powers, 1), queries, 0, width);
  }

  /// Each of `weights`, for one key of the span.
  SmallVector<Reg> weightsAt(const Span &span, const Index &key, const Index &lane,
                             const Index &queries, Reg shift) {
    Reg power = nullptr;
    auto input = [&](Value tensor) {
      if (const PackedProduct *packed = productOf(tensor))
        return packed->results.load(b, nest.vectorType(nest.lanes), key, lane);
      return tensor == powers.getResult(0)
                 ? power
                 : tiles->inputAt(tensor, key.plus(b, Index::of(span.offset)), lane, nest.lanes);
    };
    Index place = span.firstKey.plus(b, key);
    Reg score = nest.score(input(nest.products.result), queries, place, nest.lanes, input);
    power = nest.power(b.CreateFSub(score, shift), /*mayBePositive=*/true);
    DenseMap<Operation *, Reg> known;
    return llvm::map_to_vector(weights, [&](const Weights &each) {
      Reg &value = known[each.map];
      return value = value ? value : nest.evaluate(each.map, queries, place, nest.lanes, input);
    });
  }

  void weigh(const Span &span, const Index &lane, const Index &queries) {
    Reg shift = shiftOf(queries, nest.lanes);
    bool pairsKeys = llvm::any_of(
        weights, [](const Weights &each) { return each.layout == Layout::PairsOfKeys; });
    int64_t keysPerStep = pairsKeys ? 2 : 1;
    auto emitStep = [&](const Index &step, int64_t count) {
      SmallVector<SmallVector<Reg>> values;
      for (int64_t i = 0; i < count; ++i)
        values.push_back(weightsAt(span, (step * keysPerStep).plus(b, i), lane, queries, shift));
      for (auto [which, each] : llvm::enumerate(weights)) {
        if (each.layout == Layout::PairsOfKeys) {
          Reg second = count == 2 ? values[1][which] : nest.number(0, nest.lanes);
          each.block.store(b, nest.pairUp(values[0][which], second), step, lane);
          continue;
        }
        for (int64_t i = 0; i < count; ++i) {
          Index key = (step * keysPerStep).plus(b, i);
          if (each.layout == Layout::Plain)
            each.block.store(b, values[i][which], key, lane);
          else
            each.block.store(b, nest.roundToBf16(values[i][which]), key,
                             lane.divide(b, 2, 1).first);
        }
      }
    };
    Reg steps = b.divide(span.keys, keysPerStep);
    b.repeat(steps, [&](Reg step) { emitStep(Index::of(step), keysPerStep); });
    if (pairsKeys && knownValue(nest.keyCount).value_or(1) % 2 != 0)
      b.branch(b.CreateTrunc(span.keys, b.getInt1Ty()), [&] { emitStep(Index::of(steps), 1); });
  }

  /// A result that has a row for each key, from one on.
  Block rowsOf(const Result &result, const Index &key) {
    Value tensor = result.product.stage->members[0].value;
    Indices indices = nest.batch;
    indices.append({key, 0});
    Reg base = nest.scope.address(nest.scope.plan.placeOf(tensor));
    return {offsetOf(nest.scope, tensor, indices, 1).addressIn(b, base, nest.realBytes),
            result.product.features, nest.realBytes};
  }

  void addToKeys(const Result &result, const QueryTile &tile, const Span &span) {
    int64_t features = result.product.features, lanes = nest.lanes;
    int64_t groupWidth = b.target.vectorRegisters / 8 * lanes;
    Block rows = rowsOf(result, span.firstKey);
    auto addGroup = [&](const Index &first, int64_t width) {
      BlockProduct product{.left = result.weights,
                           .isLeftTransposed = false,
                           .right = result.operand.from(b, tile.number * tiles->width, first),
                           .rows = span.keys,
                           .steps = b.divideUp(tile.queries, result.product.dot ? 2 : 1),
                           .type = nest.vectorType(1),
                           .dot = result.product.dot,
                           .isExact = true};
      multiply(b, product, llvm::divideCeil(width, lanes),
               [&](const Index &key, int64_t vector, Reg sum) {
                 Index column = first.plus(b, vector * lanes);
                 sum = b.lanes(sum, 0, std::min(lanes, width - vector * lanes));
                 rows.store(b, b.CreateFAdd(rows.load(b, sum->getType(), key, column), sum), key,
                            column);
               });
    };
    forEachVector(b, b.size(features), groupWidth, {}, addGroup);
  }

  AttentionNest nest;
  CodeBuilder &b;
  Scratch scratch;
  /// exp(scores - shift).
  linalg::GenericOp powers;
  std::optional<QueryTiles> tiles;
  /// The first is that of the scores.
  SmallVector<PackedProduct, 2> products;
  SmallVector<Weights> weights;
  SmallVector<Result, 3> results;
  /// Whether the current task computes the results with a row for each query, or for each key.
  Reg hasQueries = nullptr, hasKeys = nullptr;
};

} // namespace

void emitAttentionGradient(KernelScope &scope, const Caller &caller) {
  GradientEmitter(scope).run(caller.threadCount);
}

} // namespace kina::cpu

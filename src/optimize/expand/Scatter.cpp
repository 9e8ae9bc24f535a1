// One step for each index, in order, which combines a whole slice if the index is in range. On a
// CPU the steps are shared among threads where the shapes allow. How they are shared depends on the
// shapes alone, so the result does not depend on the number of threads.
//
// Like scatters in a chain, as in `grid.at[i].add(1 - w).at[i + 1].add(w)`, share one loop if their
// updates are regrouped anyway.
#include "core/Free.h"
#include "core/Lowered.h"
#include "optimize/expand/Expansions.h"
#include "optimize/expand/Matching.h"
#include "optimize/expand/Parallel.h"

namespace kina::expand {
namespace {

/// With fewer updated elements, the threads cost more than they save.
constexpr int64_t kSmallestSharedScatter = 1 << 15;
constexpr int64_t kMostParts = 16;

/// The scatters that were left to `op`, and then `op`.
SmallVector<ScatterOp> chainEndingAt(ScatterOp op) {
  SmallVector<ScatterOp> chain;
  for (; op; op = op.getTargets()[0].getDefiningOp<ScatterOp>())
    chain.insert(chain.begin(), op);
  return chain;
}

/// An update such as `-f` or `1 - w`, beside `f` or `w`, costs less to repeat than to store.
void repeatComplements(ArrayRef<ScatterOp> chain) {
  auto updates = llvm::map_to_vector(chain, [](ScatterOp each) { return each.getUpdates()[0]; });
  auto isAtHand = [&](Value input) {
    return llvm::is_contained(updates, input) || input.getDefiningOp<linalg::FillOp>();
  };
  for (Value update : updates) {
    auto map = update.getDefiningOp<linalg::GenericOp>();
    if (map && !isReduction(map) && llvm::all_of(map.getInputs(), isAtHand) &&
        llvm::all_of(*map.getBody(), llvm::IsaPred<arith::SubFOp, arith::NegFOp, linalg::YieldOp>))
      map->setAttr(kFreeAttr, BoolAttr::get(map.getContext(), true));
  }
}

class Scatter {
public:
  Scatter(LoopBuilder &b, ScatterOp op)
      : b(b), op(op), body(op.getBody().front()), targetSizes(b.sizes(op.getTargets()[0])),
        indexSizes(b.sizes(op.getIndices()[0])) {}

  Values inOrder() {
    return b.loopNest(indexSizes, op.getTargets(), [&](const Place &position, ValueRange targets) {
      return step(position, targets);
    });
  }

  Values forCpu() {
    // A vector passes over this many elements in about the time of a few scalar steps.
    constexpr int64_t kSmallItem = 128;
    int64_t targets = estimateProduct(targetSizes), count = estimateProduct(indexSizes);
    int64_t updates = estimateProduct(b.sizes(op.getUpdates()[0]));
    auto batchDims = llvm::seq<int64_t>(indexSizes.size());
    if (indexSizes.empty() || count == 0 || targets == 0)
      return inOrder();
    if (llvm::all_of(batchDims, [&](int64_t dim) { return batchAxisOf(dim); }) &&
        tensorTypeOf(op.getTargets()[0]).hasStaticShape() && targets / count <= kSmallItem)
      return byComparing();
    if (batchAxisOf(0) && !isOneInteger(indexSizes[0]))
      return byItems();
    if (updates < kSmallestSharedScatter)
      return inOrder();
    if (int64_t parts = countPartialResults(); parts > 1)
      return byPartialResults(parts);
    // Each part reads every index, which costs about as much as combining this many elements.
    constexpr int64_t kElementsPerIndex = 16;
    int64_t parts = std::min(updates / count / kElementsPerIndex, kMostParts);
    return parts > 1 ? byRows(llvm::bit_floor(uint64_t(parts))) : inOrder();
  }

  /// Under two if the scatter takes another form.
  int64_t countPartialResults() {
    int64_t targets = estimateProduct(targetSizes);
    int64_t updates = estimateProduct(b.sizes(op.getUpdates()[0]));
    if (indexSizes.empty() || targets == 0 || updates < kSmallestSharedScatter ||
        (batchAxisOf(0) && !isOneInteger(indexSizes[0])) || !findIdentity())
      return 0;
    // Each part needs more updates than it has elements to clear and to combine.
    return llvm::bit_floor(
        uint64_t(std::min({updates / (2 * targets), 4 * updates / kSmallestSharedScatter,
                           estimateProduct(indexSizes[0]), kMostParts})));
  }

private:
  Values combine(ValueRange elements) { return b.inlineBlock(body, elements); }

  /// `isOwn` may leave an index to another part.
  Values step(const Place &position, ValueRange targets,
              function_ref<Value(ValueRange)> isOwn = nullptr) {
    Values indices = b.read(op.getIndices(), position);
    Place to, from = position;
    Value isInRange = isOwn ? isOwn(indices) : b.integer(b.getI1Type(), 1);
    for (auto [dim, size] : llvm::enumerate(targetSizes)) {
      const int64_t *axis = llvm::find(op.getAxes(), int64_t(dim));
      if (axis != op.getAxes().end()) {
        to.push_back(indices[axis - op.getAxes().begin()]);
        isInRange = b.both(isInRange, b.isBelow(to.back(), size));
      } else {
        // A slice of one element is better off as a scalar.
        to.push_back(isOneInteger(size) ? b.index(0) : Value());
        from.push_back(to.back());
      }
    }
    return b.when(isInRange, targets, [&] {
      Values old = b.read(targets, to);
      Values next =
          b.update(old, b.read(op.getUpdates(), from), [&](ValueRange x) { return combine(x); });
      return b.write(next, targets, to);
    });
  }

  /// The target's dimension that is indexed by the position along `dim` of the indices, and is as
  /// long, as `vmap` makes it.
  std::optional<int64_t> batchAxisOf(int64_t dim) {
    for (auto [axis, indices] : llvm::zip_equal(op.getAxes(), op.getIndices()))
      if (iotaDimOf(indices) == dim && targetSizes[axis] == indexSizes[dim])
        return axis;
    return std::nullopt;
  }

  /// Each item of a batch has one update, so each of its elements can ask whether that is for it.
  Values byComparing() {
    int64_t rank = targetSizes.size();
    SmallVector<int64_t> loops;
    for (int64_t dim : llvm::seq<int64_t>(indexSizes.size()))
      loops.push_back(*batchAxisOf(dim));
    size_t count = op.getNumResults();
    SmallVector<AffineMap> maps(count, b.getMultiDimIdentityMap(rank));
    AffineMap indexMap = b.projection(rank, loops);
    for (int64_t dim = 0; dim < rank; ++dim)
      if (!llvm::is_contained(op.getAxes(), dim))
        loops.push_back(dim);
    maps.append(count, b.projection(rank, loops));
    maps.append(op.getIndices().size(), indexMap);
    Values inputs = concatenate(concatenate(op.getTargets(), op.getUpdates()), op.getIndices());
    return b.map(targetSizes, inputs, maps, [&](ValueRange x) {
      Value isHit = b.integer(b.getI1Type(), 1);
      for (auto [axis, index] : llvm::zip_equal(op.getAxes(), x.drop_front(2 * count)))
        if (!llvm::is_contained(loops, axis))
          isHit = b.both(isHit, b.isSame(index, linalg::IndexOp::create(b, axis)));
      Values results = combine(x.take_front(2 * count));
      for (auto [result, old] : llvm::zip(results, x))
        result = b.choose(isHit, result, old);
      return results;
    });
  }

  /// The steps whose first position is `first`.
  Values stepsAt(Value first, ValueRange targets) {
    return b.loopNest(ArrayRef(indexSizes).drop_front(), targets,
                      [&](const Place &rest, ValueRange current) {
                        return step(concatenate(first, rest), current);
                      });
  }

  Values byItems() {
    return b.independentNest(
        indexSizes[0], op.getTargets(),
        [&](const Place &item, ValueRange all) { return stepsAt(item[0], all); });
  }

  /// Part p takes the rows whose number leaves p when divided by `parts`, a power of two.
  Values byRows(int64_t parts) {
    return b.independentNest(
        b.sizes(parts), op.getTargets(), [&](const Place &part, ValueRange all) {
          auto isOwn = [&](ValueRange indices) {
            return b.isSame(b.make<arith::AndIOp>(indices.back(), b.index(parts - 1)), part[0]);
          };
          return b.loopNest(indexSizes, all, [&](const Place &position, ValueRange targets) {
            return step(position, targets, isOwn);
          });
        });
  }

  /// What changes no element when it is combined into one; null unless the updates may be
  /// regrouped.
  TypedAttr findIdentity() {
    Operation *combiner = body.getTerminator()->getOperand(0).getDefiningOp();
    Type type = body.getArgument(0).getType();
    if (op.getNumResults() != 1 || !combiner || !isAssociative(body) ||
        !(type.isF32() || type.isF64() || isa<IntegerType>(type)))
      return nullptr;
    return isa<arith::AddFOp>(combiner) ? FloatAttr::get(type, -0.0)
                                        : arith::getNeutralElement(combiner).value_or(nullptr);
  }

  /// Each part scatters a run of the updates into a tensor of its own. Those are then combined.
  Values byPartialResults(int64_t parts) {
    TypedAttr identity = findIdentity();
    SmallVector<ScatterOp> chain = chainEndingAt(op);
    repeatComplements(chain);
    Sizes stacked = targetSizes;
    stacked.insert(stacked.begin(), b.getIndexAttr(parts));
    Value length = b.make<arith::CeilDivUIOp>(b.index(indexSizes[0]), b.index(parts));
    Value partials = b.independentNest(
        stacked[0], b.empty(stacked, identity.getType()), [&](Place part, ValueRange all) {
          Value begin = b.times(part[0], length);
          Value end = b.smaller(b.plus(begin, length), b.index(indexSizes[0]));
          Value start = b.fill(targetSizes, arith::ConstantOp::create(b, identity));
          Values own = b.loop(begin, end, start, [&](Value first, Values sofar) {
            for (ScatterOp each : chain)
              sofar = Scatter(b, each).stepsAt(first, sofar);
            return sofar;
          });
          part.resize(stacked.size());
          return b.write(own, all, part);
        })[0];
    AffineMap all = b.getMultiDimIdentityMap(stacked.size());
    return b.accumulate(partials, chain.front().getTargets(), {all, all.dropResult(0)},
                        [&](ValueRange x) { return combine({x[1], x[0]}); });
  }

  LoopBuilder &b;
  ScatterOp op;
  Block &body;
  Sizes targetSizes, indexSizes;
};

} // namespace

bool joinsNextScatter(LoopBuilder &b, ScatterOp op) {
  // Each adds two streams to the loop, and keeps its operands alive until then.
  constexpr size_t kLongestChain = 4;
  auto next = op->hasOneUse() ? dyn_cast<ScatterOp>(*op->user_begin()) : nullptr;
  auto isStatic = [](Value tensor) { return tensorTypeOf(tensor).hasStaticShape(); };
  auto combinerName = [](ScatterOp each) {
    return each.getBody().front().back().getOperand(0).getDefiningOp()->getName();
  };
  return next && next->getBlock() == op->getBlock() && next.getTargets()[0] == op.getResult(0) &&
         llvm::equal(next->getOperandTypes(), op->getOperandTypes()) &&
         llvm::all_of(op->getOperands(), isStatic) && isMemoryEffectFree(op) &&
         chainEndingAt(op).size() < kLongestChain && Scatter(b, op).countPartialResults() > 1 &&
         Scatter(b, next).countPartialResults() > 1 && combinerName(next) == combinerName(op);
}

Values expandScatter(LoopBuilder &b, ScatterOp op, const CpuTarget *cpu) {
  if (llvm::is_contained(tensorTypeOf(op.getUpdates()[0]).getShape(), 0))
    return op.getTargets();
  return cpu ? Scatter(b, op).forCpu() : Scatter(b, op).inOrder();
}

} // namespace kina::expand

// A reduction at one point of its stage, with lanes across its results (columns) or along one of
// its own loops (rows), whichever its loads run along.
//
//   columns:  y[j] += x[k, j]     a = y[j:j+w];  for k { a += x[k, j:j+w] }
//   rows:     y[i] += x[i, k]     a = 0;  for k by w { a += x[i, k:k+w] };  y[i] + the lanes of a
//
// The row form regroups the steps, and the column form keeps their order. At one lane, that is the
// plain loop nest that takes any body.

#include "codegen/cpu/Choice.h"
#include "codegen/cpu/Scalar.h"

namespace kina::cpu {
namespace {

/// An f32 accumulator takes at most this many terms before it is emptied into an f64 total.
constexpr int64_t kLongestF32Sum = 1024;
/// Scalar ops up to which the inner loops of a column reduction are written out, as for a window.
constexpr int64_t kMostUnrolledOps = 160;
/// An innermost loop this short is allowed twice that: much of its body often folds away.
constexpr int64_t kShortLoop = 8;

class ReductionEmitter {
public:
  ReductionEmitter(Scope &scope, const Stage &stage, ArrayRef<Indices> points, int64_t width)
      : scope(scope), b(scope.b), stage(stage), generic(stage.reduction), points(points),
        width(width), loopSizes(loopSizesOf(generic)), sizes(scope.sizes(loopSizes)),
        loops(sizes.size()), order(reductionLoops(generic)) {
    ElementEmitter elements(scope, width);
    for (const Indices &point : points)
      for (auto [init, member] : llvm::zip(generic.getOutputs(), stage.members))
        starts.push_back(
            b.splat(elements.element(init, indicesAt<Index>(member.access, point)), width));
    if (isRow()) {
      llvm::erase(order, stage.vectorLoop);
      order.push_back(stage.vectorLoop);
      lanesAlongLoop = chooseWidth(b.target, stage, stage.stepCost);
      if (points.size() > 1)
        lanesAlongLoop = std::max(lanesAlongLoop / 2, b.target.lanes(4));
    }
  }

  SmallVector<Reg> run() {
    if (needsWideTotal())
      return sumInBlocks();
    startPartials(/*fromInit=*/!isRow());
    runLoops(order, {});
    SmallVector<Reg> results = finishPartials();
    if (isRow())
      for (auto [i, result] : llvm::enumerate(results))
        result = combine(i, starts[i], result);
    return results;
  }

private:
  /// Accumulators, one for each result at each point, for the steps of one width.
  struct Partial {
    int64_t width;
    SmallVector<Variable> accumulators;
  };

  Operation *combiner(unsigned result) const {
    return combinerOf(generic, result % generic->getNumResults());
  }
  bool isRow() const { return stage.kind == Stage::Kind::RowReduction; }

  /// The steps that some loops take, where a dynamic size counts as long.
  int64_t stepsOf(ArrayRef<int64_t> nest) const {
    int64_t points =
        estimateProduct(llvm::map_to_vector(nest, [&](int64_t loop) { return loopSizes[loop]; }),
                        /*guess=*/1 << 20);
    return llvm::divideCeil(points, nest.empty() ? 1 : lanesAlongLoop);
  }

  bool needsWideTotal() const {
    return stepsOf(order) > kLongestF32Sum &&
           llvm::all_of(llvm::seq<unsigned>(starts.size()), [&](unsigned i) {
             return isa_and_nonnull<arith::AddFOp>(combiner(i)) &&
                    starts[i]->getType()->getScalarType()->isFloatTy();
           });
  }

  SmallVector<Reg> sumInBlocks() {
    llvm::Type *floats = starts[0]->getType(), *doubles = floats->getWithNewType(b.getDoubleTy());
    auto totals = llvm::map_to_vector(
        starts, [&](Reg start) { return b.variableHolding(b.CreateFPExt(start, doubles)); });
    // A block is part of the outermost loop whose inner loops fit in one.
    ArrayRef<int64_t> nest = order;
    while (stepsOf(nest.drop_front()) > kLongestF32Sum)
      nest = nest.drop_front();
    int64_t blockSteps = kLongestF32Sum / stepsOf(nest.drop_front());
    int64_t blockSize = blockSteps * (nest.size() == 1 ? lanesAlongLoop : 1);
    forEachPoint(b, ArrayRef(order).drop_back(nest.size()), sizes, loops, [&] {
      b.repeat(b.divideUp(sizes[nest.front()], blockSize), [&](Reg block) {
        startPartials(/*fromInit=*/false);
        runLoops(nest, {block, blockSteps});
        for (auto [total, sum] : llvm::zip_equal(totals, finishPartials())) {
          Reg wide = b.CreateFPExt(sum, doubles);
          b.set(total, b.CreateFAdd(b.get(total), wide));
        }
      });
    });
    return llvm::map_to_vector(
        totals, [&](Variable total) { return b.CreateFPTrunc(b.get(total), floats); });
  }

  /// A value that changes no result when combined into it.
  Reg identityOf(unsigned result) {
    Operation *op = combiner(result);
    // The start serves where repeating it does no harm; not every float type has an infinity.
    if (isa<arith::MaximumFOp, arith::MinimumFOp>(op))
      return starts[result];
    Type type = op->getResult(0).getType();
    if (isa<arith::AddFOp>(op))
      return b.constant(FloatAttr::get(type, -0.0), type);
    return isa<arith::AddIOp, arith::XOrIOp, arith::MulIOp, arith::MulFOp>(op)
               ? b.constant(*arith::getNeutralElement(op), type)
               : starts[result];
  }

  void startPartials(bool fromInit) {
    partials.clear();
    for (int64_t each : isRow() ? vectorWidths(b, sizes[order.back()], lanesAlongLoop)
                                : SmallVector<int64_t, 3>{width}) {
      Partial &partial = partials.emplace_back(Partial{each, {}});
      for (unsigned i = 0; i < starts.size(); ++i)
        partial.accumulators.push_back(
            b.variableHolding(b.splat(fromInit ? starts[i] : identityOf(i), each)));
    }
  }

  /// Runs a nest of loops, the first of them only for `chunk`.
  void runLoops(ArrayRef<int64_t> nest, Chunk chunk) {
    if (nest.empty())
      return step(partials[0]);
    int64_t loop = nest.front();
    if (isRow() && nest.size() == 1) {
      forEachVector(b, sizes[loop], lanesAlongLoop, chunk, [&](const Index &first, int64_t lanes) {
        loops[loop] = first.consecutive(lanes);
        step(*llvm::find_if(partials, [&](const Partial &each) { return each.width == lanes; }));
      });
      return;
    }
    bool isShort = nest.size() == 1 && stepsOf(nest) <= kShortLoop;
    int64_t limit = isShort ? 2 * kMostUnrolledOps : kMostUnrolledOps / std::ssize(points);
    bool isUnrolled = !isRow() && !chunk.index && stepsOf(nest) * stage.stepCost <= limit;
    forEachUnrolled(b, sizes[loop], isUnrolled ? stepsOf(loop) : 1, chunk, [&](const Index &index) {
      loops[loop] = index;
      runLoops(nest.drop_front(), {});
    });
  }

  void step(const Partial &partial) {
    size_t count = generic.getNumResults();
    for (auto [i, point] : llvm::enumerate(points)) {
      for (auto [loop, index] : llvm::zip_equal(resultLoops(generic), point))
        loops[loop] = index;
      auto own = ArrayRef(partial.accumulators).slice(i * count, count);
      auto old = llvm::map_to_vector(own, [&](Variable each) { return b.get(each); });
      SmallVector<Reg> next =
          ElementEmitter(scope, partial.width)
              .bodyValues(generic, generic.getBody()->getTerminator()->getOperands(), loops,
                          generic.getRegionOutputArgs(), old);
      for (auto [accumulator, value] : llvm::zip_equal(own, next))
        b.set(accumulator, b.splat(value, partial.width));
    }
  }

  Reg combine(unsigned result, Reg left, Reg right) {
    return emitScalarOp(b, combiner(result), {left, right})[0];
  }

  /// Combines lanes until `wanted` are left.
  Reg fold(unsigned result, Reg vector, int64_t wanted) {
    int64_t lanes = widthOf(vector), padded = llvm::PowerOf2Ceil(lanes);
    if (padded != lanes) {
      SmallVector<int> mask;
      for (int64_t lane = 0; lane < padded; ++lane)
        mask.push_back(std::min(lane, lanes));
      vector = b.CreateShuffleVector(vector, b.splat(identityOf(result), lanes), mask);
    }
    for (; padded > wanted; padded /= 2) {
      Reg low = b.lanes(vector, 0, padded / 2);
      vector = combine(result, low, b.lanes(vector, padded / 2, padded / 2));
    }
    return vector;
  }

  SmallVector<Reg> finishPartials() {
    SmallVector<Reg> results;
    for (unsigned i = 0; i < starts.size(); ++i) {
      Reg value = partials.empty() ? identityOf(i) : b.get(partials[0].accumulators[i]);
      for (size_t next = 1; next < partials.size(); ++next) {
        int64_t lanes = llvm::PowerOf2Ceil(partials[next].width);
        value = fold(i, value, lanes);
        value = combine(i, value, fold(i, b.get(partials[next].accumulators[i]), lanes));
      }
      results.push_back(isRow() ? fold(i, value, 1) : value);
    }
    return results;
  }

  Scope &scope;
  CodeBuilder &b;
  const Stage &stage;
  linalg::GenericOp generic;
  ArrayRef<Indices> points;
  int64_t width;
  Sizes loopSizes;
  SmallVector<Reg> sizes;
  Indices loops;
  /// The reduction loops, outermost first.
  SmallVector<int64_t> order;
  int64_t lanesAlongLoop = 1;
  SmallVector<Reg> starts;
  SmallVector<Partial, 3> partials;
};

} // namespace

SmallVector<Reg> emitReduction(Scope &scope, const Stage &stage, ArrayRef<Indices> points,
                               int64_t width) {
  if (stage.kind != Stage::Kind::RowReduction || combinerOf(stage.reduction, 0))
    return ReductionEmitter(scope, stage, points, width).run();
  SmallVector<Reg> results;
  for (const Indices &point : points)
    results.append(emitChoice(scope, stage, point));
  return results;
}

} // namespace kina::cpu

// Finds attention from the formula of one operand of its second product, and writes it anew as the
// three generics of core/Attention.h. The old ops are left without users.
//
//   before:  s = q @ k' * c;  e = exp(s - max(s));  y = (e / sum(e)) @ v      stores s and e
//   after:   y = attend(scores = (q @ k') * c, v)                            stores only y
//
// Scores that have other users too, as in training, are left to SharedScores.h.

#include "optimize/Passes.h"
#include "optimize/Rewriting.h"
#include "optimize/attention/ScoreMatrix.h"
#include "optimize/attention/SharedScores.h"
#include "optimize/attention/Softmax.h"

#include "core/Placement.h"
#include "support/Explain.h"

namespace kina {
namespace {

/// Loops are numbered as in the second product, whose input `side` has the weights.
class AttentionFuser {
public:
  AttentionFuser(const Contraction &output, int side, const Target &target)
      : output(output), op(output.op), side(side), nest(op, loopSizesOf(op), target),
        point(nest.b.getMultiDimIdentityMap(op.getNumLoops()).getResults()),
        key(output.reductionLoops[0]), softmax(nest.formulas, point[key]),
        weight(nest.formulas.valueIn(op, point, output.factors[side])) {}

  /// The product that the weights come from, if they have a part like `exp(scores - shift)`.
  std::optional<Products> findProducts() const {
    std::optional<Products> found;
    findPart(weight, [&](const Formula *part) {
      std::optional<Shifted> exponent = matchShiftedExp(part);
      return exponent && findPart(exponent->scores, [&](const Formula *element) {
               if (!contractionOf(element))
                 return false;
               // The shift is the same for all keys, which are most often the summed loop.
               for (auto [dim, loop] : llvm::enumerate(loopsOf(element->point)))
                 if (loop >= 0 && !exponent->shift->dependsOn(loop) && (!found || loop == key))
                   found = Products{element->tensor, int64_t(dim)};
               return found.has_value();
             });
    });
    return found;
  }

  bool match() {
    if (output.reductionLoops.size() != 1 || output.freeLoops[1 - side].size() != 1 ||
        !startsFromZero(op))
      return nest.refuse("its second product is not a plain one of weights and values");
    feature = output.freeLoops[1 - side][0];
    if (!nest.checkFactors(output) || !nest.checkHeadSize(nest.sizes[feature]))
      return false;
    values = operandOf(op, 1 - side, point);
    std::optional<Powers> powers = matchWeights();
    if (!powers || !values.has(key))
      return nest.refuse("its weights are not exactly a softmax along the keys");
    options.zeroesHiddenRows = powers->zeroesHiddenRows;
    options.roundsWeights = !nest.isOnGpu && mayRoundWeights(op, side);

    Loops rows = resultLoops(op);
    llvm::erase(rows, feature);
    matrix.emplace(nest, key, rows);
    if (!matrix->match(powers->scores, output.freeLoops[side]))
      return false;
    if (matrix->sumType() != output.factors[0].getType())
      return nest.refuse("its products sum in different types");
    if (!findUsers() || usesProducts.contains(values.tensor))
      return nest.refuse("its scores or weights have other users");
    if (nest.isOnGpu && !(isIndexable(values.tensor) && isIndexable(op.getResult(0))))
      return nest.refuse("a tensor is too large for a shader");
    return matrix->checkReads([&](Value tensor) { return usesProducts.contains(tensor); });
  }

  void rewrite() {
    explain(op.getLoc(), Outcome::Fused, "attention, which never stores its " + matrix->describe());
    // Before the attention, so that choosing these can be its epilogue.
    std::optional<Operand> zeros = unlessNaN(weight) ? std::optional(weighByZero()) : std::nullopt;
    Operand result = matrix->attend(values, feature, options, /*hasStatistics=*/false)[0];
    if (zeros)
      result = replaceNaNs(result, *zeros);
    if (division)
      division->getOwner()->replaceAllUsesWith(ValueRange(division->get()));
    op->replaceAllUsesWith(ValueRange(nest.createLike(op.getResult(0), resultLoops(op), result)));
  }

  StringRef refusal() const { return nest.refusal; }

private:
  std::optional<Powers> matchWeights() {
    if (const Formula *guarded = unlessNaN(weight))
      return softmax.matchSoftmax(guarded);
    if (std::optional<Powers> powers = softmax.matchSoftmax(weight))
      return powers;
    std::optional<Powers> powers = softmax.matchPowers(weight);
    return powers && findDivision(*powers) ? powers : std::nullopt;
  }

  /// PyTorch's ONNX exporter zeroes the weights that are NaN, which in a softmax are whole rows.
  /// Such a row's result is `sum(0 * values)`. So is any other NaN, which comes from the values.
  /// Values so large that their sum may have overflowed give NaN here, and not a silent zero.
  Operand weighByZero() {
    Builder &b = nest.b;
    Type type = matrix->sumType();
    Loops kept = values.loops;
    llvm::erase(kept, key);
    AffineMap maps[] = {nest.mapOf(values.loops, values.loops), nest.mapOf(values.loops, kept)};
    auto step = [&](ValueRange x) {
      Value largestSum = b.multiply(castFloat(b, x[0], type), b.scalar(type, 0x1p40));
      Value term = b.multiply(largestSum, b.scalar(type, 0));
      return SmallVector<Value>{b.add(x[1], term)};
    };
    return {b.accumulate(values.tensor, nest.createFill(kept, type, 0), maps, step)[0], kept};
  }

  Operand replaceNaNs(const Operand &result, const Operand &zeros) {
    Builder &b = nest.b;
    return nest.createMap(result.loops, {result, zeros}, [&](ValueRange x) -> Value {
      Value isNaN = b.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, x[0], x[0]);
      return b.make<arith::SelectOp>(isNaN, x[1], x[0]);
    });
  }

  /// Looks for the division by the sum after the second product, past casts and transposes.
  bool findDivision(const Powers &powers) {
    Value value = op.getResult(0);
    Point at = indicesAt(op.getIndexingMapsArray().back(), point);
    const Formula *sum = nest.formulas.elementOf(value, at);
    while (value.hasOneUse()) {
      auto user = dyn_cast<linalg::GenericOp>(*value.user_begin());
      if (!user || user.getNumResults() != 1 || isReduction(user))
        return false;
      AffineMap read = user.getMatchingIndexingMap(&*value.use_begin());
      if (!read.isPermutation())
        return false;
      Point loops = indicesAt(inversePermutation(read), at);
      value = user.getResult(0);
      at = indicesAt(user.getIndexingMapsArray().back(), loops);
      const Formula *formula = skipRounding(nest.formulas.elementOf(value, at));
      if (formula == sum)
        continue;
      std::optional<unsigned> numerator = softmax.matchDivision(formula, powers);
      if (!numerator || skipRounding(formula->operands[*numerator]) != sum ||
          formula->op->getParentOp() != user)
        return false;
      division = &formula->op->getOpOperand(*numerator);
      return true;
    }
    return false;
  }

  /// Whether all that is made from the products ends in this attention.
  bool findUsers() {
    constexpr size_t kMostUsers = 128;
    Operation *divider = division ? division->getOwner()->getParentOp() : nullptr;
    usesProducts.insert(matrix->products.element->tensor);
    for (size_t next = 0; next < usesProducts.size(); ++next) {
      for (Operation *user : Value(usesProducts[next]).getUsers()) {
        if (user == op || user == divider)
          continue;
        if (!isa<linalg::GenericOp, ReshapeOp>(user) || usesProducts.size() > kMostUsers)
          return false;
        usesProducts.insert_range(user->getResults());
      }
    }
    return true;
  }

  const Contraction &output;
  linalg::GenericOp op;
  int side;
  Nest nest;
  Point point;
  int64_t key, feature = -1;
  SoftmaxMatcher softmax;
  const Formula *weight;

  Operand values;
  std::optional<ScoreMatrix> matrix;
  AttentionOptions options;
  /// The numerator, where the result is divided rather than the weights.
  OpOperand *division = nullptr;
  llvm::SetVector<Value> usesProducts;
};

/// The tensors that maps and reshapes make from an exponential. Only these may be weights.
DenseSet<Value> findExponentials(func::FuncOp function) {
  DenseSet<Value> found;
  for (Operation *op : collectOuterOps(function)) {
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (generic ? isReduction(generic) : !isa<ReshapeOp>(op))
      continue;
    if ((generic && !generic.getOps<math::ExpOp>().empty()) ||
        llvm::any_of(op->getOperands(), [&](Value operand) { return found.contains(operand); }))
      found.insert_range(op->getResults());
  }
  return found;
}

} // namespace

void fuseAttention(func::FuncOp function, const Target &target) {
  if (collectOps<math::ExpOp>(function).empty())
    return;
  resolveSizes(function);
  DenseSet<Value> exponentials = findExponentials(function);
  Placement placement(function);
  bool isOnGpu = target.gpu.has_value(), hasFused = false;
  DenseSet<Value> tried;
  for (linalg::GenericOp generic : collectOps<linalg::GenericOp>(function)) {
    std::optional<Contraction> output = matchContraction(generic);
    if (!output || generic->use_empty() || generic.getNumLoops() > kMostLoops ||
        !placement.isOnDevice(generic.getResult(0)))
      continue;
    for (int side : {0, 1}) {
      if (!exponentials.contains(generic.getInputs()[side]))
        continue;
      AttentionFuser fuser(*output, side, target);
      std::optional<Products> products = fuser.findProducts();
      if (!products || !placement.isOnDevice(products->tensor) ||
          !tried.insert(products->tensor).second)
        continue;
      StringRef refusal;
      if (fuser.match())
        fuser.rewrite();
      else
        refusal = isOnGpu ? fuser.refusal() : fuseSharedScores(*products, target);
      if (refusal.empty()) {
        hasFused = true;
        break;
      }
      explain(generic.getLoc(), Outcome::Slow,
              "a softmax between two products is not fused as attention: " + refusal);
    }
  }
  if (hasFused)
    simplify(function);
}

} // namespace kina

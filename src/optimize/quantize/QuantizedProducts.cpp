// Keeps the quantised weights of a product narrow, in one layout for any number of rows. The tile
// dequantises them as it goes. With `--precision=int8` the rows are quantised too, and it
// multiplies integers.
//
//   before:  w = reshape(f32(q[n, g, j]) * s[n, g]);  y[m, n] += x[m, k] * w[n, k]
//   after:   p = kina.dequantize(words of q in panels, s in panels), which is never stored
//            y[m, n] += x[m, k] * p[n, k]
//
// `--quantize` first gives large float weights the form above.

#include "optimize/Constness.h"
#include "optimize/Passes.h"
#include "optimize/Rewriting.h"
#include "optimize/encode/Narrowing.h"
#include "optimize/encode/PackOperands.h"
#include "optimize/gather/Gathers.h"
#include "optimize/quantize/Groups.h"
#include "optimize/quantize/PackWeights.h"
#include "support/Explain.h"

#include <numeric>

namespace kina {
namespace {

/// The width of a tile. The other registers go to its rows, and to the masks that take words apart.
constexpr int64_t kQuantizedVectors = 2;
/// Smaller matrices stay in the first-level cache even as f32.
constexpr int64_t kFewestPackedWeights = 1 << 12;
/// Smaller matrices are little of a model's memory, and often much of its accuracy.
constexpr int64_t kFewestQuantizedWeights = 1 << 16;

/// An f32 contraction of plain rows with a constant matrix.
struct WeightedProduct {
  Contraction contraction;
  int weightSide;

  OpOperand &weights() const { return contraction.op->getOpOperand(weightSide); }
  AffineMap mapOf(int side) const {
    return linalg::GenericOp(contraction.op).getIndexingMapsArray()[side];
  }
  int64_t dimOf(int side, int64_t loop) const {
    return *mapOf(side).getResultPosition(getAffineDimExpr(loop, contraction.op->getContext()));
  }
  SmallVector<int64_t> depthLoops() const {
    return inMemoryOrder(contraction.reductionLoops, mapOf(weightSide));
  }
};

std::vector<WeightedProduct> findProducts(func::FuncOp function, const Target &target,
                                          int64_t fewestWeights) {
  resolveSizes(function);
  Constness constness(function, target.gpu ? Selections::Vary : Selections::AreConstant);
  std::vector<WeightedProduct> products;
  for (linalg::GenericOp generic : collectOps<linalg::GenericOp>(function)) {
    std::optional<Contraction> contraction = matchContraction(generic);
    if (!contraction || !contraction->factors[0].getType().isF32() || !hasPlainMaps(generic))
      continue;
    auto isShared = [&](int64_t loop) {
      return llvm::all_of(ArrayRef(generic.getIndexingMapsArray()).drop_back(),
                          [&](AffineMap map) { return map.isFunctionOfDim(loop); });
    };
    auto weightsOf = [&](int side) {
      Value input = generic.getInputs()[side];
      bool isMatrix = constness.isConstant(input) && !contraction->freeLoops[side].empty();
      return isMatrix ? estimateProduct(sizesOf(input), /*guess=*/0) : 0;
    };
    int side = weightsOf(1) >= weightsOf(0);
    if (weightsOf(side) >= fewestWeights && llvm::all_of(contraction->reductionLoops, isShared) &&
        llvm::all_of(contraction->batchLoops, isShared))
      products.push_back({*contraction, side});
  }
  return products;
}

class ProductRewriter {
public:
  ProductRewriter(const WeightedProduct &product, const Target &target)
      : product(product), generic(product.contraction.op), b(generic), target(target),
        rowSide(1 - product.weightSide), results(resultLoops(generic)),
        depthLoops(product.depthLoops()) {}

  void run() {
    SmallVector<int64_t> loops = product.contraction.batchLoops;
    llvm::append_range(loops, product.contraction.freeLoops[product.weightSide]);
    DequantizeOp weights = packWeights(loops);
    if (!weights)
      return;
    SmallVector<int64_t> rowLoops = product.contraction.batchLoops;
    llvm::append_range(rowLoops, product.contraction.freeLoops[rowSide]);
    rowLoops = inMemoryOrder(rowLoops, product.mapOf(rowSide));
    Value rows = prepareRows(rowLoops, weights.getType().getShape().back());

    const DotInstruction *dot =
        target.precision == Precision::Int8 ? findByteDot(weights) : nullptr;
    if (dot)
      rows = quantizeRows(b, rows, std::gcd<int64_t>(weights.getGroupSize(), kDepthBlock),
                          bitsOf(dot->right));
    AffineMap maps[] = {withDepth(rowLoops), withDepth(loops),
                        withDepth(results).dropResult(results.size())};
    Value sums = b.accumulate({rows, weights}, generic.getOutputs(), maps, [&](ValueRange x) {
      return SmallVector<Value>{b.add(x[2], b.multiply(x[0], x[1]))};
    })[0];
    if (dot)
      sums.getDefiningOp()->setAttr(kDotAttr, b.getStringAttr(dot->name));
    explain(b.getLoc(), Outcome::Packed,
            llvm::formatv("the product's weights stay {0}-bit, in groups of {1}, and meet {2}",
                          weights.getBits(), weights.getGroupSize(),
                          dot ? "8-bit rows in " + dot->name.str() : "f32 rows"));
    replaceOp(generic, sums);
  }

private:
  /// Rows of 16 bits already have an error as large as any rounding of the weights makes.
  Roundings roundings() const {
    bool isCoarse = holdsHalves(product.contraction.factors[rowSide]) ||
                    target.precision > Precision::Tf32 || target.quantization != Quantization::None;
    return isCoarse ? Roundings::MayDrop : Roundings::Keep;
  }

  DequantizeOp packWeights(ArrayRef<int64_t> loops) {
    SmallVector<int64_t> order;
    for (int64_t loop : llvm::concat<const int64_t>(loops, depthLoops))
      order.push_back(product.dimOf(product.weightSide, loop));
    Value matrix = product.weights().get();
    WeightPacker packer(
        b, matrix,
        [&](Value stored) {
          return repeatCasts(b, product.contraction.factors[product.weightSide], stored);
        },
        order, std::ssize(depthLoops), roundings());
    if (packer.isQuantized() && !packer.canPack())
      explain(b.getLoc(), Outcome::Slow,
              "the product's weights are widened: their groups are no multiple of 8");
    if (!packer.canPack())
      return nullptr;
    DequantizeOp packed =
        packer.pack(kQuantizedVectors * target.cpu.lanes(4), target.precision > Precision::Tf32);
    gatherFromQuantized(matrix, packed, order);
    return packed;
  }

  /// Gives the rows as f32, with one dimension for the depth, which is the last.
  Value prepareRows(ArrayRef<int64_t> rowLoops, int64_t paddedDepth) {
    Value rows = generic.getInputs()[rowSide];
    SmallVector<int64_t> order;
    for (int64_t loop : llvm::concat<const int64_t>(rowLoops, depthLoops))
      order.push_back(product.dimOf(rowSide, loop));
    Sizes loopSizes = loopSizesOf(generic), sizes;
    for (int64_t loop : llvm::concat<const int64_t>(rowLoops, depthLoops))
      sizes.push_back(loopSizes[loop]);
    rows = mapOne(
        b, sizes, rows, inversePermutation(b.projection(order.size(), order)),
        [&](ValueRange x) { return repeatCasts(b, product.contraction.factors[rowSide], x[0]); });
    int64_t depth = estimateProduct(ArrayRef(sizes).drop_front(rowLoops.size()));
    sizes.resize(rowLoops.size());
    sizes.push_back(b.getIndexAttr(depth));
    return padToMultiple(b, reshapeTo(b, rows, sizes), std::ssize(rowLoops), paddedDepth);
  }

  /// The weights are its left operand. One that takes them signed gets their top bits flipped, and
  /// one for 16 bits gets them widened, which is still twice as fast as f32.
  const DotInstruction *findByteDot(DequantizeOp weights) const {
    for (Field left : {weights.getBits() < 8 ? Field::U7 : Field::U8, Field::S8})
      if (const DotInstruction *dot = target.cpu.findDot(left, Field::S8))
        return dot;
    return target.cpu.findDot(Field::S16, Field::S16);
  }

  /// From the new loops, which are the result's and then the depth, to some old ones and the depth.
  AffineMap withDepth(ArrayRef<int64_t> loops) {
    auto positions = llvm::map_to_vector(loops, [&](int64_t loop) -> int64_t {
      return llvm::find(results, loop) - results.begin();
    });
    positions.push_back(std::ssize(results));
    return b.projection(results.size() + 1, positions);
  }

  const WeightedProduct &product;
  linalg::GenericOp generic;
  Builder b;
  const Target &target;
  int rowSide;
  SmallVector<int64_t> results, depthLoops;
};

} // namespace

void quantizeWeights(func::FuncOp function, const Target &target) {
  if (target.quantization == Quantization::None)
    return;
  for (const WeightedProduct &product : findProducts(function, target, kFewestQuantizedWeights)) {
    Builder b(product.contraction.op);
    Value matrix = product.weights().get();
    SmallVector<int64_t> depthDims = llvm::map_to_vector(product.depthLoops(), [&](int64_t loop) {
      return product.dimOf(product.weightSide, loop);
    });
    SmallVector<int64_t> order =
        llvm::filter_to_vector(llvm::seq(rankOf(matrix)),
                               [&](int64_t dim) { return !llvm::is_contained(depthDims, dim); });
    llvm::append_range(order, depthDims);
    if (!isa<FloatType>(getElementTypeOrSelf(matrix)) ||
        WeightPacker(
            b, matrix, [](Value x) { return x; }, order, std::ssize(depthDims), Roundings::MayDrop)
            .isQuantized())
      continue;
    int64_t depth = tensorTypeOf(matrix).getDimSize(depthDims.back());
    if (depth % 8 != 0) {
      explain(b.getLoc(), Outcome::Slow,
              "the product's weights are not quantised: their depth is no multiple of 8");
      continue;
    }
    product.weights().set(quantizeAndBack(b, matrix, depthDims.back(), std::gcd(depth, kDepthBlock),
                                          target.quantization == Quantization::Int4 ? 4 : 8));
  }
}

void packQuantizedProducts(func::FuncOp function, const Target &target) {
  for (const WeightedProduct &product : findProducts(function, target, kFewestPackedWeights))
    ProductRewriter(product, target).run();
}

} // namespace kina

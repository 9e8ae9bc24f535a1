// Data tiling. One operand of a contraction is copied into panels as wide as the register tile, and
// becomes its second input; that encoding is what sends the op to the contraction emitter. The
// copies are ordinary generics, so they fuse with their producers and are hoisted with constants.

#include "optimize/Casts.h"
#include "optimize/Constness.h"
#include "optimize/Steps.h"

#include "core/Contraction.h"
#include "core/Placement.h"

#include <numeric>

namespace kina {
namespace {

/// With fewer rows than this, packing reads the operand as often as the product does.
constexpr int64_t kFewestRowsWorthPacking = 3;
/// Up to here the packed operand's bandwidth is the limit, so it stays in its narrow type.
constexpr int64_t kMostRowsKeptNarrow = 8;

bool isViewValue(Value value) { return value.getDefiningOp() && isView(value.getDefiningOp()); }

bool isCastView(Value value) {
  for (; isViewValue(value); value = value.getDefiningOp()->getOperand(0))
    if (value.getDefiningOp()->getNumOperands() == 0 ||
        !isTensor(value.getDefiningOp()->getOperand(0)))
      return false;
  return value.getDefiningOp() && isFree(value.getDefiningOp());
}

/// The dimension of `result` that ends up innermost after the maps that will be its epilogue.
int64_t innermostWhenStored(Value result) {
  SmallVector<int64_t> dims = llvm::to_vector(llvm::seq(rankOf(result)));
  while (result.hasOneUse()) {
    auto user = dyn_cast<linalg::GenericOp>(*result.user_begin());
    if (!user || isReduction(user))
      break;
    AffineMap read = user.getMatchingIndexingMap(&*result.use_begin());
    if (!read.isPermutation())
      break;
    dims = llvm::map_to_vector(resultLoops(user), [&](int64_t loop) {
      return dims[*read.getResultPosition(getAffineDimExpr(loop, user.getContext()))];
    });
    result = user.getResult(0);
  }
  return dims.back();
}

class Encoder {
public:
  Encoder(const Contraction &contraction, const Constness &constness, const CpuTarget &target)
      : contraction(contraction), generic(contraction.op), constness(constness), target(target),
        b(generic), loopSizes(loopSizesOf(generic)), maps(generic.getIndexingMapsArray()),
        element(getElementTypeOrSelf(generic.getType(0))) {}

  void run() {
    bool hasTile = element.isF32() || element.isF64() ||
                   (element.isSignlessInteger() && element.getIntOrFloatBitWidth() >= 8);
    if (!hasTile || !chooseColumns())
      return alignWithWindows();
    int rowSide = 1 - columnSide;
    ArrayRef<int64_t> rowLoops = contraction.freeLoops[rowSide];
    int64_t rows = extentOf(rowLoops);
    if (!maps[rowSide].isProjectedPermutation())
      sumInMemoryOrder(rowSide);
    if (rows >= 0 && rows < kFewestRowsWorthPacking && !isPackedForFree())
      return;
    RegisterTile tile = target.registerTile(rows, extentOf(columnLoop), elementBytes(element));

    bool staysNarrow = rows >= 0 && rows <= kMostRowsKeptNarrow;
    if (!staysNarrow && canPair())
      return encodePairs(tile);

    Operand columns = pack(columnSide, columnLoop, tile.columns,
                           /*widen=*/!staysNarrow);
    // The tile broadcasts single elements from the other operand's rows, which is fastest when each
    // is a plain run along the reduction.
    Operand other{generic.getInputs()[rowSide], maps[rowSide], /*isWidened=*/false};
    if (maps[rowSide].isProjectedPermutation() && !rowLoops.empty()) {
      bool needsCast = !isa<BlockArgument>(contraction.factors[rowSide]) || isCastView(other.value);
      if (rowLoops.size() == 1 && contiguousLoopOf(rowSide) == rowLoops[0] &&
          (needsCast || extentOf(columnLoop) < 0 || extentOf(columnLoop) > 2 * tile.columns))
        other = pack(rowSide, rowLoops[0], tile.rows, /*widen=*/true);
      else if (repaysRowPanels(rowSide))
        other = packRows(rowSide, tile.rows);
      else if (needsCast)
        other = pack(rowSide, contraction.reductionLoops.back(), /*width=*/1, /*widen=*/true);
    }

    rebuild(rowSide, other, columns);
  }

private:
  struct Operand {
    Value value;
    AffineMap map;
    bool isWidened;
  };

  /// The product of the loops' sizes, or -1 if one is dynamic.
  int64_t extentOf(ArrayRef<int64_t> loops) const {
    int64_t extent = 1;
    for (int64_t loop : loops) {
      if (!isa<Attribute>(loopSizes[loop]))
        return -1;
      extent *= *getConstantIntValue(loopSizes[loop]);
    }
    return extent;
  }

  std::optional<int64_t> contiguousLoopOf(int side) {
    return contiguousLoop(generic, generic.getDpsInputOperand(side), [](Value value) {
      return value.getDefiningOp() && isFree(value.getDefiningOp());
    });
  }

  /// Picks the loop that runs along the tile's vectors: the one that is stored contiguously, unless
  /// it would fill few lanes. A windowed operand is never packed, since that would repeat it.
  bool chooseColumns() {
    if (rankOf(generic.getResult(0)) == 0)
      return false;
    int64_t stored = resultLoops(generic)[innermostWhenStored(generic.getResult(0))];
    int64_t lanes = target.lanes(elementBytes(element));
    double bestScore = 0;
    for (int side : {1, 0}) {
      if (!maps[side].isProjectedPermutation())
        continue;
      for (int64_t loop : llvm::reverse(contraction.freeLoops[side])) {
        int64_t size = extentOf(loop) < 0 ? lanes : extentOf(loop);
        double score = double(std::min(size, lanes)) * (loop == stored ? 3 : 1);
        // Packing the constant operand is free, which matters when the other is small.
        int64_t rows = extentOf(contraction.freeLoops[1 - side]);
        if (rows >= 0 && rows < 4 * lanes && constness.isConstant(generic.getInputs()[side]))
          score *= 4;
        // Only the packed operand can stay narrow, so that should be the large one.
        else if (rows >= 0 && rows <= kMostRowsKeptNarrow &&
                 !isa<BlockArgument>(contraction.factors[side]))
          score *= 4;
        if (score > bestScore) {
          bestScore = score;
          columnSide = side;
          columnLoop = loop;
        }
      }
    }
    return bestScore > 0;
  }

  /// A depthwise convolution has no tile: its lanes run along the channels of both operands, so its
  /// weights are copied to have them innermost too.
  void alignWithWindows() {
    int side = maps[0].isProjectedPermutation() ? 0 : 1;
    std::optional<int64_t> lanes = contiguousLoopOf(1 - side);
    if (!maps[side].isProjectedPermutation() || maps[1 - side].isProjectedPermutation() || !lanes ||
        !llvm::is_contained(contraction.batchLoops, *lanes) ||
        !maps[side].isFunctionOfDim(*lanes) || contiguousLoopOf(side) == lanes)
      return;
    SmallVector<int64_t> order = std::get<0>(layOut(side, *lanes));
    llvm::erase(order, *lanes);
    order.push_back(*lanes);
    auto [sizes, read] = readInOrder(side, order);
    Value weights = b.map(sizes, generic.getInputs()[side], read,
                          [&](ValueRange x) { return SmallVector<Value>{widen(side, x[0])}; })[0];
    // First, because panels as the second input would ask for the tile.
    rebuild(side, encode(weights, order, *lanes, /*width=*/1, /*isWidened=*/true),
            {generic.getInputs()[1 - side], maps[1 - side], /*isWidened=*/false});
  }

  /// Replaces the op by one whose first input stands for `firstSide`.
  void rebuild(int firstSide, const Operand &first, const Operand &second) {
    AffineMap newMaps[] = {first.map, second.map, maps[2]};
    replaceOp(
        generic,
        b.accumulate({first.value, second.value}, generic.getOutputs(), newMaps, [&](ValueRange x) {
          Value left = first.isWidened ? x[0] : widen(firstSide, x[0]);
          Value right = second.isWidened ? x[1] : widen(1 - firstSide, x[1]);
          return SmallVector<Value>{b.add(x[2], b.multiply(left, right))};
        }));
  }

  /// Renumbers the reduction loops so that the innermost takes the shortest steps through an
  /// operand that is read in place.
  void sumInMemoryOrder(int side) {
    SmallVector<int64_t> sorted = inMemoryOrder(contraction.reductionLoops, maps[side]);
    SmallVector<AffineExpr> renamed(b.getMultiDimIdentityMap(loopSizes.size()).getResults());
    Sizes oldSizes = loopSizes;
    for (auto [old, loop] : llvm::zip_equal(sorted, contraction.reductionLoops)) {
      renamed[old] = b.getAffineDimExpr(loop);
      loopSizes[loop] = oldSizes[old];
    }
    for (AffineMap &map : maps)
      map = map.replaceDimsAndSymbols(renamed, {}, loopSizes.size(), 0);
  }

  /// A tile is a few percent faster with its rows in one stream, and a tenth faster if they would
  /// otherwise all fall into the same cache sets. Enough columns repay the copy.
  bool repaysRowPanels(int side) {
    constexpr int64_t kCacheSetBytes = 4096, kFewestColumns = 2048, kFewestRows = 24;
    ArrayRef<int64_t> rowLoops = contraction.freeLoops[side];
    int64_t rows = extentOf(rowLoops), columns = extentOf(columnLoop);
    int64_t rowBytes = extentOf(contraction.reductionLoops) * elementBytes(element);
    // A small matrix may join a row program instead.
    if ((rows >= 0 && rows < kFewestRows) || rowBytes < 0 || columns * rowBytes <= target.l2Bytes ||
        (rowLoops.size() > 1 && (rows < 0 || !isa<BlockArgument>(contraction.factors[side]))))
      return false;
    return columns * std::gcd(rowBytes, kCacheSetBytes) >= 512 * kCacheSetBytes ||
           columns >= kFewestColumns;
  }

  /// Packs panels of rows, which run through all the row loops.
  Operand packRows(int side, int64_t height) {
    ArrayRef<int64_t> rowLoops = contraction.freeLoops[side];
    if (rowLoops.size() == 1)
      return pack(side, rowLoops[0], height, /*widen=*/true);
    auto [order, sizes, read] = layOut(side, rowLoops.back());
    Value ordered = b.map(sizes, generic.getInputs()[side], read,
                          [](ValueRange x) { return SmallVector<Value>(x); })[0];
    if (read.isIdentity())
      ordered = generic.getInputs()[side];
    int64_t dim = llvm::find(order, rowLoops.front()) - order.begin();
    SmallVector<AffineExpr> indices(b.projection(loopSizes.size(), order).getResults());
    for (int64_t loop : rowLoops.drop_front())
      indices[dim] = indices[dim] * extentOf(loop) + b.getAffineDimExpr(loop);
    indices.erase(indices.begin() + dim + 1, indices.begin() + dim + rowLoops.size());
    sizes.erase(sizes.begin() + dim + 1, sizes.begin() + dim + rowLoops.size());
    sizes[dim] = b.getIndexAttr(extentOf(rowLoops));
    auto type = RankedTensorType::get(decomposeMixedValues(sizes).first, element);
    Value packed =
        b.map(sizes, createReshape(b, ordered, type, sizes), b.getMultiDimIdentityMap(sizes.size()),
              [](ValueRange x) { return SmallVector<Value>(x); })[0];
    setPanels(packed, dim, height);
    return {packed, AffineMap::get(loopSizes.size(), 0, indices, b.getContext()), true};
  }

  /// Whether the copy will be hoisted, and turns strided reads into one stream.
  bool isPackedForFree() {
    Value operand = generic.getInputs()[columnSide];
    while (isViewValue(operand) &&
           llvm::count_if(inputsOf(operand.getDefiningOp()),
                          [](Value input) { return !input.getDefiningOp<tensor::EmptyOp>(); }) == 1)
      operand = operand.getDefiningOp()->getOperand(0);
    Operation *parent = generic->getParentOp();
    bool isInvariant = isa<scf::ForOp, scf::WhileOp>(parent) &&
                       !parent->isAncestor(operand.getParentBlock()->getParentOp()) &&
                       tensorTypeOf(operand).hasStaticShape();
    std::optional<int64_t> contiguous = contiguousLoopOf(columnSide);
    // A row's horizontal sum is hidden by its loads only if those are as wide as the sums.
    bool isNarrow = getElementTypeOrSelf(operand) != element;
    return (isInvariant || constness.isConstant(operand)) &&
           (isNarrow ||
            !(contiguous && llvm::is_contained(contraction.reductionLoops, *contiguous)));
  }

  /// Repeats on `value` the casts that lead to one side's factor.
  Value widen(int side, Value value) { return repeatCasts(contraction.factors[side], value); }

  Value repeatCasts(Value last, Value value) {
    if (isa<BlockArgument>(last))
      return value;
    Value operand = repeatCasts(last.getDefiningOp()->getOperand(0), value);
    Operation *cast = b.clone(*last.getDefiningOp());
    cast->setOperand(0, operand);
    return cast->getResult(0);
  }

  /// Whether both factors fit in i16, and the target multiplies those two at a time.
  bool canPair() {
    AffineExpr depth = b.getAffineDimExpr(contraction.reductionLoops.back());
    auto fits = [&](int side) {
      ArrayRef<AffineExpr> read = maps[side].getResults();
      auto walks = [&](AffineExpr index) {
        return index.isFunctionOfDim(contraction.reductionLoops.back());
      };
      return llvm::is_contained(read, depth) && llvm::count_if(read, walks) == 1 &&
             fitsInI16(contraction.factors[side]);
    };
    return target.hasPairwiseMultiplyAdd && element.isInteger(32) && fits(0) && fits(1) &&
           extentOf(contraction.reductionLoops.back()) > 1;
  }

  void encodePairs(RegisterTile tile) {
    Operand rows = packPairs(1 - columnSide, contraction.reductionLoops.back(), /*width=*/1);
    Operand columns = packPairs(columnSide, columnLoop, tile.columns);
    AffineMap newMaps[] = {rows.map, columns.map, maps[2]};
    Value result =
        b.accumulate({rows.value, columns.value}, generic.getOutputs(), newMaps, [&](ValueRange x) {
          Value half = b.integer(element, 16);
          auto high = [&](Value pair) { return b.make<arith::ShRSIOp>(pair, half); };
          auto low = [&](Value pair) { return high(b.make<arith::ShLIOp>(pair, half)); };
          Value halves[] = {low(x[0]), low(x[1]), high(x[0]), high(x[1])};
          Value first = b.multiply(halves[0], halves[1]);
          return SmallVector<Value>{b.add(x[2], b.add(first, b.multiply(halves[2], halves[3])))};
        })[0];
    result.getDefiningOp()->setAttr(kPairedAttr, b.getUnitAttr());
    replaceOp(generic, result);
  }

  /// Packs neighbours along the innermost reduction loop into the halves of one i32.
  Operand packPairs(int side, int64_t panelLoop, int64_t width) {
    int64_t depthLoop = contraction.reductionLoops.back(), depth = extentOf(depthLoop);
    Value input = generic.getInputs()[side];
    SmallVector<int64_t> none(rankOf(input)), after = none;
    int64_t depthDim = *maps[side].getResultPosition(b.getAffineDimExpr(depthLoop));
    after[depthDim] = depth % 2;
    if (depth % 2 != 0) {
      Sizes padded = b.sizes(input);
      for (auto [size, extra] : llvm::zip_equal(padded, after))
        size = b.addSizes(size, b.getIndexAttr(extra));
      Value zero = b.integer(getElementTypeOrSelf(input), 0);
      Value zeros = b.map(padded, {}, {}, [&](ValueRange) { return SmallVector<Value>{zero}; })[0];
      input = b.insertSlice(input, zeros, b.sizes(none));
    }

    if (!maps[side].isProjectedPermutation()) {
      // Windows overlap, so they are still read in place.
      Sizes sizes = sizesOf(generic.getInputs()[side]);
      sizes[depthDim] = b.getIndexAttr(depth);
      Value packed = pairUp(side, input, sizes, b.getMultiDimIdentityMap(rankOf(input)), depthDim);
      setPanels(packed, rankOf(packed) - 1, 1);
      return {packed, maps[side], /*isWidened=*/true};
    }
    auto [order, sizes, read] = layOut(side, panelLoop);
    return encode(pairUp(side, input, sizes, read, order.size() - 1), order, panelLoop, width,
                  /*isWidened=*/true);
  }

  Value pairUp(int side, Value input, Sizes sizes, AffineMap read, int64_t dim) {
    sizes[dim] = b.getIndexAttr((*getConstantIntValue(sizes[dim]) + 1) / 2);
    AffineExpr pair = b.getAffineDimExpr(dim);
    AffineMap reads[] = {read.replace(pair, pair * 2, sizes.size(), 0),
                         read.replace(pair, pair * 2 + 1, sizes.size(), 0)};
    return b.map(sizes, {input, input}, reads, [&](ValueRange x) {
      Value low = b.make<arith::AndIOp>(widen(side, x[0]), b.integer(element, 0xffff));
      Value high = b.make<arith::ShLIOp>(widen(side, x[1]), b.integer(element, 16));
      return SmallVector<Value>{b.make<arith::OrIOp>(low, high)};
    })[0];
  }

  /// An input's loops in the order that the tile reads them, with their sizes and the map from
  /// them.
  std::tuple<SmallVector<int64_t>, Sizes, AffineMap> layOut(int side, int64_t panelLoop) {
    SmallVector<int64_t> order(contraction.batchLoops);
    for (int64_t loop : contraction.freeLoops[side])
      if (loop != panelLoop)
        order.push_back(loop);
    if (!llvm::is_contained(contraction.reductionLoops, panelLoop))
      order.push_back(panelLoop);
    llvm::append_range(order, contraction.reductionLoops);
    llvm::erase_if(order, [&](int64_t loop) { return !maps[side].isFunctionOfDim(loop); });
    auto [sizes, read] = readInOrder(side, order);
    return {order, sizes, read};
  }

  std::pair<Sizes, AffineMap> readInOrder(int side, ArrayRef<int64_t> order) {
    Sizes sizes;
    SmallVector<AffineExpr> renamed(loopSizes.size(), b.getAffineConstantExpr(0));
    for (auto [dim, loop] : llvm::enumerate(order)) {
      sizes.push_back(loopSizes[loop]);
      renamed[loop] = b.getAffineDimExpr(dim);
    }
    return {sizes, maps[side].replaceDimsAndSymbols(renamed, {}, order.size(), 0)};
  }

  Operand pack(int side, int64_t panelLoop, int64_t width, bool widen) {
    auto [order, sizes, read] = layOut(side, panelLoop);
    Value packed = b.map(sizes, generic.getInputs()[side], read, [&](ValueRange x) {
      return SmallVector<Value>{widen ? this->widen(side, x[0]) : x[0]};
    })[0];

    return encode(packed, order, panelLoop, width, widen);
  }

  Operand encode(Value packed, ArrayRef<int64_t> order, int64_t panelLoop, int64_t width,
                 bool isWidened) {
    int64_t dim = std::min<int64_t>(llvm::find(order, panelLoop) - order.begin(), order.size() - 1);
    setPanels(packed, dim, width);
    return {packed, b.projection(loopSizes.size(), order), isWidened};
  }

  const Contraction &contraction;
  linalg::GenericOp generic;
  const Constness &constness;
  const CpuTarget &target;
  Builder b;
  Sizes loopSizes;
  SmallVector<AffineMap> maps;
  Type element;
  int columnSide = 1;
  int64_t columnLoop = 0;
};

} // namespace

void setPanels(Value packed, int64_t dim, int64_t width) {
  Type type =
      tensorTypeOf(packed).cloneWithEncoding(PanelsAttr::get(packed.getContext(), dim, width));
  packed.getDefiningOp<linalg::GenericOp>().getOutputs()[0].setType(type);
  packed.setType(type);
}

static void encode(ArrayRef<linalg::GenericOp> generics, func::FuncOp function,
                   const CpuTarget &target) {
  Constness constness(function);
  // Users come first, so that every operand is still a value that `constness` has seen.
  for (linalg::GenericOp generic : llvm::reverse(generics))
    if (std::optional<Contraction> contraction = matchContraction(generic))
      Encoder(*contraction, constness, target).run();
}

void setEncodings(func::FuncOp function, const CpuTarget &target) {
  resolveSizes(function);
  encode(collectOps<linalg::GenericOp>(function), function, target);
}

void setHostEncodings(func::FuncOp function, const CpuTarget &target) {
  resolveSizes(function);
  Placement placement(function);
  auto isOnHost = [&](Operation *op) { return !placement.isOnDevice(op->getResult(0)); };
  encode(llvm::filter_to_vector(collectOps<linalg::GenericOp>(function), isOnHost), function,
         target);
}

} // namespace kina

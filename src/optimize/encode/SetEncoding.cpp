// Data tiling. One operand of a contraction is copied into panels as wide as the register tile, and
// becomes its second input; that encoding is what sends the op to the contraction emitter. The
// copies are ordinary generics, so they fuse with their producers and are hoisted with constants.
//
//   before:  y[m, n] += x[m, k] * w[k, n]
//   after:   p[n, k] = w[k, n], stored as [n / 16][k][n % 16];  y[m, n] += x[m, k] * p[n, k]

#include "optimize/Constness.h"
#include "optimize/Passes.h"
#include "optimize/Rewriting.h"
#include "optimize/encode/PackOperands.h"

#include "core/Contraction.h"
#include "core/Placement.h"
#include "core/ResultLanes.h"
#include "support/Explain.h"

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
  return isFreeValue(value);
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
        packer(contraction), element(getElementTypeOrSelf(generic.getType(0))) {}

  void run() {
    bool hasTile = element.isF32() || element.isF64() ||
                   (element.isSignlessInteger() && element.getIntOrFloatBitWidth() >= 8);
    if (hasTile && isTinyInEachLane())
      return;
    if (!hasTile || !chooseColumns())
      return alignWithWindows();
    int rowSide = 1 - columnSide;
    int64_t rows = extentOf(contraction.freeLoops[rowSide]);
    if (isWindowed(rowSide))
      packer.sumInMemoryOrder(rowSide);
    if (rows >= 0 && rows < kFewestRowsWorthPacking && !isPackedForFree() && !isLargeWeight())
      return;

    RegisterTile tile = chooseTile(rows);
    bool hasFewRows = rows >= 0 && rows <= kMostRowsKeptNarrow;
    // An instruction that needs wider fields than the weights have would double a few rows' time.
    std::optional<DotChoice> dot = chooseDot(contraction, packer.allMaps(), columnSide, target);
    Type stored = getElementTypeOrSelf(generic.getInputs()[columnSide]);
    if (dot && extentOf(contraction.reductionLoops.back()) != 1 &&
        !(hasFewRows && bitsOf(dot->columns.field) > 8 * elementBytes(stored))) {
      explain(generic.getLoc(), Outcome::Packed, "the product uses " + dot->instruction->name);
      return packer.replaceWithDots(*dot, columnLoop, tile.columns);
    }
    bool isWeight = constness.isConstant(generic.getInputs()[columnSide]);
    bool staysNarrow =
        hasFewRows || ((isLargeWeight() || (isWeight && rows < 0)) && widensCheaply());
    std::string type;
    llvm::raw_string_ostream(type) << (staysNarrow ? stored : element);
    explain(generic.getLoc(), Outcome::Packed,
            llvm::formatv("the product's {0} as {1}, in panels of {2} columns",
                          isWeight ? "weights are packed once" : "operand is packed by each call",
                          type, tile.columns));
    ContractionInput columns =
        packer.pack(columnSide, columnLoop, tile.columns, /*widens=*/!staysNarrow);
    packer.replace(rowSide, prepareRows(rowSide, tile), columns);
  }

private:
  int64_t extentOf(ArrayRef<int64_t> loops) const { return packer.extentOf(loops); }
  bool isWindowed(int side) const { return !packer.mapOf(side).isProjectedPermutation(); }

  /// Whether the operand to be packed is a constant that is too large for the caches of two cores.
  bool isLargeWeight() {
    Value operand = generic.getInputs()[columnSide];
    return constness.isConstant(operand) && staticBytes(tensorTypeOf(operand)) > 2 * target.l2Bytes;
  }

  /// Whether a tile of many rows hides the cast of each packed vector: it costs about 2% then.
  bool widensCheaply() {
    Type stored = getElementTypeOrSelf(generic.getInputs()[columnSide]);
    return element.isF32() &&
           (stored.isBF16() || stored.isInteger(8) || (stored.isF16() && target.hasHalfConversion));
  }

  /// A large weight gets the same panels for any number of rows, so that the programs for all batch
  /// sizes share one copy. Where another width would fit the rows better, memory is the limit.
  RegisterTile chooseTile(int64_t rows) {
    RegisterTile tile = target.registerTile(isLargeWeight() ? -1 : rows, extentOf(columnLoop),
                                            elementBytes(element));
    return {rows > 0 ? std::min(rows, tile.rows) : tile.rows, tile.columns};
  }

  std::optional<int64_t> contiguousLoopOf(int side) {
    return contiguousLoop(generic, generic.getDpsInputOperand(side), isFreeValue);
  }

  /// In a batch of tiny products whose long axis is last, each lane has a product of its own, and
  /// packing would cost as much as the arithmetic.
  bool isTinyInEachLane() {
    constexpr int64_t kTinySide = 12;
    SmallVector<int64_t> loops = resultLoops(generic);
    if (loops.empty() || isWindowed(0) || isWindowed(1))
      return false;
    int64_t lanes = loops.pop_back_val();
    auto isTiny = [&](int64_t loop) { return extentOf(loop) >= 0 && extentOf(loop) <= kTinySide; };
    auto isReadInPlace = [&](int side) {
      return !packer.mapOf(side).isFunctionOfDim(lanes) ||
             (contiguousLoopOf(side) == lanes && !constness.isConstant(generic.getInputs()[side]));
    };
    if (isTiny(lanes) || !llvm::all_of(loops, isTiny))
      return false;
    return llvm::is_contained(contraction.batchLoops, lanes) ||
           (llvm::all_of(contraction.reductionLoops, isTiny) && isReadInPlace(0) &&
            isReadInPlace(1));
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
      if (isWindowed(side))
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
    int side = isWindowed(0) ? 1 : 0;
    std::optional<int64_t> lanes = contiguousLoopOf(1 - side);
    if (isWindowed(side) || !isWindowed(1 - side) || !lanes ||
        !llvm::is_contained(contraction.batchLoops, *lanes) ||
        !packer.mapOf(side).isFunctionOfDim(*lanes) || contiguousLoopOf(side) == lanes)
      return;
    // First, because panels as the second input would ask for the tile.
    packer.replace(side, packer.packWithInnermost(side, *lanes), packer.inPlace(1 - side));
  }

  /// The tile broadcasts single elements from these rows, which is fastest when each is a plain run
  /// along the reduction.
  ContractionInput prepareRows(int side, RegisterTile tile) {
    ArrayRef<int64_t> rowLoops = contraction.freeLoops[side];
    if (isWindowed(side) || rowLoops.empty())
      return packer.inPlace(side);
    bool needsCast =
        !isa<BlockArgument>(contraction.factors[side]) || isCastView(generic.getInputs()[side]);
    int64_t columns = extentOf(columnLoop);
    bool isTransposed = rowLoops.size() == 1 && contiguousLoopOf(side) == rowLoops[0];
    if ((isTransposed && (needsCast || columns < 0 || columns > 2 * tile.columns)) ||
        repaysRowPanels(side, tile))
      return packer.packRows(side, tile.rows);
    if (needsCast)
      return packer.pack(side, contraction.reductionLoops.back(), /*width=*/1, /*widens=*/true);
    return packer.inPlace(side);
  }

  /// A tile is a few percent faster with its rows in one stream, and a tenth faster if they would
  /// otherwise all fall into the same cache sets. Enough columns repay the copy. A wide tile
  /// reads its rows so slowly that it gains nothing.
  bool repaysRowPanels(int side, RegisterTile tile) {
    constexpr int64_t kCacheSetBytes = 4096, kFewestColumns = 2048, kFewestRows = 24;
    ArrayRef<int64_t> rowLoops = contraction.freeLoops[side];
    int64_t rows = extentOf(rowLoops), columns = extentOf(columnLoop);
    int64_t rowBytes = extentOf(contraction.reductionLoops) * elementBytes(element);
    if (tile.columns * elementBytes(element) > 2 * kCacheLine)
      return false;
    // A small matrix may join a row program instead.
    if ((rows >= 0 && rows < kFewestRows) || rowBytes < 0 || columns * rowBytes <= target.l2Bytes ||
        (rowLoops.size() > 1 && (rows < 0 || !isa<BlockArgument>(contraction.factors[side]))))
      return false;
    return columns * std::gcd(rowBytes, kCacheSetBytes) >= 512 * kCacheSetBytes ||
           columns >= kFewestColumns;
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

  const Contraction &contraction;
  linalg::GenericOp generic;
  const Constness &constness;
  const CpuTarget &target;
  OperandPacker packer;
  Type element;
  int columnSide = 1;
  int64_t columnLoop = 0;
};

} // namespace

static void encode(ArrayRef<linalg::GenericOp> generics, func::FuncOp function,
                   const CpuTarget &target, Selections selections) {
  Constness constness(function, selections);
  // Users come first, so that every operand is still a value that `constness` has seen.
  for (linalg::GenericOp generic : llvm::reverse(generics))
    if (std::optional<Contraction> contraction = matchContraction(generic);
        contraction && !panelsOf(generic.getInputs()[1]) && !resultLaneDimsOf(generic))
      Encoder(*contraction, constness, target).run();
}

void setEncodings(func::FuncOp function, const CpuTarget &target) {
  resolveSizes(function);
  encode(collectOps<linalg::GenericOp>(function), function, target, Selections::AreConstant);
}

void setHostEncodings(func::FuncOp function, const CpuTarget &target) {
  resolveSizes(function);
  Placement placement(function);
  auto isOnHost = [&](Operation *op) { return !placement.isOnDevice(op->getResult(0)); };
  encode(llvm::filter_to_vector(collectOps<linalg::GenericOp>(function), isOnHost), function,
         target, Selections::Vary);
}

} // namespace kina

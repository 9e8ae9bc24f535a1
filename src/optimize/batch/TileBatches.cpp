// A loop over a batch of small items, as `vmap` makes one, passes over the whole batch once for
// each of its kernels, and most of those are too small to share among threads. This runs the whole
// loop for a tile of items at a time instead. Tiles stay in the first cache, need no thread to wait
// for another, and stop as soon as their own items have.
//
//   before:  for step:  y[0:4096] = f(y[0:4096])
//   after:   for each tile, independently:  t = y[tile];  for step: t = f(t);  result[tile] = t

#include "optimize/Passes.h"
#include "optimize/Rewriting.h"
#include "optimize/batch/BatchAxes.h"
#include "optimize/batch/Tiles.h"

#include "core/Attention.h"
#include "core/Independent.h"
#include "support/Explain.h"

namespace kina {
namespace {

/// Where one op does more than this for an item, it can keep the threads busy by itself, and a
/// product would lose by reading its weights once for each tile.
constexpr int64_t kMostWorkPerItem = 8192;
/// With less work than this in all, copying the tiles in and out is not repaid.
constexpr int64_t kLeastWork = 1 << 16;
/// What a tile's largest tensor should take, so that a few fit the first cache, and what all its
/// carried tensors may.
constexpr int64_t kTileBytes = 8 << 10, kMostCarriedBytes = 4 << 20;
/// A vector loop that is shorter than this costs less than its kernel's call.
constexpr int64_t kFewestLanes = 32, kFewestRows = 4;
constexpr int64_t kWantedTiles = 8;

int64_t stepsOf(Operation *op) {
  constexpr int64_t kUnknownSteps = 8;
  auto counted = dyn_cast<scf::ForOp>(op);
  if (std::optional<APInt> steps = counted ? counted.getStaticTripCount() : std::nullopt)
    return int64_t(steps->getLimitedValue(INT32_MAX));
  return isa<scf::ForOp, scf::WhileOp>(op) ? kUnknownSteps : 1;
}

bool isPureAndStatic(Operation *loop) {
  auto isStatic = [](Value value) {
    return !isTensor(value) || tensorTypeOf(value).hasStaticShape();
  };
  return isMemoryEffectFree(loop) &&
         !loop->walk([&](Operation *op) {
                return WalkResult(success(llvm::all_of(op->getOperands(), isStatic) &&
                                          llvm::all_of(op->getResults(), isStatic) &&
                                          !isIndependent(op) && !isPartOfAttention(op)));
              })
              .wasInterrupted();
}

class Tiler {
public:
  Tiler(Operation *loop, BatchAxes &axes, BatchAxes::Axis axis)
      : loop(loop), axes(axes), axis(axis) {
    for (Value result : loop->getResults()) {
      if (result.use_empty())
        continue;
      used.push_back(result);
      count = tensorTypeOf(result).getDimSize(*axes.dimOf(result, axis));
    }
  }

  /// False if tiles would not pay.
  bool chooseWidth() {
    if (count < kFewestLanes)
      return false;
    measure(loop, 1);
    double carriedElements = 0, carriedBytes = 0;
    for (Value result : loop->getResults()) {
      if (!axes.dimOf(result, axis))
        continue;
      carriedElements += double(tensorTypeOf(result).getNumElements()) / double(count);
      carriedBytes += double(staticBytes(tensorTypeOf(result))) / double(count);
    }
    width = llvm::bit_floor(uint64_t(std::min(kTileBytes / largestBytes, count / kWantedTiles)));
    width = std::max(width, isInnermost ? kFewestLanes : kFewestRows);
    if (width >= count)
      width /= 2;
    return largestWork <= kMostWorkPerItem && itemWork * double(count) >= kLeastWork &&
           2 * carriedElements <= itemWork && 2 * sharedWork <= itemWork * double(width) &&
           carriedBytes * double(width) <= kMostCarriedBytes;
  }

  void run() {
    explain(loop->getLoc(), Outcome::Fused,
            "this loop runs for " + Twine(width) + " of its " + Twine(count) + " items at a time");
    expand::LoopBuilder b(loop);
    auto wholes = llvm::map_to_vector(
        used, [&](Value result) { return b.empty(b.sizes(result), getElementTypeOrSelf(result)); });
    SmallVector<Operation *> inserts;
    wholes = b.independentNest(
        b.sizes(llvm::divideCeilSigned(count, width)), wholes,
        [&](const expand::Place &tile, ValueRange carried) {
          // The last tile overlaps the one before, so that all have one size.
          first = b.smaller(b.times(tile[0], b.getIndexAttr(width)), b.index(count - width));
          loop->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
          shrink();
          expand::Values results;
          for (auto [result, whole] : llvm::zip_equal(used, carried)) {
            results.push_back(b.insertSlice(
                result, whole, offsetsAlong(b, result, *axes.dimOf(result, axis), first)));
            inserts.push_back(results.back().getDefiningOp());
          }
          return results;
        });
    for (auto [result, whole, insert] : llvm::zip_equal(used, wholes, inserts))
      result.replaceAllUsesExcept(whole, insert);
  }

private:
  void measure(Operation *op, double runs) {
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (!generic) {
      for (Region &region : op->getRegions())
        for (Operation &inner : region.getOps())
          measure(&inner, runs * double(stepsOf(op)));
      return;
    }
    int64_t work = estimateProduct(loopSizesOf(generic));
    if (!axes.loopOf(generic, axis)) {
      sharedWork += double(work) * runs;
      return;
    }
    itemWork += double(work) / double(count) * runs;
    largestWork = std::max(largestWork, work / count);
    Value result = generic.getResult(0);
    std::optional<int64_t> dim = axes.dimOf(result, axis);
    if (int64_t bytes = staticBytes(tensorTypeOf(result)) / count; dim && bytes >= largestBytes) {
      largestBytes = bytes;
      isInnermost = *dim + 1 == rankOf(result);
    }
  }

  /// The tile's part of a tensor from outside the loop.
  Value partOf(Value whole, int64_t dim) {
    Value &part = parts[{whole, dim}];
    if (part)
      return part;
    expand::LoopBuilder b(loop);
    b.setLoc(whole.getLoc());
    return part = tileOf(b, whole, dim, first, width);
  }

  /// An item's number stays what it was, except where it indexes a tensor that is now a tile too.
  void renumber(linalg::GenericOp generic) {
    std::optional<int64_t> own = axes.loopOf(generic, axis);
    for (auto index : llvm::to_vector(generic.getOps<linalg::IndexOp>())) {
      if (int64_t(index.getDim()) != own)
        continue;
      Builder b(index);
      b.setInsertionPointAfter(index);
      Value moved = arith::AddIOp::create(b, index, first);
      index.getResult().replaceUsesWithIf(moved, [&](OpOperand &use) {
        auto extract = dyn_cast<tensor::ExtractOp>(use.getOwner());
        bool isInTile = extract && axes.isInside(extract.getTensor()) &&
                        axes.dimOf(extract.getTensor(), axis) == use.getOperandNumber() - 1;
        return use.getOwner() != moved.getDefiningOp() && !isInTile;
      });
    }
  }

  template <typename SliceOp>
  void shorten(SliceOp slice, OpOperand &whole) {
    if (std::optional<int64_t> dim = axes.dimOf(whole, axis)) {
      SmallVector<int64_t> sizes(slice.getStaticSizes());
      sizes[*dim] = width;
      slice.setStaticSizes(sizes);
    }
  }

  void shrink() {
    auto retype = [&](ValueRange values) {
      for (Value value : values) {
        if (std::optional<int64_t> dim = axes.dimOf(value, axis)) {
          SmallVector<int64_t> shape(tensorTypeOf(value).getShape());
          shape[*dim] = width;
          value.setType(tensorTypeOf(value).clone(shape));
        }
      }
    };
    loop->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
        shorten(slice, slice.getSourceMutable());
      if (auto insert = dyn_cast<tensor::InsertSliceOp>(op))
        shorten(insert, insert.getDestMutable());
      for (OpOperand &use : op->getOpOperands())
        if (std::optional<int64_t> dim = axes.dimOf(use, axis); dim && !axes.isInside(use.get()))
          use.set(partOf(use.get(), *dim));
      retype(op->getResults());
      if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
        renumber(generic);
        return WalkResult::skip();
      }
      for (Region &region : op->getRegions())
        if (!region.empty())
          retype(region.getArguments());
      return WalkResult::advance();
    });
  }

  Operation *loop;
  BatchAxes &axes;
  BatchAxes::Axis axis;
  SmallVector<Value> used;
  /// The items in the batch, and in a tile.
  int64_t count = 0, width = 0;
  /// Points of all generics in a run of the loop: for one item, and those that no item owns.
  double itemWork = 0, sharedWork = 0;
  /// For one item of one generic.
  int64_t largestWork = 0, largestBytes = 1;
  /// Whether vectors run along the axis in the largest tensor.
  bool isInnermost = false;
  /// The number of the tile's first item.
  Value first;
  DenseMap<std::pair<Value, int64_t>, Value> parts;
};

bool tryToTile(Operation *loop) {
  if (stepsOf(loop) < 2 || !isPureAndStatic(loop))
    return false;
  BatchAxes axes(loop);
  for (BatchAxes::Axis axis : axes.independentAxes()) {
    if (Tiler tiler(loop, axes, axis); tiler.chooseWidth()) {
      tiler.run();
      return true;
    }
  }
  return false;
}

void tileOutermost(Operation *parent) {
  for (Region &region : parent->getRegions())
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(region.getOps())))
      if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op) && !isIndependent(op) && !tryToTile(op))
        tileOutermost(op);
}

} // namespace

void tileBatches(func::FuncOp function) { tileOutermost(function); }

} // namespace kina

// Schedule.cpp finds that a stage could join a kernel row by row; this says whether it should. What
// the stages share then stays in the cache, but a task can be no smaller than a row.
//
//   apart:     m = max(x, 1);  then  e = exp(x - m), so x comes from memory twice
//   together:  for each i { m = max(x[i]);  e[i] = exp(x[i] - m) }, with a shared rank of 1
//
// So on a CPU the rows must be short and many, and the packed operands of the products, which every
// tile of rows reads again, must fit the cache together. On a GPU, a row must suit one workgroup.

#include "plan/RowPrograms.h"

#include "core/Contraction.h"
#include "core/WeightOps.h"
#include "plan/Jam.h"

namespace kina {

/// A row program is only worth its coarser tasks while rows stay in the cache and are plentiful.
constexpr int64_t kLongestRow = 32 << 10;
constexpr int64_t kFewestRows = 8;
/// Along the dimension that is cut into tiles; with fewer, the last, partial tile weighs too much.
constexpr int64_t kFewestTiledRows = 24;

/// The bytes of a packed operand that one row of its contraction reads.
static int64_t matrixBytes(Value packed) {
  RankedTensorType type = tensorTypeOf(packed);
  ArrayRef<int64_t> matrix = type.getShape().drop_front(panelsOf(packed).getDim());
  return ShapedType::isDynamicShape(matrix)
             ? std::numeric_limits<int32_t>::max()
             : ShapedType::getNumElements(matrix) * elementBytes(type.getElementType());
}

/// A batch of matrices, as in Winograd's form, may spill to the next cache: the alternative is to
/// store a result that is larger still.
static int64_t budgetFor(Value packed, int64_t cacheBytes) {
  return panelsOf(packed).getDim() > 0 ? 2 * cacheBytes : cacheBytes * 5 / 8;
}

bool fitsRowProgram(Value packed, int64_t cacheBytes) {
  return matrixBytes(packed) <= budgetFor(packed, cacheBytes);
}

bool isPackedInTask(Value packed, int64_t cacheBytes) {
  // Its tasks are blocks of columns, and its passes too short for an accurate sum of any length.
  constexpr int64_t kMostRows = 256, kFewestColumns = 256, kMostSteps = 16 << 10;
  RankedTensorType type = tensorTypeOf(packed);
  if (!packed.hasOneUse() || !type.hasStaticShape() || staticBytes(type) < cacheBytes)
    return false;
  auto user = dyn_cast<linalg::GenericOp>(*packed.user_begin());
  if (!user || user->getBlock() != packed.getParentBlock() || user.getNumDpsInputs() != 2 ||
      user.getInputs()[1] != packed)
    return false;
  std::optional<Contraction> contraction = matchContraction(user);
  int64_t steps = type.getShape().back();
  if (!contraction || contraction->reductionLoops.size() != 1 || steps > kMostSteps ||
      type.getNumElements() < kFewestColumns * steps)
    return false;
  Sizes loops = loopSizesOf(user);
  int64_t rows = estimateProduct(
      llvm::map_to_vector(contraction->freeLoops[0], [&](int64_t loop) { return loops[loop]; }),
      /*guess=*/kMostRows + 1);
  return rows <= kMostRows && (rows < kFewestTiledRows || !fitsRowProgram(packed, cacheBytes));
}

/// The dimension that a contraction can run by tiles of, or -1. Only batch dimensions and its
/// columns come after it.
static int32_t tiledDimOf(const Stage &stage) {
  linalg::GenericOp generic = stage.reduction;
  Contraction contraction = *matchContraction(generic);
  if (contraction.freeLoops[0].empty() || stage.vectorDim + 1 != int32_t(stage.domain.size()) ||
      panelsOf(generic.getInputs()[0]) || generic.getInputs()[1].getDefiningOp<DequantizeOp>())
    return -1;
  SmallVector<int64_t> loops = resultLoops(generic);
  int32_t dim = stage.vectorDim - 1;
  while (llvm::is_contained(contraction.batchLoops, loops[dim]))
    --dim;
  bool isRows = loops[dim] == contraction.freeLoops[0].back();
  // A dynamic number of rows may be one, and then only the columns can be shared among threads.
  constexpr int64_t kSmallMatrix = 32 << 10;
  if (panelsOf(generic.getInputs()[1]).getDim() == 0)
    isRows &=
        isa<Attribute>(stage.domain[dim]) || matrixBytes(generic.getInputs()[1]) <= kSmallMatrix;
  return isRows && estimateProduct(stage.domain[dim]) >= kFewestTiledRows ? dim : -1;
}

/// The most leading dimensions that a stage can leave to a row program's outer loops.
static int32_t shareableRank(const Stage &stage) {
  switch (stage.kind) {
  case Stage::Kind::BlockedMap:
  case Stage::Kind::Attention:
    return 0;
  case Stage::Kind::Contraction:
    return stage.isOnGpu ? 0 : tiledDimOf(stage) + 1;
  case Stage::Kind::RowReduction:
    return stage.domain.size();
  default:
    return jammedDimOf(stage) >= 0 ? jammedDimOf(stage) + 1 : stage.vectorDim;
  }
}

Value fewRowsOf(const Stage &stage) {
  if (stage.kind != Stage::Kind::Contraction || stage.isOnGpu)
    return {};
  linalg::GenericOp generic = stage.reduction;
  Sizes rows = stage.domain;
  rows.erase(rows.begin() + stage.vectorDim);
  bool hasFew = estimateProduct(rows, /*guess=*/1) <= kFewestRows && tiledDimOf(stage) < 0;
  return hasFew ? skipReshapes(generic.getInputs()[0]) : Value();
}

bool areSideBySide(const Kernel &kernel) {
  return kernel.stages.size() > 1 && kernel.sharedRank == 0 && !kernel.stages[0].isOnGpu &&
         kernel.stages[0].kind == Stage::Kind::Contraction;
}

/// A workgroup gets through this many elements in about the time that a dispatch costs.
constexpr int64_t kShortRow = 4096;

bool fitOneWorkgroup(const Kernel &kernel, const Stage &next) {
  return llvm::all_of(
      llvm::concat<const Stage>(kernel.stages, ArrayRef(next)), [](const Stage &stage) {
        Sizes loops = stage.reduction ? loopSizesOf(stage.reduction) : stage.domain;
        return stage.isOnGpu && stage.kind != Stage::Kind::Contraction &&
               stage.kind != Stage::Kind::Attention &&
               estimateProduct(loops, /*guess=*/kLongestRow) <= kShortRow &&
               llvm::none_of(stage.members,
                             [](const Member &member) { return targetOf(member.value); });
      });
}

/// On a GPU, one workgroup takes a whole row, the steps of its reductions included. Only short rows
/// may be too few to keep every core busy.
static bool fitsWorkgroup(const Stage &stage, int32_t rank) {
  constexpr int64_t kManyRows = 128;
  int64_t rows = std::max<int64_t>(estimateProduct(ArrayRef(stage.domain).take_front(rank)), 1);
  int64_t work = estimateProduct(stage.reduction ? loopSizesOf(stage.reduction) : stage.domain);
  return work / rows <= (rows < kManyRows ? kShortRow : kLongestRow);
}

int32_t chooseSharedRank(const Kernel &kernel, const Stage &next, int32_t agreedRank,
                         int64_t cacheBytes) {
  int32_t rank =
      std::min({agreedRank, shareableRank(next),
                kernel.stages.size() > 1 ? kernel.sharedRank : shareableRank(kernel.stages[0])});
  if (rank > 0 && next.isOnGpu) {
    auto fits = [&](const Stage &stage) { return fitsWorkgroup(stage, rank); };
    return fits(next) && llvm::all_of(kernel.stages, fits) ? rank : 0;
  }
  if (rank <= 0 || estimateProduct(ArrayRef(next.domain).take_front(rank)) < kFewestRows)
    return 0;
  int64_t packedBytes = 0;
  for (const Stage &stage : llvm::concat<const Stage>(kernel.stages, ArrayRef(next))) {
    if (estimateProduct(ArrayRef(stage.domain).drop_front(rank)) > kLongestRow)
      return 0;
    if (stage.kind != Stage::Kind::Contraction)
      continue;
    Value packed = linalg::GenericOp(stage.reduction).getInputs()[1];
    packedBytes +=
        matrixBytes(packed) * estimateProduct(ArrayRef(stage.domain).drop_back().drop_front(rank));
    if (tiledDimOf(stage) + 1 != rank || packedBytes > budgetFor(packed, cacheBytes))
      return 0;
  }
  return rank;
}

} // namespace kina

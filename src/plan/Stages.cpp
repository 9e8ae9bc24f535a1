// A stage's kind and the direction of its vectors follow from how its operands lie in memory: a
// vector should be one load, and not a gather.
//
//   y[i, j] = f(x[i, j])     Map, along j
//   y[i, j] = f(x[j, i])     BlockedMap, since loads and stores run in different directions
//   y[i] += x[i, k]          RowReduction, along k, if that is long and its steps may be regrouped
//   y[j] += x[k, j]          ColumnReduction, along j
//
// Fused values are looked through, so the operand that counts is the one that is really loaded.

#include "plan/Stages.h"

#include "core/Attention.h"
#include "core/ResultLanes.h"

namespace kina {

/// Shorter than this, a dimension is not worth arranging a loop nest around.
constexpr int64_t kShortestVectorRun = 4;

static bool isLong(OpFoldResult size) { return estimateProduct(size) >= kShortestVectorRun; }

static int64_t costOf(Operation &scalar) {
  constexpr int64_t kFunctionCost = 16, kDivisionCost = 4;
  if (isa<math::SqrtOp, math::RsqrtOp, arith::DivFOp>(scalar))
    return kDivisionCost;
  if (isa<math::AbsFOp, math::AbsIOp, math::FmaOp, math::FloorOp, math::CopySignOp>(scalar))
    return 1;
  return isa<math::MathDialect>(scalar.getDialect()) ? kFunctionCost : 1;
}

/// Adds the op's own cost and scalars.
static void noteOp(Operation *op, Needs &needs) {
  auto noteOperands = [&](Operation *user) {
    for (Value operand : user->getOperands())
      if (!isTensor(operand) && !op->isAncestor(operand.getParentBlock()->getParentOp()))
        needs.scalars.push_back(operand);
  };
  noteOperands(op);
  for (Value tensor : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (isTensor(tensor) && !tensorTypeOf(tensor).hasStaticShape())
      for (OpFoldResult size : sizesOf(tensor))
        if (auto dynamic = dyn_cast<Value>(size))
          needs.scalars.push_back(dynamic);
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    for (Operation &scalar : *generic.getBody()) {
      noteOperands(&scalar);
      needs.cost += isa<linalg::YieldOp>(scalar) ? 0 : costOf(scalar);
    }
  }
}

void StageBuilder::follow(SmallVector<Read> pending, Needs &needs) {
  DenseMap<Value, SmallVector<Access, 1>> seen;
  while (!pending.empty()) {
    Read read = pending.pop_back_val();
    if (llvm::is_contained(seen[read.value], read.access))
      continue;
    seen[read.value].push_back(read.access);
    if (isFused(read.value) || read.value.getDefiningOp<ReshapeOp>()) {
      noteOp(read.value.getDefiningOp(), needs);
      llvm::append_range(pending, tracker.readsOf(read.value, read.access));
    } else {
      needs.cost += 1;
      needs.reads.push_back(std::move(read));
    }
  }
}

Needs StageBuilder::needsOf(Value value, const Access &access) {
  Needs needs;
  needs.cost = 1;
  noteOp(value.getDefiningOp(), needs);
  follow(tracker.readsOf(value, access), needs);
  return needs;
}

Needs StageBuilder::needsOf(tensor::ExtractOp extract) {
  Needs needs;
  noteOp(extract, needs);
  follow({tracker.readOf(extract)}, needs);
  return needs;
}

void StageBuilder::chooseMapOrder(Stage &stage, Value value) const {
  int32_t last = int32_t(stage.domain.size()) - 1;
  stage.vectorDim = last;
  if (last < 1)
    return;
  Value computed = targetOf(value) ? value.getDefiningOp()->getOperand(0) : value;
  std::optional<int64_t> loaded =
      contiguousDim(computed, [&](Value operand) { return operand == value || isFused(operand); });
  PanelsAttr panels = panelsOf(value);
  if (panels && panels.getWidth() > 1)
    stage.vectorDim = panels.getDim();
  stage.isTransposing = loaded && *loaded != stage.vectorDim && isLong(stage.domain[*loaded]);
  if (stage.isTransposing || stage.vectorDim != last) {
    stage.kind = Stage::Kind::BlockedMap;
    stage.blockDim = stage.isTransposing ? *loaded : last;
  }
}

/// Whether both operands are used often enough to repay their trip through a GPU's shared memory.
static bool fillsGpuTile(const Contraction &contraction) {
  constexpr int64_t kShortestSide = 4, kFewestResults = 128;
  Sizes loops = loopSizesOf(contraction.op);
  auto extentOf = [&](ArrayRef<int64_t> group) {
    return estimateProduct(llvm::map_to_vector(group, [&](int64_t loop) { return loops[loop]; }));
  };
  int64_t rows = extentOf(contraction.freeLoops[0]), columns = extentOf(contraction.freeLoops[1]);
  Type sum = contraction.factors[0].getType();
  return (sum.isF32() || sum.isF64() || (sum.isSignlessInteger() && !sum.isInteger(1))) &&
         std::min({rows, columns, extentOf(contraction.reductionLoops)}) >= kShortestSide &&
         rows >= llvm::divideCeilSigned(kFewestResults, columns);
}

/// Whether the body selects each result, as argmax does, in a few rows so long that most steps will
/// change none. It must read no tensor at a place that an accumulator gives.
static bool isLongChoice(const Stage &stage, int64_t loop) {
  // Many rows are faster with a lane for each, and so are several short ones.
  constexpr int64_t kSeveralRows = 4, kManyRows = 32, kShortestRow = 64, kLongRow = 512;
  linalg::GenericOp generic = stage.reduction;
  int64_t rows = estimateProduct(stage.domain, /*guess=*/kSeveralRows);
  int64_t length = estimateProduct(loopSizesOf(generic)[loop], /*guess=*/kShortestRow);
  Block &body = *generic.getBody();
  auto isSelected = [](Value result) { return result.getDefiningOp<arith::SelectOp>(); };
  auto isReal = [](Type type) { return type.isIntOrIndexOrFloat(); };
  return !stage.isOnGpu && loop == reductionLoops(generic).back() && rows < kManyRows &&
         length >= (rows < kSeveralRows ? kShortestRow : kLongRow) &&
         llvm::all_of(body.back().getOperands(), isSelected) &&
         llvm::all_of(
             body, [&](Operation &op) { return llvm::all_of(op.getOperandTypes(), isReal); });
}

void StageBuilder::chooseReductionOrder(Stage &stage) const {
  linalg::GenericOp generic = stage.reduction;
  SmallVector<int64_t> parallel = resultLoops(generic);
  auto dimOf = [&](int64_t loop) { return int32_t(llvm::find(parallel, loop) - parallel.begin()); };
  if (generic->hasAttr(kSoftmaxAttr)) {
    stage.kind = Stage::Kind::Attention;
    stage.vectorDim = int32_t(parallel.size()) - 1;
    return;
  }
  if (resultLaneDimsOf(generic)) {
    stage.kind = Stage::Kind::ColumnReduction;
    stage.vectorDim = int32_t(parallel.size()) - 1;
    return;
  }
  if (std::optional<Contraction> contraction = matchContraction(generic)) {
    if (stage.isOnGpu && fillsGpuTile(*contraction)) {
      stage.kind = Stage::Kind::Contraction;
      stage.vectorDim = int32_t(parallel.size()) - 1;
      return;
    }
    if (PanelsAttr panels = panelsOf(generic.getInputs()[1])) {
      stage.kind = Stage::Kind::Contraction;
      stage.vectorDim = dimOf(generic.getIndexingMapsArray()[1].getDimPosition(panels.getDim()));
      return;
    }
  }

  OpOperand *input = largestInput(generic);
  std::optional<int64_t> loop = reductionLoops(generic).back();
  if (input)
    loop = contiguousLoop(generic, input, [&](Value value) { return isFused(value); });
  bool isParallel = loop && llvm::is_contained(parallel, *loop);
  bool isOrderFree = llvm::all_of(llvm::seq(generic.getNumResults()),
                                  [&](unsigned result) { return combinerOf(generic, result); });
  // A horizontal sum costs about as much as eight strided loads.
  constexpr int64_t kShortestRow = 8;
  if (loop && !isParallel &&
      (isOrderFree ? estimateProduct(loopSizesOf(generic)[*loop]) >= kShortestRow
                   : isLongChoice(stage, *loop))) {
    stage.kind = Stage::Kind::RowReduction;
    stage.vectorLoop = *loop;
    return;
  }
  stage.kind = Stage::Kind::ColumnReduction;
  stage.vectorDim = isParallel ? dimOf(*loop) : int32_t(parallel.size()) - 1;
}

Stage StageBuilder::makeStage(Value value) const {
  Operation *op = value.getDefiningOp();
  Stage stage;
  stage.isOnGpu = options.isOnGpu(value);
  stage.domain = sizesOf(targetOf(value) ? op->getOperand(0) : value);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || !isReduction(generic)) {
    stage.members.push_back({value, identityAccess(stage.domain.size())});
    chooseMapOrder(stage, value);
    return stage;
  }
  stage.reduction = generic;
  SmallVector<int64_t> parallel = resultLoops(generic);
  for (OpResult result : op->getResults()) {
    Access access;
    for (int64_t loop : resultLoops(generic, result.getResultNumber()))
      access.push_back(llvm::find(parallel, loop) - parallel.begin());
    stage.members.push_back({result, access});
  }
  chooseReductionOrder(stage);
  return stage;
}

} // namespace kina

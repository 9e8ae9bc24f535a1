#include "export/tosa/ControlFlow.h"

#include "export/tosa/Boundary.h"
#include "export/tosa/TorchOp.h"
#include "import/torch/Dialect.h"

#include "mlir/Transforms/RegionUtils.h"

namespace kina::to_tosa {

using Values = SmallVector<Value>;

static Operation *createWithRegions(OpBuilder &b, Location location, StringRef name,
                                    ValueRange operands, TypeRange results) {
  OperationState state(location, name, operands, results);
  state.addRegion();
  state.addRegion();
  return b.create(state);
}

static void createYield(TosaBuilder &b, ValueRange values) {
  b.OpBuilder::create(b.getLoc(), b.getStringAttr("tosa.yield"), values);
}

/// Flags and tensors as the builtin tensors that TOSA's regions pass.
static FailureOr<Values> convertAll(TorchOp &op, ValueRange values) {
  Values converted;
  for (Value value : values) {
    if (!castSource(value) && !builtinType(value.getType()) && !torch::constantBool(value))
      return op.refuse("it can pass only tensors, and needs conditions that come from tensors");
    converted.push_back(op.nodeOf(value).value);
    std::string reason = whyNotTosa(cast<RankedTensorType>(converted.back().getType()));
    if (!reason.empty())
      return op.refuse(reason);
  }
  return converted;
}

/// Converts a block, and gives its terminator's operands in place of that.
static FailureOr<Values> convertBody(Block &block) {
  KINA_TRY(convertBlock(block));
  TorchOp terminator(&block.back());
  FailureOr<Values> results = convertAll(terminator, block.back().getOperands());
  if (succeeded(results))
    block.back().erase();
  return results;
}

static SmallVector<Node> nodesOf(TosaBuilder &b, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return Node(b, value); });
}

static LogicalResult convertIf(TorchOp &op, Value condition) {
  TosaBuilder &b = op.b;
  SmallVector<Type> types;
  for (Region &region : op.source->getRegions()) {
    FailureOr<Values> results = convertBody(region.front());
    KINA_TRY(results);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(&region.front());
    createYield(b, *results);
    types = llvm::to_vector(ValueRange(*results).getTypes());
  }
  Operation *branch = createWithRegions(b, b.getLoc(), "tosa.cond_if", condition, types);
  for (auto [from, to] : llvm::zip_equal(op.source->getRegions(), branch->getRegions()))
    to.takeBody(from);
  return op.yield(nodesOf(b, branch->getResults()));
}

/// The loop carries whether to go on, then how many steps are left, then Torch's values.
static LogicalResult convertLoop(TorchOp &op, Values inits) {
  TosaBuilder &b = op.b;
  Block &body = op.source->getRegion(0).front();
  std::optional<int64_t> limit = torch::constantInt(op.source->getOperand(0));
  if (!limit || body.getNumArguments() != inits.size() || !body.getArgument(0).use_empty())
    return op.refuse("it needs a constant limit, and a body that does not use its counter");
  // A `while` loop is one whose limit is the largest integer.
  bool counts = *limit != INT64_MAX;
  if (counts && *limit > INT32_MAX)
    return op.refuse("its counter is i32");
  inits.insert(inits.begin() + 1,
               splat(b, {}, b.getI32IntegerAttr(counts ? std::max<int64_t>(*limit, 0) : 1)).value);
  TypeRange types = ValueRange(inits).getTypes();
  SmallVector<Location> places(inits.size(), b.getLoc());
  Operation *loop = createWithRegions(b, b.getLoc(), "tosa.while_loop", inits, types);

  Block *test = b.createBlock(&loop->getRegion(0), {}, types, places);
  createYield(b, (Node(b, test->getArgument(0)) & (Node(b, test->getArgument(1)) > 0)).value);
  Block *step = b.createBlock(&loop->getRegion(1), {}, types, places);
  for (auto [from, to] :
       llvm::zip_equal(body.getArguments().drop_front(), step->getArguments().drop_front(2)))
    from.replaceAllUsesWith(fromBuiltin(b, to, from.getType()));
  step->getOperations().splice(step->end(), body.getOperations());
  FailureOr<Values> next = convertBody(*step);
  KINA_TRY(next);
  if (next->size() + 1 != inits.size())
    return op.refuse("its body must give a condition and each carried value");
  next->insert(next->begin() + 1, (Node(b, step->getArgument(1)) - counts).value);
  createYield(b, *next);
  b.setInsertionPoint(op.source);
  return op.yield(nodesOf(b, loop->getResults().drop_front(2)));
}

/// Whether the loop takes a known, small number of steps, as that of a recurrent layer does.
static bool isUnrollable(Operation *loop) {
  constexpr int64_t kMostSteps = 1024;
  Block &body = loop->getRegion(0).front();
  unsigned count = loop->getNumResults();
  std::optional<int64_t> limit = torch::constantInt(loop->getOperand(0));
  return loop->getNumOperands() == count + 2 && body.getNumArguments() == count + 1 &&
         body.back().getNumOperands() == count + 1 && limit && *limit <= kMostSteps &&
         torch::constantBool(loop->getOperand(1)) == true &&
         torch::constantBool(body.back().getOperand(0)) == true;
}

static LogicalResult unroll(TorchOp &op) {
  Block &body = op.source->getRegion(0).front();
  Values carried(op.source->getOperands().drop_front(2));
  for (int64_t step = 0; step < op.integer(0); ++step) {
    OpBuilder::InsertionGuard guard(op.b);
    Block *copy = op.b.createBlock(&op.source->getRegion(0), op.source->getRegion(0).end());
    IRMapping mapping;
    mapping.map(body.getArgument(0), createInteger(op.b, step, body.getArgument(0).getType()));
    mapping.map(body.getArguments().drop_front(), carried);
    for (Operation &original : body)
      op.b.clone(original, mapping);
    KINA_TRY(convertBlock(*copy));
    carried = copy->back().getOperands().drop_front();
    copy->back().erase();
    op.source->getBlock()->getOperations().splice(op.source->getIterator(), copy->getOperations());
    copy->erase();
  }
  op.source->replaceAllUsesWith(carried);
  return success();
}

LogicalResult convertControlFlow(TorchOp &op) {
  bool isLoop = op.name == "prim.Loop";
  auto isWhole = [](Region &region) {
    return region.hasOneBlock() && !region.front().empty() && region.front().back().use_empty();
  };
  if (op.source->getNumRegions() != (isLoop ? 1 : 2) || op.source->getNumOperands() <= isLoop ||
      !llvm::all_of(op.source->getRegions(), isWhole))
    return op.refuse("it needs a condition, and bodies of one block");
  if (isLoop && isUnrollable(op.source))
    return unroll(op);
  FailureOr<Values> operands = convertAll(op, op.source->getOperands().drop_front(isLoop));
  KINA_TRY(operands);
  return isLoop ? convertLoop(op, *operands) : convertIf(op, operands->front());
}

static void isolate(Operation *op) {
  SetVector<Value> outer;
  getUsedValuesDefinedAbove(op->getRegions(), outer);
  bool isLoop = op->getName().getStringRef() == "tosa.while_loop";
  Values operands(op->getOperands());
  SmallVector<Type> types(op->getResultTypes());
  for (Value value : outer) {
    bool isConstant = matchPattern(value, m_Constant());
    for (Region &region : op->getRegions()) {
      OpBuilder b(region);
      auto isInside = [&](Operation *user) { return region.isAncestor(user->getParentRegion()); };
      if (isConstant && llvm::any_of(value.getUsers(), isInside))
        replaceAllUsesInRegionWith(value, b.clone(*value.getDefiningOp())->getResult(0), region);
      else if (!isConstant)
        replaceAllUsesInRegionWith(value, region.addArgument(value.getType(), value.getLoc()),
                                   region);
    }
    if (isConstant)
      continue;
    operands.push_back(value);
    if (isLoop) {
      Block &body = op->getRegion(1).front();
      body.back().insertOperands(types.size(), body.getArguments().back());
      types.push_back(value.getType());
    }
  }
  OpBuilder b(op);
  Operation *isolated =
      createWithRegions(b, op->getLoc(), op->getName().getStringRef(), operands, types);
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), isolated->getRegions()))
    to.takeBody(from);
  op->replaceAllUsesWith(isolated->getResults().take_front(op->getNumResults()));
  op->erase();
}

void isolateRegions(Operation *root) {
  root->walk([](Operation *op) {
    StringRef name = op->getName().getStringRef();
    if (name == "tosa.cond_if" || name == "tosa.while_loop")
      isolate(op);
  });
}

} // namespace kina::to_tosa

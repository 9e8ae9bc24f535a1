// A value that differs between elements gets the batch as a new first dimension, a scalar thus
// becoming a vector. The other values, and the ops on them alone, stay as they are.

#include "lang/builtins/Batch.h"

#include "core/CollectiveOps.h"
#include "core/DeviceOps.h"
#include "core/GradientRule.h"
#include "core/Structured.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina::lang {
namespace {

struct Lanes {
  Value value;
  bool isBatched;
};
using AllLanes = SmallVector<Lanes>;
using Results = FailureOr<SmallVector<Value>>;

template <typename T, typename Range>
SmallVector<T> prepended(T first, const Range &rest) {
  SmallVector<T> all{first};
  llvm::append_range(all, rest);
  return all;
}

SmallVector<int64_t> shifted(ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [](int64_t dim) { return dim + 1; });
}

/// The outer values that an op's regions read.
SetVector<Value> capturesOf(Operation *op) {
  SetVector<Value> captures;
  op->walk([&](Operation *inner) {
    for (Value operand : inner == op ? OperandRange(nullptr, 0) : inner->getOperands())
      if (Operation *owner = operand.getParentBlock()->getParentOp();
          !owner || !op->isAncestor(owner))
        captures.insert(operand);
  });
  return captures;
}

class Batcher {
public:
  Batcher(Builder &b, ModuleOp module, OpFoldResult count) : b(b), module(module), count(count) {}

  /// Gives what the block's terminator yields.
  FailureOr<AllLanes> run(Block &block, ArrayRef<Lanes> arguments) {
    for (auto [argument, lanes] : llvm::zip_equal(block.getArguments(), arguments))
      known[argument] = lanes;
    Location location = b.getLoc();
    for (Operation &op : block.without_terminator()) {
      b.setLoc(op.getLoc());
      FailureOr<AllLanes> results = visit(&op);
      if (failed(results))
        return failure();
      for (auto [result, lanes] : llvm::zip_equal(op.getResults(), *results))
        known[result] = lanes;
    }
    b.setLoc(location);
    return lookUp(block.getTerminator()->getOperands());
  }

  /// The value with a batch dimension, whether or not it needs one.
  Value spread(Lanes lanes) {
    Value value = lanes.value;
    if (lanes.isBatched)
      return value;
    if (!isTensor(value))
      return b.fill(count, value);
    SmallVector<OpFoldResult> sizes = prepended(count, b.sizes(value));
    if (value.getDefiningOp<tensor::EmptyOp>())
      return b.empty(sizes, getElementTypeOrSelf(value));
    if (auto fill = value.getDefiningOp<linalg::FillOp>();
        fill && fill.value().getType() == getElementTypeOrSelf(value))
      return b.fill(sizes, fill.value());
    return b.broadcast(value, sizes, llvm::to_vector(llvm::seq<int64_t>(1, sizes.size())));
  }

private:
  Lanes lookUp(Value old) const { return known.lookup_or(old, Lanes{old, false}); }
  AllLanes lookUp(ValueRange old) const {
    return llvm::map_to_vector(old, [&](Value value) { return lookUp(value); });
  }
  bool anyBatched(ValueRange old) const {
    return llvm::any_of(old, [&](Value value) { return lookUp(value).isBatched; });
  }
  SmallVector<Value> spread(ValueRange old) {
    return llvm::map_to_vector(old, [&](Value value) { return spread(lookUp(value)); });
  }
  /// Sizes and offsets that all elements share, after `first`.
  SmallVector<OpFoldResult> shared(OpFoldResult first, ArrayRef<OpFoldResult> old) const {
    SmallVector<OpFoldResult> all = prepended(first, old);
    for (OpFoldResult &size : llvm::drop_begin(all))
      if (auto value = dyn_cast<Value>(size))
        size = lookUp(value).value;
    return all;
  }
  RankedTensorType batchedType(Type old) const {
    auto tensor = dyn_cast<RankedTensorType>(old);
    int64_t length = isa<Attribute>(count) ? *getConstantIntValue(count) : ShapedType::kDynamic;
    return RankedTensorType::get(
        prepended(length, tensor ? tensor.getShape() : ArrayRef<int64_t>()),
        getElementTypeOrSelf(old));
  }
  static AllLanes marked(ValueRange values, bool isBatched) {
    return llvm::map_to_vector(values, [&](Value value) { return Lanes{value, isBatched}; });
  }
  static SmallVector<Value> just(Value value) { return {value}; }

  Operation *copy(Operation *op) {
    IRMapping mapping;
    for (Value value : capturesOf(op))
      mapping.map(value, lookUp(value).value);
    for (Value value : op->getOperands())
      mapping.map(value, lookUp(value).value);
    return b.clone(*op, mapping);
  }

  /// A copy of `op` on other operands, whose results are batched.
  Operation *copyBatched(Operation *op, ValueRange operands) {
    Operation *result = copy(op);
    result->setOperands(operands);
    for (Value value : result->getResults())
      value.setType(batchedType(value.getType()));
    return result;
  }

  FailureOr<AllLanes> visit(Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op)) {
      Batcher callee(b, module, count);
      callee.isSpeculating = isSpeculating;
      return callee.run(module.lookupSymbol<func::FuncOp>(call.getCallee()).front(),
                        lookUp(op->getOperands()));
    }
    if (isa<UnrealizedConversionCastOp>(op) && op->getNumOperands())
      return lookUp(op->getOperands());
    if (op->hasAttr(kDerivativeTestAttr))
      return marked(isUnderDerivative(b, spread(op->getOperands())), false);
    if (isSpeculating && isa<scf::ForOp, scf::WhileOp, AssertOp>(op))
      return failure();
    bool capturesBatch = anyBatched(capturesOf(op).getArrayRef());
    bool holdsTensorCode = isa<scf::IfOp, CheckpointOp, CustomGradientOp, DifferentiateOp>(op);
    if (!capturesBatch && !anyBatched(op->getOperands()) && !(isSpeculating && holdsTensorCode))
      return marked(copy(op)->getResults(), false);
    if (auto dim = dyn_cast<tensor::DimOp>(op); dim && dim.getConstantIndex())
      return marked(b.index(b.size(lookUp(dim.getSource()).value, *dim.getConstantIndex() + 1)),
                    false);
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return countedLoop(loop);

    Results results = failure();
    if (auto structured = dyn_cast<linalg::LinalgOp>(op))
      results = generic(structured);
    else if (auto branch = dyn_cast<scf::IfOp>(op); branch && anyBatched(branch.getCondition()))
      results = bothBranches(branch);
    else if (holdsTensorCode)
      results = throughRegions(op);
    else if (!capturesBatch)
      results = plain(op);
    if (failed(results))
      return failure();
    return marked(*results, true);
  }

  Results plain(Operation *op) {
    return TypeSwitch<Operation *, Results>(op)
        .Case<tensor::FromElementsOp, tensor::ExtractOp, tensor::ExtractSliceOp,
              tensor::InsertSliceOp, tensor::ReshapeOp, tensor::PadOp, GatherOp, ScatterOp, ConvOp,
              ReduceWindowOp>([&](auto typed) { return rule(typed); })
        .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp>([&](auto reshape) -> Results {
          if (!reshape.getType().hasStaticShape())
            return failure();
          return just(b.reshape(lookUp(reshape.getSrc()).value,
                                prepended(count, b.sizes(reshape.getType().getShape()))));
        })
        .Case<tensor::CastOp, AllSumOp, StopGradientOp, TransferOp>([&](Operation *) -> Results {
          return just(copyBatched(op, spread(op->getOperands()))->getResult(0));
        })
        .Case([&](tensor::ConcatOp concat) -> Results {
          return just(tensor::ConcatOp::create(b, batchedType(concat.getType()),
                                               concat.getDim() + 1, spread(concat.getInputs())));
        })
        .Case<SortOp, ScanOp>([&](auto along) -> Results {
          auto result = cast<decltype(along)>(copyBatched(op, spread(op->getOperands())));
          result.setAxis(along.getAxis() + 1);
          return SmallVector<Value>(result.getResults());
        })
        .Default([&](Operation *) { return scalar(op); });
  }

  Results scalar(Operation *op) {
    if (!isa<arith::ArithDialect, math::MathDialect, complex::ComplexDialect>(op->getDialect()))
      return failure();
    SmallVector<Value> inputs;
    for (Lanes operand : lookUp(op->getOperands()))
      if (operand.isBatched)
        inputs.push_back(operand.value);
    SmallVector<AffineMap> maps(inputs.size(), b.getDimIdentityMap());
    return b.map(count, inputs, maps, [&](ValueRange elements) {
      Operation *inner = copy(op);
      size_t next = 0;
      for (auto [i, operand] : llvm::enumerate(op->getOperands()))
        if (anyBatched(operand))
          inner->setOperand(i, elements[next++]);
      return SmallVector<Value>(inner->getResults());
    });
  }

  /// The batch becomes the first loop.
  Results generic(linalg::LinalgOp op) {
    unsigned loops = op.getNumLoops() + 1;
    SmallVector<Value> inputs, elements;
    SmallVector<AffineMap> maps;
    auto addMap = [&](AffineMap map, bool isBatched) {
      maps.push_back(isBatched ? map.insertResult(b.getAffineDimExpr(0), 0) : map);
    };
    IRMapping mapping;
    for (Value capture : capturesOf(op)) {
      Lanes lanes = lookUp(capture);
      mapping.map(capture, lanes.value);
      if (!lanes.isBatched || isTensor(capture))
        continue;
      inputs.push_back(lanes.value);
      elements.push_back(capture);
      addMap(b.projection(loops, {}), true);
    }
    for (OpOperand &operand : op->getOpOperands()) {
      bool isInput = op.isDpsInput(&operand);
      if (isInput)
        inputs.push_back(lookUp(operand.get()).value);
      addMap(op.getMatchingIndexingMap(&operand).shiftDims(1),
             !isInput || anyBatched(operand.get()));
    }
    llvm::append_range(elements, op.getBlock()->getArguments());
    for (Operation &inner : *op.getBlock())
      for (Value operand : inner.getOperands())
        if (isTensor(operand) && anyBatched(operand) && !isa<tensor::ExtractOp>(inner))
          return failure();

    return b.accumulate(inputs, spread(op.getDpsInits()), maps, [&](ValueRange arguments) {
      mapping.map(elements, arguments);
      for (Operation &inner : op.getBlock()->without_terminator()) {
        auto extract = dyn_cast<tensor::ExtractOp>(inner);
        Value element =
            extract && anyBatched(extract.getTensor()) ? linalg::IndexOp::create(b, 0) : Value();
        Operation *result = b.clone(inner, mapping);
        if (element)
          result->insertOperands(1, element);
        if (auto index = dyn_cast<linalg::IndexOp>(result))
          index.setDim(index.getDim() + 1);
      }
      return llvm::map_to_vector(op.getBlock()->back().getOperands(),
                                 [&](Value value) { return mapping.lookupOrDefault(value); });
    });
  }

  Results rule(tensor::FromElementsOp op) {
    SmallVector<Value> columns = spread(op.getElements());
    if (op.getType().getRank() == 0)
      return columns;
    for (Value &column : columns)
      column = b.reshape(column, {count, b.getIndexAttr(1)});
    return just(b.reshape(tensor::ConcatOp::create(b, 1, columns),
                          prepended(count, b.sizes(op.getType().getShape()))));
  }

  /// A tensor shaped like `indices` that holds each element's place in the batch.
  Value placesFor(Value indices) {
    return b.generate(b.sizes(indices), [](ValueRange index) { return index[0]; });
  }

  /// `indices` are batched, and `axes` leave the batch out.
  Value gather(Lanes source, ArrayRef<Value> indices, ArrayRef<int64_t> axes) {
    if (!source.isBatched)
      return kina::gather(b, source.value, indices, axes);
    return kina::gather(b, source.value, prepended(placesFor(indices[0]), indices),
                        prepended(int64_t(0), shifted(axes)));
  }

  Results rule(GatherOp op) {
    return just(gather(lookUp(op.getSource()), spread(op.getIndices()), op.getAxes()));
  }

  Results rule(tensor::ExtractOp op) {
    if (op.getIndices().empty())
      return just(lookUp(op.getTensor()).value);
    return just(gather(lookUp(op.getTensor()), spread(op.getIndices()),
                       llvm::to_vector(llvm::seq<int64_t>(op.getIndices().size()))));
  }

  Results rule(ScatterOp op) {
    SmallVector<Value> targets = spread(op.getTargets()), indices = spread(op.getIndices());
    indices = prepended(placesFor(indices[0]), indices);
    auto result =
        ScatterOp::create(b, ValueRange(targets).getTypes(), targets, indices,
                          spread(op.getUpdates()), prepended(int64_t(0), shifted(op.getAxes())));
    Operation *original = copy(op);
    result.getBody().takeBody(original->getRegion(0));
    original->erase();
    return SmallVector<Value>(result.getResults());
  }

  /// An axis whose offset differs between elements is taken whole, then gathered from.
  Results rule(tensor::ExtractSliceOp op) {
    if (anyBatched(op.getSizes()) || anyBatched(op.getStrides()))
      return failure();
    Lanes source = lookUp(op.getSource());
    OpFoldResult zero = b.getIndexAttr(0), one = b.getIndexAttr(1);
    auto offsets = shared(zero, op.getMixedOffsets()), strides = shared(one, op.getMixedStrides());
    auto sizes = shared(count, op.getMixedSizes());
    SmallVector<OpFoldResult> resultSizes{count};
    SmallVector<Value> indices;
    SmallVector<int64_t> axes;
    llvm::SmallBitVector dropped = op.getDroppedDims();
    for (auto [axis, offset] : llvm::enumerate(op.getMixedOffsets())) {
      if (!dropped[axis])
        resultSizes.push_back(sizes[axis + 1]);
      if (!isa<Value>(offset) || !anyBatched(cast<Value>(offset)))
        continue;
      if (!isOneInteger(sizes[axis + 1]))
        return failure();
      axes.push_back(axis);
      indices.push_back(cast<Value>(std::exchange(offsets[axis + 1], zero)));
      sizes[axis + 1] = b.size(source.value, axis + source.isBatched);
      strides[axis + 1] = one;
    }
    size_t skipped = !source.isBatched;
    source.value = b.make<tensor::ExtractSliceOp>(
        source.value, ArrayRef(offsets).drop_front(skipped), ArrayRef(sizes).drop_front(skipped),
        ArrayRef(strides).drop_front(skipped));
    return just(
        b.reshape(axes.empty() ? source.value : gather(source, indices, axes), resultSizes));
  }

  Results rule(tensor::InsertSliceOp op) {
    if (anyBatched(op->getOperands().drop_front(2)))
      return failure();
    SmallVector<OpFoldResult> sizes = shared(count, op.getMixedSizes());
    Value source = b.reshape(spread(lookUp(op.getSource())), sizes);
    return just(tensor::InsertSliceOp::create(
        b, source, spread(lookUp(op.getDest())), shared(b.getIndexAttr(0), op.getMixedOffsets()),
        sizes, shared(b.getIndexAttr(1), op.getMixedStrides())));
  }

  Results rule(tensor::ReshapeOp op) {
    if (anyBatched(op.getShape()))
      return failure();
    SmallVector<OpFoldResult> sizes{count};
    for (auto [dim, size] : llvm::enumerate(tensorTypeOf(op).getShape())) {
      if (ShapedType::isStatic(size))
        sizes.push_back(b.getIndexAttr(size));
      else
        sizes.push_back(b.make<tensor::ExtractOp>(lookUp(op.getShape()).value, b.index(dim)));
    }
    return just(b.reshape(lookUp(op.getSource()).value, sizes));
  }

  Results rule(tensor::PadOp op) {
    Value filler = op.getConstantPaddingValue();
    if (!filler || anyBatched(op->getOperands().drop_front()))
      return failure();
    if (op->isAncestor(filler.getParentBlock()->getParentOp()))
      filler = copy(filler.getDefiningOp())->getResult(0);
    OpFoldResult zero = b.getIndexAttr(0);
    return just(tensor::PadOp::create(b, batchedType(op.getType()), lookUp(op.getSource()).value,
                                      shared(zero, op.getMixedLowPad()),
                                      shared(zero, op.getMixedHighPad()), lookUp(filler).value));
  }

  /// The batch joins the convolution's own.
  Results rule(ConvOp op) {
    if (anyBatched(op.getKernel()))
      return failure();
    Value input = lookUp(op.getInput()).value;
    Sizes sizes = b.sizes(input);
    OpFoldResult images = std::exchange(sizes[1], b.multiplySizes(sizes[0], sizes[1]));
    input = b.reshape(input, ArrayRef(sizes).drop_front());
    auto result = cast<ConvOp>(copy(op));
    result.getInputMutable().set(input);
    SmallVector<int64_t> shape(op.getType().getShape());
    shape[0] = tensorTypeOf(input).getDimSize(0);
    result.getResult().setType(op.getType().clone(shape));
    sizes = b.sizes(result.getResult());
    sizes[0] = images;
    return just(b.reshape(result, prepended(count, sizes)));
  }

  Results rule(ReduceWindowOp op) {
    if (anyBatched(op.getInits()))
      return failure();
    SmallVector<Value> operands = spread(op.getInputs());
    for (Lanes init : lookUp(op.getInits()))
      operands.push_back(init.value);
    auto result = cast<ReduceWindowOp>(copyBatched(op, operands));
    result.setWindow(prepended(int64_t(1), op.getWindow()));
    result.setStrides(prepended(int64_t(1), op.getStrides()));
    result.setLow(prepended(int64_t(0), op.getLow()));
    result.setHigh(prepended(int64_t(0), op.getHigh()));
    result.setInputDilations(prepended(int64_t(1), op.getInputDilations()));
    result.setWindowDilations(prepended(int64_t(1), op.getWindowDilations()));
    return SmallVector<Value>(result.getResults());
  }

  /// Makes `block` the batched form of `old`. It yields batched values where `wanted` says so, and
  /// sets `wanted` where it cannot help doing so.
  LogicalResult rebuild(Block &old, Block &block, ArrayRef<bool> isBatched,
                        MutableArrayRef<bool> wanted) {
    AllLanes arguments;
    for (auto [argument, flag] : llvm::zip_equal(old.getArguments(), isBatched)) {
      Type type = flag ? batchedType(argument.getType()) : argument.getType();
      arguments.push_back({block.addArgument(type, argument.getLoc()), flag});
    }
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(&block);
    FailureOr<AllLanes> yielded = run(old, arguments);
    if (failed(yielded))
      return failure();
    SmallVector<Value> values;
    for (auto [lanes, flag] : llvm::zip_equal(*yielded, wanted)) {
      flag |= lanes.isBatched;
      values.push_back(flag ? spread(lanes) : lanes.value);
    }
    b.clone(old.back())->setOperands(values);
    return success();
  }

  /// A branch that all elements take alike, or a request to the derivative pass. Elements do not
  /// affect each other, so the derivative of the batch is the batch of the derivatives.
  Results throughRegions(Operation *op) {
    bool keepsOperands = isa<scf::IfOp, CheckpointOp>(op);
    SmallVector<Value> operands;
    for (Lanes lanes : lookUp(op->getOperands()))
      operands.push_back(keepsOperands ? lanes.value : spread(lanes));
    Operation *result = b.cloneWithoutRegions(*op);
    result->setOperands(operands);
    for (Value value : result->getResults())
      value.setType(batchedType(value.getType()));
    for (auto [old, region] : llvm::zip_equal(op->getRegions(), result->getRegions())) {
      if (old.empty())
        continue;
      SmallVector<bool> isBatched, wanted(old.front().back().getNumOperands(), true);
      for (unsigned i = 0; i < old.getNumArguments(); ++i)
        isBatched.push_back(!keepsOperands || anyBatched(op->getOperand(i)));
      if (failed(rebuild(old.front(), region.emplaceBlock(), isBatched, wanted)))
        return failure();
    }
    return SmallVector<Value>(result->getResults());
  }

  /// A carry is batched if its start is, or if some step makes it so.
  FailureOr<AllLanes> countedLoop(scf::ForOp op) {
    if (anyBatched(op->getOperands().take_front(op.getNumControlOperands())))
      return failure();
    SmallVector<bool> carries, wanted;
    for (Value init : op.getInitArgs())
      wanted.push_back(anyBatched(init));
    std::unique_ptr<Block> body;
    while (!body || carries != wanted) {
      carries = wanted;
      body = std::make_unique<Block>();
      if (failed(rebuild(*op.getBody(), *body, prepended(false, carries), wanted)))
        return failure();
    }
    SmallVector<Value> operands;
    for (auto [i, lanes] : llvm::enumerate(lookUp(op->getOperands()))) {
      bool isCarry = i >= op.getNumControlOperands();
      operands.push_back(isCarry && carries[i - op.getNumControlOperands()] ? spread(lanes)
                                                                            : lanes.value);
    }
    Operation *loop = b.cloneWithoutRegions(*op);
    loop->setOperands(operands);
    AllLanes results;
    for (auto [i, result] : llvm::enumerate(loop->getResults())) {
      result.setType(body->getArgument(i + 1).getType());
      results.push_back({result, carries[i]});
    }
    loop->getRegion(0).push_back(body.release());
    return results;
  }

  Value choose(Value conditions, Value whenTrue, Value whenFalse) {
    AffineMap whole = b.getMultiDimIdentityMap(rankOf(whenTrue));
    return b.map(b.sizes(whenTrue), {conditions, whenTrue, whenFalse},
                 {b.projection(rankOf(whenTrue), 0), whole, whole}, [&](ValueRange x) {
                   return just(arith::SelectOp::create(b, x[0], x[1], x[2]));
                 })[0];
  }

  /// Runs both branches and chooses for each element. What a branch reads is cut off from the
  /// derivatives of the elements that do not take it, lest a NaN from there come back.
  Results bothBranches(scf::IfOp op) {
    Value conditions = lookUp(op.getCondition()).value;
    llvm::SaveAndRestore speculating(isSpeculating, true);
    llvm::MapVector<Value, Lanes> floats;
    for (Value capture : capturesOf(op)) {
      if (!isa<FloatType>(getElementTypeOrSelf(capture)) || matchPattern(capture, m_Constant()))
        continue;
      // A copy of a shared tensor for each element would cost more than the loop does.
      if (!anyBatched(capture) && isTensor(capture) && rankOf(capture) > 0)
        return failure();
      floats[capture] = lookUp(capture);
    }
    SmallVector<Value> yielded[2];
    for (size_t side : {0, 1}) {
      for (auto [capture, lanes] : floats) {
        Value live = spread(lanes), dead = StopGradientOp::create(b, live.getType(), live);
        known[capture] = {side ? choose(conditions, dead, live) : choose(conditions, live, dead),
                          true};
      }
      Region &region = op->getRegion(side);
      FailureOr<AllLanes> results = region.empty() ? AllLanes() : run(region.front(), {});
      if (failed(results))
        return failure();
      for (Lanes lanes : *results)
        yielded[side].push_back(spread(lanes));
    }
    for (auto [capture, lanes] : floats)
      known[capture] = lanes;
    for (auto [whenTrue, whenFalse] : llvm::zip_equal(yielded[0], yielded[1]))
      whenTrue = choose(conditions, whenTrue, whenFalse);
    return yielded[0];
  }

  Builder &b;
  ModuleOp module;
  OpFoldResult count;
  /// What each old value has become. One that is missing is defined outside, and stays.
  DenseMap<Value, Lanes> known;
  /// Whether the ops may be running for elements that would have skipped them.
  bool isSpeculating = false;
};

} // namespace

FailureOr<SmallVector<Value>> batch(Builder &b, ModuleOp module, Block &body, ValueRange inputs,
                                    OpFoldResult count) {
  // Some ops are illegal on an axis of size 0, and a loop of no steps costs nothing.
  if (isZeroInteger(count))
    return failure();
  Block attempt;
  Builder inner(b.getLoc(), b.getContext());
  inner.setInsertionPointToEnd(&attempt);
  Batcher batcher(inner, module, count);
  FailureOr<AllLanes> yielded = batcher.run(
      body, llvm::map_to_vector(inputs, [](Value input) { return Lanes{input, true}; }));
  if (failed(yielded))
    return failure();
  auto results = llvm::map_to_vector(*yielded, [&](Lanes lanes) { return batcher.spread(lanes); });
  b.getInsertionBlock()->getOperations().splice(b.getInsertionPoint(), attempt.getOperations());
  return results;
}

} // namespace kina::lang

#include "codegen/vulkan/kernels/Elements.h"

#include "codegen/vulkan/kernels/Scalar.h"

namespace kina::vulkan {

static Indices pick(const Access &access, ArrayRef<Index> point) {
  return llvm::map_to_vector<4>(access, [&](int32_t dim) { return point[dim]; });
}

/// From a slice's indices to those of the tensor that it is part of.
static Indices unslice(Scope &scope, OffsetSizeAndStrideOpInterface slice,
                       ArrayRef<Index> indices) {
  Indices outer = llvm::map_to_vector<4>(slice.getMixedOffsets(),
                                         [&](OpFoldResult offset) { return scope.size(offset); });
  for (auto [dim, stride] : llvm::enumerate(slice.getMixedStrides()))
    if (slice.getStaticSizes()[dim] != 1)
      outer[dim] = outer[dim] + indices.consume_front().times(scope.code, scope.size(stride));
  return outer;
}

Elements::Scalar Elements::wrap(Reg reg, Type type) {
  return type.isIndex() ? Scalar{{}, Index::of(reg)} : Scalar{reg, {}};
}

Elements::Scalar Elements::element(Value tensor, ArrayRef<Index> indices) {
  if (reductionResults.contains(tensor))
    return reductionResults.at(tensor);
  Value root = skipReshapes(tensor);
  bool isMember = llvm::any_of(stage.members, [&](const Member &own) { return own.value == root; });
  if (isMember || !scope.builder.plan.placeOf(root))
    return fusedElement(tensor, indices);
  return wrap(scope.load(tensor, indices, isWide), getElementTypeOrSelf(tensor));
}

Elements::Scalar Elements::fusedElement(Value tensor, ArrayRef<Index> indices) {
  Operation *op = tensor.getDefiningOp();
  Type type = getElementTypeOrSelf(tensor);
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    unsigned number = cast<OpResult>(tensor).getResultNumber();
    Indices loops(indices.size());
    for (auto [dim, loop] : llvm::enumerate(resultLoops(generic, number)))
      loops[loop] = indices[dim];
    return evaluate(instanceAt(generic, loops), generic.getBody()->back().getOperand(number));
  }
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return element(slice.getSource(), unslice(scope, slice, indices));
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    // The planner fuses only reshapes that split dimensions.
    Sizes sizes = sizesOf(tensor);
    Indices merged = llvm::map_to_vector<4>(*expansionOf(reshape), [&](ArrayRef<int64_t> group) {
      return scope.flatten(indices.slice(group[0], group.size()),
                           ArrayRef(sizes).slice(group[0], group.size()));
    });
    return element(reshape.getSource(), merged);
  }
  if (isa<tensor::FromElementsOp>(op))
    return wrap(scope.scalar(op->getOperand(0)), type);
  if (auto splat = op->getAttrOfType<SplatElementsAttr>("value"))
    return wrap(emitConstant(code, splat.getSplatValue<Attribute>()), type);
  assert(isa<tensor::EmptyOp>(op) && "this op cannot be fused");
  return wrap(code.typed(0, registerType(type)), type);
}

Elements::Instance &Elements::instanceAt(linalg::GenericOp generic, const Indices &loops) {
  std::list<Instance> &all = instances[generic];
  auto same = llvm::find_if(all, [&](const Instance &other) { return other.loops == loops; });
  return same != all.end() ? *same
                           : all.emplace_back(Instance{generic, loops, DenseMap<Value, Scalar>()});
}

Elements::Scalar Elements::evaluate(Instance &instance, Value value) {
  if (instance.values.contains(value))
    return instance.values.at(value);
  Scalar scalar;
  if (auto constant = value.getType().isIndex() ? getConstantIntValue(value) : std::nullopt) {
    scalar.index = *constant;
  } else if (value.getParentBlock() != instance.generic.getBody()) {
    scalar = wrap(scope.scalar(value), value.getType());
  } else if (auto argument = dyn_cast<BlockArgument>(value)) {
    OpOperand *operand = instance.generic.getMatchingOpOperand(argument);
    Indices indices =
        llvm::map_to_vector<4>(instance.generic.getMatchingIndexingMap(operand).getResults(),
                               [&](AffineExpr expr) { return evaluate(expr, instance.loops); });
    scalar = element(operand->get(), indices);
  } else {
    scalar = resultOf(instance, cast<OpResult>(value));
  }
  return instance.values[value] = scalar;
}

Index Elements::evaluate(AffineExpr expr, ArrayRef<Index> loops) {
  if (std::optional<int64_t> constant = knownValue(expr))
    return *constant;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return loops[cast<AffineDimExpr>(expr).getPosition()];
  Index left = evaluate(binary.getLHS(), loops), right = evaluate(binary.getRHS(), loops);
  if (expr.getKind() == AffineExprKind::Add)
    return left + right;
  int64_t factor = *right.known();
  if (expr.getKind() == AffineExprKind::Mul)
    return left * factor;
  // Rounds down: a negative number's complement is divided, and the quotient complemented.
  Index dividend = expr.getKind() == AffineExprKind::CeilDiv ? left + (factor - 1) : left;
  Reg number = dividend.fitsWord() ? dividend.word(code) : dividend.wide(code);
  Reg sign = apply("ShiftRightArithmetic", {number, number.width() - 1});
  Index quotient = Index::of((number ^ sign) / factor ^ sign);
  return expr.getKind() == AffineExprKind::Mod ? left - quotient * factor : quotient;
}

Elements::Scalar Elements::resultOf(Instance &instance, OpResult result) {
  Operation *op = result.getOwner();
  if (auto loop = dyn_cast<linalg::IndexOp>(op)) {
    Index size = scope.count(scope.builder.count(loopSizesOf(instance.generic)[loop.getDim()]));
    return {{}, instance.loops[loop.getDim()].within(0, size.most - 1)};
  }
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return {{}, scope.count(scope.builder.count(sizeOf(dim.getSource(), *dim.getConstantIndex())))};
  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    return element(extract.getTensor(), llvm::map_to_vector<4>(extract.getIndices(), [&](Value at) {
                     return evaluate(instance, at).index;
                   }));

  SmallVector<Scalar, 3> operands;
  for (Value operand : op->getOperands())
    operands.push_back(evaluate(instance, operand));
  if (std::optional<Scalar> narrow = emitOnIndices(op, operands))
    return *narrow;
  Regs results = emitScalarOp(
      code, op, llvm::map_to_vector(operands, [&](const Scalar &each) { return unwrap(each); }));
  if (!results.empty())
    return wrap(results[result.getResultNumber()], result.getType());
  scope.builder.refuse("'" + op->getName().getStringRef() + "' has no shader code");
  return wrap(code.typed(0, registerType(result.getType())), result.getType());
}

/// Keeps arithmetic on `index` linear, or else in 32 bits where the bounds allow that.
std::optional<Elements::Scalar> Elements::emitOnIndices(Operation *op, ArrayRef<Scalar> operands) {
  Type type = op->getResult(0).getType();
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    if (type.isIndex() && op->getOperand(0).getType().isInteger(32) && isa<arith::IndexCastOp>(op))
      return wrap(operands[0].reg, type);
    if (!type.isIndex() && type.getIntOrFloatBitWidth() <= 32)
      return wrap(wrapTo(type, operands[0].index.word(code)), type);
  }
  if (operands.size() < 2 || operands.back().reg)
    return std::nullopt;
  const Index &left = operands[operands.size() - 2].index, &right = operands.back().index;
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return Scalar{{}, isa<arith::AddIOp>(op) ? left + right : left - right};
  if (isa<arith::MulIOp>(op) && (left.known() || right.known()))
    return Scalar{{}, left.known() ? right * *left.known() : left * *right.known()};

  bool isDivision = isa<arith::DivUIOp, arith::DivSIOp, arith::RemUIOp, arith::RemSIOp>(op) &&
                    left.least >= 0 && right.least > 0;
  bool isChoice =
      isa<arith::SelectOp, arith::MinSIOp, arith::MaxSIOp, arith::MinUIOp, arith::MaxUIOp>(op);
  if (!left.fitsWord() || !right.fitsWord() ||
      !(isDivision || isChoice ||
        isa<arith::CmpIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)))
    return std::nullopt;
  if (isDivision) {
    auto [quotient, remainder] = left.divide(code, right);
    return Scalar{{}, isa<arith::DivUIOp, arith::DivSIOp>(op) ? quotient : remainder};
  }
  Regs words = llvm::map_to_vector<4>(
      operands, [&](const Scalar &each) { return each.reg ? each.reg : each.index.word(code); });
  Scalar scalar = wrap(emitScalarOp(code, op, words)[0], type);
  if (isChoice)
    scalar.index = scalar.index.within(isa<arith::MaxSIOp>(op) ? std::max(left.least, right.least)
                                                               : std::min(left.least, right.least),
                                       isa<arith::MinSIOp>(op) ? std::min(left.most, right.most)
                                                               : std::max(left.most, right.most));
  return scalar;
}

Regs Elements::inBody(ValueRange values, ArrayRef<Index> loops, ValueRange given,
                      ArrayRef<Reg> regs) {
  Instance instance{stage.reduction, Indices(loops), DenseMap<Value, Scalar>()};
  for (auto [value, reg] : llvm::zip_equal(given, regs))
    instance.values[value] = wrap(reg, value.getType());
  return llvm::map_to_vector<4>(values,
                                [&](Value value) { return unwrap(evaluate(instance, value)); });
}

Regs Elements::startsAt(ArrayRef<Index> point) {
  Regs starts;
  for (auto [init, member] :
       llvm::zip(linalg::GenericOp(stage.reduction).getOutputs(), stage.members))
    starts.push_back(unwrap(element(init, pick(member.access, point))));
  return starts;
}

Regs Elements::storedAt(ArrayRef<Index> point, ArrayRef<Reg> reduced) {
  for (auto [position, reg] : llvm::enumerate(reduced)) {
    Value result = stage.members[position].value;
    reductionResults[result] = wrap(reg, getElementTypeOrSelf(result));
  }
  Regs values;
  for (const auto &[value, access] : stage.stores)
    values.push_back(unwrap(element(targetOf(value) ? value.getDefiningOp()->getOperand(0) : value,
                                    pick(access, point))));
  return values;
}

void storeStage(Scope &scope, const Stage &stage, ArrayRef<Indices> points, ArrayRef<Regs> values) {
  for (auto [position, member] : llvm::enumerate(stage.stores)) {
    auto update = member.value.getDefiningOp<tensor::InsertSliceOp>();
    SmallVector<Indices, kQuad> places;
    Regs lanes;
    for (auto [point, stored] : llvm::zip_equal(points, values)) {
      Indices indices = pick(member.access, point);
      places.push_back(update ? unslice(scope, update, indices) : indices);
      lanes.push_back(stored[position]);
    }
    scope.store(member.value, places, lanes);
  }
}

void finishStage(Scope &scope, const Stage &stage, ArrayRef<Indices> points,
                 ArrayRef<Regs> reduced) {
  SmallVector<Regs, kQuad> values;
  for (auto [lane, point] : llvm::enumerate(points))
    values.push_back(Elements(scope, stage, points.size() > 1)
                         .storedAt(point, reduced.empty() ? Regs() : reduced[lane]));
  storeStage(scope, stage, points, values);
}

} // namespace kina::vulkan

#include "codegen/cpu/Elements.h"

#include "codegen/cpu/Scalar.h"

namespace kina::cpu {

Indices indicesAt(const Access &access, ArrayRef<Index> point) {
  return llvm::map_to_vector<4>(access, [&](int32_t dim) { return point[dim]; });
}

ElementEmitter::Element ElementEmitter::fromReg(Reg reg, Type type) {
  return type.isIndex() ? Element{nullptr, Index::of(reg)} : Element{reg, {}};
}

bool ElementEmitter::isStored(Value tensor) const {
  Value root = skipReshapes(tensor);
  return scope.plan.placeOf(root) &&
         !(stage && llvm::any_of(stage->members,
                                 [&](const Member &member) { return member.value == root; }));
}

ElementEmitter::Element ElementEmitter::elementOf(Value tensor, ArrayRef<Index> indices) {
  if (auto found = reductionResults.find(tensor); found != reductionResults.end())
    return found->second;
  for (const auto &[known, element] : elements[tensor])
    if (llvm::equal(known, indices))
      return element;
  Element element = isStored(tensor) ? fromReg(loadTensor(scope, tensor, indices, width),
                                               getElementTypeOrSelf(tensor))
                                     : compute(tensor, indices);
  elements[tensor].emplace_back(Indices(indices), element);
  return element;
}

ElementEmitter::Element ElementEmitter::compute(Value tensor, ArrayRef<Index> indices) {
  Operation *op = tensor.getDefiningOp();
  Type type = getElementTypeOrSelf(tensor);
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    unsigned result = cast<OpResult>(tensor).getResultNumber();
    Indices loops(indices.size());
    for (auto [loop, index] : llvm::zip_equal(resultLoops(generic, result), indices))
      loops[loop] = index;
    return valueIn(frameAt(generic, loops), generic.getBody()->getTerminator()->getOperand(result));
  }
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return elementOf(slice.getSource(), indicesInWhole(scope, slice, indices, width));
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return throughReshape(reshape, indices);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return fromReg(
        b.constant(cast<SplatElementsAttr>(constant.getValue()).getSplatValue<Attribute>(), type),
        type);
  if (isa<tensor::FromElementsOp>(op))
    return fromReg(scope.scalar(op->getOperand(0)), type);
  assert(isa<tensor::EmptyOp>(op) && "this op cannot be fused");
  return fromReg(llvm::Constant::getNullValue(b.registerType(type)), type);
}

ElementEmitter::Element ElementEmitter::throughReshape(ReshapeOp reshape, ArrayRef<Index> indices) {
  auto groups = expansionOf(reshape);
  assert(groups && "a reshape that merges dimensions reads from memory");
  Indices source;
  for (const ReassociationIndices &group : *groups) {
    Index index = indices[group.front()];
    for (int64_t dim : ArrayRef(group).drop_front())
      index = (index * reshape.getType().getDimSize(dim)).plus(b, indices[dim]);
    source.push_back(index);
  }
  return elementOf(reshape.getSource(), source);
}

ElementEmitter::Frame &ElementEmitter::frameAt(linalg::GenericOp generic, ArrayRef<Index> loops) {
  auto &known = frames[generic];
  for (const std::unique_ptr<Frame> &frame : known)
    if (llvm::equal(frame->loops, loops))
      return *frame;
  return *known.emplace_back(
      std::make_unique<Frame>(Frame{generic, Indices(loops), DenseMap<Value, Element>()}));
}

ElementEmitter::Element ElementEmitter::valueIn(Frame &frame, Value value) {
  if (value.getParentBlock() != frame.generic.getBody())
    return fromReg(scope.scalar(value), value.getType());
  if (auto found = frame.values.find(value); found != frame.values.end())
    return found->second;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    OpOperand *operand = frame.generic.getMatchingOpOperand(argument);
    Indices indices;
    for (AffineExpr expr : frame.generic.getMatchingIndexingMap(operand).getResults())
      indices.push_back(evaluate(expr, frame.loops));
    Element element = elementOf(operand->get(), indices);
    frame.values[value] = element;
  } else {
    emitOp(frame, value.getDefiningOp());
  }
  return frame.values[value];
}

void ElementEmitter::emitOp(Frame &frame, Operation *op) {
  Value first = op->getResult(0);
  if (auto loop = dyn_cast<linalg::IndexOp>(op)) {
    frame.values[first] = {nullptr, frame.loops[loop.getDim()]};
    return;
  }
  if (auto dimOp = dyn_cast<tensor::DimOp>(op)) {
    frame.values[first] = {
        nullptr, Index::of(scope.size(sizeOf(dimOp.getSource(), *dimOp.getConstantIndex())))};
    return;
  }
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    auto indices = llvm::map_to_vector<4>(extract.getIndices(),
                                          [&](Value index) { return valueIn(frame, index).index; });
    Element element = elementOf(extract.getTensor(), indices);
    frame.values[first] = element;
    return;
  }
  auto operands = llvm::map_to_vector<3>(op->getOperands(),
                                         [&](Value operand) { return valueIn(frame, operand); });
  if (std::optional<Index> form =
          first.getType().isIndex() ? linearForm(op, operands) : std::nullopt) {
    frame.values[first] = {nullptr, *form};
    return;
  }
  auto regs =
      llvm::map_to_vector<3>(operands, [&](const Element &operand) { return regOf(operand); });
  for (auto [result, reg] : llvm::zip_equal(op->getResults(), emitScalarOp(b, op, regs)))
    frame.values[result] = fromReg(reg, result.getType());
}

std::optional<Index> ElementEmitter::linearForm(Operation *op, ArrayRef<Element> operands) {
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return operands[0].index.plus(b, operands[1].index * (isa<arith::SubIOp>(op) ? -1 : 1));
  if (!isa<arith::MulIOp>(op))
    return std::nullopt;
  for (unsigned side : {0, 1})
    if (std::optional<int64_t> factor = operands[side].index.known())
      return operands[1 - side].index * *factor;
  return std::nullopt;
}

Index ElementEmitter::evaluate(AffineExpr expr, ArrayRef<Index> loops) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr))
    return loops[loop.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Index left = evaluate(binary.getLHS(), loops);
  if (expr.getKind() == AffineExprKind::Add)
    return left.plus(b, evaluate(binary.getRHS(), loops));
  int64_t right = cast<AffineConstantExpr>(binary.getRHS()).getValue();
  if (expr.getKind() == AffineExprKind::Mul)
    return left * right;

  // Affine division rounds down, also below zero.
  Reg dividend =
      left.plus(b, expr.getKind() == AffineExprKind::CeilDiv ? right - 1 : 0).value(b, width);
  Reg sign = b.CreateAShr(dividend, 63),
      divisor = llvm::ConstantInt::get(dividend->getType(), right);
  Index quotient = Index::of(b.CreateXor(b.CreateUDiv(b.CreateXor(dividend, sign), divisor), sign));
  return expr.getKind() == AffineExprKind::Mod ? left.plus(b, quotient * -right) : quotient;
}

SmallVector<Reg> ElementEmitter::bodyValues(linalg::GenericOp generic, ValueRange values,
                                            ArrayRef<Index> loops, ArrayRef<Reg> accumulators) {
  Frame &frame = frameAt(generic, loops);
  for (auto [argument, accumulator] : llvm::zip(generic.getRegionOutputArgs(), accumulators))
    frame.values[argument] = fromReg(accumulator, argument.getType());
  return llvm::map_to_vector(values, [&](Value value) { return regOf(valueIn(frame, value)); });
}

SmallVector<Reg> ElementEmitter::storedValues(ArrayRef<Index> point, ArrayRef<Reg> reduced) {
  for (auto [member, reg] : llvm::zip(stage->members, reduced))
    reductionResults[member.value] = fromReg(reg, getElementTypeOrSelf(member.value));
  return llvm::map_to_vector(stage->stores, [&](const Member &member) {
    auto insert = member.value.getDefiningOp<tensor::InsertSliceOp>();
    return element(insert ? insert.getSource() : member.value, indicesAt(member.access, point));
  });
}

void ElementEmitter::store(ArrayRef<Index> point, ArrayRef<Reg> values) {
  for (auto [member, value] : llvm::zip_equal(stage->stores, values)) {
    Indices indices = indicesAt(member.access, point);
    if (auto insert = member.value.getDefiningOp<tensor::InsertSliceOp>())
      indices = indicesInWhole(scope, insert, indices, width);
    storeTensor(scope, value, member.value, indices, width);
  }
}

} // namespace kina::cpu

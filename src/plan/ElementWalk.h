// How an element of a planned tensor comes about: a stored one is loaded, and a fused one is
// computed on the spot. Each target supplies the code for the leaves.
#pragma once

#include "plan/Plan.h"

#include <list>

namespace kina {

/// The indices that `access` picks from a point of the domain.
template <typename Index>
SmallVector<Index, 4> indicesAt(const Access &access, ArrayRef<Index> point) {
  return llvm::map_to_vector<4>(access, [&](int32_t dim) { return point[dim]; });
}

/// `Reg` is a value in generated code, and `Index` a linear form of such values. The code is
/// straight-line and computes nothing twice, so a walk must not outlive the branch or loop where it
/// was used.
template <typename Reg, typename Index>
class ElementWalk {
public:
  using Indices = SmallVector<Index, 4>;
  using Regs = SmallVector<Reg, 4>;

  /// The members of `stage`, which may be null, are computed rather than loaded.
  ElementWalk(const Plan &plan, const Stage *stage) : plan(plan), stage(stage) {}
  virtual ~ElementWalk() = default;

  Reg element(Value tensor, ArrayRef<Index> indices) { return regOf(elementOf(tensor, indices)); }

  /// Values of a generic's body at `loops`, where the `given` values are known to be `regs`.
  Regs bodyValues(linalg::GenericOp generic, ValueRange values, ArrayRef<Index> loops,
                  ValueRange given = {}, ArrayRef<Reg> regs = {}) {
    Frame &frame = frameAt(generic, loops);
    for (auto [value, reg] : llvm::zip_equal(given, regs))
      frame.values[value] = fromReg(reg, value.getType());
    return llvm::map_to_vector<4>(values,
                                  [&](Value value) { return regOf(valueIn(frame, value)); });
  }

  /// What the stage stores at `point`, given the results of its reduction there.
  Regs storedValues(ArrayRef<Index> point, ArrayRef<Reg> reduced = {}) {
    for (auto [member, reg] : llvm::zip(stage->members, reduced))
      reductionResults[member.value] = fromReg(reg, getElementTypeOrSelf(member.value));
    return llvm::map_to_vector<4>(stage->stores, [&](const Member &member) {
      auto insert = member.value.getDefiningOp<tensor::InsertSliceOp>();
      return element(insert ? insert.getSource() : member.value, indicesAt(member.access, point));
    });
  }

  /// Where a point's element of one of the stage's stores lies in its tensor.
  Indices placeOfStore(const Member &store, ArrayRef<Index> point) {
    Indices indices = indicesAt(store.access, point);
    auto insert = store.value.getDefiningOp<tensor::InsertSliceOp>();
    return insert ? inWhole(insert, indices) : indices;
  }

protected:
  /// One of type `index` stays a linear form, and has no `reg`.
  struct Element {
    Reg reg{};
    Index index;
  };
  using Results = SmallVector<Element, 2>;

  static Element fromReg(Reg reg, Type type) {
    return type.isIndex() ? Element{{}, Index::of(reg)} : Element{reg, {}};
  }
  Reg regOf(const Element &element) { return element.reg ? element.reg : toReg(element.index); }

  virtual Reg load(Value tensor, ArrayRef<Index> indices) = 0;
  /// A scalar that is defined outside any generic.
  virtual Reg captured(Value scalar) = 0;
  virtual Reg constant(Attribute value, Type type) = 0;
  virtual Reg zero(Type type) = 0;
  virtual Results emitOp(Operation *op, ArrayRef<Element> operands) = 0;

  virtual Reg toReg(const Index &index) = 0;
  virtual Index add(const Index &left, const Index &right) = 0;
  /// What linalg.index gives, where the generic's `loop` is at `index`.
  virtual Index loopIndex(linalg::GenericOp generic, unsigned loop, const Index &index) = 0;
  /// An element's place in row-major order. Only the first size may be dynamic.
  virtual Index flatten(ArrayRef<Index> indices, ArrayRef<OpFoldResult> sizes) = 0;
  /// Where `indices` of a slice lie in the whole tensor.
  virtual Indices inWhole(OffsetSizeAndStrideOpInterface slice, ArrayRef<Index> indices) = 0;

  const Plan &plan;
  const Stage *stage;

private:
  /// A generic's body at one point.
  struct Frame {
    linalg::GenericOp generic;
    Indices loops;
    DenseMap<Value, Element> values;
  };

  bool isStored(Value tensor) const {
    Value root = skipReshapes(tensor);
    auto isRoot = [&](const Member &member) { return member.value == root; };
    return plan.placeOf(root) && !(stage && llvm::any_of(stage->members, isRoot));
  }

  Element elementOf(Value tensor, ArrayRef<Index> indices) {
    if (auto found = reductionResults.find(tensor); found != reductionResults.end())
      return found->second;
    for (const auto &[known, element] : elements[tensor])
      if (llvm::equal(known, indices))
        return element;
    Element element = isStored(tensor)
                          ? fromReg(load(tensor, indices), getElementTypeOrSelf(tensor))
                          : compute(tensor, indices);
    elements[tensor].emplace_back(Indices(indices), element);
    return element;
  }

  /// Has a case for each kind of op that `chooseFusedValues` fuses.
  Element compute(Value tensor, ArrayRef<Index> indices) {
    Operation *op = tensor.getDefiningOp();
    Type type = getElementTypeOrSelf(tensor);
    if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
      unsigned result = cast<OpResult>(tensor).getResultNumber();
      Indices loops(indices.size());
      for (auto [loop, index] : llvm::zip_equal(resultLoops(generic, result), indices))
        loops[loop] = index;
      return valueIn(frameAt(generic, loops), generic.getBody()->back().getOperand(result));
    }
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      return elementOf(slice.getSource(), inWhole(slice, indices));
    if (auto reshape = dyn_cast<ReshapeOp>(op))
      return elementOf(reshape.getSource(), inSource(reshape, indices));
    if (auto splat = op->getAttrOfType<SplatElementsAttr>("value"))
      return fromReg(constant(splat.getSplatValue<Attribute>(), type), type);
    if (isa<tensor::FromElementsOp>(op))
      return fromReg(captured(op->getOperand(0)), type);
    assert(isa<tensor::EmptyOp>(op) && "this op cannot be fused");
    return fromReg(zero(type), type);
  }

  Indices inSource(ReshapeOp reshape, ArrayRef<Index> indices) {
    auto groups = expansionOf(reshape);
    assert(groups && "a reshape that merges dimensions reads from memory");
    Sizes sizes = sizesOf(reshape);
    return llvm::map_to_vector<4>(*groups, [&](ArrayRef<int64_t> group) {
      return flatten(indices.slice(group[0], group.size()),
                     ArrayRef(sizes).slice(group[0], group.size()));
    });
  }

  Frame &frameAt(linalg::GenericOp generic, ArrayRef<Index> loops) {
    std::list<Frame> &known = frames[generic];
    for (Frame &frame : known)
      if (llvm::equal(frame.loops, loops))
        return frame;
    return known.emplace_back(Frame{generic, Indices(loops), DenseMap<Value, Element>()});
  }

  Element valueIn(Frame &frame, Value value) {
    if (auto found = frame.values.find(value); found != frame.values.end())
      return found->second;
    if (auto known = value.getType().isIndex() ? getConstantIntValue(value) : std::nullopt)
      return {{}, *known};
    if (value.getParentBlock() != frame.generic.getBody())
      return fromReg(captured(value), value.getType());
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      OpOperand *operand = frame.generic.getMatchingOpOperand(argument);
      Indices indices;
      for (AffineExpr expr : frame.generic.getMatchingIndexingMap(operand).getResults())
        indices.push_back(evaluate(expr, frame.loops));
      Element element = elementOf(operand->get(), indices);
      return frame.values[value] = element;
    }
    Operation *op = value.getDefiningOp();
    for (auto [result, element] : llvm::zip_equal(op->getResults(), resultsOf(frame, op)))
      frame.values[result] = element;
    return frame.values[value];
  }

  Results resultsOf(Frame &frame, Operation *op) {
    if (auto loop = dyn_cast<linalg::IndexOp>(op))
      return {Element{{}, loopIndex(frame.generic, loop.getDim(), frame.loops[loop.getDim()])}};
    if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
      auto indexOf = [&](Value index) { return valueIn(frame, index).index; };
      return {elementOf(extract.getTensor(), llvm::map_to_vector(extract.getIndices(), indexOf))};
    }
    return emitOp(op, llvm::map_to_vector<3>(op->getOperands(),
                                             [&](Value each) { return valueIn(frame, each); }));
  }

  Index evaluate(AffineExpr expr, ArrayRef<Index> loops) {
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      return loops[loop.getPosition()];
    if (auto number = dyn_cast<AffineConstantExpr>(expr))
      return number.getValue();
    auto binary = cast<AffineBinaryOpExpr>(expr);
    Index left = evaluate(binary.getLHS(), loops);
    if (expr.getKind() == AffineExprKind::Add)
      return add(left, evaluate(binary.getRHS(), loops));
    assert(expr.getKind() == AffineExprKind::Mul && "indexing maps are linear");
    return left * cast<AffineConstantExpr>(binary.getRHS()).getValue();
  }

  DenseMap<Value, Element> reductionResults;
  DenseMap<Value, SmallVector<std::pair<Indices, Element>, 0>> elements;
  /// Lists, since a frame must stay where it is while others are added.
  DenseMap<Operation *, std::list<Frame>> frames;
};

} // namespace kina

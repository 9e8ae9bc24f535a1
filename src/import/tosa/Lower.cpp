#include "import/tosa/Lower.h"

#include "import/tosa/Dialect.h"
#include "import/tosa/TosaOp.h"

namespace kina::from_tosa {

LogicalResult TosaOp::refuseTypes() {
  InFlightDiagnostic error = source->emitOpError("is not defined from ");
  llvm::interleaveComma(source->getOperandTypes(), error, [&](Type type) {
    isa<TupleType>(type) ? error << "a shape" : error << getElementTypeOrSelf(type);
  });
  return error << " to " << getElementTypeOrSelf(source->getResult(0));
}

Value TosaOp::operand(unsigned position) const {
  return importer.lookup(source->getOperand(position))[0];
}

FailureOr<Sizes> TosaOp::shape(unsigned position, size_t count) {
  ValueRange sizes = importer.lookup(source->getOperand(position));
  if (sizes.size() != count)
    return fail("needs a shape of " + Twine(count) + " sizes, but has " + Twine(sizes.size()));
  return Sizes(llvm::map_range(sizes, [](Value size) { return foldSize(size); }));
}

FailureOr<Value> TosaOp::scalar(unsigned position) {
  return onlyElement(operand(position), "operand " + Twine(position));
}

FailureOr<Value> TosaOp::onlyElement(Value tensor, const Twine &role) {
  KINA_TRY(table.conform(tensor, Sizes(rankOf(tensor), b.getIndexAttr(1)),
                         role + " must have one element"));
  return b.make<tensor::ExtractOp>(tensor, Values(rankOf(tensor), b.index(0)));
}

ArrayRef<int64_t> TosaOp::integers(StringRef attribute) const {
  return source->getAttrOfType<DenseI64ArrayAttr>(attribute);
}

bool TosaOp::flag(StringRef attribute) const {
  return source->getAttrOfType<BoolAttr>(attribute).getValue();
}

FailureOr<int64_t> TosaOp::axis() {
  int64_t axis = source->getAttrOfType<IntegerAttr>("axis").getInt();
  if (axis < 0 || axis >= rankOf(operand(0)))
    return fail("has the axis " + Twine(axis) + ", which its input lacks");
  return axis;
}

bool TosaOp::ignoresNan() const {
  auto mode = source->getAttrOfType<tosa::NanPropagationModeAttr>("nan_mode");
  return mode && mode.getValue() == tosa::NanPropagationMode::IGNORE;
}

static const Rules &allRules() {
  static const Rules table = [] {
    Rules rules;
    for (auto add :
         {addControlFlowRules, addElementwiseRules, addFourierRules, addMovementRules,
          addReductionRules, addResizeRules, addScalingRules, addShapeRules, addWindowRules})
      add(rules);
    return rules;
  }();
  return table;
}

} // namespace kina::from_tosa

bool kina::isTosaOp(Operation *op) { return isa_and_nonnull<tosa::TosaDialect>(op->getDialect()); }

kina::LogicalResult kina::lowerTosaOp(Importer &importer, Operation *source) {
  from_tosa::TosaOp op(importer, source);
  auto rule = from_tosa::allRules().find(op.name);
  if (rule == from_tosa::allRules().end())
    return op.fail("is not supported");
  auto isUnsigned = [](Type type) { return getElementTypeOrSelf(type).isUnsignedInteger(); };
  if (!rule->second.takesUnsigned && (llvm::any_of(source->getOperandTypes(), isUnsigned) ||
                                      llvm::any_of(source->getResultTypes(), isUnsigned)))
    return op.refuseTypes();
  return rule->second.lower(op);
}

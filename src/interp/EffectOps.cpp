// Assertions, printing, files and callbacks.
#include "core/CallbackOps.h"
#include "core/Expectations.h"
#include "interp/Exchange.h"
#include "interp/Invocation.h"
#include "support/TensorFiles.h"
#include "support/TensorText.h"

namespace kina::interp {

static LogicalResult evaluateAssert(AssertOp op, Invocation &call) {
  if (call.operand(op.getCondition()).scalar.bits)
    return success();
  std::string message;
  for (StringRef rest = op.getMessage(); !rest.empty();) {
    StringRef after = rest;
    size_t position = 0;
    if (after.consume_front("{") && !after.consumeInteger(10, position) &&
        after.consume_front("}") && position < op.getValues().size()) {
      message += std::to_string(call.integer(op.getValues()[position]));
      rest = after;
    } else {
      message += rest.front();
      rest = rest.drop_front();
    }
  }
  return emitError(op.getLoc()) << message;
}

static std::vector<std::string> stringsOf(ArrayAttr strings) {
  auto range = strings.getAsValueRange<StringAttr>();
  return {range.begin(), range.end()};
}

static FailureOr<kina_element_type> elementOf(Invocation &call, Value value,
                                              ArrayRef<bool> isUnsigned, size_t position) {
  bool hasNoSign = position < isUnsigned.size() && isUnsigned[position];
  if (auto element = elementTypeOf(getElementTypeOrSelf(value), hasNoSign))
    return *element;
  return call.error() << "cannot take " << value.getType();
}

static FailureOr<std::vector<Tensor>> operandTensors(Invocation &call, ArrayRef<bool> isUnsigned) {
  std::vector<Tensor> tensors;
  for (auto [i, value] : llvm::enumerate(call.op->getOperands())) {
    FailureOr<kina_element_type> element = elementOf(call, value, isUnsigned, i);
    if (failed(element))
      return failure();
    FailureOr<Tensor> tensor = toTensor(call.op->getLoc(), call.operands[i].array, *element);
    if (failed(tensor))
      return failure();
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}

static LogicalResult evaluatePrint(PrintOp op, Invocation &call) {
  FailureOr<std::vector<Tensor>> values = operandTensors(call, op.getIsUnsigned());
  if (failed(values))
    return failure();
  printLine(stringsOf(op.getTexts()), *values);
  return success();
}

static LogicalResult evaluateSave(SaveOp op, Invocation &call) {
  FailureOr<std::vector<Tensor>> values = operandTensors(call, op.getIsUnsigned());
  if (failed(values))
    return failure();
  if (llvm::Error error = saveTensors(op.getPath().str(), stringsOf(op.getNames()), *values))
    return emitError(op.getLoc()) << llvm::toString(std::move(error));
  return success();
}

static LogicalResult evaluateLoad(LoadOp op, Invocation &call) {
  if (call.decoded.has_value()) {
    call.results = *std::any_cast<Data>(&call.decoded);
    return success();
  }
  SmallVector<TensorSpec> types;
  for (auto [i, result] : llvm::enumerate(op.getResults())) {
    FailureOr<kina_element_type> element = elementOf(call, result, op.getIsUnsigned(), i);
    if (failed(element))
      return failure();
    types.push_back({*element, llvm::to_vector<4>(cast<ShapedType>(result.getType()).getShape())});
  }
  auto tensors =
      loadTensors(op.getPath().str(), stringsOf(op.getNames()), types, expectationsOf(op));
  if (!tensors)
    return emitError(op.getLoc()) << llvm::toString(tensors.takeError());
  for (auto [tensor, type] : llvm::zip_equal(*tensors, op.getResultTypes())) {
    FailureOr<DenseTensor> array = toArray(op.getLoc(), tensor, type);
    if (failed(array))
      return failure();
    call.results.push_back({{}, std::move(*array)});
  }
  if (op.getOnce())
    call.decoded = call.results;
  return success();
}

static LogicalResult evaluateCallback(CallbackOp op, Invocation &) {
  return emitError(op.getLoc()) << "the program reached callback " << op.getNumber()
                                << ", which its caller has not supplied";
}

void addEffectEvaluators(EvaluatorTable &table) {
  addEvaluator<AssertOp, evaluateAssert>(table);
  addEvaluator<CallbackOp, evaluateCallback>(table);
  addEvaluator<PrintOp, evaluatePrint>(table);
  addEvaluator<SaveOp, evaluateSave>(table);
  addEvaluator<LoadOp, evaluateLoad>(table);
}

} // namespace kina::interp

// Checks each Torch op against its rule, and applies that.
#include "export/tosa/Boundary.h"
#include "export/tosa/TorchOp.h"
#include "import/torch/Dialect.h"
#include "import/tosa/Screen.h"

#include "mlir/IR/Verifier.h"

namespace kina::to_tosa {

static const Rules &allRules() {
  static const Rules table = [] {
    Rules rules;
    for (auto add : {addDivisionRules, addElementwiseRules, addFunctionRules, addIndexingRules,
                     addMovementRules, addPoolRules, addProductRules, addReductionRules})
      add(rules);
    return rules;
  }();
  return table;
}

/// The type that `value` has in TOSA, which may say more than Torch's does; or null.
static RankedTensorType convertedType(Value value) {
  Value source = castSource(value);
  return source ? cast<RankedTensorType>(source.getType()) : builtinType(value.getType());
}

static bool hasNoElements(Value value) {
  RankedTensorType type = builtinType(value.getType());
  return type && llvm::is_contained(type.getShape(), 0);
}

static std::string checkTensor(Value value, char letter) {
  RankedTensorType type = convertedType(value);
  if (!type)
    return "it needs value tensors of known rank and dtype, or constants";
  if (auto declared = dyn_cast<torch::TensorType>(value.getType()))
    if (Type dtype = declared.dtype();
        dtype && dtype.isUnsignedInteger() && dtype.getIntOrFloatBitWidth() > 16)
      return "it has no unsigned integers of over 16 bits";
  if (letter == 'f' && !isa<FloatType>(type.getElementType()))
    return "it needs floats";
  if (letter == 'x' && !type.getElementType().isInteger(32) && !type.getElementType().isInteger(64))
    return "it needs indices of 32 or 64 bits";
  return whyNotTosa(type);
}

static std::string checkList(Value list) {
  std::optional<ValueRange> items = torch::listItems(list);
  if (!items || llvm::all_of(*items, hasNoElements) ||
      !llvm::all_of(items->getTypes(), [](Type type) { return bool(builtinType(type)); }))
    return "it needs a list of tensors";
  for (Value item : llvm::make_filter_range(*items, std::not_fn(hasNoElements)))
    if (std::string reason = checkTensor(item, 't'); !reason.empty())
      return reason;
  return "";
}

static bool areDims(const std::optional<Dims> &dims, Value tensor) {
  return dims && areDistinctDims(*dims, convertedType(tensor).getRank());
}

/// Bounded, so that no conversion's arithmetic on them overflows.
static bool areSizes(const std::optional<Dims> &numbers) {
  return numbers && llvm::all_of(*numbers, llvm::isInt<32>);
}

static bool isConstantOfKind(Operation *op, Value value, char letter) {
  std::optional<int64_t> integer = torch::constantInt(value);
  switch (letter) {
  case 'd':
    return integer && areDims(Dims{*integer}, op->getOperand(0));
  case 'D':
    return areDims(torch::constantInts(value), op->getOperand(0));
  case 'i':
    return integer && llvm::isInt<32>(*integer);
  case 'j':
    return integer || torch::isNone(value);
  case 'I':
    return areSizes(torch::constantInts(value));
  case 'b':
    return torch::constantBool(value).has_value();
  case 's':
    return torch::constantString(value).has_value();
  case '1':
    return torch::constantNumber(value) == 1;
  default:
    return torch::constantNumber(value).has_value();
  }
}

/// Why the operand does not fit its letter of the signature; empty if it does.
static std::string checkOperand(Operation *op, unsigned position, char letter) {
  if (position >= op->getNumOperands())
    return "it has too few operands";
  Value value = op->getOperand(position);
  if (letter == 'l')
    return checkList(value);
  if (StringRef("tofx").contains(letter))
    return letter == 'o' && torch::isNone(value) ? "" : checkTensor(value, letter);
  if (isConstantOfKind(op, value, letter))
    return "";
  return "its operand " + std::to_string(position) + " must be a constant that is in range";
}

static LogicalResult checkSignature(TorchOp &op, StringRef signature) {
  for (auto [position, letter] : llvm::enumerate(signature))
    if (std::string reason = checkOperand(op.source, position, letter); !reason.empty())
      return op.refuse(reason);
  if (op.source->getNumResults() == 0)
    return op.refuse("it needs a result");
  if (op.name == "item" || op.name == "Bool.Tensor")
    return success();
  // The sizes of a result follow from the operands, so only its element type matters.
  for (Type type : op.source->getResultTypes()) {
    RankedTensorType tensor = builtinType(type);
    if (!tensor)
      return op.refuse("it needs value tensors of known rank and dtype");
    if (std::string reason = whyNotTosa(tensor.clone(Dims())); !reason.empty())
      return op.refuse(reason);
  }
  return success();
}

static LogicalResult applyRule(const Rule &rule, TorchOp &op) {
  KINA_TRY(checkSignature(op, rule.signature));
  Operation *before = op.source->getPrevNode();
  KINA_TRY(rule.convert(op));
  // Operands that do not fit each other show here, and later conversions may rely on the rest.
  Operation *made = before ? before->getNextNode() : &op.source->getBlock()->front();
  for (; made != op.source; made = made->getNextNode())
    if (!torch::isTorchOp(made) && (failed(screenTosaOp(made)) || failed(verify(made))))
      return failure();
  return success();
}

LogicalResult convertBlock(Block &block) {
  for (Operation &source : llvm::make_early_inc_range(block)) {
    // Only `cat` can use a tensor without elements, and it does so by leaving it out.
    if (!torch::isTorchOp(&source) || llvm::any_of(source.getResults(), hasNoElements))
      continue;
    TorchOp op(&source);
    if (op.name == "prim.If" || op.name == "prim.Loop")
      KINA_TRY(convertControlFlow(op));
    else if (auto rule = allRules().find(op.name); rule != allRules().end())
      KINA_TRY(applyRule(rule->second, op));
    else
      continue;
    source.erase();
  }
  return success();
}

} // namespace kina::to_tosa

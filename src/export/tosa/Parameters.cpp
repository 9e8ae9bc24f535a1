#include "export/tosa/Parameters.h"

#include "core/Entry.h"
#include "core/Expectations.h"
#include "import/common/Constants.h"
#include "import/torch/Dialect.h"
#include "import/tosa/Dialect.h"
#include "import/tosa/TosaBuilder.h"
#include "support/TensorFiles.h"

#include "llvm/ADT/StringSet.h"

namespace kina {

static std::string nameOf(func::FuncOp function, BlockArgument argument) {
  if (auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr))
    return name.str();
  auto named = dyn_cast<NameLoc>(argument.getLoc());
  return named ? named.getName().str() : "";
}

static RankedTensorType builtinTypeOf(Value argument) {
  auto torchType = dyn_cast<torch::TensorType>(argument.getType());
  return torchType ? torchType.builtin() : dyn_cast<RankedTensorType>(argument.getType());
}

static WantedElement wantedFor(RankedTensorType declared) {
  if (!declared)
    return {KINA_F32};
  Type element = declared.getElementType();
  return {elementTypeOf(element, /*isUnsigned=*/false).value_or(KINA_F32),
          element.isSignlessInteger()};
}

/// Null unless `value` fits `declared`.
static DenseElementsAttr toAttribute(const Tensor &value, RankedTensorType declared) {
  if (!declared || storageBits(value.element()) < 8 ||
      failed(verifyCompatibleShape(declared.getShape(), llvm::to_vector(value.sizes()))) ||
      elementTypeOf(declared.getElementType(), /*isUnsigned=*/false) != value.element())
    return nullptr;
  return denseFromBytes(declared.clone(value.sizes()), {value.data(), size_t(value.byteSize())});
}

static LogicalResult embed(func::FuncOp function, BlockArgument argument, StringRef name,
                           const Tensor &value) {
  auto torchType = dyn_cast<torch::TensorType>(argument.getType());
  DenseElementsAttr values = toAttribute(value, builtinTypeOf(argument));
  if (!values)
    return emitError(function.getLoc())
           << "the parameter '" << name << "' is " << spelling(value.type())
           << ", but its argument is " << argument.getType();
  TosaBuilder b(&function.front().front());
  b.setLoc(function.getLoc());
  if (!torchType) {
    argument.replaceAllUsesWith(b.constant(values));
    return success();
  }
  auto literalType = torch::TensorType::get(value.sizes(), torchType.dtype());
  Value literal = torch::createOp(b, b.getLoc(), "vtensor.literal", {}, literalType,
                                  b.getNamedAttr("value", values))
                      ->getResult(0);
  if (literalType != torchType)
    literal =
        torch::createOp(b, b.getLoc(), "tensor_static_info_cast", literal, torchType)->getResult(0);
  argument.replaceAllUsesWith(literal);
  return success();
}

LogicalResult embedParameters(func::FuncOp function, ArrayRef<std::string> paths) {
  auto report = [&](llvm::Error error) {
    return emitError(function.getLoc()) << toString(std::move(error));
  };
  llvm::Expected<std::vector<std::string>> listed = listCheckpoint(paths);
  if (!listed)
    return report(listed.takeError());
  llvm::StringSet<> available(llvm::from_range, *listed);
  std::vector<std::string> names;
  std::vector<Parameter> arguments;
  SmallVector<WantedElement> wanted;
  BitVector embedded(function.getNumArguments());
  for (BlockArgument argument : function.getArguments()) {
    std::string name = nameOf(function, argument);
    arguments.emplace_back().name = name;
    if (name.empty() || !available.contains(name))
      name = std::to_string(argument.getArgNumber());
    if (!available.contains(name))
      continue;
    names.push_back(name);
    wanted.push_back(wantedFor(builtinTypeOf(argument)));
    embedded.set(argument.getArgNumber());
  }
  if (llvm::Error error = checkPositions(*listed, names))
    return report(std::move(error));
  if (llvm::Error error =
          checkExpectations(paths, expectationsOf(function->getParentOp()).c_str(), arguments))
    return report(std::move(error));
  llvm::Expected<std::vector<Tensor>> values = readCheckpoint(paths, names, wanted);
  if (!values)
    return report(values.takeError());
  function.getContext()->loadDialect<tosa::TosaDialect>();
  for (auto [position, name, value] : llvm::zip_equal(embedded.set_bits(), names, *values))
    if (failed(embed(function, function.getArgument(position), name, value)))
      return failure();
  return function.eraseArguments(embedded);
}

} // namespace kina

// The text of Torch's types.
#include "core/ShapeLimits.h"
#include "import/torch/Syntax.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::torch {

static Type parseTensorType(AsmParser &parser, bool isValue) {
  std::optional<SmallVector<int64_t>> shape;
  Type dtype;
  auto parseSize = [&]() -> ParseResult {
    int64_t &size = shape->emplace_back(ShapedType::kDynamic);
    SMLoc start = parser.getCurrentLocation();
    if (succeeded(parser.parseOptionalQuestion()))
      return success();
    if (parser.parseInteger(size))
      return failure();
    return size < 0 ? parser.emitError(start, "a size must not be negative")
                    : ParseResult(success());
  };
  if (succeeded(parser.parseOptionalLess())) {
    if (failed(parser.parseOptionalStar())) {
      shape.emplace();
      if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseSize))
        return {};
    }
    if (parser.parseComma() ||
        (failed(parser.parseOptionalKeyword("unk")) && parser.parseType(dtype)))
      return {};
    if (succeeded(parser.parseOptionalComma())) {
      parser.emitError(parser.getCurrentLocation(), "sparse tensors are not supported");
      return {};
    }
    if (parser.parseGreater())
      return {};
  }
  if (std::string excess = shape ? excessOf(*shape) : ""; !excess.empty()) {
    parser.emitError(parser.getNameLoc(), "this type " + excess);
    return {};
  }
  return TensorType::get(parser.getContext(), shape, dtype, isValue);
}

Type parseType(AsmParser &parser) {
  StringRef kind;
  SMLoc start = parser.getCurrentLocation();
  if (parser.parseKeyword(&kind))
    return {};
  if (kind == "tensor" || kind == "vtensor")
    return parseTensorType(parser, kind == "vtensor");
  bool hasParts = llvm::is_contained({"list", "optional", "tuple", "union", "dict"}, kind);
  if (!hasParts && !llvm::is_contained({"int", "float", "bool", "none", "str", "number", "any",
                                        "Device", "Generator", "qint8", "quint8", "qint32"},
                                       kind)) {
    parser.emitError(start) << "the type '!torch." << kind << "' is not supported";
    return {};
  }
  SmallVector<Type> parts;
  // Older text gives a part its prefix too. A bare `tensor` or `none` is Torch's, not MLIR's.
  auto parsePart = [&]() -> ParseResult {
    if (*parser.getCurrentLocation().getPointer() == '!')
      return parser.parseType(parts.emplace_back());
    return success(parts.emplace_back(parseType(parser)) != nullptr);
  };
  if (hasParts && parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parsePart))
    return {};
  return ObjectType::get(parser.getContext(), kind, parts);
}

static void printTensorType(TensorType type, AsmPrinter &printer) {
  printer << (type.isValue() ? "vtensor" : "tensor");
  if (!type.shape() && !type.dtype())
    return;
  auto spell = [](int64_t size) { return size < 0 ? "?" : std::to_string(size); };
  if (type.shape())
    printer << "<[" << llvm::join(llvm::map_range(*type.shape(), spell), ",") << "],";
  else
    printer << "<*,";
  if (type.dtype())
    printer << type.dtype() << '>';
  else
    printer << "unk>";
}

void printType(Type type, AsmPrinter &printer) {
  if (auto tensor = dyn_cast<TensorType>(type))
    return printTensorType(tensor, printer);
  auto object = dyn_cast<ObjectType>(type);
  if (!object)
    return printer.printType(type);
  printer << object.kind();
  if (object.parts().empty() && object.kind() != "tuple")
    return;
  printer << '<';
  llvm::interleaveComma(object.parts(), printer, [&](Type part) { printType(part, printer); });
  printer << '>';
}

} // namespace kina::torch

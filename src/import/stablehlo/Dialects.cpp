#include "import/stablehlo/Dialects.h"

#include "mlir/IR/DialectImplementation.h"

namespace kina {

StringRef canonicalHloName(StringRef name) {
  static const llvm::StringMap<StringRef> oldNames = {
      {"conditional", "if"},
      {"conv", "convolution"},
      {"cos", "cosine"},
      {"cross-replica-sum", "all_reduce"},
      {"div", "divide"},
      {"dynamic-slice", "dynamic_slice"},
      {"dynamic-update-slice", "dynamic_update_slice"},
      {"erf", "chlo.erf"},
      {"exp", "exponential"},
      {"max", "maximum"},
      {"min", "minimum"},
      {"mul", "multiply"},
      {"neg", "negate"},
      {"pow", "power"},
      {"rem", "remainder"},
      {"sin", "sine"},
      {"sub", "subtract"},
      {"topk", "chlo.top_k"},
  };
  auto [dialect, rest] = name.split('.');
  if (dialect == "chlo" || dialect == "sdy")
    return name;
  auto found = oldNames.find(rest);
  return found == oldNames.end() ? rest : found->second;
}

/// Parses `name = value, ...` up to and including the closing `>`.
static ParseResult parseFields(AsmParser &parser, Attribute &result) {
  NamedAttrList fields;
  while (failed(parser.parseOptionalGreater())) {
    StringRef name;
    Attribute value;
    if (parser.parseKeyword(&name) || parser.parseEqual() || parseHloValue(parser, value))
      return failure();
    fields.set(name, value);
    (void)parser.parseOptionalComma();
  }
  result = fields.getDictionary(parser.getContext());
  return success();
}

ParseResult parseHloValue(AsmParser &parser, Attribute &value) {
  mlir::Builder &b = parser.getBuilder();
  if (succeeded(parser.parseOptionalLess()))
    return parseFields(parser, value);
  if (succeeded(parser.parseOptionalLSquare())) {
    SmallVector<Attribute> elements;
    auto parseElement = [&] { return parseHloValue(parser, elements.emplace_back()); };
    if (failed(parser.parseOptionalRSquare()) &&
        (parser.parseCommaSeparatedList(parseElement) || parser.parseRSquare()))
      return failure();
    value = b.getArrayAttr(elements);
    return success();
  }
  // As an attribute, a number or string would take a following `: type` for its own.
  if (std::string text; succeeded(parser.parseOptionalString(&text))) {
    value = b.getStringAttr(text);
    return success();
  }
  int64_t number = 0;
  if (OptionalParseResult parsed = parser.parseOptionalInteger(number); parsed.has_value()) {
    value = b.getI64IntegerAttr(number);
    return *parsed;
  }
  if (OptionalParseResult parsed = parser.parseOptionalAttribute(value); parsed.has_value())
    return *parsed;
  StringRef word;
  if (parser.parseKeyword(&word))
    return failure();
  value = b.getStringAttr(word);
  return success();
}

/// Parses one operand's `[b, 0, 1, f]`, whose two letters have the given meanings.
static ParseResult parseLayout(AsmParser &parser, StringRef operand,
                               const llvm::StringMap<StringRef> &letters, NamedAttrList &fields) {
  SMLoc start = parser.getCurrentLocation();
  Attribute parsed;
  if (parseHloValue(parser, parsed))
    return failure();
  auto list = dyn_cast<ArrayAttr>(parsed);
  if (!list || list.size() < 2)
    return parser.emitError(start, "expected a layout such as [b, 0, 1, f]");
  mlir::Builder &b = parser.getBuilder();
  SmallVector<int64_t> spatial(list.size() - 2, -1);
  for (auto [position, entry] : llvm::enumerate(list)) {
    auto letter = dyn_cast<StringAttr>(entry);
    auto number = dyn_cast<IntegerAttr>(entry);
    if (letter && letters.contains(letter))
      fields.set((operand + "_" + letters.lookup(letter) + "_dimension").str(),
                 b.getI64IntegerAttr(position));
    else if (number && number.getValue().ult(spatial.size()))
      spatial[number.getValue().getZExtValue()] = position;
    else
      return parser.emitError(start)
             << "unexpected " << entry << " in the " << operand << " layout";
  }
  fields.set((operand + "_spatial_dimensions").str(), b.getDenseI64ArrayAttr(spatial));
  return success();
}

ParseResult parseConvolutionLayout(AsmParser &parser, NamedAttrList &fields) {
  static const llvm::StringMap<StringRef> image = {{"b", "batch"}, {"f", "feature"}};
  static const llvm::StringMap<StringRef> kernel = {{"i", "input_feature"},
                                                    {"o", "output_feature"}};
  return failure(parseLayout(parser, "input", image, fields) || parser.parseKeyword("x") ||
                 parseLayout(parser, "kernel", kernel, fields) || parser.parseArrow() ||
                 parseLayout(parser, "output", image, fields));
}

static Attribute parseHloAttribute(DialectAsmParser &parser) {
  StringRef mnemonic, enumerator;
  if (parser.parseKeyword(&mnemonic))
    return {};
  if (succeeded(parser.parseOptionalKeyword(&enumerator)))
    return parser.getBuilder().getStringAttr(enumerator);
  if (!llvm::is_contained(
          {"channel_handle", "conv", "dot", "dot_algorithm", "gather", "ragged_dot", "scatter"},
          mnemonic))
    return parser.getBuilder().getStringAttr(parser.getFullSymbolSpec()); // Kept as text.
  if (parser.parseLess())
    return {};
  if (mnemonic == "conv" && failed(parser.parseOptionalKeyword("raw"))) {
    NamedAttrList fields;
    if (parseConvolutionLayout(parser, fields) || parser.parseGreater())
      return {};
    return fields.getDictionary(parser.getContext());
  }
  Attribute fields;
  return succeeded(parseFields(parser, fields)) ? fields : Attribute();
}

namespace {

constexpr const char *kNamespaces[] = {"stablehlo", "chlo", "mhlo", "xla_hlo", "sdy"};

/// MLIR tells dialects apart by their class, so each namespace gets an instance of this template.
template <unsigned Index>
class HloDialect : public Dialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(HloDialect)

  explicit HloDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<HloDialect>()) {
    allowUnknownOperations();
  }
  static constexpr StringRef getDialectNamespace() { return kNamespaces[Index]; }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(parseHloOp);
  }
  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return parseHloAttribute(parser);
  }
  /// A token carries no data, so it is `none`.
  Type parseType(DialectAsmParser &parser) const override {
    return succeeded(parser.parseKeyword("token")) ? NoneType::get(getContext()) : Type();
  }
};

} // namespace

void registerHloDialects(DialectRegistry &registry) {
  registry.insert<HloDialect<0>, HloDialect<1>, HloDialect<2>, HloDialect<3>, HloDialect<4>>();
}

bool isHloOp(Operation *op) {
  return !op->isRegistered() &&
         llvm::is_contained(kNamespaces, op->getName().getDialectNamespace());
}

} // namespace kina

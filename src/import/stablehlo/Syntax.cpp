// Most ops print as `%a, %b, keyword = value {attributes} : types`, and need only a row in the
// table of keywords. The few others have a parser each.
#include "import/stablehlo/Dialects.h"

#include "mlir/IR/TypeUtilities.h"

namespace kina {
namespace {

using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;
using Delimiter = OpAsmParser::Delimiter;

struct Keyword {
  StringRef op, keyword, attribute;
};

/// The attribute that each keyword sets, where its name differs. An empty keyword stands for the
/// next bare word.
constexpr Keyword kKeywords[] = {
    {"broadcast", "sizes", "broadcast_sizes"},
    {"broadcast_in_dim", "dims", "broadcast_dimensions"},
    {"compare", "", "comparison_direction"},
    {"compare", "", "compare_type"},
    {"concatenate", "dim", "dimension"},
    {"convolution", "stride", "window_strides"},
    {"convolution", "pad", "padding"},
    {"convolution", "lhs_dilate", "lhs_dilation"},
    {"convolution", "rhs_dilate", "rhs_dilation"},
    {"convolution", "reverse", "window_reversal"},
    {"dot_general", "batching_dims", "batching_dimensions"},
    {"dot_general", "contracting_dims", "contracting_dimensions"},
    {"dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"},
    {"dynamic_iota", "dim", "iota_dimension"},
    {"dynamic_slice", "sizes", "slice_sizes"},
    {"einsum", "config", "einsum_config"},
    {"fft", "type", "fft_type"},
    {"fft", "length", "fft_length"},
    {"get_dimension_size", "dim", "dimension"},
    {"iota", "dim", "iota_dimension"},
    {"pad", "low", "edge_padding_low"},
    {"pad", "high", "edge_padding_high"},
    {"pad", "interior", "interior_padding"},
    {"reverse", "dims", "dimensions"},
    {"rng_bit_generator", "algorithm", "rng_algorithm"},
    {"set_dimension_size", "dim", "dimension"},
    {"transpose", "dims", "permutation"},
    {"unary_einsum", "config", "einsum_config"},
};

class OpParser {
public:
  OpParser(OpAsmParser &parser, OperationState &state)
      : parser(parser), state(state), b(parser.getBuilder()),
        name(canonicalHloName(state.name.getStringRef())), start(parser.getCurrentLocation()) {}

  ParseResult parse() {
    using Method = ParseResult (OpParser::*)();
    static const llvm::StringMap<Method> special = {
        {"chlo.constant", &OpParser::parseConstant},
        {"chlo.scan", &OpParser::parseScan},
        {"composite", &OpParser::parseComposite},
        {"constant", &OpParser::parseConstant},
        {"convolution", &OpParser::parseConvolution},
        {"custom_call", &OpParser::parseCustomCall},
        {"get_tuple_element", &OpParser::parseTupleElement},
        {"reduce", &OpParser::parseReduce},
        {"sdy.manual_computation", &OpParser::parseManualComputation},
        {"sdy.mesh", &OpParser::parseMesh},
        {"sdy.reshard", &OpParser::parseSharding},
        {"sdy.sharding_constraint", &OpParser::parseSharding},
        {"slice", &OpParser::parseSlice},
        {"while", &OpParser::parseWhile},
    };
    Method method = special.lookup(name);
    return method ? (this->*method)() : parseCommonForm();
  }

private:
  StringRef attributeFor(StringRef keyword) const {
    for (const Keyword &row : kKeywords)
      if (row.op == name && row.keyword == keyword && !state.attributes.get(row.attribute))
        return row.attribute;
    return keyword;
  }

  /// Parses what follows a word: `= value`, `= left x right`, or nothing.
  ParseResult parseAfterKeyword(StringRef keyword) {
    if (failed(parser.parseOptionalEqual())) {
      StringRef attribute = attributeFor("");
      state.attributes.set(attribute.empty() ? keyword : attribute, b.getStringAttr(keyword));
      return success();
    }
    StringRef attribute = attributeFor(keyword);
    Attribute value, right;
    if (parseHloValue(parser, value))
      return failure();
    if (failed(parser.parseOptionalKeyword("x"))) {
      state.attributes.set(attribute, value);
      return success();
    }
    if (parseHloValue(parser, right))
      return failure();
    state.attributes.set(("lhs_" + attribute).str(), value);
    state.attributes.set(("rhs_" + attribute).str(), right);
    return success();
  }

  /// Operands and keywords, in any order.
  ParseResult parseItems() {
    do {
      OpAsmParser::UnresolvedOperand operand;
      StringRef keyword;
      if (OptionalParseResult parsed = parser.parseOptionalOperand(operand); parsed.has_value()) {
        if (failed(*parsed))
          return failure();
        operands.push_back(operand);
      } else if (!isAtLocation() && succeeded(parser.parseOptionalKeyword(&keyword))) {
        if (parseAfterKeyword(keyword))
          return failure();
      }
    } while (succeeded(parser.parseOptionalComma()));
    return success();
  }

  bool isAtLocation() { return strncmp(parser.getCurrentLocation().getPointer(), "loc(", 4) == 0; }

  ParseResult parseCommonForm() {
    bool isBracketed = succeeded(parser.parseOptionalLParen());
    return failure(parseItems() || (isBracketed && parser.parseRParen()) || parseTail());
  }

  /// Expands the short forms of a signature, in which `types` has no arrow.
  void inferSignature(SmallVector<Type> &types) {
    if (name == "return" || name == "sdy.return")
      return;
    if (name == "optimization_barrier") {
      state.addTypes(types);
      return;
    }
    Type result = types.back();
    state.addTypes(result);
    auto complex = dyn_cast<ComplexType>(getElementTypeOrSelf(result));
    if (name == "tuple" && isa<TupleType>(result))
      types.assign(cast<TupleType>(result).getTypes());
    else if (name == "complex" && complex && isa<TensorType>(result))
      types.assign(2, cast<TensorType>(result).clone(complex.getElementType()));
    else
      types.resize(operands.size(), result);
  }

  /// `{attributes} : types`, with or without an arrow.
  ParseResult parseTail() {
    if (parser.parseOptionalAttrDict(state.attributes))
      return failure();
    if (operands.empty() && state.types.empty() &&
        (name.ends_with("return") || name == "optimization_barrier"))
      return success();
    SmallVector<Type> types;
    if (parser.parseColonTypeList(types))
      return failure();
    if (auto function = dyn_cast<FunctionType>(types[0]); function && types.size() == 1) {
      types.assign(function.getInputs());
      state.addTypes(function.getResults());
    } else if (parser.parseOptionalArrowTypeList(state.types)) {
      return failure();
    } else if (state.types.empty()) {
      inferSignature(types);
    }
    return parser.resolveOperands(operands, types, start, state.operands);
  }

  ParseResult parseConstant() {
    if (succeeded(parser.parseOptionalLParen()))
      return failure(parser.parseRParen() || parseTail());
    ElementsAttr value;
    if (parser.parseOptionalAttrDict(state.attributes) || parser.parseAttribute(value))
      return failure();
    state.attributes.set("value", value);
    state.addTypes(value.getType());
    return success();
  }

  ParseResult parseComposite() {
    StringAttr composite;
    return failure(parser.parseAttribute(composite, "name", state.attributes) ||
                   parser.parseOperandList(operands) || parseTail());
  }

  ParseResult parseCustomCall() {
    StringAttr target;
    return failure(parser.parseSymbolName(target, "call_target_name", state.attributes) ||
                   parser.parseOperandList(operands, Delimiter::Paren) || parseTail());
  }

  ParseResult parseTupleElement() {
    IntegerAttr index;
    return failure(parser.parseOperand(operands.emplace_back()) || parser.parseLSquare() ||
                   parser.parseAttribute(index, "index", state.attributes) ||
                   parser.parseRSquare() || parseTail());
  }

  /// `%x [start:limit, start:limit:stride]`
  ParseResult parseSlice() {
    SmallVector<int64_t> starts, limits, strides;
    auto parseRange = [&] {
      strides.push_back(1);
      return failure(
          parser.parseInteger(starts.emplace_back()) || parser.parseColon() ||
          parser.parseInteger(limits.emplace_back()) ||
          (succeeded(parser.parseOptionalColon()) && parser.parseInteger(strides.back())));
    };
    if (parser.parseOperand(operands.emplace_back()) ||
        parser.parseCommaSeparatedList(Delimiter::Square, parseRange))
      return failure();
    state.addAttribute("start_indices", b.getDenseI64ArrayAttr(starts));
    state.addAttribute("limit_indices", b.getDenseI64ArrayAttr(limits));
    state.addAttribute("strides", b.getDenseI64ArrayAttr(strides));
    return parseTail();
  }

  ParseResult parseConvolution() {
    return failure(parser.parseOperandList(operands, Delimiter::Paren) ||
                   parser.parseKeyword("dim_numbers") || parser.parseEqual() ||
                   parseConvolutionLayout(parser, state.attributes) || parser.parseComma() ||
                   parser.parseKeyword("window") || parser.parseEqual() || parser.parseLBrace() ||
                   parseItems() || parser.parseRBrace() || parseTail());
  }

  /// The body that `applies NAME` stands for.
  ParseResult buildReducer(StringRef applied) {
    if (state.operands.size() != 2)
      return parser.emitError(start, "'applies' needs exactly one input");
    if (StringRef dialect = applied.split('.').first;
        dialect != state.name.getDialectNamespace() && dialect != "chlo")
      return parser.emitError(start) << "'applies' needs an op of its own dialect, not " << applied;
    Type type = state.operands[1].getType();
    Block &block = state.addRegion()->emplaceBlock();
    block.addArguments({type, type}, {state.location, state.location});
    OpBuilder body(b.getContext());
    body.setInsertionPointToEnd(&block);
    Operation *combined =
        body.create(state.location, b.getStringAttr(applied), block.getArguments(), type);
    std::string terminator = (state.name.getDialectNamespace() + ".return").str();
    body.create(state.location, b.getStringAttr(terminator), combined->getResults());
    return success();
  }

  /// `reducer(%left0: T, %right0: T) (%left1: U, %right1: U) {...}`
  ParseResult parseReducer() {
    SmallVector<OpAsmParser::Argument> lefts, rights;
    if (parser.parseKeyword("reducer"))
      return failure();
    while (succeeded(parser.parseOptionalLParen()))
      if (parser.parseArgument(lefts.emplace_back(), /*allowType=*/true) || parser.parseComma() ||
          parser.parseArgument(rights.emplace_back(), /*allowType=*/true) || parser.parseRParen())
        return failure();
    lefts.append(rights);
    return parser.parseRegion(*state.addRegion(), lefts);
  }

  ParseResult parseReduce() {
    Operands inits;
    auto parsePair = [&] {
      return failure(parser.parseLParen() || parser.parseOperand(operands.emplace_back()) ||
                     parser.parseKeyword("init") || parser.parseColon() ||
                     parser.parseOperand(inits.emplace_back()) || parser.parseRParen());
    };
    StringRef applied;
    if (parser.parseCommaSeparatedList(parsePair) ||
        (succeeded(parser.parseOptionalKeyword("applies")) && parser.parseKeyword(&applied)) ||
        parser.parseKeyword("across") || parser.parseKeyword("dimensions") ||
        parseAfterKeyword("dimensions"))
      return failure();
    operands.append(inits);
    if (parseTail())
      return failure();
    return applied.empty() ? parseReducer() : buildReducer(applied);
  }

  ParseResult parseWhile() {
    SmallVector<OpAsmParser::Argument> carried;
    if (parser.parseAssignmentList(carried, operands) ||
        (!operands.empty() && parser.parseColonTypeList(state.types)) ||
        parser.resolveOperands(operands, state.types, start, state.operands))
      return failure();
    for (auto [argument, type] : llvm::zip_equal(carried, state.types))
      argument.type = type;
    return failure(parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
                   parser.parseKeyword("cond") || parser.parseRegion(*state.addRegion(), carried) ||
                   parser.parseKeyword("do") || parser.parseRegion(*state.addRegion(), carried));
  }

  /// `(%input) inits(%init) dimension=0 attributes {...} {...} : types`
  ParseResult parseScan() {
    if (parser.parseOperandList(operands, Delimiter::Paren))
      return failure();
    state.addAttribute("input_count", b.getI64IntegerAttr(operands.size()));
    return failure(parser.parseKeyword("inits") ||
                   parser.parseOperandList(operands, Delimiter::Paren) || parseItems() ||
                   parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
                   parser.parseRegion(*state.addRegion()) || parseTail());
  }

  /// Takes one of Shardy's attributes, up to its closing bracket, as the text of `attribute`.
  ParseResult parseBracketed(StringRef attribute) {
    const char *begin = parser.getCurrentLocation().getPointer(), *end = begin;
    int depth = 0;
    do {
      std::string word;
      StringAttr symbol;
      APInt number;
      end = parser.getCurrentLocation().getPointer() + 1;
      if (!parser.parseOptionalLess() || !parser.parseOptionalLSquare() ||
          !parser.parseOptionalLBrace())
        ++depth;
      else if (depth > 0 && (!parser.parseOptionalGreater() || !parser.parseOptionalRSquare() ||
                             !parser.parseOptionalRBrace()))
        --depth;
      else if (depth == 0 ||
               (parser.parseOptionalKeywordOrString(&word) &&
                parser.parseOptionalSymbolName(symbol) && parser.parseOptionalLParen() &&
                parser.parseOptionalRParen() && parser.parseOptionalComma() &&
                parser.parseOptionalEqual() && parser.parseOptionalColon() &&
                parser.parseOptionalQuestion() && !parser.parseOptionalInteger(number).has_value()))
        return parser.emitError(parser.getCurrentLocation(), "expected a bracketed ") << attribute;
    } while (depth > 0);
    state.addAttribute(attribute, b.getStringAttr(StringRef(begin, end - begin)));
    return success();
  }

  ParseResult parseSharding() {
    return failure(parser.parseOperand(operands.emplace_back()) || parseBracketed("sharding") ||
                   parseTail());
  }

  ParseResult parseMesh() {
    StringAttr mesh;
    return failure(parser.parseSymbolName(mesh, "sym_name", state.attributes) ||
                   parser.parseEqual() || parseBracketed("mesh") ||
                   parser.parseOptionalAttrDict(state.attributes));
  }

  /// `(%x) in_shardings=[...] out_shardings=[...] manual_axes={...} (%part: T) {...} : types`
  ParseResult parseManualComputation() {
    if (parser.parseOperandList(operands, Delimiter::Paren))
      return failure();
    for (StringRef keyword : {"in_shardings", "out_shardings", "manual_axes"})
      if (parser.parseKeyword(keyword) || parser.parseEqual() || parseBracketed(keyword))
        return failure();
    SmallVector<OpAsmParser::Argument> parts;
    return failure(parser.parseArgumentList(parts, Delimiter::Paren, /*allowType=*/true) ||
                   parser.parseRegion(*state.addRegion(), parts) || parseTail());
  }

  OpAsmParser &parser;
  OperationState &state;
  mlir::Builder &b;
  StringRef name;
  SMLoc start;
  Operands operands;
};

} // namespace

ParseResult parseHloOp(OpAsmParser &parser, OperationState &state) {
  return OpParser(parser, state).parse();
}

} // namespace kina

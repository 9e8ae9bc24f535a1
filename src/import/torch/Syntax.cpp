// Each op's syntax is a list of words, which the parser and the printer both follow:
//
//   %            one operand               %*         any number of operands
//   %T           one of the fixed type T   =T         a result of the fixed type T
//   @name        an attribute              {}         the other attributes
//   types        the operands' types       :types     the same after a colon, if there are any
//   results      the results' types        signature  `types -> results`; either may be missing
//   function     `(types) -> results`      region     a region
//   copied       a result type, which is the operand's but for its value semantics
//
// Any other word stands for itself.

#include "import/torch/Syntax.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::torch {

static StringRef syntaxOf(StringRef name) {
  static const llvm::StringMap<StringRef> special = {
      {"torch.bind_symbolic_shape", "% , [ %*int ] , @shape_expressions {} : types"},
      {"torch.constant.bool", "@value {} =bool"},
      {"torch.constant.device", "@value {} =Device"},
      {"torch.constant.float", "@value {} =float"},
      {"torch.constant.int", "@value {} =int"},
      {"torch.constant.none", "{} =none"},
      {"torch.constant.number", "@value {} =number"},
      {"torch.constant.str", "@value {} =str"},
      {"torch.copy.to_tensor", "% {} : copied"},
      {"torch.copy.to_vtensor", "% {} : copied"},
      {"torch.derefine", "% {} : types to results"},
      {"torch.operator", "@name ( %* ) {} : function"},
      {"torch.overwrite.tensor.contents", "% overwrites % {} : types"},
      {"torch.prim.If", "%bool -> ( results ) region else region {}"},
      {"torch.prim.If.yield", "{} %* :types"},
      {"torch.prim.ListConstruct", "%* {} : function"},
      {"torch.prim.Loop", "% , % , init ( %* ) region {} : function"},
      {"torch.prim.Loop.condition", "%bool , iter ( %* :types ) {}"},
      {"torch.prim.Print", "( %* ) {} : types"},
      {"torch.prim.TupleConstruct", "%* {} :types -> results"},
      {"torch.runtime.assert", "%bool , @message {}"},
      {"torch.symbolic_int", "@symbol_name {} : results"},
      {"torch.tensor.literal", "( @value ) {} : results"},
      {"torch.tensor_static_info_cast", "% {} : types to results"},
      {"torch.vtensor.literal", "( @value ) {} : results"},
      {"torch_c.from_f64", "%f64 {} =float"},
      {"torch_c.from_i1", "%i1 {} =bool"},
      {"torch_c.from_i64", "%i64 {} =int"},
      {"torch_c.to_f64", "%float {} =f64"},
      {"torch_c.to_i1", "%bool {} =i1"},
      {"torch_c.to_i64", "%int {} =i64"},
  };
  auto found = special.find(name);
  return found == special.end() ? "%* {} : signature" : found->second;
}

static Type fixedType(MLIRContext *context, StringRef name) {
  if (name == "i1" || name == "i64")
    return IntegerType::get(context, name == "i1" ? 1 : 64);
  return name == "f64" ? Type(Float64Type::get(context)) : ObjectType::get(context, name);
}

namespace {

class OpParser {
public:
  OpParser(OpAsmParser &parser, OperationState &state) : parser(parser), state(state) {}

  ParseResult parse() {
    SMLoc start = parser.getCurrentLocation();
    for (StringRef word : llvm::split(syntaxOf(state.name.getStringRef()), ' '))
      if (parseWord(word))
        return failure();
    if (listed.size() != size_t(llvm::count(types, Type())))
      return parser.emitError(start) << "'" << state.name << "' needs a type for each operand";
    Type *next = listed.begin();
    for (Type &type : types)
      type = type ? type : *next++;
    return parser.resolveOperands(operands, types, start, state.operands);
  }

private:
  ParseResult parseWord(StringRef word) {
    MLIRContext *context = parser.getContext();
    if (word.consume_front("%")) {
      if (word.consume_front("*") ? parser.parseOperandList(operands)
                                  : parser.parseOperand(operands.emplace_back()))
        return failure();
      types.resize(operands.size(), word.empty() ? Type() : fixedType(context, word));
      return success();
    }
    if (word.consume_front("=")) {
      state.addTypes(fixedType(context, word));
      return success();
    }
    if (word.consume_front("@"))
      return parseAttribute(word);
    if (word == "{}")
      return parser.parseOptionalAttrDict(state.attributes);
    if (word == "region")
      return parser.parseRegion(*state.addRegion());
    if (word == "types" || word == "results")
      return word == "types" ? parseTypes(listed) : parseTypes(state.types);
    if (word == ":types")
      return parser.parseOptionalColonTypeList(listed);
    if (word == "signature")
      return parseSignature();
    if (word == "function")
      return parseFunction();
    return word == "copied" ? parseCopied() : parseLiteral(word);
  }

  ParseResult parseLiteral(StringRef word) {
    using Method = ParseResult (AsmParser::*)();
    static const llvm::StringMap<Method> punctuation = {
        {"(", &AsmParser::parseLParen},  {")", &AsmParser::parseRParen},
        {"[", &AsmParser::parseLSquare}, {"]", &AsmParser::parseRSquare},
        {",", &AsmParser::parseComma},   {":", &AsmParser::parseColon},
        {"->", &AsmParser::parseArrow}};
    Method method = punctuation.lookup(word);
    return method ? (parser.*method)() : parser.parseKeyword(word);
  }

  ParseResult parseAttribute(StringRef name) {
    Attribute value;
    // As an attribute, a string would take a following `: type` for its own.
    if (std::string text; succeeded(parser.parseOptionalString(&text)))
      value = parser.getBuilder().getStringAttr(text);
    else if (double number = 0; state.name.getStringRef() != "torch.constant.float"
                                    ? parser.parseAttribute(value)
                                    : parser.parseFloat(number))
      return failure();
    else if (!value)
      value = parser.getBuilder().getF64FloatAttr(number);
    state.addAttribute(name, value);
    return success();
  }

  ParseResult parseTypes(SmallVectorImpl<Type> &list) {
    Type first;
    OptionalParseResult parsed = parser.parseOptionalType(first);
    if (!parsed.has_value() || *parsed)
      return failure(parsed.has_value());
    list.push_back(first);
    return failure(succeeded(parser.parseOptionalComma()) && parser.parseTypeList(list));
  }

  ParseResult parseSignature() {
    if (!operands.empty() && parser.parseTypeList(listed))
      return failure();
    if (failed(parser.parseOptionalArrow()) && !operands.empty())
      return success();
    return parser.parseTypeList(state.types);
  }

  ParseResult parseFunction() {
    FunctionType type;
    if (parser.parseType(type))
      return failure();
    listed.assign(type.getInputs());
    state.addTypes(type.getResults());
    return success();
  }

  ParseResult parseCopied() {
    TensorType type;
    if (parser.parseType(type))
      return failure();
    listed.push_back(type.asValue(!type.isValue()));
    state.addTypes(type);
    return success();
  }

  OpAsmParser &parser;
  OperationState &state;
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  /// For each operand, its fixed type or null; and the types that the text lists for the latter.
  SmallVector<Type> types, listed;
};

} // namespace

ParseResult parseOp(OpAsmParser &parser, OperationState &state) {
  return OpParser(parser, state).parse();
}

bool fitsItsSyntax(Operation *op) {
  unsigned operands = 0, regions = 0;
  bool takesMore = false, hasResults = op->getNumResults() == 0;
  for (StringRef word : llvm::split(syntaxOf(op->getName().getStringRef()), ' ')) {
    takesMore |= word.starts_with("%*");
    operands += word.starts_with("%") && !word.starts_with("%*");
    regions += word == "region";
    hasResults |= word.starts_with("=") ||
                  llvm::is_contained({"results", "signature", "function", "copied"}, word);
    if (word.consume_front("@") && !op->hasAttr(word))
      return false;
  }
  return hasResults && regions == op->getNumRegions() &&
         (takesMore ? op->getNumOperands() >= operands : op->getNumOperands() == operands);
}

static void printAttribute(Attribute value, OpAsmPrinter &printer) {
  if (auto number = dyn_cast<FloatAttr>(value))
    printer.printFloat(number.getValue());
  else if (isa<IntegerAttr>(value))
    printer.printAttributeWithoutType(value);
  else
    printer << value;
}

void printOp(Operation *op, OpAsmPrinter &printer) {
  SmallVector<StringRef> words =
      llvm::to_vector(llvm::split(syntaxOf(op->getName().getStringRef()), ' '));
  SmallVector<StringRef> named;
  for (StringRef word : words)
    if (word.consume_front("@"))
      named.push_back(word);
  OperandRange rest = op->getOperands();
  SmallVector<Type> listed;
  Region *region = op->getRegions().begin();
  StringRef previous;
  for (StringRef word : words) {
    StringRef before = std::exchange(previous, word);
    if (word == "{}")
      printer.printOptionalAttrDict(op->getAttrs(), named);
    if (word == "{}" || word.starts_with("=") || (word == ":types" && listed.empty()) ||
        (word.starts_with("%*") && rest.empty()))
      continue;
    if (!llvm::is_contained({")", "]", ","}, word) && before != "(" && before != "[" &&
        (word != "(" || before == "->"))
      printer << ' ';
    if (word.consume_front("%")) {
      OperandRange own = word.consume_front("*") ? rest : rest.take_front();
      rest = rest.drop_front(own.size());
      printer << own;
      if (word.empty())
        llvm::append_range(listed, own.getTypes());
    } else if (word.consume_front("@")) {
      printAttribute(op->getAttr(word), printer);
    } else if (word == "region") {
      printer.printRegion(*region++);
    } else if (word == "types" || word == ":types") {
      printer << (word == "types" ? "" : ": ") << listed;
    } else if (word == "results" || word == "copied") {
      printer << op->getResultTypes();
    } else if (word == "signature") {
      printer << listed << (listed.empty() || !op->getNumResults() ? "" : " -> ")
              << op->getResultTypes();
    } else if (word == "function") {
      printer.printFunctionalType(op);
    } else {
      printer << word;
    }
  }
}

} // namespace kina::torch

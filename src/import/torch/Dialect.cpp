#include "import/torch/Dialect.h"

#include "import/torch/Syntax.h"
#include "import/torch/TypeStorage.h"

#include "mlir/IR/DialectImplementation.h"

namespace kina::torch {
namespace {

bool isMutable(Type type) {
  auto tensor = dyn_cast<TensorType>(type);
  return tensor && !tensor.isValue();
}

/// An op with no results is there for its effect, and so is any whose name ends in `_`.
bool hasEffect(Operation *op) {
  StringRef name = nameOf(op);
  return op->getNumResults() == 0 || op->getNumRegions() != 0 || name.ends_with("_") ||
         name.contains("_.") || name == "aten.append.t";
}

/// Lets MLIR's CSE merge the ops that compute only on values.
struct Effects : MemoryEffectOpInterface::FallbackModel<Effects> {
  void getEffects(Operation *op, SmallVectorImpl<MemoryEffects::EffectInstance> &effects) const {
    StringRef name = nameOf(op);
    if (hasEffect(op) || name.contains("rand") || name.contains("dropout") ||
        name.contains("bernoulli") || llvm::any_of(op->getOperandTypes(), isMutable) ||
        llvm::any_of(op->getResultTypes(), isMutable))
      effects.append({MemoryEffects::Read::get(), MemoryEffects::Write::get()});
  }
};

/// Names constants after their values, as torch-mlir does.
struct Names : OpAsmOpInterface::FallbackModel<Names> {
  void getAsmResultNames(Operation *op, OpAsmSetValueNameFn setName) const {
    StringRef name = nameOf(op);
    if ((name == "aten.max.dim" || name == "aten.min.dim") && op->getNumResults() == 2) {
      setName(op->getResult(0), "values");
      setName(op->getResult(1), "indices");
    }
    if (!name.consume_front("constant.") || op->getNumResults() != 1)
      return;
    Value result = op->getResult(0);
    if (std::optional<bool> flag = constantBool(result))
      setName(result, *flag ? "true" : "false");
    else if (std::optional<int64_t> number = constantInt(result))
      setName(result, "int" + std::to_string(*number));
    else
      setName(result, name);
  }
  void getAsmBlockArgumentNames(Operation *, Region &, OpAsmSetValueNameFn) const {}
  void getAsmBlockNames(Operation *, OpAsmSetBlockNameFn) const {}
  static StringRef getDefaultDialect() { return ""; }
};

class OpenDialect : public Dialect {
public:
  OpenDialect(StringRef name, MLIRContext *context, TypeID id) : Dialect(name, context, id) {
    allowUnknownOperations();
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(parseOp);
  }
  llvm::unique_function<void(Operation *, OpAsmPrinter &)>
  getOperationPrinter(Operation *op) const override {
    return fitsItsSyntax(op) ? printOp : decltype(getOperationPrinter(op))();
  }
  void *getRegisteredInterfaceForOp(TypeID interface, OperationName) override {
    if (interface == MemoryEffectOpInterface::getInterfaceID())
      return &effects;
    return interface == OpAsmOpInterface::getInterfaceID() ? &names : nullptr;
  }

private:
  Effects effects;
  Names names;
};

class TorchDialect : public OpenDialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchDialect)

  explicit TorchDialect(MLIRContext *context)
      : OpenDialect(getDialectNamespace(), context, TypeID::get<TorchDialect>()) {
    addTypes<TensorType, ObjectType>();
  }
  static constexpr StringRef getDialectNamespace() { return "torch"; }

  Type parseType(DialectAsmParser &parser) const override { return torch::parseType(parser); }
  void printType(Type type, DialectAsmPrinter &printer) const override {
    torch::printType(type, printer);
  }
};

class ConversionDialect : public OpenDialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ConversionDialect)

  explicit ConversionDialect(MLIRContext *context)
      : OpenDialect(getDialectNamespace(), context, TypeID::get<ConversionDialect>()) {
    context->loadDialect<TorchDialect>();
  }
  static constexpr StringRef getDialectNamespace() { return "torch_c"; }
};

template <typename AttrT>
AttrT valueOf(Value value, StringRef name) {
  Operation *op = definedBy(value, name);
  return op ? op->getAttrOfType<AttrT>("value") : AttrT();
}

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<TorchDialect, ConversionDialect>();
}

bool isTorchOp(Operation *op) {
  StringRef name = op->getName().getStringRef();
  return name.starts_with("torch.") || name.starts_with("torch_c.");
}

StringRef nameOf(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == "torch.operator")
    if (auto spelled = op->getAttrOfType<StringAttr>("name"))
      name = spelled;
  name.consume_front("torch.");
  return name;
}

bool isAggregate(Operation *op) {
  return op && (nameOf(op) == "prim.ListConstruct" || nameOf(op) == "prim.TupleConstruct");
}

Operation *definedBy(Value value, StringRef name) {
  Operation *op = value.getDefiningOp();
  return op && nameOf(op) == name ? op : nullptr;
}

Operation *createOp(OpBuilder &b, Location location, StringRef name, ValueRange operands,
                    TypeRange results, ArrayRef<NamedAttribute> attributes, unsigned regionCount) {
  std::string whole = name.starts_with("torch_c.") ? name.str() : ("torch." + name).str();
  OperationState state(location, whole, operands, results, attributes);
  for (unsigned i = 0; i < regionCount; ++i)
    state.addRegion();
  return b.create(state);
}

bool isNone(Value value) { return definedBy(value, "constant.none"); }

std::optional<int64_t> constantInt(Value value) {
  auto number = valueOf<IntegerAttr>(value, "constant.int");
  return number ? number.getValue().trySExtValue() : std::nullopt;
}

std::optional<bool> constantBool(Value value) {
  auto flag = valueOf<BoolAttr>(value, "constant.bool");
  return flag ? std::optional(flag.getValue()) : std::nullopt;
}

std::optional<double> constantNumber(Value value) {
  if (auto number = valueOf<FloatAttr>(value, "constant.float"))
    return number.getValueAsDouble();
  if (std::optional<bool> flag = constantBool(value))
    return *flag;
  return constantInt(value);
}

std::optional<StringRef> constantString(Value value) {
  auto text = valueOf<StringAttr>(value, "constant.str");
  return text ? std::optional(text.getValue()) : std::nullopt;
}

ElementsAttr constantTensor(Value value) { return valueOf<ElementsAttr>(value, "vtensor.literal"); }

std::optional<ValueRange> listItems(Value value) {
  Operation *op = definedBy(value, "prim.ListConstruct");
  return op ? std::optional<ValueRange>(op->getOperands()) : std::nullopt;
}

std::optional<SmallVector<int64_t>> constantInts(Value list) {
  std::optional<ValueRange> items = listItems(list);
  if (!items || !llvm::all_of(*items, [](Value item) { return constantInt(item).has_value(); }))
    return std::nullopt;
  return llvm::map_to_vector(*items, [](Value item) { return *constantInt(item); });
}

void eraseDeadOps(Operation *root) {
  for (Region &region : root->getRegions()) {
    for (Block &block : region) {
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
        if (isTorchOp(&op) && op.use_empty() && !hasEffect(&op))
          op.erase();
        else
          eraseDeadOps(&op);
      }
    }
  }
}

} // namespace kina::torch

#include "import/stablehlo/JaxGradients.h"

#include "core/GradientRule.h"
#include "import/stablehlo/HloOp.h"

namespace kina {

std::string findLostGradientRules(ModuleOp source) {
  for (auto function : source.getOps<func::FuncOp>())
    if (auto reason = function->getAttrOfType<StringAttr>("kina.lost_gradients"))
      return reason.str();
  if (source->hasAttr("kina.keeps_gradient_rules"))
    return "";
  auto hasJaxAttribute = [](DictionaryAttr attributes) {
    return llvm::any_of(attributes, [](NamedAttribute attribute) {
      return attribute.getName().strref().starts_with("jax.");
    });
  };
  SmallVector<DictionaryAttr> all{source->getAttrDictionary()};
  for (auto function : source.getOps<func::FuncOp>())
    function.getAllResultAttrs(all);
  return llvm::any_of(all, hasJaxAttribute)
             ? "text that JAX wrote, which has lost any stop_gradient and custom rules; export it "
               "with kina.jax.export"
             : "";
}

void refuseLostGradients(ModuleOp core, StringRef reason) {
  for (auto function : core.getOps<func::FuncOp>()) {
    Operation *exit = &function.front().back();
    Builder b(function.getLoc(), exit);
    SmallVector<Value> results(exit->getOperands());
    refuseGradient(b, function.getArguments(), results,
                   "cannot differentiate " + reason +
                       ", or pass --grad-as-written for the derivative of the text as it is");
    exit->setOperands(results);
  }
}

namespace hlo {

static void copySizes(HloOp &op, ValueRange from, ValueRange to) {
  for (auto [source, copy] : llvm::zip_equal(from, to))
    op.table.record(copy, op.table.sizes(source));
}

static FailureOr<Region *> findFunction(HloOp &op, StringRef attribute) {
  // `jax.export` turns the symbols among a composite's own attributes into strings.
  Attribute name = op.attribute(attribute);
  auto text = dyn_cast_or_null<StringAttr>(name);
  return op.importer.findBody(text ? FlatSymbolRefAttr::get(text) : name);
}

static FailureOr<Values> decomposeWithoutGradient(HloOp &op, StringRef function = "decomposition") {
  KINA_REQUIRE(!op.importer.isInScalarBody, "cannot change a gradient in a reducer or comparator");
  FailureOr<Region *> body = findFunction(op, function);
  KINA_TRY(body);
  Values stopped = op.operands;
  for (Value &operand : llvm::make_filter_range(stopped, hasInexactElements))
    operand = StopGradientOp::create(op.b, operand.getType(), operand);
  copySizes(op, op.operands, stopped);
  return op.importer.inlineRegion(**body, stopped);
}

static LogicalResult lowerStopGradient(HloOp &op) {
  return op.yieldAll(decomposeWithoutGradient(op));
}

/// Under a derivative, JAX takes a function's results from its rule. The attribute `value` names
/// that part of the rule, where it is other code than the function's.
static FailureOr<Values> decomposeAsJaxWould(HloOp &op) {
  if (!op.attribute("value") || op.importer.isInScalarBody)
    return decomposeWithoutGradient(op);
  return buildIf(op.importer, isUnderDerivative(op.b, op.operands), op.resultTypes,
                 [&](bool isThen) {
                   return decomposeWithoutGradient(op, isThen ? "value" : "decomposition");
                 });
}

/// The function that `rule` names takes the operands, then a cotangent for each float or complex
/// result. It gives a gradient for each float or complex operand.
static LogicalResult lowerCustomGradient(HloOp &op) {
  FailureOr<Values> plain = decomposeAsJaxWould(op);
  KINA_TRY(plain);
  FailureOr<Region *> rule = findFunction(op, "rule");
  KINA_TRY(rule);
  auto lowerRule = [&](ValueRange inputs, ValueRange cotangents) -> FailureOr<Values> {
    SizeTable::Scope scope(op.table);
    Values arguments = op.operands;
    for (auto [argument, input] :
         llvm::zip_equal(llvm::make_filter_range(arguments, hasInexactElements), inputs))
      argument = input;
    copySizes(op, op.operands, arguments);
    copySizes(op, llvm::filter_to_vector(*plain, hasInexactElements), cotangents);
    llvm::append_range(arguments, cotangents);
    FailureOr<Values> gradients = op.importer.inlineRegion(**rule, arguments);
    KINA_TRY(gradients);
    KINA_TRY(op.importer.castTo(inputs.getTypes(), *gradients, "gradient"));
    return gradients;
  };
  Values results = *plain;
  KINA_TRY(attachGradient(op.b, llvm::filter_to_vector(op.operands, hasInexactElements), results,
                          lowerRule));
  copySizes(op, *plain, results);
  return op.yield(results);
}

static LogicalResult lowerNoGradient(HloOp &op) {
  FailureOr<Values> plain = decomposeWithoutGradient(op);
  KINA_TRY(plain);
  Values results = *plain;
  refuseGradient(op.b, op.operands, results, op.word("reason"));
  copySizes(op, *plain, results);
  return op.yield(results);
}

void addGradientRules(Rules &rules) {
  Rule::Arity any = atLeast(0);
  rules.insert({
      {"kina.custom_gradient", {any, any, lowerCustomGradient}},
      {"kina.no_gradient", {any, any, lowerNoGradient}},
      {"kina.stop_gradient", {any, any, lowerStopGradient}},
  });
}

} // namespace hlo
} // namespace kina

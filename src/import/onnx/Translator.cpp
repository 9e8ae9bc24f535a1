#include "import/onnx/Translator.h"

#include "import/common/Constants.h"
#include "import/onnx/Rules.h"
#include "support/Limits.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kina::onnx {

/// Once functions are inlined, and the bodies of loops have been tried. Each takes about ten ops.
constexpr size_t kMostNodes = limits::kMostOps / 10;

Translator::Translator(const Model &model, func::FuncOp entry)
    : g(entry, /*remembersSizes=*/true),
      elements(g, [this](Value value) { return fixWeight(value); }), broadcaster(g), model(model),
      reader(model), opsets(&model.opsets) {
  g.b.setInsertionPointToEnd(&entry.front());
}

Translator::Region::Region(Translator &t, Block *block)
    : t(t), guard(t.g.b), scope(t.g.sizeTable()), found(t.elements.found),
      coveringCount(t.broadcaster.coverings.size()), linkedCount(t.broadcaster.linked.size()),
      seed(t.seed) {
  t.g.b.setInsertionPointToEnd(block);
}

Translator::Region::~Region() {
  t.elements.found = std::move(found);
  t.broadcaster.coverings.resize(coveringCount);
  t.broadcaster.linked.resize(linkedCount);
  t.seed = seed;
}

void Translator::enter(StringRef op, StringRef name) {
  constexpr size_t kLongestName = 200;
  std::string place = llvm::sys::path::filename(model.path).str();
  if (!name.empty())
    place += "(" + name.take_front(kLongestName).str() + ")";
  std::ranges::replace_if(place, [](char c) { return uint8_t(c) < ' '; }, '?');
  // Nodes may share a name, so the op is part of what tells them apart.
  Location location =
      NameLoc::get(g.b.getStringAttr(op), FileLineColLoc::get(g.b.getContext(), place, 0, 0));
  Operation *&subject = subjects[location];
  if (!subject) {
    subject = Operation::create(OperationState(location, ("onnx." + op).str()));
    unused.push_back(subject);
  }
  g.setSource(subject);
}

void Translator::discard(Operation *op) {
  op->dropAllReferences();
  op->moveBefore(&unused, unused.end());
}

Type Translator::dtypeOf(kina_element_type element) {
  Type type = parseType(spelling(element), g.b.getContext());
  bool isSigned = type.isSignlessInteger() && !type.isInteger(1);
  return isSigned ? g.b.getIntegerType(type.getIntOrFloatBitWidth(), /*isSigned=*/true) : type;
}

Type Translator::dtypeOfCode(int64_t code) {
  std::optional<kina_element_type> element = elementOfCode(code);
  g.require(element.has_value(), "uses the type " + nameOfCode(code) + ", which is not supported");
  return dtypeOf(element.value_or(KINA_F32));
}

DenseElementsAttr Translator::readElements(const TensorProto &tensor) {
  hasReadOtherFiles |= tensor.isExternal;
  llvm::Expected<kina::Tensor> value = reader.read(tensor);
  if (!value) {
    g.fail("cannot be read: " + toString(value.takeError()));
    return {};
  }
  return denseFromBytes(RankedTensorType::get(value->sizes(), dtypeOf(value->element())),
                        {value->data(), size_t(value->byteSize())});
}

DenseElementsAttr Translator::fixWeight(Value value) {
  const TensorProto *weight = weights.lookup(value);
  if (!weight || staticCount({&g, value}) > kLongestList)
    return nullptr;
  DenseElementsAttr original = readElements(*weight);
  if (checkedWeights.insert({value, g.b.getInsertionBlock()}).second) {
    Tensor changes = unequal(Tensor{&g, value}, literal(original)).to(g.int64).sum({});
    g.check(equal(changes, 0), "takes a shape from the weight '" + weightName(*weight) +
                                   "', which must keep its value in the model");
  }
  return original;
}

Tensor Translator::withKnownRange(const Tensor &x) {
  const TensorProto *weight = weights.lookup(x.value);
  if (!weight || !x.dtype().isInteger(8))
    return x;
  hasReadOtherFiles |= weight->isExternal;
  std::optional<kina::Tensor> bytes = llvm::expectedToOptional(reader.read(*weight));
  // What ONNX Runtime's quantiser keeps to, under `reduce_range`.
  int low = x.dtype().isSignedInteger() ? -64 : 0, high = low ? 64 : 127;
  auto isInside = [&](char byte) { return uint8_t(byte - low) <= high - low; };
  if (!bytes || !std::all_of(bytes->data(), bytes->data() + bytes->byteSize(), isInside))
    return x;
  Tensor bounded = smaller(larger(x, low), high);
  g.check(equal(unequal(x, bounded).to(g.int64).sum({}), 0),
          llvm::formatv("needs the weight '{0}' to stay from {1} to {2}, as it is in the model",
                        weightName(*weight), low, high)
              .str());
  return bounded;
}

Tensor Translator::literal(DenseElementsAttr elements) {
  if (g.hasFailed)
    return {&g};
  Type type = torch::TensorType::get(elements.getType().getShape(), elements.getElementType());
  return {&g, g.constant("vtensor.literal", elements, type)};
}

Tensor Translator::literal(const TensorProto &tensor) {
  return unpacked(tensor, literal(readElements(tensor)));
}

Tensor unpackFields(const Tensor &bytes, int64_t bits) {
  if (bits == 8)
    return bytes.trailing(1);
  Tensor shifts = (bytes.graph->range(8 / bits) * bits).to(bytes.dtype());
  return binary("aten.bitwise_right_shift.Tensor", bytes.trailing(1), shifts) & ((1 << bits) - 1);
}

Tensor Translator::unpacked(const TensorProto &tensor, const Tensor &stored) {
  if (g.hasFailed || storageBits(*elementOfCode(tensor.type)) != 4)
    return stored;
  Tensor fields = unpackFields(stored, 4);
  if (tensor.shape.empty() || tensor.shape.back() % 2 != 0)
    fields = fields.flatten().slice(0, 0, ShapedType::getNumElements(tensor.shape));
  return fields.view(intsOf(tensor.shape)).to(dtypeOfCode(tensor.type));
}

void Translator::defineWeight(const TensorProto &tensor, const Tensor &stored) {
  weights[stored.value] = &tensor;
  define(tensor.name, unpacked(tensor, stored));
}

Datum Translator::lookUp(StringRef name) {
  if (name.empty())
    return {};
  for (const llvm::StringMap<Datum> &scope : llvm::reverse(scopes))
    if (auto found = scope.find(name); found != scope.end())
      return found->second;
  return g.fail("uses '" + name + "', which no earlier node gives");
}

Data Translator::run(const GraphProto &graph, ArrayRef<Datum> inputs) {
  bool isMain = &graph == &model.graph;
  Operation *outer = g.source;
  g.require(scopes.size() <= kDeepestGraphs, "is inside too many graphs and calls");
  g.require(!graph.hasSparseInitializers, "has sparse initialisers, which are not supported");
  g.require(inputs.size() <= graph.inputs.size(), "gives its graph too many inputs");
  scopes.emplace_back();
  for (auto [i, input] : llvm::enumerate(graph.inputs))
    if (!isMain)
      define(input.name, i < inputs.size() ? inputs[i] : Datum());
  for (const TensorProto &tensor : graph.initializers)
    if (!g.hasFailed && !(isMain && DataReader::isWeight(tensor)))
      define(tensor.name, literal(tensor));
  for (const NodeProto &node : graph.nodes)
    if (!g.hasFailed)
      translate(node);
  g.setSource(outer);
  Data outputs;
  for (const ValueProto &output : graph.outputs)
    outputs.push_back(g.hasFailed ? Tensor{&g} : lookUp(output.name));
  scopes.pop_back();
  return outputs;
}

Tensor Translator::settle(const Tensor &tensor) {
  Tensor result{&g, tensor.value};
  if (!staticCount(result)) {
    Dims shape = llvm::map_to_vector(result.sizes(), [&](const Int &size) {
      std::optional<int64_t> known = g.simplified(size).known();
      return known >= 0 ? *known : ShapedType::kDynamic;
    });
    result.value = g.cast(result.value, torch::TensorType::get(shape, result.dtype()));
  }
  if (staticCount(result) != 1 || quantized.contains(result.value))
    return result;
  Tensor element = elements.at(result, 0);
  return knownNumber(element) || result.dtype() == g.int64 ? element.view(result.sizes()) : result;
}

Data Translator::call(const FunctionProto &function, Node &node) {
  std::vector<AttributeProto> attributes = node.takeAttributes();
  llvm::append_range(attributes, function.defaults);
  Data inputs = node.data();
  llvm::SaveAndRestore withAttributes(given, attributes);
  llvm::SaveAndRestore withOpsets(opsets, &function.opsets);
  return run(function.body, inputs);
}

void Translator::translate(const NodeProto &proto) {
  const FunctionProto *callee = model.calleeOf(proto);
  enter(callee ? "call" : proto.op, proto.name);
  if (!g.require(++nodeCount <= kMostNodes, "makes the model too large, once calls are inlined"))
    return;
  std::vector<AttributeProto> attributes;
  for (const AttributeProto &attribute : proto.attributes) {
    auto passed =
        llvm::find_if(given, [&](auto &each) { return each.name == attribute.reference; });
    if (attribute.reference.empty() || passed != given.end())
      attributes.emplace_back(attribute.reference.empty() ? attribute : *passed).name =
          attribute.name;
  }
  auto opset = opsets->find(proto.domain);
  Node node(*this, proto, std::move(attributes), opset == opsets->end() ? 0 : opset->second);
  if (g.hasFailed)
    return;
  Data results = callee ? call(*callee, node) : (*rules().find(proto))(node).data;
  node.requireAllRead();
  for (auto [i, name] : llvm::enumerate(proto.outputs)) {
    if (g.hasFailed || name.empty() ||
        !g.require(i < results.size() && results[i], "cannot give its output " + Twine(i)))
      continue;
    define(name, results[i].sequence ? results[i] : settle(results[i].tensor));
  }
}

} // namespace kina::onnx

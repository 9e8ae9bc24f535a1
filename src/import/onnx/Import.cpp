#include "import/onnx/Import.h"

#include "core/Entry.h"
#include "core/Expectations.h"
#include "import/common/Entries.h"
#include "import/onnx/Rules.h"
#include "import/torch/Lower.h"
#include "kina/expectations.h"
#include "support/Limits.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace kina::onnx {

using llvm::createStringError;

static llvm::Error cannotRead(llvm::MemoryBufferRef source, llvm::Error cause) {
  std::string text = toString(std::move(cause));
  std::ranges::replace_if(text, [](char c) { return c != '\n' && !llvm::isPrint(c); }, '?');
  return createStringError("cannot read '" + source.getBufferIdentifier() + "': " + text);
}

static llvm::Expected<Model> readModel(llvm::MemoryBufferRef source) {
  llvm::Expected<Model> model = decode(source.getBuffer());
  if (!model)
    return cannotRead(source, model.takeError());
  model->path = source.getBufferIdentifier();
  return model;
}

/// A later opset may give an op another meaning.
constexpr int64_t kNewestOpset = 29;

/// Names every op that is not supported, so that one attempt shows how far off a model is.
static llvm::Error checkOps(const Model &model) {
  constexpr size_t kMostKinds = 100, kLongestName = 100;
  int64_t newest = 0;
  llvm::MapVector<std::string, std::vector<StringRef>, llvm::StringMap<unsigned>> missing;
  forEachNode(model, [&](const NodeProto &node, const Opsets &opsets) {
    auto opset = opsets.find(node.domain);
    if (node.domain.empty() && opset != opsets.end())
      newest = std::max(newest, opset->second);
    if (model.calleeOf(node) || (rules().find(node) && opset != opsets.end()))
      return;
    std::string kind = llvm::formatv(
        "{0} (domain {1}, {2})", node.op.take_front(kLongestName),
        node.domain.empty() ? "ai.onnx" : node.domain.take_front(kLongestName),
        opset == opsets.end() ? "no opset" : "opset " + std::to_string(opset->second));
    missing[kind].push_back(node.name.take_front(kLongestName));
  });
  if (newest > kNewestOpset)
    return createStringError("it has opset " + Twine(newest) + ", and Kina reads up to " +
                             Twine(kNewestOpset) + "; export it with an older one");
  if (missing.empty())
    return llvm::Error::success();
  std::string message = "it has ops that are not supported:";
  for (const auto &[kind, nodes] : missing.getArrayRef().take_front(kMostKinds))
    message += "\n  " + kind + ", in node '" + nodes[0].str() + "'" +
               (nodes.size() > 1 ? " and " + std::to_string(nodes.size() - 1) + " more" : "");
  return createStringError(message);
}

/// Old models list their initialisers among their inputs.
static std::vector<ValueProto> inputsOf(const GraphProto &graph) {
  llvm::StringSet<> initialized;
  for (const TensorProto &tensor : graph.initializers)
    initialized.insert(tensor.name);
  std::vector<ValueProto> inputs = graph.inputs;
  llvm::erase_if(inputs, [&](const ValueProto &input) { return initialized.contains(input.name); });
  return inputs;
}

/// Gives each input the sizes that `dimensions` fixes, and checks its type.
static llvm::Error settleInputs(MutableArrayRef<ValueProto> inputs,
                                const std::map<std::string, int64_t> &dimensions) {
  llvm::SetVector<StringRef> names;
  for (ValueProto &input : inputs) {
    if (!elementOfCode(input.type))
      return createStringError("the input '" + input.name + "' has the type " +
                               nameOfCode(input.type) + ", which is not supported");
    if (!input.shape)
      return createStringError("the input '" + input.name + "' does not declare its rank");
    Dims shape;
    for (auto &[size, name] : *input.shape) {
      if (!name.empty())
        names.insert(name);
      if (auto fixed = dimensions.find(name.str()); fixed != dimensions.end())
        size = fixed->second;
      shape.push_back(size);
    }
    if (shape.size() > limits::kHighestRank || limits::hasTooManyElements(shape))
      return createStringError("the input '" + input.name + "' is too large");
  }
  for (const auto &[name, size] : dimensions)
    if (!names.contains(name))
      return createStringError("--dim names '" + name + "', but its inputs' dimensions are " +
                               (names.empty() ? "not named" : llvm::join(names, ", ")));
  return llvm::Error::success();
}

namespace {

/// Builds `main` of Torch's primitives.
class EntryBuilder {
public:
  EntryBuilder(const Model &model, func::FuncOp entry)
      : model(model), entry(entry), t(model, entry), g(t.g) {}

  LogicalResult build(ArrayRef<ValueProto> inputs) {
    t.enter("input", "");
    for (const ValueProto &input : inputs) {
      auto shape = llvm::map_to_vector(*input.shape, [](const ValueProto::Dimension &each) {
        return each.size < 0 ? ShapedType::kDynamic : each.size;
      });
      t.define(input.name, addArgument(input.name, shape, *elementOfCode(input.type), false));
    }
    for (const TensorProto &tensor : model.graph.initializers) {
      if (!DataReader::isWeight(tensor))
        continue;
      TensorSpec type = cantFail(storedTypeOf(tensor));
      t.defineWeight(tensor, addArgument(weightName(tensor), type.sizes, type.element, true));
    }
    if (drawsRandomNumbers(model))
      t.seed = addArgument(kSeedName, {}, KINA_I64, true);
    equateNamedSizes(inputs);
    finish(t.run(model.graph));
    return failure(g.hasFailed);
  }

  Translator &translator() { return t; }

private:
  DictionaryAttr attributesOf(StringRef name, bool isConstant) {
    NamedAttrList attributes;
    attributes.set(kNameAttr, g.b.getStringAttr(name));
    if (isConstant)
      attributes.set(kConstantAttr, g.b.getUnitAttr());
    return attributes.getDictionary(entry.getContext());
  }

  Tensor addArgument(StringRef name, ArrayRef<int64_t> shape, kina_element_type element,
                     bool isConstant) {
    argumentAttributes.push_back(attributesOf(name, isConstant));
    Type type = torch::TensorType::get(shape, t.dtypeOf(element));
    return {&g, entry.front().addArgument(type, entry.getLoc())};
  }

  void equateNamedSizes(ArrayRef<ValueProto> inputs) {
    llvm::StringMap<std::pair<Int, StringRef>> first;
    for (auto [input, argument] : llvm::zip(inputs, entry.front().getArguments())) {
      for (auto [dim, each] : llvm::enumerate(*input.shape)) {
        if (each.size >= 0 || !llvm::any_of(each.name, llvm::isAlpha))
          continue;
        Int size = Tensor{&g, argument}.size(dim);
        auto [known, owner] = first.try_emplace(each.name, size, input.name).first->second;
        g.checkEqual(known, size,
                     "'" + owner + "' and '" + input.name + "' must agree in " + each.name);
        g.assumeEqual(known, size);
      }
    }
  }

  /// Each call leaves a new seed for the next, as the result at `position`.
  void keepSeedAsState(unsigned position) {
    NamedAttrList attributes(argumentAttributes.back());
    attributes.set(kStateAttr, g.b.getUnitAttr());
    attributes.set(kDonatedAttr, g.b.getI64IntegerAttr(position));
    argumentAttributes.back() = attributes.getDictionary(entry.getContext());
  }

  void finish(ArrayRef<Datum> outputs) {
    t.enter("output", "");
    Values results;
    SmallVector<DictionaryAttr> attributes;
    for (auto [output, declared] : llvm::zip(outputs, model.graph.outputs)) {
      g.require(output.tensor.value != nullptr, "'" + declared.name + "' is not a tensor");
      results.push_back(output.tensor.value);
      attributes.push_back(attributesOf(declared.name, false));
    }
    if (t.seed.value) {
      keepSeedAsState(results.size());
      results.push_back(threefry(t.seed, t.drawCount++).value);
      attributes.push_back(attributesOf(kSeedName, false));
    }
    if (g.hasFailed)
      return;
    func::ReturnOp::create(g.b, entry.getLoc(), results);
    entry.setType(
        g.b.getFunctionType(entry.front().getArgumentTypes(), ValueRange(results).getTypes()));
    entry.setAllArgAttrs(argumentAttributes);
    entry.setAllResultAttrs(attributes);
  }

  const Model &model;
  func::FuncOp entry;
  Translator t;
  Graph &g;
  SmallVector<DictionaryAttr> argumentAttributes;
};

} // namespace

llvm::Expected<Imported> importModel(llvm::MemoryBufferRef source,
                                     const std::map<std::string, int64_t> &dimensions,
                                     MLIRContext &context) {
  llvm::Expected<Model> model = readModel(source);
  if (!model)
    return model.takeError();
  std::vector<ValueProto> inputs = inputsOf(model->graph);
  if (llvm::Error error = checkOps(*model))
    return cannotRead(source, std::move(error));
  if (llvm::Error error = settleInputs(inputs, dimensions))
    return cannotRead(source, std::move(error));

  context.getOrLoadDialect("torch");
  Location location = FileLineColLoc::get(&context, model->path, 0, 0);
  Imported imported{ModuleOp::create(location)};
  // With a misspelt name among the parameters, the model's own weight would stay.
  addExpectations(*imported.module, Twine(rt::expects::kWhole) + "\n");
  auto entry = func::FuncOp::create(location, "main", FunctionType::get(&context, {}, {}));
  imported.module->push_back(entry);
  entry.addEntryBlock();
  EntryBuilder builder(*model, entry);
  if (failed(builder.build(inputs)))
    return Imported();
  torch::eraseDeadOps(entry);
  torch::giveBuiltinTypes(entry);
  // Errors and checks speak of the node, and not of the primitive.
  auto lower = [&](Importer &importer, Operation *op) {
    importer.sizes.subject = builder.translator().subjectAt(op->getLoc());
    return torch::lowerTorchOp(importer, op);
  };
  if (failed(importEntries(*imported.module, lower)))
    return Imported();
  imported.readsOtherFiles = builder.translator().hasReadOtherFiles;
  return imported;
}

llvm::Expected<Weights> readWeights(llvm::MemoryBufferRef source) {
  llvm::Expected<Model> model = readModel(source);
  if (!model)
    return model.takeError();
  Weights weights;
  DataReader reader(*model);
  for (const TensorProto &tensor :
       llvm::make_filter_range(model->graph.initializers, DataReader::isWeight)) {
    if (llvm::Error error = reader.read(tensor).moveInto(weights.values.emplace_back()))
      return cannotRead(source, std::move(error));
    weights.names.push_back(weightName(tensor));
  }
  if (drawsRandomNumbers(*model)) {
    weights.names.emplace_back(kSeedName);
    weights.values.emplace_back(TensorSpec{KINA_I64, {}});
  }
  return weights;
}

void listOps(raw_ostream &out) {
  auto names = llvm::to_vector(rules().byName.keys());
  llvm::sort(names);
  for (StringRef name : names)
    out << name << "\n";
}

} // namespace kina::onnx

// If, Loop and Scan.
#include "import/onnx/ops/Loops.h"

namespace kina::onnx {

static Tensors tensorsOf(Graph &g, ArrayRef<Datum> data) {
  return llvm::map_to_vector<4>(data, [&](const Datum &datum) {
    return datum.tensor.value ? datum.tensor : g.fail("passes on only tensors");
  });
}

/// A result keeps each size on which the two sides are known to agree.
static Data branch(Node &n) {
  Graph &g = n.g;
  const GraphProto *sides[] = {&n.graph("then_branch"), &n.graph("else_branch")};
  Tensor condition = n.scalar(0).to(g.boolean);
  if (std::optional<double> known = knownNumber(condition); known || g.hasFailed)
    return n.t.run(*sides[known == 0]);
  Value flag = g.item(condition);
  // The types of its results are known only afterwards.
  Operation *draft = g.create("prim.If", flag, {}, {}, /*regionCount=*/2);
  Tensors results[2];
  for (auto [region, side, own] : llvm::zip_equal(draft->getRegions(), sides, results)) {
    Translator::Region scope(n.t, &region.emplaceBlock());
    own = tensorsOf(g, n.t.run(*side));
  }
  SmallVector<Type> types;
  g.require(results[0].size() == results[1].size(), "needs as many outputs from both branches");
  for (auto [first, second] : llvm::zip(results[0], results[1])) {
    g.require(first.dtype() == second.dtype() && first.rank() == second.rank(),
              "needs outputs of the same type and rank from both branches");
    Dims shape;
    for (auto [size, other] : llvm::zip(first.shape(), second.shape()))
      shape.push_back(size == other ? size : ShapedType::kDynamic);
    types.push_back(torch::TensorType::get(shape, first.dtype()));
  }
  if (g.hasFailed)
    return {};
  Operation *op = g.create("prim.If", flag, types, {}, /*regionCount=*/2);
  for (auto [region, drafted, own] :
       llvm::zip_equal(op->getRegions(), draft->getRegions(), results)) {
    region.takeBody(drafted);
    Translator::Region scope(n.t, &region.front());
    Values yielded;
    for (auto [result, type] : llvm::zip_equal(own, types))
      yielded.push_back(g.cast(result.value, type));
    g.create("prim.If.yield", yielded, {});
  }
  draft->erase();
  return llvm::map_to_vector<2>(op->getResults(),
                                [&](Value result) { return Datum(Tensor{&g, result}); });
}

/// The last `outputs` after `count` carries are collected.
static Turn turnOf(Graph &g, const Tensor &goesOn, ArrayRef<Tensor> outputs, size_t count) {
  count = g.require(outputs.size() >= count, "needs its body to give each value that it carries")
              ? count
              : 0;
  return {goesOn, Tensors(outputs.take_front(count)), Tensors(outputs.drop_front(count))};
}

/// The body's condition counts even if the node has no first one. The standard's text ignores it
/// then, but ONNX Runtime does not, and onnxscript writes `break` in a `for` loop that way.
static Tensors loop(Node &n) {
  Graph &g = n.g;
  const GraphProto &body = n.graph("body");
  Tensor yes = Operand(true).to(g, g.boolean);
  Tensors inits = n.rest(2, 0);
  if (!g.require(!body.outputs.empty(), "needs a body that gives a condition"))
    return {};
  return buildLoop(n, n.has(size_t{0}) ? n.integerAt(0) : INT64_MAX,
                   n.has(1) ? n.scalar(1).to(g.boolean) : yes, inits,
                   [&](const Int &number, const Tensors &carried) {
                     Data inputs = {Operand(number).to(g, g.int64), yes};
                     llvm::append_range(inputs, carried);
                     inputs[0].tensor.isNumber = false;
                     Tensors outputs = tensorsOf(g, n.t.run(body, inputs));
                     Tensor goesOn = n.t.elements.at(outputs[0].view({}), 0).to(g.boolean);
                     return turnOf(g, goesOn, ArrayRef(outputs).drop_front(), inits.size());
                   });
}

static Tensors scan(Node &n) {
  Graph &g = n.g;
  const GraphProto &body = n.graph("body");
  size_t scannedCount = n.count("num_scan_inputs");
  Tensors inputs = n.opset < 9 ? Tensors() : n.rest();
  if (!g.require(scannedCount <= inputs.size(),
                 "needs opset 9 or later, and the inputs that it scans"))
    return {};
  auto entry = [&](StringRef list, size_t i) {
    Dims all = n.integers(list);
    return i < all.size() ? all[i] : 0;
  };
  Tensors inits(ArrayRef(inputs).drop_back(scannedCount)), scanned;
  for (auto [i, x] : llvm::enumerate(ArrayRef(inputs).take_back(scannedCount))) {
    Tensor steps = x.moveDim(entry("scan_input_axes", i), 0);
    scanned.push_back(entry("scan_input_directions", i) ? steps.flip({0}) : steps);
    g.checkEqual(steps.size(0), scanned[0].size(0), "needs inputs of one length");
  }
  Tensor yes = Operand(true).to(g, g.boolean);
  Tensors results =
      buildLoop(n, scanned[0].size(0), yes, inits, [&](const Int &number, const Tensors &carried) {
        Data own(carried.begin(), carried.end());
        for (const Tensor &steps : scanned)
          own.push_back(steps.select(0, number));
        return turnOf(g, yes, tensorsOf(g, n.t.run(body, own)), inits.size());
      });
  n.ignore("scan_output_directions scan_output_axes");
  for (auto [i, stack] : llvm::enumerate(MutableArrayRef(results).drop_front(inits.size())))
    stack = (entry("scan_output_directions", i) ? stack.flip({0}) : stack)
                .moveDim(0, entry("scan_output_axes", i));
  return results;
}

void addControlFlowRules(Rules &r) {
  r.add("If", branch);
  r.add("Loop", loop);
  r.add("Scan", scan);
}

} // namespace kina::onnx

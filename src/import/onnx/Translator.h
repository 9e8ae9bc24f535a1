// Walks a model's graphs, and emits each node's primitives.
#pragma once

#include "import/onnx/Broadcaster.h"
#include "import/onnx/Data.h"

namespace kina::onnx {

class Node;

/// What a name stands for: a tensor, a sequence whose length is known, or nothing.
struct Datum {
  Datum(const Tensor &tensor = {}) : tensor(tensor) {}
  static Datum sequenceOf(ArrayRef<Tensor> items) {
    Datum datum;
    datum.sequence.emplace(items);
    return datum;
  }
  explicit operator bool() const { return tensor.value || sequence; }

  Tensor tensor;
  std::optional<Tensors> sequence;
};
using Data = SmallVector<Datum, 2>;

/// A tensor of floats that is `(integers - zero) * scale`. Those two broadcast to the integers.
struct Quantized {
  Tensor integers, scale;
  std::optional<Tensor> zero;
};

class Translator {
public:
  Translator(const Model &model, func::FuncOp entry);

  Graph g;
  Elements elements;
  Broadcaster broadcaster;
  /// The results of DequantizeLinear, for the products that can use their integers instead.
  DenseMap<Value, Quantized> quantized;
  /// The key of random numbers, if there are any, and how often it has been used.
  Tensor seed;
  int64_t drawCount = 0;
  bool hasReadOtherFiles = false;

  /// While it lives, ops go to the end of `block`, and what is learnt lasts no longer.
  class Region {
  public:
    Region(Translator &t, Block *block);
    Region(const Region &) = delete;
    ~Region();

  private:
    Translator &t;
    OpBuilder::InsertionGuard guard;
    SizeTable::Scope scope;
    Elements::Found found;
    size_t coveringCount, linkedCount;
    Tensor seed;
  };

  /// Makes errors and checks speak of this node.
  void enter(StringRef op, StringRef name);
  /// The op that stands for the node with this location in messages.
  Operation *subjectAt(Location location) const { return subjects.lookup(location); }
  /// Takes an op out of the program. Its values stay, since tables refer to them.
  void discard(Operation *op);

  void define(StringRef name, const Datum &datum) { scopes.back()[name] = datum; }
  void defineWeight(const TensorProto &tensor, const Tensor &stored);
  /// `x`. If it is a weight whose bytes were quantised to 7 bits, the result is known to keep to
  /// those, which lets older processors multiply it faster. A call checks that it does.
  Tensor withKnownRange(const Tensor &x);
  Datum lookUp(StringRef name);
  /// The outputs of the main graph, or of another on `inputs`.
  Data run(const GraphProto &graph, ArrayRef<Datum> inputs = {});

  /// Integers have their signs.
  Type dtypeOf(kina_element_type element);
  /// From ONNX's number for it.
  Type dtypeOfCode(int64_t code);
  Tensor literal(const TensorProto &tensor);
  Tensor literal(DenseElementsAttr elements);

private:
  void translate(const NodeProto &proto);
  Data call(const FunctionProto &function, Node &node);
  /// Says in the type what is known of the sizes, and works out a lone integer or constant.
  Tensor settle(const Tensor &tensor);
  DenseElementsAttr readElements(const TensorProto &tensor);
  /// The value in the file of a short weight, and else null. A call checks that it has no other.
  DenseElementsAttr fixWeight(Value value);
  /// From the form that `storedTypeOf` describes.
  Tensor unpacked(const TensorProto &tensor, const Tensor &stored);

  const Model &model;
  DataReader reader;
  std::vector<llvm::StringMap<Datum>> scopes{1};
  DenseMap<Value, const TensorProto *> weights;
  DenseSet<std::pair<Value, Block *>> checkedWeights;
  const Opsets *opsets;
  /// Inside a function: its caller's attributes, then its defaults.
  std::vector<AttributeProto> given;
  size_t nodeCount = 0;
  DenseMap<Location, Operation *> subjects;
  Block unused;
};

/// Splits each byte into fields of `bits` bits, the lowest first, along a new last dimension.
Tensor unpackFields(const Tensor &bytes, int64_t bits);

} // namespace kina::onnx

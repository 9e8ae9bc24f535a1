// Computes elements of tensors: a stored one is loaded, and a fused one is computed on the spot.
#pragma once

#include "codegen/cpu/Memory.h"

namespace kina::cpu {

/// Emits straight-line code at one vector width, and computes nothing twice.
class ElementEmitter {
public:
  /// The members of `stage` are computed rather than loaded.
  ElementEmitter(Scope &scope, int64_t width, const Stage *stage = nullptr)
      : scope(scope), b(scope.b), width(width), stage(stage) {}

  Reg element(Value tensor, ArrayRef<Index> indices) { return regOf(elementOf(tensor, indices)); }

  /// Values of a generic's body at `loops`. `accumulators` stand for its results' elements.
  SmallVector<Reg> bodyValues(linalg::GenericOp generic, ValueRange values, ArrayRef<Index> loops,
                              ArrayRef<Reg> accumulators = {});

  /// Computes what the stage stores at `point`, given the results of its reduction there.
  SmallVector<Reg> storedValues(ArrayRef<Index> point, ArrayRef<Reg> reduced = {});
  void store(ArrayRef<Index> point, ArrayRef<Reg> values);

private:
  /// An element of type `index` stays a linear form, and has no `reg`.
  struct Element {
    Reg reg = nullptr;
    Index index;
  };

  /// A generic's body at one point.
  struct Frame {
    linalg::GenericOp generic;
    Indices loops;
    DenseMap<Value, Element> values;
  };

  Reg regOf(const Element &element) {
    return element.reg ? element.reg : element.index.value(b, width);
  }
  static Element fromReg(Reg reg, Type type);
  bool isStored(Value tensor) const;
  Element elementOf(Value tensor, ArrayRef<Index> indices);
  Element compute(Value tensor, ArrayRef<Index> indices);
  Element throughReshape(ReshapeOp reshape, ArrayRef<Index> indices);
  Frame &frameAt(linalg::GenericOp generic, ArrayRef<Index> loops);
  Element valueIn(Frame &frame, Value value);
  void emitOp(Frame &frame, Operation *op);
  std::optional<Index> linearForm(Operation *op, ArrayRef<Element> operands);
  Index evaluate(AffineExpr expr, ArrayRef<Index> loops);

  Scope &scope;
  CodeBuilder &b;
  int64_t width;
  const Stage *stage;
  DenseMap<Value, Element> reductionResults;
  DenseMap<Value, SmallVector<std::pair<Indices, Element>, 0>> elements;
  DenseMap<Operation *, SmallVector<std::unique_ptr<Frame>, 1>> frames;
};

/// The indices that `access` picks from a point of the domain.
Indices indicesAt(const Access &access, ArrayRef<Index> point);

} // namespace kina::cpu

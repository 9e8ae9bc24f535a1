// Computes elements of tensors in a shader: a stored one is loaded, and a fused one is computed.
#pragma once

#include "codegen/vulkan/kernels/Scope.h"

#include <list>

namespace kina::vulkan {

/// Emits straight-line code, so an instance must not outlive the branch or loop where it was used.
class Elements {
public:
  /// With `isWide`, neighbouring elements will be asked for, and come from shared loads.
  Elements(Scope &scope, const Stage &stage, bool isWide)
      : scope(scope), code(scope.code), stage(stage), isWide(isWide) {}

  /// Values in the body of the stage's reduction at `loops`, where `given` values are known.
  Regs inBody(ValueRange values, ArrayRef<Index> loops, ValueRange given = {},
              ArrayRef<Reg> regs = {});
  /// What the stage's reduction starts from at a point of the domain.
  Regs startsAt(ArrayRef<Index> point);
  /// What the stage stores at a point, where its reduction has given `reduced`.
  Regs storedAt(ArrayRef<Index> point, ArrayRef<Reg> reduced = {});

private:
  /// A value of type `index` has no reg.
  struct Scalar {
    Reg reg;
    Index index;
  };
  /// One run of a generic's body.
  struct Instance {
    linalg::GenericOp generic;
    Indices loops;
    DenseMap<Value, Scalar> values;
  };

  static Scalar wrap(Reg reg, Type type);
  Reg unwrap(const Scalar &scalar) { return scalar.reg ? scalar.reg : scalar.index.wide(code); }
  Scalar element(Value tensor, ArrayRef<Index> indices);
  Scalar fusedElement(Value tensor, ArrayRef<Index> indices);
  Instance &instanceAt(linalg::GenericOp generic, const Indices &loops);
  Scalar evaluate(Instance &instance, Value value);
  Index evaluate(AffineExpr expr, ArrayRef<Index> loops);
  Scalar resultOf(Instance &instance, OpResult result);
  std::optional<Scalar> emitOnIndices(Operation *op, ArrayRef<Scalar> operands);

  Scope &scope;
  Code &code;
  const Stage &stage;
  bool isWide;
  DenseMap<Value, Scalar> reductionResults;
  DenseMap<Operation *, std::list<Instance>> instances;
};

/// Stores what `Elements::storedAt` gave for each of some neighbouring points.
void storeStage(Scope &scope, const Stage &stage, ArrayRef<Indices> points, ArrayRef<Regs> values);
/// Computes and stores. `reduced` has an entry for each point if the stage has a reduction.
void finishStage(Scope &scope, const Stage &stage, ArrayRef<Indices> points,
                 ArrayRef<Regs> reduced = {});

} // namespace kina::vulkan

// The derivative of each op, stated once for both modes.
//
// An op's linearisation builds its results' tangents from ops that are linear in its inputs'
// tangents. Forward mode keeps those ops; reverse mode transposes them. So only the few linear ops
// that linearisations build have a transposition, and only in the forms that they build.
//
// Complex cotangents follow JAX: the pairing is Re(cotangent * tangent), with no conjugate.
#pragma once

#include "autodiff/Cotangents.h"
#include "autodiff/Tangents.h"

#include <functional>

namespace kina::autodiff {

/// Sets the tangents of the op's results. An op with no rule is an error.
LogicalResult linearize(Operation *op, Tangents &tangents);

/// Marks what `ops` compute from the linear values as linear too, then sends the cotangents of
/// those results back through them.
void transpose(ArrayRef<Operation *> ops, Cotangents &cotangents);

/// Whether the op's derivative is zero wherever it has one.
bool isPiecewiseConstant(Operation *op);

struct RuleTable {
  template <typename... Ops, typename Rule>
  void linearization(Rule rule) {
    (linearizations.try_emplace(TypeID::get<Ops>(),
                                [rule](Operation *op, Tangents &t) { rule(cast<Ops>(op), t); }),
     ...);
  }
  template <typename... Ops, typename Rule>
  void transposition(Rule rule) {
    (transpositions.try_emplace(TypeID::get<Ops>(),
                                [rule](Operation *op, Cotangents &c) { rule(cast<Ops>(op), c); }),
     ...);
  }

  DenseMap<TypeID, std::function<void(Operation *, Tangents &)>> linearizations;
  DenseMap<TypeID, std::function<void(Operation *, Cotangents &)>> transpositions;
};

void addScalarRules(RuleTable &table);
void addShapeRules(RuleTable &table);
void addConvRules(RuleTable &table);
void addPoolRules(RuleTable &table);
void addIndexingRules(RuleTable &table);
void addMatrixRules(RuleTable &table);
void addLapackRules(RuleTable &table);
void addCollectiveRules(RuleTable &table);
/// Every linalg op goes through these two.
void linearizeLinalg(linalg::LinalgOp op, Tangents &tangents);
void transposeLinalg(linalg::LinalgOp op, Cotangents &cotangents);

/// The linearisation of an op that is linear in all its float operands together: itself.
void applyToTangents(Operation *op, Tangents &tangents);
/// A copy of a one-result op with some operands replaced.
Value cloneWith(Builder &b, Operation *op, ArrayRef<std::pair<unsigned, Value>> operands);

} // namespace kina::autodiff

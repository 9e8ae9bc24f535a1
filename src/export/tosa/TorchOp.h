// What every conversion of a Torch primitive works with.
#pragma once

#include "core/build/Check.h"
#include "export/tosa/Node.h"

namespace kina::to_tosa {

/// One primitive on its way to TOSA. Its operands have been checked against its rule's signature,
/// so the accessors cannot fail.
class TorchOp {
public:
  explicit TorchOp(Operation *source);

  Operation *source;
  TosaBuilder b;
  /// Without `torch.aten.`.
  StringRef name;

  /// Reports why TOSA cannot express the op.
  LogicalResult refuse(const Twine &reason);
  /// Replaces the op's results, after conversion to their element types.
  LogicalResult yield(ArrayRef<Node> results);

  /// A tensor, or a number or flag as a tensor of rank 0.
  Node nodeOf(Value value);
  Node tensor(unsigned position) { return nodeOf(source->getOperand(position)); }
  /// The same with booleans and narrow integers as i32, the narrowest that TOSA computes with.
  Node computable(unsigned position);
  /// The same with narrow floats as f32 too: for what takes several ops, which must round once.
  Node precise(unsigned position);
  /// Leaves out those with no elements.
  SmallVector<Node> tensors(unsigned position);
  /// A constant number as a rank-0 tensor.
  Node number(unsigned position, Type element);

  bool isNone(unsigned position) const;
  int64_t integer(unsigned position) const;
  Dims integers(unsigned position) const;
  bool flag(unsigned position) const;
  StringRef word(unsigned position) const;
  Type resultElement() const;
};

/// `signature` has a letter for each operand:
///
///   t  a tensor            l  a list of tensors    d  a dimension of the first operand
///   o  a tensor, or none   i  an integer           D  a list of distinct ones
///   n  a number            I  a list of integers   b  a flag
///   1  the number 1        s  a string
///   f  a tensor of floats  x  a tensor of indices  j  an integer, or none
///
/// All but the tensors are constants. Operands after the last letter are ignored.
struct Rule {
  StringRef signature;
  std::function<LogicalResult(TorchOp &)> convert;
};
/// By name, without `torch.aten.`.
using Rules = llvm::StringMap<Rule>;

void addDivisionRules(Rules &rules);
void addElementwiseRules(Rules &rules);
void addFunctionRules(Rules &rules);
void addIndexingRules(Rules &rules);
void addMovementRules(Rules &rules);
void addProductRules(Rules &rules);
void addReductionRules(Rules &rules);
void addPoolRules(Rules &rules);

/// `prim.If` or `prim.Loop`.
LogicalResult convertControlFlow(TorchOp &op);
/// Converts each op that has a rule, and leaves the others.
LogicalResult convertBlock(Block &block);

/// Where TOSA has no op, some conversions compare every pair of elements, and some spell a tensor
/// out. This bounds the elements of either.
constexpr double kMostSpelledOut = 1 << 26;

} // namespace kina::to_tosa

// The built-in functions, by family, and the checks that they share.
#pragma once

#include "lang/elaborate/Elaborator.h"

namespace kina::lang {

void defineCheckpoints(Elaborator &e);
void defineCollectives(Elaborator &e);
void defineContractions(Elaborator &e);
void defineDerivatives(Elaborator &e);
void defineElementwise(Elaborator &e);
void defineIndexing(Elaborator &e);
void defineIo(Elaborator &e);
void defineLoops(Elaborator &e);
void defineRandom(Elaborator &e);
void defineReductions(Elaborator &e);
void defineShapes(Elaborator &e);
void defineWindows(Elaborator &e);

/// The built-in forms that have a syntax of their own. An operator's symbol is the call's name.
Ref applyOperator(Elaborator &e, const Call &call);
Ref matmul(Elaborator &e, const Call &call);
Ref elaborateIndex(Elaborator &e, const Node &node, Frame &frame);
Ref elaborateTensorLiteral(Elaborator &e, const Node &node, Frame &frame);

/// The random state that follows `state`, and the one for element `position` of a `map`.
Ref advanceRandomState(Elaborator &e, Ref state);
Ref splitRandomState(Elaborator &e, Ref state, Value position);
/// Answers `uniform` or `normal` from a `seeded` handler's state.
Ref drawRandom(Elaborator &e, const Call &call, Ref state);

/// Answers an operation of `Collective` as the handler `single` does.
Ref answerAlone(Elaborator &e, const Call &call);
/// The quotient as a size, if the divisor is the number of ranks.
std::optional<Size> divideAmongRanks(Elaborator &e, const Size &dividend, const Size &divisor);

// Operands.cpp. Each check reports its own error.

/// For `isReady ? check() : kFailed`, where `failure()` would be ambiguous.
constexpr struct {
  template <typename T>
  operator FailureOr<T>() const {
    return failure();
  }
} kFailed;

LogicalResult requireLeaf(Elaborator &e, Argument argument);
/// `what` names the tree in errors.
LogicalResult requireTree(Elaborator &e, Argument argument, const Twine &what);
/// A tensor; a constant takes its default type.
const TensorTerm *arrayOf(Elaborator &e, Argument argument);
/// A tree whose constants have taken their default types.
Ref settle(Elaborator &e, Argument tree);
/// A leaf in the type `element`: a constant takes it, and a tensor must have it.
const TensorTerm *settle(Elaborator &e, Argument leaf, Element element);
/// Whether a leaf may have the type `element`.
LogicalResult requireElement(Elaborator &e, Argument leaf, Element element);
/// A constant as a scalar of type `element`, which it must be able to take.
Value emitNumber(Elaborator &e, const NumberTerm &number, Element element);
/// A constant as a tensor that is still free to take a type.
const TensorTerm *freeArray(Elaborator &e, Ref leaf, Element wide, Freedom freedom);
/// A tree whose constants are such tensors.
Ref freeArrays(Elaborator &e, Ref tree);

/// The element type in which leaves meet, and how free it still is.
struct Meeting {
  Element element;
  Freedom freedom;
};
FailureOr<Meeting> meetElements(Elaborator &e, ArrayRef<Argument> leaves, Span span,
                                const Twine &what);
FailureOr<Place> meetPlaces(Elaborator &e, ArrayRef<Argument> leaves, Span span);
/// NumPy's broadcasting.
FailureOr<Shape> meetShapes(Elaborator &e, ArrayRef<Argument> leaves, Span span, const Twine &what);
/// The leaves as tensors of one element type, each at the place where they meet.
FailureOr<SmallVector<const TensorTerm *>> meet(Elaborator &e, ArrayRef<Argument> leaves, Span span,
                                                const Twine &what);
/// Adds notes on where two sizes that disagree came from.
Report &noteSizes(Report &report, const Size &left, const Size &right);
/// The same for the first sizes that disagree in two shapes of one rank.
Report &noteShapes(Report &report, ArrayRef<Size> left, ArrayRef<Size> right);

/// A leaf in the element type of `like`, broadcast to its shape.
const TensorTerm *broadcastLike(Elaborator &e, Argument leaf, const TensorTerm &like,
                                const Twine &what);
/// The same elements in another shape.
const TensorTerm *reshaped(Elaborator &e, const TensorTerm &array, Shape shape);
/// Ends the run unless `left` and `right` compare so. They are `{0}` and `{1}` in the message.
void assertSizes(Elaborator &e, arith::CmpIPredicate predicate, OpFoldResult left,
                 OpFoldResult right, const Twine &message);

FailureOr<int64_t> constantOf(Elaborator &e, Argument argument, const Twine &what);
/// Counts a negative axis from the end.
FailureOr<int64_t> axisOf(Elaborator &e, Argument argument, int64_t rank);
/// An integer constant or a sum of products of size variables; it may be negative.
FailureOr<Size> sizeOf(Elaborator &e, Argument argument);
LogicalResult requireShape(Elaborator &e, ArrayRef<Size> shape, Span span);
FailureOr<Shape> shapeOf(Elaborator &e, Argument argument);
FailureOr<SmallVector<int64_t>> constantsOf(Elaborator &e, Argument list, size_t count);
FailureOr<Element> elementOf(Elaborator &e, Argument type);
FailureOr<StringRef> stringOf(Elaborator &e, Argument argument);

} // namespace kina::lang

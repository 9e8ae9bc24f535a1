// What the built-in functions ask of their operands.

#include "core/build/Dims.h"
#include "lang/builtins/Builtins.h"
#include "lang/elaborate/FitChecks.h"
#include "support/Limits.h"

namespace kina::lang {

LogicalResult requireLeaf(Elaborator &e, Argument argument) {
  if (isLeaf(argument.term))
    return success();
  return e.error(argument.span, "expected a tensor, found " + describe(argument.term));
}

LogicalResult requireTree(Elaborator &e, Argument argument, const Twine &what) {
  if (isTree(argument.term))
    return success();
  Ref culprit = nullptr;
  forEachLeaf(argument.term, [&](Ref leaf, StringRef) { culprit = isLeaf(leaf) ? culprit : leaf; });
  return e.error(argument.span, what + " must be made of tensors; " + describe(culprit) +
                                    " exists only at compile time");
}

static bool fits(int64_t value, Element element, unsigned width) {
  return isUnsigned(element) ? value >= 0 && llvm::isUIntN(width, value)
                             : llvm::isIntN(width, value);
}

LogicalResult requireElement(Elaborator &e, Argument leaf, Element element) {
  Element own = elementOf(leaf.term);
  Freedom freedom = freedomOf(leaf.term);
  std::string name = quoted(spell(element));
  if (freedom == Freedom::Fixed) {
    if (own == element)
      return success();
    return e.error(leaf.span, "expected " + name + " elements, found " + quoted(spell(own)) +
                                  "; convert with " + quoted("cast<" + spell(element) + ">(...)"));
  }
  if (element == Element::Bool)
    return e.error(leaf.span, "a number never becomes `Bool`; write `true` or `false`");
  if (isFloat(own) && !isFloat(element))
    return e.error(leaf.span,
                   "a decimal never becomes an integer, and " + name + " is needed here");
  if (freedom == Freedom::Quotient && isFloat(element))
    return e.error(leaf.span, "an integer quotient never becomes a float; divide decimals, as in "
                              "`1.0 / 2`, or `cast` it");
  // A loop's start lends its freedom to a choice, whose other side may have less.
  if (const auto *array = dyn_cast<TensorTerm>(leaf.term); array && freedom == Freedom::Pending)
    for (Ref side : ArrayRef(array->choice).take_back(2))
      if (failed(requireElement(e, {side, leaf.span}, element)))
        return failure();
  Extremes extremes = extremesOf(leaf.term);
  for (int64_t value : {extremes.lowest, extremes.highest})
    if (isInteger(element) && !fits(value, element, e.typeOf(element).getIntOrFloatBitWidth()))
      return e.error(leaf.span, Twine(value) + " does not fit in " + name);
  return success();
}

Value emitNumber(Elaborator &e, const NumberTerm &number, Element element) {
  Type type = e.typeOf(element);
  if (number.decimal)
    return e.b.scalar(type, *number.decimal);
  if (!number.integer.isStatic())
    return convert(e.b, mustFit(e.b, e.b.index(number.integer.emit(e.b)), element), type);
  return isFloat(element) ? e.b.scalar(type, double(*number.integer))
                          : e.b.integer(type, *number.integer);
}

static Value valueAs(Elaborator &e, Ref leaf, Element element) {
  if (const auto *number = dyn_cast<NumberTerm>(leaf))
    return e.b.toTensor(emitNumber(e, *number, element));
  const auto *array = cast<TensorTerm>(leaf);
  if (array->element == element)
    return array->value;
  auto narrow = [&](ValueRange x) {
    Value wide = array->extremes.hasUnknown ? mustFit(e.b, x[0], element) : x[0];
    return convert(e.b, wide, e.typeOf(element), Sign::Signed, signOf(element));
  };
  return array->rank() ? e.b.elementwise(array->value, narrow)
                       : e.b.toTensor(narrow(e.b.toScalar(array->value)));
}

const TensorTerm *freeArray(Elaborator &e, Ref leaf, Element wide, Freedom freedom) {
  auto *array =
      e.make<TensorTerm>(wide, shapeOf(leaf).vec(), placeOf(leaf), valueAs(e, leaf, wide));
  array->freedom = freedom;
  array->extremes = extremesOf(leaf);
  return array;
}

Ref freeArrays(Elaborator &e, Ref tree) {
  return e.mapLeaves(tree, [&](Ref leaf) -> Ref {
    if (isa<TensorTerm>(leaf))
      return leaf;
    return freeArray(e, leaf, isFloat(elementOf(leaf)) ? Element::F64 : Element::I64,
                     freedomOf(leaf));
  });
}

const TensorTerm *settle(Elaborator &e, Argument leaf, Element element) {
  if (failed(requireLeaf(e, leaf)) || failed(requireElement(e, leaf, element)))
    return nullptr;
  const auto *array = dyn_cast<TensorTerm>(leaf.term);
  if (array && array->freedom == Freedom::Fixed)
    return array;
  // Redone in a narrow type, a choice would check the side that it does not take too.
  bool mustCheck = array && array->extremes.hasUnknown && isInteger(element);
  if (array && !array->choice.empty() && !mustCheck) {
    Ref first = settle(e, {array->choice[1], leaf.span}, element);
    return cast_or_null<TensorTerm>(
        e.applyTo({e.globals["where"], leaf.span}, {array->choice[0], first, array->choice[2]}));
  }
  return e.make<TensorTerm>(element, shapeOf(leaf.term).vec(), placeOf(leaf.term),
                            valueAs(e, leaf.term, element));
}

const TensorTerm *arrayOf(Elaborator &e, Argument argument) {
  return succeeded(requireLeaf(e, argument)) ? settle(e, argument, elementOf(argument.term))
                                             : nullptr;
}

Ref settle(Elaborator &e, Argument tree) {
  return e.mapLeaves(tree.term, [&](Ref leaf) { return arrayOf(e, {leaf, tree.span}); });
}

FailureOr<Meeting> meetElements(Elaborator &e, ArrayRef<Argument> leaves, Span span,
                                const Twine &what) {
  Meeting meeting{Element::I64, Freedom::Constant};
  for (const Argument &leaf : leaves) {
    if (failed(requireLeaf(e, leaf)))
      return failure();
    Element element = elementOf(leaf.term);
    Freedom freedom = freedomOf(leaf.term);
    if (freedom == Freedom::Fixed) {
      if (meeting.freedom == Freedom::Fixed && meeting.element != element)
        return e.error(span, what + " have different element types, " +
                                 quoted(spell(meeting.element)) + " and " + quoted(spell(element)) +
                                 "; convert one with `cast`");
      meeting = {element, freedom};
    } else if (meeting.freedom != Freedom::Fixed) {
      if (isFloat(element))
        meeting.element = Element::F64;
      if (freedom != Freedom::Constant && meeting.freedom != Freedom::Pending)
        meeting.freedom = freedom;
    }
  }
  for (const Argument &leaf : leaves)
    if (failed(requireElement(e, leaf, meeting.element)))
      return failure();
  return meeting;
}

FailureOr<Place> meetPlaces(Elaborator &e, ArrayRef<Argument> leaves, Span span) {
  Place met = Place::Open;
  for (const Argument &leaf : leaves) {
    Place place = placeOf(leaf.term);
    if (place != Place::Open && met != Place::Open && place != met)
      return e.error(span, "this mixes a @host tensor with a @device one; move one with `to`");
    met = std::max(met, place);
  }
  return met;
}

Report &noteSizes(Report &report, const Size &left, const Size &right) {
  for (const Size *size : {&left, &right})
    report.note(size->origin, "the " + size->spelling() + " comes from here");
  return report;
}

Report &noteShapes(Report &report, ArrayRef<Size> left, ArrayRef<Size> right) {
  if (left.size() != right.size())
    return report;
  auto [first, second] = std::ranges::mismatch(left, right);
  return first == left.end() ? report : noteSizes(report, *first, *second);
}

FailureOr<Shape> meetShapes(Elaborator &e, ArrayRef<Argument> leaves, Span span,
                            const Twine &what) {
  Shape met;
  for (const Argument &leaf : leaves) {
    ArrayRef<Size> shape = shapeOf(leaf.term);
    Shape wider = met;
    if (shape.size() > met.size())
      wider.insert(wider.begin(), shape.begin(), shape.end() - met.size());
    for (auto [size, other] : llvm::zip(llvm::reverse(wider), llvm::reverse(shape))) {
      if (size == Size(1))
        size = other;
      else if (other != Size(1) && other != size)
        return noteSizes(e.error(span, what + " do not broadcast: in " + spell(met) + " and " +
                                           spell(shape) + ", " + size.spelling() +
                                           " disagrees with " + other.spelling()),
                         size, other);
    }
    met = std::move(wider);
  }
  return met;
}

FailureOr<SmallVector<const TensorTerm *>> meet(Elaborator &e, ArrayRef<Argument> leaves, Span span,
                                                const Twine &what) {
  FailureOr<Meeting> meeting = meetElements(e, leaves, span, what);
  FailureOr<Place> place = succeeded(meeting) ? meetPlaces(e, leaves, span) : kFailed;
  if (failed(place))
    return failure();
  Element element = meeting->element;
  if (meeting->freedom != Freedom::Fixed)
    element = isFloat(element) ? Element::F32 : Element::I32;
  SmallVector<const TensorTerm *> arrays;
  for (const Argument &leaf : leaves) {
    const TensorTerm *array = settle(e, leaf, element);
    if (!array)
      return failure();
    arrays.push_back(e.make<TensorTerm>(element, array->shape, *place, array->value));
  }
  return arrays;
}

const TensorTerm *broadcastLike(Elaborator &e, Argument leaf, const TensorTerm &like,
                                const Twine &what) {
  const TensorTerm *array = settle(e, leaf, like.element);
  if (!array || failed(meetPlaces(e, {leaf, {&like, leaf.span}}, leaf.span)))
    return nullptr;
  if (array->shape == like.shape)
    return array;
  bool fits = array->rank() <= like.rank();
  for (auto [size, wanted] : llvm::zip(llvm::reverse(array->shape), llvm::reverse(like.shape)))
    fits &= size == wanted || size == Size(1);
  if (!fits)
    return e.error(leaf.span, what + " has the shape " + spell(array->shape) +
                                  ", which does not broadcast to " + spell(like.shape));
  Dims dims = llvm::to_vector(llvm::seq(like.rank() - array->rank(), like.rank()));
  return e.withValue(like, e.b.broadcast(array->value, emitSizes(e.b, like.shape), dims));
}

const TensorTerm *reshaped(Elaborator &e, const TensorTerm &array, Shape shape) {
  if (shape == array.shape)
    return &array;
  Value value = e.b.reshape(array.value, emitSizes(e.b, shape));
  return e.make<TensorTerm>(array.element, std::move(shape), array.place, value);
}

void assertSizes(Elaborator &e, arith::CmpIPredicate predicate, OpFoldResult left,
                 OpFoldResult right, const Twine &message) {
  Value first = e.b.index(left), second = e.b.index(right);
  AssertOp::create(e.b, e.b.make<arith::CmpIOp>(predicate, first, second), message.str(),
                   ValueRange{first, second});
}

FailureOr<int64_t> constantOf(Elaborator &e, Argument argument, const Twine &what) {
  if (std::optional<int64_t> value = constantOf(argument.term))
    return *value;
  return e.error(argument.span,
                 what + " must be an integer constant, not " + describe(argument.term));
}

FailureOr<int64_t> axisOf(Elaborator &e, Argument argument, int64_t rank) {
  FailureOr<int64_t> axis = constantOf(e, argument, "an axis");
  if (failed(axis))
    return failure();
  if (*axis < -rank || *axis >= rank)
    return e.error(argument.span,
                   "axis " + Twine(*axis) + " is out of range for rank " + Twine(rank));
  return *axis < 0 ? *axis + rank : *axis;
}

FailureOr<Size> sizeOf(Elaborator &e, Argument argument) {
  if (const auto *number = dyn_cast<NumberTerm>(argument.term); number && !number->decimal) {
    Size size = number->integer;
    if (!size.origin.data())
      size.origin = argument.span;
    return size;
  }
  if (isa<TensorTerm>(argument.term) && freedomOf(argument.term) != Freedom::Fixed)
    return e.error(argument.span, "this is not a size: dynamic sizes allow only `+` and `*`");
  return e.error(argument.span, "a size must be an integer constant or a size variable, not " +
                                    describe(argument.term));
}

LogicalResult requireShape(Elaborator &e, ArrayRef<Size> shape, Span span) {
  if (shape.size() > limits::kHighestRank)
    return e.error(span, "a tensor has at most " + Twine(limits::kHighestRank) + " axes");
  int64_t count = 1;
  for (const Size &size : shape) {
    // A dynamic size subtracts only after a slice, which checks it.
    if (size.isStatic() && *size < 0)
      return e.error(span, "the size " + size.spelling() + " is negative");
    if (llvm::MulOverflow(count, std::max<int64_t>(*size, 1), count) ||
        count > limits::kMostElements)
      return e.error(span, "the shape " + spell(shape) + " has too many elements");
  }
  return success();
}

FailureOr<Shape> shapeOf(Elaborator &e, Argument argument) {
  const auto *list = dyn_cast<List>(argument.term);
  if (!list)
    return e.error(argument.span,
                   "expected a shape such as `[2, 3]`, found " + describe(argument.term));
  if (failed(requireShape(e, list->sizes, argument.span)))
    return failure();
  return list->sizes;
}

FailureOr<SmallVector<int64_t>> constantsOf(Elaborator &e, Argument list, size_t count) {
  const auto *items = dyn_cast<List>(list.term);
  if (!items || items->sizes.size() != count ||
      !llvm::all_of(items->sizes, std::mem_fn(&Size::isStatic)))
    return e.error(list.span, "expected " + counted(count, "integer constant") + " in `[...]`");
  return staticShapeOf(items->sizes);
}

FailureOr<Element> elementOf(Elaborator &e, Argument type) {
  if (const auto *term = dyn_cast<TypeTerm>(type.term); term && isa<TensorTerm>(term->type))
    return elementOf(term->type);
  return e.error(type.span, "expected an element type such as `F32`, found " + describe(type.term));
}

FailureOr<StringRef> stringOf(Elaborator &e, Argument argument) {
  if (const auto *string = dyn_cast<String>(argument.term))
    return StringRef(string->text);
  return e.error(argument.span, "expected a string, found " + describe(argument.term));
}

} // namespace kina::lang

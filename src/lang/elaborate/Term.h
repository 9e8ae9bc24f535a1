// Terms: what the elaborator knows of a value. Tensors stand for IR values; all else exists only at
// compile time. A type is a term too, whose tensors have no IR value.
#pragma once

#include "core/Guards.h"
#include "lang/elaborate/Size.h"
#include "lang/syntax/Syntax.h"

namespace kina::lang {

enum class Element { F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool };
constexpr StringRef kElementNames[] = {"F16", "BF16", "F32", "F64", "I8",  "I16", "I32",
                                       "I64", "U8",   "U16", "U32", "U64", "Bool"};

inline bool isFloat(Element element) { return element <= Element::F64; }
inline bool isInteger(Element element) { return !isFloat(element) && element != Element::Bool; }
inline bool isUnsigned(Element element) { return isInteger(element) && element >= Element::U8; }
inline Sign signOf(Element element) {
  return element >= Element::U8 ? Sign::Unsigned : Sign::Signed;
}
inline StringRef spell(Element element) { return kElementNames[int(element)]; }
Type mlirTypeOf(Element element, MLIRContext *context);

/// `Open` takes the place of the first tensor that it meets.
enum class Place { Open, Host, Device };

/// How free a number is to take the element type of its context, from least to most.
enum class Freedom {
  Fixed,
  /// Came through an integer division, so it must not become a float.
  Quotient,
  Constant,
  /// Starts a loop whose update has not been seen yet.
  Pending,
};

enum class TermKind {
  Tensor,
  Number,
  Group,
  String,
  List,
  Place,
  Type,
  FunctionType,
  AnyType,
  Closure,
  Native,
  Effect,
  Operation,
  Handler
};

struct Term {
  explicit Term(TermKind kind) : kind(kind) {}
  virtual ~Term() = default;
  TermKind kind;
};

/// Terms never change. A null one stands for a value whose error has been reported.
using Ref = const Term *;
using Refs = SmallVector<Ref, 4>;

template <TermKind Kind>
struct TermOf : Term {
  TermOf() : Term(Kind) {}
  static bool classof(Ref term) { return term->kind == Kind; }
};

/// The values of the names that one call binds.
struct Frame {
  const Frame *outer;
  std::vector<Ref> slots;
};

/// The least and the greatest of some integer constants. Those from 0 to 127 fit any type and count
/// as 0, so that they need no instances of their own.
struct Extremes {
  int64_t lowest = 0, highest = 0;
  /// Whether there are others too, which only the run can tell.
  bool hasUnknown = false;

  Extremes operator|(Extremes other) const {
    return {std::min(lowest, other.lowest), std::max(highest, other.highest),
            hasUnknown || other.hasUnknown};
  }
  bool operator==(const Extremes &) const = default;
};

/// A tensor. One that is not `Fixed` is a constant that only the run can tell, such as
/// `sqrt(n)`; it is held as F64 or I64.
struct TensorTerm : TermOf<TermKind::Tensor> {
  TensorTerm(Element element, Shape shape, Place place = Place::Open, Value value = {})
      : element(element), shape(std::move(shape)), place(place), value(value) {}
  int64_t rank() const { return shape.size(); }

  Element element;
  Shape shape;
  Place place;
  Value value;
  Freedom freedom = Freedom::Fixed;
  /// The operands of a `where` between constants, to redo it in the type that it takes.
  Refs choice;
  /// Of the constants that branches and loops may pass on as this value, which its type must fit.
  Extremes extremes;
};

/// A constant or a size.
struct NumberTerm : TermOf<TermKind::Number> {
  explicit NumberTerm(double decimal) : decimal(decimal) {}
  NumberTerm(Size integer, Freedom freedom) : integer(std::move(integer)), freedom(freedom) {}

  std::optional<double> decimal;
  Size integer;
  Freedom freedom = Freedom::Constant;
};

/// A tuple or a record.
struct Group : TermOf<TermKind::Group> {
  explicit Group(ArrayRef<Ref> items);
  Group(ArrayRef<Ref> items, ArrayRef<StringRef> names);
  /// A record's field, or null.
  Ref find(StringRef name) const;
  /// A field's name or an item's position.
  std::string label(size_t position) const;

  Refs items;
  SmallVector<StringRef, 0> names;
  bool isRecord = false;
  /// Itself and all that it holds. Each `let a = (a, a)` doubles it, so it has a limit.
  size_t partCount = 1;

private:
  /// Of a large record's fields, once one has been looked up.
  mutable DenseMap<StringRef, Ref> index;
};

struct String : TermOf<TermKind::String> {
  explicit String(std::string text) : text(std::move(text)) {}
  std::string text;
};

/// Sizes or axes in square brackets.
struct List : TermOf<TermKind::List> {
  explicit List(Shape sizes) : sizes(std::move(sizes)) {}
  Shape sizes;
};

struct PlaceTerm : TermOf<TermKind::Place> {
  explicit PlaceTerm(Place place) : place(place) {}
  Place place;
};

/// A type as the value of a name.
struct TypeTerm : TermOf<TermKind::Type> {
  explicit TypeTerm(Ref type) : type(type) {}
  Ref type;
};

/// The effects that a function declares.
struct Row {
  Span span;
  Refs effects;
};

struct FunctionType : TermOf<TermKind::FunctionType> {
  Span span;
  Refs parameters;
  Ref result = nullptr;
  const Row *row = nullptr;
};

/// What a type variable is when no argument can tell.
struct AnyType : TermOf<TermKind::AnyType> {};

struct Closure : TermOf<TermKind::Closure> {
  Closure(const Node &node, const Frame *frame) : node(node), frame(frame) {}
  const Node &node;
  const Frame *frame;
};

struct Argument {
  Ref term;
  Span span;
};
using Arguments = SmallVector<Argument, 4>;

struct Call {
  Span span;
  Arguments arguments;
  /// What stands between `<` and `>`.
  Arguments generics = {};
  /// The callee's name, once a native has been reached.
  StringRef name = {};

  const Argument &operator[](size_t position) const { return arguments[position]; }
  size_t size() const { return arguments.size(); }
};

struct Effect : TermOf<TermKind::Effect> {
  Effect(StringRef name, const Node *node) : name(name), node(node) {}
  StringRef name;
  /// Null for a built-in effect.
  const Node *node;
};

class Elaborator;

/// A function that the compiler implements.
struct Native : TermOf<TermKind::Native> {
  using Body = std::function<Ref(Elaborator &, const Call &)>;
  static constexpr unsigned kAny = ~0U;
  Native(StringRef name, unsigned fewest, unsigned most, Body body)
      : name(name), fewest(fewest), most(most), body(std::move(body)) {}

  StringRef name;
  /// How many arguments it takes.
  unsigned fewest, most;
  Body body;
  /// How many it takes between `<` and `>`.
  unsigned genericCount = 0;
  /// Set for a built-in operation.
  const Effect *effect = nullptr;
  /// If not empty, natives with the same identity are interchangeable.
  std::string identity;
};

struct OperationTerm : TermOf<TermKind::Operation> {
  OperationTerm(const Effect *effect, const Closure *signature)
      : effect(effect), signature(signature) {}
  const Effect *effect;
  const Closure *signature;
};

struct Handler : TermOf<TermKind::Handler> {
  enum Form { Clauses, Seeded, Mpi, Single, Reverse, Forward, Checkpoint };
  explicit Handler(Form form) : form(form) {}

  Form form;
  const Effect *effect = nullptr;
  SmallVector<const Closure *, 2> clauses;
  /// A tuple of initial states; null when there are none.
  Ref state = nullptr;
  /// The seed or the tangents.
  Arguments seeds;
};

inline bool isFunction(Ref term) { return isa<Closure, Native>(term); }
/// A tensor or a constant.
inline bool isLeaf(Ref term) { return isa<TensorTerm, NumberTerm>(term); }
/// A leaf, or a tuple or record of trees.
bool isTree(Ref term);
/// Whether both are null, or both tuples of one length, or both records with the same fields.
bool haveSameParts(const Group *left, const Group *right);

// These read any leaf.
Freedom freedomOf(Ref leaf);
/// A leaf's element type if nothing else decides: F32 or I32 for a constant.
Element elementOf(Ref leaf);
ArrayRef<Size> shapeOf(Ref leaf);
Place placeOf(Ref leaf);
Extremes extremesOf(Ref leaf);
/// The value of a static integer constant.
std::optional<int64_t> constantOf(Ref term);

/// Visits all but the tuples and records, depth first. A path reads `h.0.weight`.
void forEachLeaf(Ref term, function_ref<void(Ref leaf, StringRef path)> visit, StringRef path = {});
/// The tensors in a term, depth first.
SmallVector<const TensorTerm *> arraysOf(Ref term);
SmallVector<Value> valuesOf(Ref term);

/// Terms with one key can share an instance of a function.
void appendKey(Ref term, llvm::raw_ostream &key);

/// A term's type in Kina's spelling.
std::string spell(Ref term);
/// For errors: the type between backticks, or words such as "a function".
std::string describe(Ref term);

} // namespace kina::lang

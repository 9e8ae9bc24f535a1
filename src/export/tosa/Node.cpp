#include "export/tosa/Node.h"

#include "export/tosa/Folding.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace kina::to_tosa {

static Operation *definedBy(Value value, StringRef name) {
  Operation *op = value.getDefiningOp();
  return op && op->getName().getStringRef() == name ? op : nullptr;
}

/// The permutation of the transpose that gives `node`; empty if none does.
static Dims permutationOf(Node node) {
  Operation *op = definedBy(node.value, "tosa.transpose");
  return op ? Dims(op->getAttrOfType<DenseI32ArrayAttr>("perms").asArrayRef()) : Dims();
}

/// Builds an op that works along one dimension, above the transpose that gives its input.
static Node along(Node input, int64_t dim, function_ref<Node(Node, int64_t)> build) {
  Dims order = permutationOf(input);
  if (order.empty())
    return build(input, dim);
  return build(input.transpose(invertPermutationVector(order)), order[dim]).transpose(order);
}

static Dims withSize(ArrayRef<int64_t> shape, int64_t dim, int64_t size) {
  Dims sizes(shape);
  sizes[dim] = size;
  return sizes;
}

static NamedAttribute axisOf(TosaBuilder &b, int64_t dim) {
  return b.getNamedAttr("axis", b.getI32IntegerAttr(dim));
}

Dims commonShape(ArrayRef<int64_t> left, ArrayRef<int64_t> right) {
  if (left.size() < right.size())
    std::swap(left, right);
  Dims sizes(left);
  for (auto [size, other] : llvm::zip(llvm::reverse(sizes), llvm::reverse(right)))
    size = std::max(size, other);
  return sizes;
}

Node splat(TosaBuilder &b, ArrayRef<int64_t> sizes, TypedAttr number) {
  auto type = RankedTensorType::get(sizes, number.getType());
  return {b, b.constant(DenseElementsAttr::get(type, Attribute(number)))};
}

Node iota(TosaBuilder &b, int64_t length, Type integer, int64_t rank) {
  auto numbers = llvm::map_to_vector(llvm::seq(length), [&](int64_t i) {
    return APInt(64, i).zextOrTrunc(integer.getIntOrFloatBitWidth());
  });
  auto type = RankedTensorType::get(withSize(Dims(rank, 1), 0, length), integer);
  return {b, b.constant(DenseElementsAttr::get(type, numbers))};
}

DenseElementsAttr Node::constant() const {
  Operation *op = definedBy(value, "tosa.const");
  return op ? op->getAttrOfType<DenseElementsAttr>("values") : nullptr;
}

std::optional<double> Node::number() const {
  DenseElementsAttr values = constant();
  if (!values || !values.isSplat())
    return std::nullopt;
  if (isFloat())
    return values.getSplatValue<FloatAttr>().getValueAsDouble();
  return values.getSplatValue<APInt>().roundToDouble(/*isSigned=*/!isBool());
}

Node Node::like(double number) const {
  if (isFloat())
    return splat(*b, {}, b->getFloatAttr(element(), number));
  APInt bits(64, int64_t(number), /*isSigned=*/true);
  return splat(*b, {},
               b->getIntegerAttr(element(), bits.sextOrTrunc(element().getIntOrFloatBitWidth())));
}

Node Node::op(StringRef name, ArrayRef<int64_t> sizes, Type resultElement, ValueRange others,
              ArrayRef<NamedAttribute> attributes) const {
  SmallVector<Value> operands{value};
  llvm::append_range(operands, others);
  return with(b->op(name, RankedTensorType::get(sizes, resultElement), operands, attributes));
}

/// The permutation to move below an op, if that transposes no other operand as large as its result.
static Dims sharedPermutation(ArrayRef<Node> operands, int64_t resultCount) {
  Dims order;
  for (Node operand : operands) {
    if (operand.constant() || operand.count() < resultCount)
      continue;
    Dims own = permutationOf(operand);
    if (own.empty() || (!order.empty() && own != order))
      return {};
    order = own;
  }
  return order;
}

static Node applyInPlace(StringRef name, ArrayRef<Node> operands, ArrayRef<int64_t> sizes,
                         ArrayRef<NamedAttribute> attributes) {
  TosaBuilder &b = *operands[0].b;
  bool compares = name == "equal" || name.starts_with("greater");
  Type element = compares ? b.getI1Type() : operands.back().element();
  auto type = RankedTensorType::get(sizes, element);
  auto constants = llvm::map_to_vector(operands, [](Node operand) { return operand.constant(); });
  if (DenseElementsAttr folded = foldArithmetic(name, constants, type))
    return {b, b.constant(folded)};
  auto values = llvm::map_to_vector(operands, [](Node operand) { return operand.value; });
  if (name == "mul")
    values.push_back(b.zeroPoint(b.getI8Type()));
  if (name == "negate")
    values.append(2, b.zeroPoint(element));
  return {b, b.op(name, type, values, attributes)};
}

Node Node::apply(StringRef name, ArrayRef<Node> others, ArrayRef<NamedAttribute> attributes) const {
  SmallVector<Node> operands{*this};
  llvm::append_range(operands, others);
  Dims sizes;
  for (Node operand : operands)
    sizes = commonShape(sizes, operand.shape());
  // Upstream would fold a product with zero to zero, even that of infinity or NaN.
  if (name == "mul" && isFloat())
    for (int i : {0, 1})
      if (Node other = operands[!i]; operands[i].number() == 0 && !other.constant())
        return other.apply("sub", other).broadcast(sizes);
  for (Node &operand : operands)
    operand = operand.withRank(sizes.size());
  Dims order = sharedPermutation(operands, ShapedType::getNumElements(sizes));
  if (order.empty())
    return applyInPlace(name, operands, sizes, attributes);
  Dims inverse = invertPermutationVector(order);
  for (Node &operand : operands)
    operand = operand.transpose(inverse);
  return applyInPlace(name, operands, applyPermutation(sizes, inverse), attributes)
      .transpose(order);
}

Node select(Node condition, Node ifTrue, Node ifFalse) {
  return condition.apply("select", {ifTrue, ifFalse});
}

static Node cast(Node input, Type type) {
  if (input.element() == type)
    return input;
  auto build = [&](Node x, int64_t) { return x.op("cast", x.shape(), type, {}); };
  return along(input, 0, build);
}

/// TOSA casts i64 only to and from i32, so these go by way of its two halves.
static Node floatFromI64(Node x) {
  Type i32 = x.b->getI32Type(), f32 = x.b->getF32Type();
  NamedAttribute truncates = x.b->getNamedAttr("round", x.b->getBoolAttr(false));
  Node low = cast(cast(x, i32), f32);
  Node high = cast(cast(x.apply("arithmetic_right_shift", x.like(32), truncates), i32), f32);
  return select(low < 0, high + 1, high) * 0x1p32 + low;
}

static Node i64FromWholeFloat(Node x) {
  auto widen = [](Node part) {
    return cast(cast(part, part.b->getI32Type()), part.b->getI64Type());
  };
  Node high = truncate(x * 0x1p-32), low = x - high * 0x1p32, half = truncate(low * 0.5);
  Node rest = widen(half);
  return widen(high) * 0x1p32 + rest + widen(low - half);
}

Node Node::to(Type type) const {
  Type i32 = b->getI32Type(), f32 = b->getF32Type();
  if (element() == type)
    return *this;
  if (DenseElementsAttr folded = foldIntegerCast(constant(), type))
    return with(b->constant(folded));
  if (type.isInteger(1))
    return isFloat() || element().isInteger(64) ? !(*this == 0) : cast(*this, type);
  if (isFloat() && isa<FloatType>(type))
    return cast(cast(*this, f32), type);
  if (isFloat()) {
    Node whole = truncate(cast(*this, f32));
    return type.isInteger(64) ? i64FromWholeFloat(whole) : cast(cast(whole, i32), type);
  }
  if (element().isInteger(64) && isa<FloatType>(type))
    return cast(floatFromI64(*this), type);
  bool needsI32 =
      element().isInteger(64) || type.isInteger(64) || (isBool() && isa<FloatType>(type));
  return cast(needsI32 ? cast(*this, i32) : *this, type);
}

Node Node::reshape(ArrayRef<int64_t> sizes) const {
  if (shape() == sizes)
    return *this;
  if (DenseElementsAttr values = constant(); values && ShapedType::getNumElements(sizes) == count())
    return with(b->constant(values.reshape(values.getType().clone(sizes))));
  return with(b->reshape(value, sizes));
}

Node Node::unsqueeze(int64_t dim) const {
  Dims sizes(shape());
  sizes.insert(sizes.begin() + dim, 1);
  return reshape(sizes);
}

Node Node::squeeze(int64_t dim) const {
  Dims sizes(shape());
  sizes.erase(sizes.begin() + dim);
  return reshape(sizes);
}

Node Node::withRank(int64_t wanted) const { return reshape(commonShape(shape(), Dims(wanted, 1))); }

Node Node::transpose(ArrayRef<int64_t> permutation) const {
  if (llvm::is_sorted(permutation))
    return *this;
  if (Dims earlier = permutationOf(*this); !earlier.empty())
    return with(value.getDefiningOp()->getOperand(0))
        .transpose(applyPermutation(earlier, permutation));
  if (DenseElementsAttr values = constant())
    if (DenseElementsAttr folded = foldTranspose(values, permutation))
      return with(b->constant(folded));
  return with(b->transpose(value, permutation));
}

Node Node::moveDim(int64_t from, int64_t to) const {
  Dims order = llvm::to_vector(llvm::seq(rank()));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(order);
}

Node Node::broadcast(ArrayRef<int64_t> sizes) const {
  Node input = withRank(sizes.size());
  if (input.shape() == sizes)
    return input;
  if (number())
    return splat(*b, sizes, constant().getSplatValue<TypedAttr>());
  Dims multiples;
  for (auto [own, wanted] : llvm::zip(input.shape(), sizes))
    multiples.push_back(own == 1 ? wanted : 1);
  return input.op("tile", sizes, element(), b->shape(multiples));
}

Node Node::reverse(int64_t dim) const {
  return along(*this, dim, [](Node x, int64_t axis) {
    return x.size(axis) == 1 ? x : x.op("reverse", x.shape(), x.element(), {}, axisOf(*x.b, axis));
  });
}

Node Node::slice(int64_t dim, int64_t start, int64_t length, int64_t step) const {
  return along(*this, dim, [&](Node x, int64_t axis) {
    if (step == 1 || length == 1)
      return x.with(b->slice(x.value, axis, start, length));
    // The first column of rows that are `step` long.
    Dims rows = withSize(x.shape(), axis, length);
    rows.insert(rows.begin() + axis + 1, step);
    Node whole = x.pad(axis, -start, start + length * step - x.size(axis), like(0));
    return whole.reshape(rows).slice(axis + 1, 0, 1).squeeze(axis + 1);
  });
}

/// Upstream's validation takes the padding of a higher rank for a shape that is too long.
constexpr int64_t kHighestPaddedRank = 3;

static Node extend(Node x, int64_t dim, int64_t low, int64_t high, Node filler) {
  if (low + high == 0)
    return x;
  if (x.rank() <= kHighestPaddedRank) {
    Dims amounts(2 * x.rank(), 0);
    amounts[2 * dim] = low;
    amounts[2 * dim + 1] = high;
    return x.op("pad", withSize(x.shape(), dim, low + x.size(dim) + high), x.element(),
                {x.b->shape(amounts), filler.reshape(1).value});
  }
  SmallVector<Node> parts{x};
  if (low > 0)
    parts.insert(parts.begin(), filler.broadcast(withSize(x.shape(), dim, low)));
  if (high > 0)
    parts.push_back(filler.broadcast(withSize(x.shape(), dim, high)));
  return concat(parts, dim);
}

Node Node::pad(int64_t dim, int64_t low, int64_t high, Node filler) const {
  return along(*this, dim, [&](Node x, int64_t axis) {
    int64_t before = std::max<int64_t>(low, 0), length = x.size(axis) + low + high;
    return extend(x, axis, before, std::max<int64_t>(high, 0), filler)
        .slice(axis, before - low, length);
  });
}

Node Node::spread(int64_t dim, int64_t step) const {
  if (step == 1)
    return *this;
  Node rows = unsqueeze(dim + 1).pad(dim + 1, 0, step - 1, like(0));
  return rows.reshape(withSize(shape(), dim, size(dim) * step))
      .slice(dim, 0, (size(dim) - 1) * step + 1);
}

Node Node::reduce(StringRef kind, int64_t dim) const {
  return along(*this, dim, [&](Node x, int64_t axis) {
    return x.op(("reduce_" + kind).str(), withSize(x.shape(), axis, 1), element(), {},
                axisOf(*b, axis));
  });
}

/// TOSA moves rows of i64 only with indices of i64.
static Value indicesFor(Node rows, Node indices) {
  return (rows.element().isInteger(64) ? indices.to(rows.element()) : indices).value;
}

Node gather(Node rows, Node indices) {
  rows = movable(rows);
  return rows.op("gather", {rows.size(0), indices.size(1), rows.size(2)}, rows.element(),
                 indicesFor(rows, indices));
}

Node scatter(Node rows, Node indices, Node updates) {
  rows = movable(rows);
  return rows.op("scatter", rows.shape(), rows.element(),
                 {indicesFor(rows, indices), movable(updates).value});
}

Node concat(ArrayRef<Node> parts, int64_t dim) {
  Node first = parts[0];
  if (parts.size() == 1)
    return first;
  if (parts.size() > kMostParts) {
    size_t half = parts.size() / 2;
    return concat({concat(parts.take_front(half), dim), concat(parts.drop_front(half), dim)}, dim);
  }
  Dims order = permutationOf(first);
  if (!order.empty() &&
      llvm::all_of(parts, [&](Node part) { return permutationOf(part) == order; })) {
    auto undo = [&](Node part) { return part.transpose(invertPermutationVector(order)); };
    return concat(llvm::map_to_vector(parts, undo), order[dim]).transpose(order);
  }
  Dims sizes(first.shape());
  SmallVector<Value> others;
  for (Node part : parts.drop_front()) {
    sizes[dim] += part.size(dim);
    others.push_back(part.value);
  }
  return first.op("concat", sizes, first.element(), others, axisOf(*first.b, dim));
}

} // namespace kina::to_tosa

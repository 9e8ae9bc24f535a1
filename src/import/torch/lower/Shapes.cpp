// The primitives that make a tensor, or rearrange or cut one.
#include "core/Slices.h"
#include "core/build/Pieces.h"
#include "import/torch/lower/Primitive.h"

namespace kina::torch {

/// Keeps sums of sizes and padding from overflowing.
constexpr int64_t kPaddingLimit = int64_t{1} << 48;

static Lowered lowerFull(Primitive &op) {
  Sizes sizes = op.sizes(0);
  KINA_TRY(op.refine(sizes));
  KINA_TRY(op.table.requireValid(sizes));
  Value scalar = convert(op.b, op[1], signless(op.resultDtype()));
  return Values{sizes.empty() ? op.b.toTensor(scalar) : op.b.fill(sizes, scalar)};
}

static Lowered lowerRange(Primitive &op) {
  Sizes sizes = {op.size(0)};
  KINA_TRY(op.table.requireValid(sizes));
  return Values{iota(op.b, sizes, 0, op.b.getI64Type())};
}

/// What `-1` stands for. Equal sizes cancel, so that the rest is still recognised.
static OpFoldResult missingSize(Primitive &op, Sizes factors, ArrayRef<OpFoldResult> given) {
  Builder &b = op.b;
  Sizes divisors;
  for (OpFoldResult size : given) {
    auto *same = llvm::find_if(factors, [&](OpFoldResult f) { return op.table.areEqual(f, size); });
    if (same == factors.end())
      divisors.push_back(size);
    else
      factors.erase(same);
  }
  Sizes fixed = llvm::filter_to_vector<4>(factors, llvm::IsaPred<Attribute>);
  OpFoldResult divisor = b.product(divisors);
  int64_t count = *getConstantIntValue(b.product(fixed));
  if (int64_t known = getConstantIntValue(divisor).value_or(0); known > 0 && count % known == 0) {
    llvm::erase_if(factors, llvm::IsaPred<Attribute>);
    return b.multiplySizes(b.product(factors), b.getIndexAttr(count / known));
  }
  Value positive = b.make<arith::MaxSIOp>(b.index(divisor), b.index(1));
  return foldSize(b.make<arith::DivUIOp>(b.index(b.product(factors)), positive));
}

static Lowered lowerView(Primitive &op) {
  Builder &b = op.b;
  Sizes from = op.table.sizes(op[0]), sizes = op.sizes(1);
  if (auto *missing = llvm::find(sizes, OpFoldResult(b.getIndexAttr(-1))); missing != sizes.end()) {
    *missing = b.getIndexAttr(1);
    KINA_TRY(op.table.requireValid(sizes));
    *missing = missingSize(op, from, sizes);
  }
  KINA_TRY(op.refine(sizes));
  auto isOwn = [&](OpFoldResult size) {
    return isa<Attribute>(size) ? *getConstantIntValue(size) >= 0 : llvm::is_contained(from, size);
  };
  if (!llvm::all_of(sizes, isOwn) || !op.table.areEqual(b.product(from), b.product(sizes)))
    KINA_TRY(op.table.requireValid(sizes));
  KINA_TRY(op.table.requireEqual(b.product(from), b.product(sizes),
                                 "the element count must not change"));
  return Values{reshapeTo(op, op[0], sizes)};
}

static Lowered lowerExpand(Primitive &op) {
  Value input = op[0];
  Sizes sizes = op.sizes(1), own = op.table.sizes(input);
  KINA_TRY(op.refine(sizes));
  bool isStretched = false;
  for (auto [size, wanted] : llvm::zip_equal(own, sizes)) {
    if (isa<Attribute>(size) && isOneInteger(size)) {
      isStretched |= size != wanted;
      continue;
    }
    KINA_TRY(op.table.requireEqual(size, wanted, "only a size of 1 can be expanded"));
    size = wanted = isa<Attribute>(size) ? size : wanted;
  }
  if (isStretched)
    KINA_TRY(op.table.requireValid(sizes));
  input = op.b.castShape(input, tensorType(own, getElementTypeOrSelf(input)));
  return Values{broadcastTo(op.b, input, sizes)};
}

/// Stretches the dynamic sizes that turn out to be 1.
static Lowered lowerStretch(Primitive &op) {
  FailureOr<Value> stretched = stretchTo(op.b, op.table, op[0], op.sizes(1), Stretching::AtRunTime);
  KINA_TRY(stretched);
  return Values{*stretched};
}

namespace {

/// The part of a tensor that is cut along one dimension.
struct Part {
  Sizes offsets, sizes, strides;

  Part(Primitive &op, int64_t dim, OpFoldResult start, OpFoldResult count, OpFoldResult step)
      : offsets(rankOf(op[0]), op.b.getIndexAttr(0)), sizes(op.table.sizes(op[0])),
        strides(rankOf(op[0]), op.b.getIndexAttr(1)) {
    offsets[dim] = start, sizes[dim] = count, strides[dim] = step;
  }

  Value read(Builder &b, Value tensor) const {
    return stridedSlice(b, tensor, offsets, sizes, strides);
  }
  Value write(Builder &b, Value update, Value target) const {
    return insertStridedSlice(b, update, target, offsets, strides);
  }
};

} // namespace

/// From the operands `dim, start, end, step` at `first`, whose bounds lie within the tensor.
static Part slicedPart(Primitive &op, unsigned first) {
  OpFoldResult start = op.size(first + 1), step = op.size(first + 3);
  OpFoldResult count = foldSize(op.b.subtractSizes(op.size(first + 2), start));
  if (!isOneInteger(step))
    count = countSteps(op.b, count, step);
  return {op, op.integer(first), start, count, step};
}

/// From the operands `dim, index` at `first`.
static FailureOr<Part> selectedPart(Primitive &op, unsigned first) {
  Builder &b = op.b;
  int64_t dim = op.integer(first);
  Value size = b.index(op.table.size(op[0], dim)), index = b.index(op.size(first + 1));
  Value isNegative = compareScalars(b, "LT", index, b.index(0), Sign::Signed);
  Value wrapped = b.make<arith::SelectOp>(isNegative, b.add(index, size), index);
  Value isInside = compareScalars(b, "LT", wrapped, size, Sign::Unsigned);
  if (matchPattern(isInside, m_Zero()))
    return op.fail() << "has an index outside dimension " << dim;
  op.table.check(isInside, "index {0} is outside a dimension of size {1}", {index, size});
  return Part(op, dim, foldSize(wrapped), b.getIndexAttr(1), b.getIndexAttr(1));
}

static Lowered lowerSlice(Primitive &op) {
  Part part = slicedPart(op, 1);
  KINA_TRY(op.refine(part.sizes));
  return Values{part.read(op.b, op[0])};
}

static Lowered lowerSelect(Primitive &op) {
  FailureOr<Part> part = selectedPart(op, 1);
  KINA_TRY(part);
  Sizes sizes = pick(part->sizes, otherDims(op.integer(1), rankOf(op[0])));
  return Values{reshapeTo(op, part->read(op.b, op[0]), sizes)};
}

constexpr llvm::StringLiteral kUpdateRule =
    "the source must have the shape of the part it replaces";

static Lowered lowerSliceUpdate(Primitive &op) {
  Part part = slicedPart(op, 2);
  Value update = op[1];
  KINA_TRY(op.table.conform(update, part.sizes, kUpdateRule));
  return Values{part.write(op.b, update, op[0])};
}

static Lowered lowerSelectUpdate(Primitive &op) {
  FailureOr<Part> part = selectedPart(op, 2);
  KINA_TRY(part);
  Value update = op[1];
  KINA_TRY(op.table.conform(update, pick(part->sizes, otherDims(op.integer(2), rankOf(op[0]))),
                            kUpdateRule));
  return Values{part->write(op.b, reshapeTo(op, update, part->sizes), op[0])};
}

static Lowered lowerCat(Primitive &op) {
  FailureOr<Value> joined = buildConcat(op.b, op.table, op.list(0), op.integer(1));
  KINA_TRY(joined);
  return Values{*joined};
}

/// The amounts are pairs, from the last dimension backwards, and none is negative.
static Lowered lowerPad(Primitive &op) {
  Builder &b = op.b;
  Sizes amounts = op.sizes(1), sizes = op.table.sizes(op[0]);
  Sizes low(sizes.size(), b.getIndexAttr(0)), high(low);
  for (OpFoldResult amount : amounts)
    KINA_TRY(op.table.requireAtMost(amount, b.getIndexAttr(kPaddingLimit), "padding is limited"));
  size_t dim = sizes.size();
  for (ArrayRef<OpFoldResult> pairs = amounts; pairs.size() >= 2; pairs = pairs.drop_front(2)) {
    low[--dim] = pairs[0];
    high[dim] = pairs[1];
    sizes[dim] = b.addSizes(b.addSizes(sizes[dim], low[dim]), high[dim]);
  }
  KINA_TRY(op.table.requireValid(sizes));
  Value scalar = convert(b, op[2], getElementTypeOrSelf(op[0]));
  Value padded = tensor::PadOp::create(b, Type(), op[0], low, high, scalar);
  return Values{op.table.record(padded, sizes)};
}

static Lowered lowerSize(Primitive &op) {
  Value size = op.b.index(op.table.size(op[0], op.integer(1)));
  return Values{op.b.make<arith::IndexCastOp>(op.b.getI64Type(), size)};
}

void addShapeLowerings(Lowerings &table) {
  table["aten.arange"] = lowerRange;
  table["aten.cat"] = lowerCat;
  table["aten.constant_pad_nd"] = lowerPad;
  table["aten.expand"] = lowerExpand;
  table["aten.flip"] = [](Primitive &op) { return Values{op.b.reverse(op[0], op.integers(1))}; };
  table["aten.full"] = lowerFull;
  table["aten.item"] = [](Primitive &op) { return Values{op.b.toScalar(op[0])}; };
  table["aten.permute"] = [](Primitive &op) {
    return Values{op.b.transpose(op[0], op.integers(1))};
  };
  table["aten.select.int"] = lowerSelect;
  table["aten.select_scatter"] = lowerSelectUpdate;
  table["aten.size.int"] = lowerSize;
  table["aten.slice.Tensor"] = lowerSlice;
  table["aten.slice_scatter"] = lowerSliceUpdate;
  table["aten.view"] = lowerView;
  table["kina.stretch"] = lowerStretch;
}

} // namespace kina::torch

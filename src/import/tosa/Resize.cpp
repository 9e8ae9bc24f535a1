#include "import/tosa/Dialect.h"
#include "import/tosa/TosaOp.h"

namespace kina::from_tosa {
namespace {

/// Along one dimension, output `i` lies at input `(i * denominator + offset) / numerator`.
struct Scale {
  OpFoldResult numerator, denominator, offset, inputSize;
};

/// An output's neighbours in the input. It lies `fraction / numerator` of the way between them.
struct Sample {
  Value before, after, fraction, numerator;
};

} // namespace

static Sample sample(Builder &b, const Scale &scale, Value index) {
  Value numerator = b.index(scale.numerator), one = b.index(1);
  // One input further on, so that it is never negative.
  Value start = b.index(b.addSizes(scale.offset, scale.numerator));
  Value position = b.add(b.multiply(index, b.index(scale.denominator)), start);
  Value after = b.make<arith::DivUIOp>(position, numerator);
  Value fraction = b.make<arith::SubIOp>(position, b.multiply(after, numerator));
  Value last = b.make<arith::SubIOp>(b.index(scale.inputSize), one);
  return {b.clampIndex(b.make<arith::SubIOp>(after, one), last), b.clampIndex(after, last),
          fraction, numerator};
}

static Value nearest(Builder &b, const Sample &sample) {
  Value isPastHalf = b.make<arith::CmpIOp>(
      arith::CmpIPredicate::sge, b.add(sample.fraction, sample.fraction), sample.numerator);
  return b.make<arith::SelectOp>(isPastHalf, sample.after, sample.before);
}

/// Integer results stay multiplied by the numerator.
static Value interpolate(Builder &b, const Sample &sample, Type type,
                         function_ref<Value(Value)> read) {
  auto term = [&](Value index, Value share) {
    Value weight = convert(b, share, type);
    if (isa<FloatType>(type))
      weight = b.make<arith::DivFOp>(weight, convert(b, sample.numerator, type));
    return b.multiply(read(index), weight);
  };
  Value first = term(sample.before, b.make<arith::SubIOp>(sample.numerator, sample.fraction));
  return b.add(first, term(sample.after, sample.fraction));
}

static FailureOr<OpFoldResult> scaledSize(TosaOp &op, const Scale &scale, OpFoldResult border) {
  // Far above TOSA's own limits, and low enough for no product to overflow.
  constexpr int64_t kLimit = 1 << 30;
  Builder &b = op.b;
  OpFoldResult zero = b.getIndexAttr(0), one = b.getIndexAttr(1);
  auto requireWithin = [&](OpFoldResult value, OpFoldResult least, StringRef what) {
    KINA_TRY(op.table.requireAtMost(least, value, what + " must be in range"));
    return op.table.requireAtMost(value, b.getIndexAttr(kLimit), what + " must be in range");
  };
  KINA_TRY(requireWithin(scale.numerator, one, "the scale"));
  KINA_TRY(requireWithin(scale.denominator, one, "the scale"));
  KINA_TRY(requireWithin(scale.inputSize, one, "an image's size"));
  KINA_TRY(requireWithin(scale.offset, b.subtractSizes(zero, scale.numerator), "the offset"));
  KINA_TRY(requireWithin(border, b.getIndexAttr(-kLimit), "the border"));
  OpFoldResult span = b.multiplySizes(b.subtractSizes(scale.inputSize, one), scale.numerator);
  span = b.addSizes(span, b.subtractSizes(border, scale.offset));
  KINA_TRY(op.table.requireAtMost(zero, span, "the result must not be empty"));
  Value steps = guardedDivide(b, b.index(span), b.index(scale.denominator), Sign::Unsigned);
  return b.addSizes(foldSize(steps), one);
}

static LogicalResult lowerResize(TosaOp &op) {
  Builder &b = op.b;
  Value input = op.operand(0);
  Type type = accumulatorType(op.resultElement());
  if (isa<FloatType>(op.element(0)) != isa<FloatType>(type) || type.isInteger(1))
    return op.refuseTypes();
  FailureOr<Sizes> ratios = op.shape(1, 4), offsets = op.shape(2, 2), borders = op.shape(3, 2);
  if (failed(ratios) || failed(offsets) || failed(borders))
    return failure();
  Sizes sizes = op.table.sizes(input);
  Scale scales[2];
  for (auto [dim, scale] : llvm::enumerate(scales)) {
    scale = {(*ratios)[2 * dim], (*ratios)[2 * dim + 1], (*offsets)[dim], sizes[dim + 1]};
    FailureOr<OpFoldResult> size = scaledSize(op, scale, (*borders)[dim]);
    KINA_TRY(size);
    sizes[dim + 1] = *size;
  }
  KINA_TRY(op.table.requireValid(sizes));
  bool isBilinear = op.source->getAttrOfType<tosa::ResizeModeAttr>("mode").getValue() ==
                    tosa::ResizeMode::BILINEAR;
  return op.yield(b.generate(sizes, [&](ValueRange at) {
    Sample rows = sample(b, scales[0], at[1]), columns = sample(b, scales[1], at[2]);
    auto read = [&](Value row, Value column) {
      return convert(b, tensor::ExtractOp::create(b, input, ValueRange{at[0], row, column, at[3]}),
                     type);
    };
    auto readRow = [&](Value row) {
      return interpolate(b, columns, type, [&](Value column) { return read(row, column); });
    };
    if (isBilinear)
      return convert(b, interpolate(b, rows, type, readRow), op.resultElement());
    Value row = nearest(b, rows);
    return convert(b, read(row, nearest(b, columns)), op.resultElement());
  }));
}

void addResizeRules(Rules &rules) { rules["resize"] = {lowerResize}; }

} // namespace kina::from_tosa

// Upstream's lowering of these takes time quadratic in the pixels.
#include "import/tosa/TosaOp.h"

namespace kina::from_tosa {

static Value transform(TosaOp &op, Value input, int64_t axis) {
  return op.table.record(FftOp::create(op.b, input.getType(), input, axis, /*inverse=*/false),
                         op.table.sizes(input));
}

/// The real, then the imaginary parts.
static Values split(TosaOp &op, Value spectrum) {
  Builder &b = op.b;
  return b.map(op.table.sizes(spectrum), spectrum, b.getMultiDimIdentityMap(3), [&](ValueRange x) {
    return Values{convert(b, b.make<complex::ReOp>(x[0]), op.element(0)),
                  convert(b, b.make<complex::ImOp>(x[0]), op.element(0))};
  });
}

static LogicalResult lowerFft(TosaOp &op) {
  Builder &b = op.b;
  Type part = accumulatorType(op.element(0));
  if (!isa<FloatType>(part))
    return op.refuseTypes();
  Values parts = op.importer.lookup(op.source->getOperands());
  KINA_TRY(op.table.unify(parts, "its operands must have the same shape"));
  // TOSA's inverse does not divide, so it is the transform with the two parts exchanged.
  bool isInverse = op.flag("inverse");
  Value signal = b.elementwise(parts, [&](ValueRange x) {
    Value real = convert(b, x[isInverse], part), imaginary = convert(b, x[!isInverse], part);
    return complex::CreateOp::create(b, ComplexType::get(part), real, imaginary);
  });
  parts = split(op, transform(op, transform(op, signal, 2), 1));
  return op.yield({parts[isInverse], parts[!isInverse]});
}

static LogicalResult lowerRealFft(TosaOp &op) {
  Builder &b = op.b;
  Type part = accumulatorType(op.element(0));
  if (!isa<FloatType>(part))
    return op.refuseTypes();
  Value rows = transform(op, convertElements(b, op.operand(0), ComplexType::get(part)), 2);
  Sizes sizes = op.table.sizes(rows);
  OpFoldResult one = b.getIndexAttr(1);
  KINA_TRY(op.table.requireAtMost(one, sizes[2], "an image must not be empty"));
  Value width = b.index(sizes[2]);
  sizes[2] = b.addSizes(foldSize(b.make<arith::DivUIOp>(width, b.index(2))), one);
  return op.yield(split(op, transform(op, b.slice(rows, b.sizes(Dims(3, 0)), sizes), 1)));
}

void addFourierRules(Rules &rules) {
  rules.insert({{"fft2d", {lowerFft}}, {"rfft2d", {lowerRealFft}}});
}

} // namespace kina::from_tosa

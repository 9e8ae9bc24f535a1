#include "import/stablehlo/Slicing.h"

namespace kina::hlo {

static Value transform(HloOp &op, Value input, ArrayRef<int64_t> axes, bool isInverse) {
  for (int64_t axis : axes)
    input = op.table.record(FftOp::create(op.b, input.getType(), input, axis, isInverse),
                            op.table.sizes(input));
  return input;
}

/// Completes the first half of a real signal's spectrum, which the second half mirrors.
static Value mirror(HloOp &op, Value half, int64_t length) {
  Builder &b = op.b;
  Sizes sizes = op.table.sizes(half);
  sizes.back() = b.getIndexAttr(length);
  return b.generate(sizes, [&](ValueRange indices) {
    Values read(indices);
    Value opposite = b.make<arith::SubIOp>(b.index(length), indices.back());
    read.back() = b.make<arith::MinSIOp>(indices.back(), opposite);
    Value element = tensor::ExtractOp::create(b, half, read);
    Value isMirrored = b.make<arith::CmpIOp>(arith::CmpIPredicate::slt, opposite, indices.back());
    return b.make<arith::SelectOp>(isMirrored, complex::ConjOp::create(b, element), element);
  });
}

static LogicalResult lowerFft(HloOp &op) {
  Builder &b = op.b;
  Value input = op.operands[0];
  StringRef kind = op.word("fft_type");
  Dims lengths = op.integers("fft_length");
  Type element = op.declaredElement(0);
  int64_t rank = rankOf(input), count = lengths.size();
  KINA_REQUIRE(llvm::is_contained({"FFT", "IFFT", "RFFT", "IRFFT"}, kind),
               "needs a type: FFT, IFFT, RFFT or IRFFT");
  KINA_REQUIRE(count >= 1 && count <= std::min<int64_t>(rank, 3),
               "needs one to three lengths, and no more than its operand has dimensions");
  KINA_REQUIRE(kind == "RFFT" ? element.isF32() || element.isF64() : isa<ComplexType>(element),
               "takes f32 or f64 for RFFT, and complex elements otherwise");
  KINA_TRY(op.table.requireValid(b.sizes(lengths)));
  Dims axes = llvm::to_vector(llvm::seq(rank - count, rank));
  if (kind == "FFT" || kind == "IFFT")
    return op.yield(transform(op, input, axes, kind == "IFFT"));

  Sizes whole = op.table.sizes(input);
  llvm::copy(b.sizes(lengths), whole.end() - count);
  Sizes half = whole;
  half.back() = b.getIndexAttr(lengths.back() == 0 ? 0 : lengths.back() / 2 + 1);
  KINA_TRY(op.table.conform(input, kind == "RFFT" ? whole : half,
                            "the operand's last sizes must match the lengths"));
  int64_t last = axes.pop_back_val();
  if (kind == "RFFT") {
    Value spectrum =
        transform(op, convertElements(b, input, ComplexType::get(element)), last, false);
    spectrum = sliceOf(op, spectrum, b.sizes(Dims(rank, 0)), half);
    return op.yield(transform(op, spectrum, axes, false));
  }
  Value spectrum = mirror(op, transform(op, input, axes, true), lengths.back());
  return op.yield(convertElements(b, transform(op, spectrum, last, true),
                                  cast<ComplexType>(element).getElementType()));
}

void addFourierRules(Rules &rules) { rules.insert({"fft", {1, 1, lowerFft}}); }

} // namespace kina::hlo

// For Q4_0, with n blocks in all:
//
//   q[n, half, j] = bytes[n, 2 + j] >> 4 * half & 15
//   w[n, 0, j]    = (f32(q[n, 0, j]) - 8) * f32(scale[n])        with q reshaped to groups of 32
//
// The masks show the optimiser how few bits q has, and nothing else tells it of the format.

#include "core/build/Dequantize.h"

#include "core/Guards.h"

namespace kina {
namespace {

class Blocks {
public:
  Blocks(Builder &b, Value stored, const rt::BlockFormat &format)
      : b(b), format(format), count(tensorTypeOf(stored).getNumElements() / format.bytes),
        groups(b.sizes({count, format.weights / format.groupSize})),
        elements(b.sizes({count, format.weights / format.groupSize, format.groupSize})),
        bytes(b.reshape(stored, b.sizes({count, format.bytes}))) {}

  /// As `[blocks, groups, weights]`.
  Value weights(Type element) {
    SmallVector<Value> inputs = {quantized()};
    SmallVector<AffineMap> maps = {b.getMultiDimIdentityMap(3)};
    bool hasLevels = format.groupScales != rt::GroupScales::None, hasOffset = format.offsetAt >= 0;
    for (int isOffset = 0; isOffset <= hasOffset; ++isOffset) {
      inputs.push_back(blockFactors(isOffset));
      maps.push_back(b.projection(3, {0}));
      if (hasLevels) {
        inputs.push_back(groupFactors(isOffset));
        maps.push_back(b.projection(3, {0, 1}));
      }
    }
    return b.map(elements, inputs, maps, [&](ValueRange x) {
      auto factor = [&](size_t at) {
        return hasLevels ? b.multiply(toFloat(x[at]), toFloat(x[at + 1])) : toFloat(x[at]);
      };
      Value weight = toFloat(x[0]);
      if (format.zero != 0)
        weight = b.make<arith::SubFOp>(weight, b.scalar(b.getF32Type(), format.zero));
      weight = b.multiply(weight, factor(1));
      if (hasOffset)
        weight = hasLevels ? b.make<arith::SubFOp>(weight, factor(3)) : b.add(weight, factor(2));
      return SmallVector<Value>{convert(b, weight, element)};
    })[0];
  }

private:
  Value toFloat(Value scalar) { return convert(b, scalar, b.getF32Type()); }
  Value constant(Value like, int64_t value) { return b.integer(like.getType(), value); }
  Value shiftUp(Value x, int bits) { return b.make<arith::ShLIOp>(x, constant(x, bits)); }
  Value shiftDown(Value x, int bits) { return b.make<arith::ShRUIOp>(x, constant(x, bits)); }
  Value lowBits(Value x, int bits) {
    return b.make<arith::AndIOp>(x, constant(x, (1 << bits) - 1));
  }

  Value unpack(rt::BitField field) {
    int64_t parts = 8 / field.bits, runs = format.weights / (parts * field.run);
    Value own = b.slice(bytes, b.sizes({0, field.at}), b.sizes({count, runs * field.run}));
    if (parts == 1)
      return b.reshape(own, elements);
    own = b.reshape(own, b.sizes({count, runs, field.run}));
    auto take = [&](ValueRange x) {
      Value shift = b.multiply(linalg::IndexOp::create(b, 2), b.index(field.bits));
      shift = b.make<arith::IndexCastOp>(b.getI8Type(), shift);
      return SmallVector<Value>{lowBits(b.make<arith::ShRUIOp>(x[0], shift), field.bits)};
    };
    Sizes sizes = b.sizes({count, runs, parts, field.run});
    return b.reshape(b.map(sizes, own, b.projection(4, {0, 1, 3}), take)[0], elements);
  }

  Value quantized() {
    Value low = unpack(format.low);
    if (format.high.bits == 0)
      return low;
    return b.elementwise({low, unpack(format.high)},
                         [&](ValueRange x) { return b.add(x[0], shiftUp(x[1], format.low.bits)); });
  }

  Value byteAt(Value block, int base, Value step) {
    return b.make<tensor::ExtractOp>(bytes, ValueRange{block, b.add(b.index(base), step)});
  }

  /// Each block's scale or offset, as f16.
  Value blockFactors(bool isOffset) {
    return b.generate(b.sizes({count}), [&](ValueRange index) -> Value {
      auto wide = [&](int step) {
        Value byte = byteAt(index[0], isOffset ? format.offsetAt : format.scaleAt, b.index(step));
        return b.make<arith::ExtUIOp>(b.getI16Type(), byte);
      };
      Value low = wide(0), high = shiftUp(wide(1), 8);
      return b.make<arith::BitcastOp>(b.getF16Type(), b.make<arith::OrIOp>(low, high));
    });
  }

  /// The byte by which each group multiplies that.
  Value groupFactors(bool isOffset) {
    return b.generate(groups, [&](ValueRange index) -> Value {
      if (format.groupScales == rt::GroupScales::SignedBytes)
        return byteAt(index[0], format.groupScalesAt, index[1]);
      // As `sixBits` in runtime/formats/Blocks.cpp.
      Value lane = b.make<arith::RemUIOp>(index[1], b.index(4));
      Value own = byteAt(index[0], format.groupScalesAt + 4 * isOffset, lane);
      Value rest =
          lowBits(shiftDown(byteAt(index[0], format.groupScalesAt + 8, lane), 4 * isOffset), 4);
      Value later = b.make<arith::OrIOp>(rest, shiftUp(shiftDown(own, 6), 4));
      Value isEarly = b.make<arith::CmpIOp>(arith::CmpIPredicate::ult, index[1], b.index(4));
      return b.make<arith::SelectOp>(isEarly, lowBits(own, 6), later);
    });
  }

  Builder &b;
  const rt::BlockFormat &format;
  int64_t count;
  Sizes groups, elements;
  /// `[blocks, bytes]`.
  Value bytes;
};

} // namespace

RankedTensorType blockTypeOf(RankedTensorType weights, const rt::BlockFormat &format) {
  SmallVector<int64_t> shape(weights.getShape());
  shape.back() /= format.weights;
  shape.push_back(format.bytes);
  return RankedTensorType::get(shape, IntegerType::get(weights.getContext(), 8));
}

Value dequantizeBlocks(Builder &b, Value bytes, const rt::BlockFormat &format,
                       RankedTensorType weights) {
  return b.reshape(Blocks(b, bytes, format).weights(weights.getElementType()),
                   b.sizes(weights.getShape()));
}

} // namespace kina

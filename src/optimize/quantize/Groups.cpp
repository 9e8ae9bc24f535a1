#include "optimize/quantize/Groups.h"

#include "optimize/Rewriting.h"
#include "optimize/encode/Narrowing.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace kina {
namespace {

/// A tensor with one dimension cut into groups, and the maps from there to an element and a group.
struct Grouped {
  Grouped(Builder &b, Value tensor, int64_t dim, int64_t groupSize)
      : b(b), groupSizes(sizesOf(tensor)) {
    groupSizes[dim] = divideUp(b, groupSizes[dim], groupSize);
    sizes = groupSizes;
    sizes.insert(sizes.begin() + dim + 1, b.getIndexAttr(groupSize));
    elements = reshapeTo(b, tensor, sizes);
    toElement = b.getMultiDimIdentityMap(sizes.size());
    toGroup = toElement.dropResult(dim + 1);
  }

  /// `step` gets an element of each input, and then the accumulator.
  Value reduce(ValueRange inputs, Value start, ElementFn step) {
    SmallVector<AffineMap> maps = mapsOf(inputs);
    maps.push_back(toGroup);
    return b.accumulate(inputs, filled(b, groupSizes, start), maps,
                        [&](ValueRange x) { return SmallVector<Value>{step(x)}; })[0];
  }
  Value forElements(ValueRange inputs, ElementFn body) {
    return mapOne(b, sizes, inputs, mapsOf(inputs), body);
  }
  Value forGroups(ValueRange inputs, ElementFn body) {
    AffineMap same = b.getMultiDimIdentityMap(groupSizes.size());
    return mapOne(b, groupSizes, inputs, SmallVector<AffineMap>(inputs.size(), same), body);
  }
  SmallVector<AffineMap> mapsOf(ValueRange inputs) const {
    return llvm::map_to_vector(inputs, [&](Value input) {
      return rankOf(input) == rankOf(elements) ? toElement : toGroup;
    });
  }

  Builder &b;
  Sizes groupSizes, sizes;
  Value elements;
  AffineMap toElement, toGroup;
};

/// Dividing by a group's size must not overflow, so none counts as smaller than this.
constexpr double kSmallestSize = 0x1p-119;

} // namespace

DequantizeOp quantizeRows(Builder &b, Value rows, int64_t groupSize, int64_t bits) {
  Type i32 = b.getI32Type(), f32 = b.getF32Type();
  Grouped grouped(b, rows, rankOf(rows) - 1, groupSize);
  // Sizes are ordered as their bits are, with NaN on top. A group that is not finite gets such a
  // scale, which then spreads to the sums whatever its bytes are.
  Value smallest = b.integer(i32, std::bit_cast<int32_t>(float(kSmallestSize)));
  Value largest = grouped.reduce(grouped.elements, smallest, [&](ValueRange x) {
    Value size =
        b.make<arith::AndIOp>(b.make<arith::BitcastOp>(i32, x[0]), b.integer(i32, INT32_MAX));
    return b.make<arith::MaxSIOp>(x[1], size);
  });
  Value scales = grouped.forGroups(largest, [&](ValueRange x) {
    return b.multiply(b.make<arith::BitcastOp>(f32, x[0]), b.scalar(f32, 1.0 / INT8_MAX));
  });
  Value factors = grouped.forGroups(largest, [&](ValueRange x) {
    return b.make<arith::DivFOp>(b.scalar(f32, INT8_MAX), b.make<arith::BitcastOp>(f32, x[0]));
  });
  Value bytes = grouped.forElements({grouped.elements, factors}, [&](ValueRange x) {
    // Adding this rounds to an integer, which is then in the low bits.
    Value shifted = b.add(b.multiply(x[0], x[1]), b.scalar(f32, 0x1.8p23));
    return b.make<arith::TruncIOp>(b.getIntegerType(bits), b.make<arith::BitcastOp>(i32, shifted));
  });
  Value sums = grouped.reduce(bytes, b.integer(i32, 0), [&](ValueRange x) {
    return b.add(x[1], b.make<arith::ExtSIOp>(i32, x[0]));
  });
  return DequantizeOp::create(b, rows.getType(), viewAsWords(b, reshapeTo(b, bytes, sizesOf(rows))),
                              scales, Value(), Value(), sums, Value(), Value(), Value(), bits,
                              /*centre=*/0, groupSize);
}

Value quantizeAndBack(Builder &b, Value matrix, int64_t dim, int64_t groupSize, int64_t bits) {
  Type f32 = b.getF32Type();
  auto convert = [&](Value x, Type type) {
    return convertScalarToDtype(b, b.getLoc(), x, type, /*isUnsignedCast=*/false);
  };
  auto number = [&](double value) { return b.scalar(f32, value); };
  auto lowest = double(llvm::minIntN(bits)), highest = double(llvm::maxIntN(bits));
  auto round = [&](Value weight, Value scale) {
    Value ratio =
        b.make<math::RoundEvenOp>(b.make<arith::DivFOp>(convert(weight, f32), convert(scale, f32)));
    return b.make<arith::MinNumFOp>(b.make<arith::MaxNumFOp>(ratio, number(lowest)),
                                    number(highest));
  };
  Grouped grouped(b, matrix, dim, groupSize);
  Value weights = grouped.elements;
  Value top = grouped.reduce(weights, number(kSmallestSize), [&](ValueRange x) {
    return b.make<arith::MaximumFOp>(x[1], convert(x[0], f32));
  });
  Value bottom = grouped.reduce(weights, number(-kSmallestSize), [&](ValueRange x) {
    return b.make<arith::MinimumFOp>(x[1], convert(x[0], f32));
  });
  // The integers reach one further down than up, so the weight of the largest size goes there.
  Value scales = grouped.forGroups({top, bottom}, [&](ValueRange x) {
    Value isTop =
        b.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, x[0], b.make<arith::NegFOp>(x[1]));
    return convert(b.multiply(b.make<arith::SelectOp>(isTop, x[0], x[1]), number(1 / lowest)),
                   b.getBF16Type());
  });
  Value integers = grouped.forElements({weights, scales}, [&](ValueRange x) {
    return b.make<arith::FPToSIOp>(b.getIntegerType(bits), round(x[0], x[1]));
  });
  Value restored = grouped.forElements({integers, scales}, [&](ValueRange x) {
    return convert(b.multiply(convert(x[0], f32), convert(x[1], f32)),
                   getElementTypeOrSelf(matrix));
  });
  return reshapeTo(b, restored, sizesOf(matrix));
}

} // namespace kina

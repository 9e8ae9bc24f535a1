// What the rules of convolution and of pooling share.
#pragma once

#include "autodiff/Values.h"

namespace kina::autodiff {

using Shape = SmallVector<int64_t>;

/// How a window moves along one dimension.
struct Slide {
  int64_t stride, low, high, inputDilation = 1, windowDilation = 1;

  static int64_t dilated(int64_t size, int64_t dilation) { return (size - 1) * dilation + 1; }

  int64_t resultSize(int64_t input, int64_t window) const {
    if (!ShapedType::isStaticShape({input, window}))
      return ShapedType::kDynamic;
    int64_t room = std::max<int64_t>(dilated(input, inputDilation), 0) + low + high -
                   dilated(window, windowDilation);
    return room < 0 ? 0 : room / stride + 1;
  }

  /// Sets `high` so that there are exactly `result` windows, if the sizes are known.
  Slide fitted(int64_t input, int64_t window, int64_t result) const {
    Slide slide = *this;
    if (ShapedType::isStaticShape({input, window, result}))
      slide.high = dilated(result, stride) + dilated(window, windowDilation) - 1 -
                   dilated(input, inputDilation) - low;
    return slide;
  }

  /// The slide of the reversed window over the result that reaches at least every input element.
  /// `reach` is the dilated window's size less one.
  Slide backwards(int64_t reach) const {
    return {inputDilation, reach - low, reach - high + stride - 1, stride, windowDilation};
  }
};
using Slides = SmallVector<Slide>;

template <typename OpT>
Slides slidesOf(OpT op) {
  Slides slides;
  for (size_t dim = 0; dim < op.getStrides().size(); ++dim) {
    slides.push_back({op.getStrides()[dim], op.getLow()[dim], op.getHigh()[dim]});
    if constexpr (!std::is_same_v<OpT, SelectAndScatterOp>) {
      slides.back().inputDilation = op.getInputDilations()[dim];
      slides.back().windowDilation = op.getWindowDilations()[dim];
    }
  }
  return slides;
}

inline Shape each(ArrayRef<Slide> slides, int64_t Slide::*field) {
  return llvm::map_to_vector(slides, [&](const Slide &slide) { return slide.*field; });
}

inline int64_t sizeOf(Value tensor, size_t dim) { return tensorTypeOf(tensor).getDimSize(dim); }

/// Cuts `value`, or extends it with zeros, to the sizes of `like`. Only dynamic sizes need either.
inline Value fitTo(Builder &b, Value value, Value like) {
  if (tensorTypeOf(value).hasStaticShape() &&
      tensorTypeOf(value).getShape() == tensorTypeOf(like).getShape())
    return value;
  Sizes common = b.sizes(value), wanted = b.sizes(like), origin(common.size(), b.getIndexAttr(0));
  for (auto [size, limit] : llvm::zip_equal(common, wanted))
    size = getAsOpFoldResult(b.make<arith::MinSIOp>(b.index(size), b.index(limit)));
  return b.insertSlice(b.slice(value, origin, common), b.zeros(wanted, elementOf(value)), origin);
}

} // namespace kina::autodiff

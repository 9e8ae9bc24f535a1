// Rules of convolution and pooling. A window reduction here is a sum or a plain max or min pool:
// the others have become loops.

#include "autodiff/Combiner.h"
#include "autodiff/Rules.h"

namespace kina::autodiff {
namespace {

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

Shape each(ArrayRef<Slide> slides, int64_t Slide::*field) {
  return llvm::map_to_vector(slides, [&](const Slide &slide) { return slide.*field; });
}

int64_t sizeOf(Value tensor, size_t dim) { return tensorTypeOf(tensor).getDimSize(dim); }

/// Cuts `value`, or extends it with zeros, to the sizes of `like`. Only dynamic sizes need either.
Value fitTo(Builder &b, Value value, Value like) {
  if (tensorTypeOf(value).hasStaticShape() &&
      tensorTypeOf(value).getShape() == tensorTypeOf(like).getShape())
    return value;
  Sizes common = b.sizes(value), wanted = b.sizes(like), origin(common.size(), b.getIndexAttr(0));
  for (auto [size, limit] : llvm::zip_equal(common, wanted))
    size = getAsOpFoldResult(b.make<arith::MinSIOp>(b.index(size), b.index(limit)));
  return b.insertSlice(b.slice(value, origin, common), b.zeros(wanted, elementOf(value)), origin);
}

Value swapDims(Builder &b, Value tensor, int64_t first, int64_t second) {
  Shape permutation = llvm::to_vector(llvm::seq(rankOf(tensor)));
  std::swap(permutation[first], permutation[second]);
  return b.transpose(tensor, permutation);
}

/// Moves one dimension to position `to`.
Value moveDim(Builder &b, Value tensor, int64_t from, int64_t to) {
  Shape permutation = llvm::to_vector(llvm::seq(rankOf(tensor)));
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return b.transpose(tensor, permutation);
}

Value convolve(Builder &b, Value input, Value kernel, ArrayRef<Slide> slides) {
  Type type = sumTypeOf(elementOf(input));
  Shape shape(tensorTypeOf(input).getShape());
  for (auto [dim, slide] : llvm::enumerate(slides))
    shape[dim + 1] = slide.resultSize(shape[dim + 1], sizeOf(kernel, dim));
  shape.back() = tensorTypeOf(kernel).getShape().back();
  input = convert(b, input, type);
  kernel = convert(b, kernel, type);
  return ConvOp::create(b, RankedTensorType::get(shape, type), input, kernel,
                        each(slides, &Slide::stride), each(slides, &Slide::low),
                        each(slides, &Slide::high), each(slides, &Slide::inputDilation),
                        each(slides, &Slide::windowDilation));
}

void linearizeConv(ConvOp op, Tangents &t) {
  Value sum;
  for (unsigned side : {0, 1})
    if (Value tangent = t.of(op->getOperand(side)))
      sum = addValues(t.b, sum, cloneWith(t.b, op, {{side, tangent}}));
  t.set(op, sum);
}

/// Dilates one dimension of `dy`, and pads both its ends by an amount known only at run time.
Value spread(Builder &b, Value dy, size_t dim, int64_t dilation, Value amount) {
  Value zero = b.scalar(elementOf(dy), 0);
  Shape none(rankOf(dy), 0), gaps = none;
  gaps[dim] = dilation - 1;
  Sizes amounts = b.sizes(none);
  amounts[dim] = amount;
  return tensor::PadOp::create(b, Type(), b.pad(dy, zero, none, none, gaps), amounts, amounts,
                               zero);
}

bool splitsIntoPhases(ConvOp op) {
  Slides slides = slidesOf(op);
  auto isUndilated = [](const Slide &s) { return s.inputDilation == 1 && s.windowDilation == 1; };
  // Phases would cost a depthwise convolution its vectors, which run across the groups.
  bool isDepthwise =
      sizeOf(op.getKernel(), slides.size()) == 1 && sizeOf(op.getKernel(), slides.size() + 1) != 1;
  return !isDepthwise && tensorTypeOf(op.getKernel()).hasStaticShape() &&
         ShapedType::isStaticShape(tensorTypeOf(op.getInput()).getShape().drop_front()) &&
         llvm::all_of(slides, isUndilated) &&
         llvm::any_of(slides, [](const Slide &slide) { return slide.stride > 1; });
}

/// The input's cotangent under strides, without multiplying the zeros of a dilated `dy`. Place
/// stride * j + r of the padded input meets only the taps stride * t + r, each with dy[j - t]. So
/// the phases r become channels of an undilated convolution, and are interleaved afterwards.
Value inputCotangentByPhases(Builder &b, ConvOp op, Value dy) {
  Slides slides = slidesOf(op);
  int64_t count = std::ssize(slides);
  ArrayRef<int64_t> channels = tensorTypeOf(op.getKernel()).getShape().take_back(3);
  Shape kernelLow(count + 3), kernelHigh(count + 3), cutLow(count + 3), cutHigh(count + 3);
  Shape splitKernel, taps, phases, places, tapDims, phaseDims, interleaved, gaps{0};
  for (auto [dim, slide] : llvm::enumerate(slides)) {
    int64_t window = sizeOf(op.getKernel(), dim), size = sizeOf(op.getInput(), dim + 1);
    int64_t stride = slide.stride;
    taps.push_back(llvm::divideCeilSigned(window, stride));
    phases.push_back(std::min(window, stride));
    // The spare taps go first if that lines the input up with phase 0.
    int64_t spare = taps[dim] * phases[dim] - window, shift = llvm::mod(-slide.low, stride);
    kernelLow[dim] = shift <= spare ? shift : 0;
    kernelHigh[dim] = spare - kernelLow[dim];
    int64_t low = slide.low + kernelLow[dim], first = llvm::divideFloorSigned(low, stride);
    places.push_back(llvm::divideCeilSigned(size + low, stride) - first);
    interleaved.push_back(places[dim] * stride);
    cutLow[dim + 1] = first * stride - low;
    cutHigh[dim + 1] = size - interleaved[dim] - cutLow[dim + 1];
    splitKernel.append({taps[dim], phases[dim]});
    gaps.append({0, stride - phases[dim]});
    tapDims.push_back(2 * dim);
    phaseDims.push_back(2 * dim + 1);
    slide = Slide{1, taps[dim] - 1 - first, 0}.fitted(sizeOf(dy, dim + 1), taps[dim], places[dim]);
  }
  auto join = [](std::initializer_list<ArrayRef<int64_t>> parts) {
    Shape all;
    for (ArrayRef<int64_t> part : parts)
      llvm::append_range(all, part);
    return all;
  };
  auto pad = [&](Value tensor, const Shape &low, const Shape &high) {
    return b.pad(tensor, b.scalar(elementOf(tensor), 0), low, high, Shape(low.size()));
  };
  auto reshapeItems = [&](Value tensor, const Shape &shape) {
    Sizes sizes = b.sizes(shape);
    sizes.insert(sizes.begin(), b.size(dy, 0));
    return b.reshape(tensor, sizes);
  };
  int64_t in = channels[0], groups = channels[1], out = channels[2], inDim = 2 * count;

  Value kernel = pad(op.getKernel(), kernelLow, kernelHigh);
  kernel = b.reverse(b.reshape(kernel, b.sizes(join({splitKernel, channels}))), tapDims);
  kernel = b.transpose(kernel, join({tapDims, {inDim + 2, inDim + 1}, phaseDims, {inDim}}));
  int64_t phaseCount = ShapedType::getNumElements(phases);
  kernel = b.reshape(kernel, b.sizes(join({taps, {out, groups, phaseCount * in}})));

  Value dx = reshapeItems(convolve(b, dy, kernel, slides), join({places, {groups}, phases, {in}}));
  Shape order{0};
  for (int64_t dim = 0; dim < count; ++dim)
    order.append({1 + dim, count + 2 + dim});
  dx = b.transpose(dx, join({order, {count + 1, 2 * count + 2}}));
  dx = pad(dx, Shape(rankOf(dx)), join({gaps, {0, 0}}));
  return pad(reshapeItems(dx, join({interleaved, {groups, in}})), cutLow, cutHigh);
}

Value inputCotangent(Builder &b, ConvOp op, Value dy) {
  if (splitsIntoPhases(op))
    return inputCotangentByPhases(b, op, dy);
  Value kernel = op.getKernel();
  Slides slides = slidesOf(op);
  int64_t count = std::ssize(slides);
  for (auto [dim, slide] : llvm::enumerate(slides)) {
    int64_t window = sizeOf(kernel, dim);
    if (ShapedType::isStatic(window)) {
      slide = slide.backwards((window - 1) * slide.windowDilation)
                  .fitted(sizeOf(dy, dim + 1), window, sizeOf(op.getInput(), dim + 1));
      continue;
    }
    Value steps = b.index(b.subtractSizes(b.size(kernel, dim), b.getIndexAttr(1)));
    steps = b.make<arith::MaxSIOp>(steps, b.index(0));
    dy = spread(b, dy, dim + 1, slide.stride, b.multiply(steps, b.index(slide.windowDilation)));
    slide = slide.backwards(0);
    slide.inputDilation = 1;
  }
  Shape reversed;
  for (int64_t dim = 0; dim < count; ++dim)
    if (sizeOf(kernel, dim) != 1)
      reversed.push_back(dim);
  return convolve(b, dy, swapDims(b, b.reverse(kernel, reversed), count, count + 2), slides);
}

/// The batch becomes the contracted dimension, and `dy` the window.
Value kernelCotangent(Builder &b, ConvOp op, Value dy) {
  Slides slides = slidesOf(op);
  int64_t count = std::ssize(slides);
  for (auto [dim, slide] : llvm::enumerate(slides)) {
    std::swap(slide.stride, slide.windowDilation);
    slide = slide.fitted(sizeOf(op.getInput(), dim + 1), sizeOf(dy, dim + 1),
                         sizeOf(op.getKernel(), dim));
  }
  Value input = swapDims(b, op.getInput(), 0, count + 2);
  return moveDim(b, convolve(b, input, moveDim(b, dy, 0, count), slides), 0, count);
}

void transposeConv(ConvOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.take(op);
  if (llvm::is_contained(tensorTypeOf(op.getInput()).getShape(), 0) ||
      llvm::is_contained(tensorTypeOf(op.getKernel()).getShape(), 0))
    return;
  if (c.isLinear(op.getInput()))
    c.add(op.getInput(), fitTo(b, inputCotangent(b, op, dy), op.getInput()));
  else
    c.add(op.getKernel(), fitTo(b, kernelCotangent(b, op, dy), op.getKernel()));
}

/// `inits` are scalars.
ValueRange reduceWindows(Builder &b, ValueRange inputs, ValueRange inits, ArrayRef<int64_t> window,
                         ArrayRef<Slide> slides, BodyFn body) {
  Shape shape;
  for (auto [dim, slide] : llvm::enumerate(slides))
    shape.push_back(slide.resultSize(sizeOf(inputs[0], dim), window[dim]));
  SmallVector<Type> results, scalars(inits.getTypes());
  for (Type type : scalars)
    results.push_back(RankedTensorType::get(shape, type));
  llvm::append_range(scalars, inits.getTypes());
  auto starts = llvm::map_to_vector(inits, [&](Value init) { return b.toTensor(init); });
  auto op = ReduceWindowOp::create(b, results, inputs, starts, window, each(slides, &Slide::stride),
                                   each(slides, &Slide::low), each(slides, &Slide::high),
                                   each(slides, &Slide::inputDilation),
                                   each(slides, &Slide::windowDilation));
  buildRegion(b, op.getBody(), scalars, body);
  return op.getResults();
}

Value sumWindows(Builder &b, Value input, double init, ArrayRef<int64_t> window,
                 ArrayRef<Slide> slides) {
  Type type = sumTypeOf(elementOf(input));
  input = convert(b, input, type);
  return reduceWindows(b, input, b.scalar(type, init), window, slides, [&](ValueRange pair) {
    return SmallVector<Value>{b.add(pair[0], pair[1])};
  })[0];
}

/// The element of `values` at the place in each window that a select-and-scatter chooses from
/// `keys`. `keeps` is its select function.
Value selectInWindows(Builder &b, Value keys, Value values, ArrayRef<int64_t> window,
                      ArrayRef<Slide> slides, ElementFn keeps) {
  Type i1 = b.getI1Type();
  Value isPresent = b.fill(b.sizes(keys), b.integer(i1, 1));
  SmallVector<Value> inits{b.scalar(elementOf(keys), 0), b.scalar(elementOf(values), 0),
                           b.integer(i1, 0)};
  return reduceWindows(b, {keys, values, isPresent}, inits, window, slides, [&](ValueRange x) {
    ValueRange chosen = x.take_front(3), next = x.drop_front(3);
    Value isPadding = arith::XOrIOp::create(b, next[2], b.integer(i1, 1));
    Value stays = b.add(isPadding, b.multiply(chosen[2], keeps({chosen[0], next[0]})));
    SmallVector<Value> results;
    for (auto [old, fresh] : llvm::zip_equal(chosen, next))
      results.push_back(arith::SelectOp::create(b, stays, old, fresh));
    return results;
  })[1];
}

/// `tangent`, a rank-0 tensor, times how often the start value counts in each result.
Value scaleCounts(Builder &b, Value counts, Value tangent) {
  return b.elementwise({counts, tangent}, [&](ValueRange x) {
    return b.multiply(x[0], convert(b, x[1], x[0].getType()));
  });
}

void linearizeReduceWindow(ReduceWindowOp op, Tangents &t) {
  Builder &b = t.b;
  Value input = op.getInputs()[0], result = op.getResult(0);
  Combiner::Kind kind = combinerKindOf(op.getBody());
  if (kind != Combiner::Sum) {
    auto keeps = kind == Combiner::Maximum ? arith::CmpFPredicate::OGE : arith::CmpFPredicate::OLE;
    t.set(result,
          selectInWindows(b, input, t.orZeros(input), op.getWindow(), slidesOf(op),
                          [&](ValueRange x) { return compare(keeps, {b, x[0]}, {b, x[1]}); }));
    return;
  }
  Value sum;
  if (t.of(input))
    sum = sumWindows(b, t.of(input), 0, op.getWindow(), slidesOf(op));
  if (Value start = t.of(op.getInits()[0])) {
    Value counts = sumWindows(b, zerosLike(b, input), 1, op.getWindow(), slidesOf(op));
    sum = addValues(b, sum, scaleCounts(b, counts, start));
  }
  t.set(result, convert(b, sum, elementOf(result)));
}

/// Transposes the `selectInWindows` of a pool.
void transposeSelection(ReduceWindowOp op, Cotangents &c) {
  Builder &b = c.b;
  Value keys = op.getInputs()[0], dy = c.takeWide(op.getResult(1));
  Type type = sumTypeOf(elementOf(dy));
  dy = convert(b, dy, type);
  auto scatter = SelectAndScatterOp::create(b, tensorTypeOf(keys).clone(type), keys, dy,
                                            b.toTensor(b.scalar(type, 0)), op.getWindow(),
                                            op.getStrides(), op.getLow(), op.getHigh());
  auto keeps = (*op.getBody().getOps<arith::CmpFOp>().begin()).getPredicate();
  buildRegion(b, scatter.getSelect(), {elementOf(keys), elementOf(keys)}, [&](ValueRange x) {
    return SmallVector<Value>{compare(keeps, {b, x[0]}, {b, x[1]})};
  });
  buildRegion(b, scatter.getScatter(), {type, type},
              [&](ValueRange x) { return SmallVector<Value>{b.add(x[0], x[1])}; });
  c.add(op.getInputs()[1], scatter);
}

void transposeReduceWindow(ReduceWindowOp op, Cotangents &c) {
  if (op.getNumResults() > 1)
    return transposeSelection(op, c);
  Value input = op.getInputs()[0], dy = c.takeWide(op.getResult(0));
  Slides slides = slidesOf(op);
  for (auto [dim, slide, window] : llvm::enumerate(slides, op.getWindow()))
    slide = slide.backwards((window - 1) * slide.windowDilation)
                .fitted(sizeOf(dy, dim), window, sizeOf(input, dim));
  c.add(input, fitTo(c.b, sumWindows(c.b, dy, 0, op.getWindow(), slides), input));
}

void linearizeSelectAndScatter(SelectAndScatterOp op, Tangents &t) {
  Builder &b = t.b;
  Value sum;
  if (Value source = t.of(op.getSource()))
    sum = cloneWith(b, op, {{1, source}, {2, zerosLike(b, op.getInit())}});
  if (Value start = t.of(op.getInit()))
    sum = addValues(b, sum, b.broadcast(start, b.sizes(op), {}));
  t.set(op, sum);
}

void transposeSelectAndScatter(SelectAndScatterOp op, Cotangents &c) {
  Builder &b = c.b;
  c.add(op.getSource(),
        selectInWindows(b, op.getInput(), c.takeWide(op), op.getWindow(), slidesOf(op),
                        [&](ValueRange x) { return b.inlineBlock(op.getSelect().front(), x)[0]; }));
}

} // namespace

void addWindowRules(RuleTable &table) {
  table.linearization<ConvOp>(linearizeConv);
  table.linearization<ReduceWindowOp>(linearizeReduceWindow);
  table.linearization<SelectAndScatterOp>([](SelectAndScatterOp op, Tangents &t) {
    if (combinerKindOf(op.getScatter()) == Combiner::Sum)
      linearizeSelectAndScatter(op, t);
    else
      t.refuse(op) << "its scatter function is not a sum";
  });
  table.transposition<ConvOp>(transposeConv);
  table.transposition<ReduceWindowOp>(transposeReduceWindow);
  table.transposition<SelectAndScatterOp>(transposeSelectAndScatter);
}

} // namespace kina::autodiff

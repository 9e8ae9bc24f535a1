// A window op becomes padding and a generic with a sliding map. The padding costs little: the
// input's producer writes straight into the padded buffer, and only the border is filled.
//
//   before:  y = convolution(x, w, stride 2, padding 1)
//   after:   p = pad(x, 1);  y[h, o] += p[2 h + k, c] * w[k, c, o]

#include "core/build/Window.h"
#include "optimize/Passes.h"
#include "optimize/Rewriting.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace kina {

static OpFoldResult windowCount(Builder &b, OpFoldResult padded, OpFoldResult window,
                                int64_t stride, int64_t dilation) {
  return countWindows(b, padded, window, b.getIndexAttr(stride), /*padding=*/b.getIndexAttr(0),
                      /*inputDilation=*/b.getIndexAttr(1), b.getIndexAttr(dilation));
}

static SmallVector<int64_t> gapsOf(ArrayRef<int64_t> dilations) {
  return llvm::map_to_vector(dilations, [](int64_t dilation) { return dilation - 1; });
}

/// Upstream's verifier rejects a sliding map over no iterations.
static SmallVector<Value> slide(Builder &b, ValueRange inputs, ValueRange inits,
                                ArrayRef<AffineMap> maps, BodyFn body) {
  auto isEmpty = [](Value tensor) {
    return llvm::is_contained(tensorTypeOf(tensor).getShape(), 0);
  };
  if (llvm::any_of(inputs, isEmpty) || llvm::any_of(inits, isEmpty))
    return inits;
  return b.accumulate(inputs, inits, maps, body);
}

static void lowerConv(ConvOp conv) {
  Builder b(conv);
  int64_t spatialRank = conv.getStrides().size();
  auto onSpatialDims = [](ArrayRef<int64_t> amounts) {
    SmallVector<int64_t> all{0};
    llvm::append_range(all, amounts);
    all.append(2, 0);
    return all;
  };
  Type element = conv.getType().getElementType();
  Value input =
      b.pad(conv.getInput(), b.scalar(element, 0), onSpatialDims(conv.getLow()),
            onSpatialDims(conv.getHigh()), onSpatialDims(gapsOf(conv.getInputDilations())));
  Value kernel = conv.getKernel();

  // Loops: batch, positions, group, out, taps, in.
  int64_t group = spatialRank + 1, out = group + 1, firstTap = out + 1, in = firstTap + spatialRank;
  auto loop = [&](int64_t position) { return b.getAffineDimExpr(position); };
  Sizes sizes{b.size(input, 0)};
  SmallVector<AffineExpr> inputRead{loop(0)}, kernelRead;
  for (int64_t dim = 0; dim < spatialRank; ++dim) {
    int64_t stride = conv.getStrides()[dim], dilation = conv.getWindowDilations()[dim];
    OpFoldResult padded = b.size(input, dim + 1);
    sizes.push_back(windowCount(b, padded, b.size(kernel, dim), stride, dilation));
    inputRead.push_back(loop(dim + 1) * stride + loop(firstTap + dim) * dilation);
    kernelRead.push_back(loop(firstTap + dim));
  }
  sizes.append({b.size(kernel, spatialRank + 1), b.size(kernel, spatialRank + 2)});
  inputRead.append({loop(group), loop(in)});
  kernelRead.append({loop(in), loop(group), loop(out)});

  AffineMap maps[] = {AffineMap::get(in + 1, 0, inputRead, b.getContext()),
                      AffineMap::get(in + 1, 0, kernelRead, b.getContext()),
                      b.projection(in + 1, llvm::to_vector(llvm::seq(firstTap)))};
  Value result = slide(b, {input, kernel}, b.zeros(sizes, element), maps, [&](ValueRange x) {
    return SmallVector<Value>{b.add(x[2], b.multiply(x[0], x[1]))};
  })[0];
  replaceOp(conv, b.castShape(fixLayout(result), conv.getType()));
}

/// A hole times a weight is zero, unless the weight is infinite or NaN. Sums those products, which
/// are the same for every output of a phase.
static Value sumSkippedTaps(Builder &b, ConvOp conv, ArrayRef<int64_t> firstTaps) {
  Value zero = b.scalar(conv.getType().getElementType(), 0);
  Value products = b.elementwise(conv.getKernel(), [&](ValueRange weight) {
    Value isUsed = b.integer(b.getI1Type(), 1);
    for (auto [dim, dilation] : llvm::enumerate(conv.getInputDilations())) {
      Value place = b.make<arith::RemUIOp>(linalg::IndexOp::create(b, dim), b.index(dilation));
      isUsed = b.multiply(
          isUsed, b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, place, b.index(firstTaps[dim])));
    }
    return b.make<arith::SelectOp>(isUsed, zero, b.multiply(weight[0], zero));
  });
  return b.sum(products, llvm::to_vector(llvm::seq(rankOf(products) - 2)));
}

/// A transposed convolution mostly meets the holes of its dilated input. The outputs that lie at
/// one phase of the dilation meet elements with the same taps, so each phase is a plain
/// convolution.
static void splitIntoPhases(ConvOp conv) {
  // Each phase is a kernel to compile.
  constexpr int64_t kMostPhases = 16;
  ArrayRef<int64_t> dilations = conv.getInputDilations();
  SmallVector<int64_t> ones(dilations.size(), 1);
  int64_t phaseCount = estimateProduct(Builder(conv).sizes(dilations));
  auto isPlain = [](Type type) {
    return cast<ShapedType>(type).hasStaticShape() && cast<ShapedType>(type).getNumElements() > 0;
  };
  if (phaseCount == 1 || phaseCount > kMostPhases || conv.getStrides() != ArrayRef(ones) ||
      conv.getWindowDilations() != ArrayRef(ones) || !isPlain(conv.getType()) ||
      !llvm::all_of(conv->getOperandTypes(), isPlain))
    return;

  Builder b(conv);
  RankedTensorType type = conv.getType(), kernelType = tensorTypeOf(conv.getKernel());
  Value result = b.empty(b.sizes(type.getShape()), type.getElementType());
  for (int64_t number = 0; number < phaseCount; ++number) {
    SmallVector<int64_t> phase = delinearize(number, computeStrides(dilations)), low, high;
    SmallVector<int64_t> shape(type.getShape()), offsets(shape.size(), 0), strides(shape.size(), 1);
    SmallVector<int64_t> taps(kernelType.getShape()), firstTaps = offsets, tapStrides = strides;
    for (auto [dim, dilation] : llvm::enumerate(dilations)) {
      offsets[dim + 1] = phase[dim];
      strides[dim + 1] = tapStrides[dim] = dilation;
      shape[dim + 1] = llvm::divideCeilSigned(shape[dim + 1] - phase[dim], dilation);
      firstTaps[dim] = llvm::mod(conv.getLow()[dim] - phase[dim], dilation);
      taps[dim] = llvm::divideCeilSigned(taps[dim] - firstTaps[dim], dilation);
      low.push_back((conv.getLow()[dim] - phase[dim] - firstTaps[dim]) / dilation);
      high.push_back(shape[dim + 1] + taps[dim] - 1 -
                     tensorTypeOf(conv.getInput()).getDimSize(dim + 1) - low.back());
    }
    if (llvm::is_contained(shape, 0))
      continue;
    Value part = b.broadcast(sumSkippedTaps(b, conv, firstTaps), b.sizes(shape),
                             {type.getRank() - 2, type.getRank() - 1});
    if (!llvm::is_contained(taps, 0)) {
      Value kernel = tensor::ExtractSliceOp::create(b, conv.getKernel(), b.sizes(firstTaps),
                                                    b.sizes(taps), b.sizes(tapStrides));
      Value used = ConvOp::create(b, type.clone(shape), conv.getInput(), kernel, ones, low, high,
                                  ones, ones);
      part = b.elementwise({used, part}, [&](ValueRange pair) { return b.add(pair[0], pair[1]); });
    }

    result = tensor::InsertSliceOp::create(b, part, result, b.sizes(offsets), b.sizes(shape),
                                           b.sizes(strides));
  }
  replaceOp(conv, result);
}

static void lowerReduceWindow(ReduceWindowOp reduce) {
  Builder b(reduce);
  int64_t rank = reduce.getWindow().size();
  size_t count = reduce.getInputs().size();
  SmallVector<Value> inputs, starts;
  for (auto [input, init] : llvm::zip_equal(reduce.getInputs(), reduce.getInits())) {
    starts.push_back(b.toScalar(init));
    inputs.push_back(b.pad(input, starts.back(), reduce.getLow(), reduce.getHigh(),
                           gapsOf(reduce.getInputDilations())));
  }

  Sizes sizes, window = b.sizes(reduce.getWindow());
  SmallVector<AffineExpr> read;
  for (int64_t dim = 0; dim < rank; ++dim) {
    int64_t stride = reduce.getStrides()[dim], dilation = reduce.getWindowDilations()[dim];
    sizes.push_back(windowCount(b, b.size(inputs[0], dim), window[dim], stride, dilation));
    read.push_back(b.getAffineDimExpr(dim) * stride + b.getAffineDimExpr(rank + dim) * dilation);
  }
  SmallVector<AffineMap> maps(count, AffineMap::get(2 * rank, 0, read, b.getContext()));
  // Never read: it only gives the window's loops their sizes.
  inputs.push_back(b.empty(window, b.getI8Type()));
  maps.push_back(b.projection(2 * rank, llvm::to_vector(llvm::seq(rank, 2 * rank))));
  maps.append(count, b.projection(2 * rank, llvm::to_vector(llvm::seq(rank))));

  auto inits = llvm::map_to_vector(starts, [&](Value start) { return b.fill(sizes, start); });
  SmallVector<Value> results = slide(b, inputs, inits, maps, [&](ValueRange x) {
    SmallVector<Value> arguments(x.take_back(count));
    llvm::append_range(arguments, x.take_front(count));
    return b.inlineBlock(reduce.getBody().front(), arguments);
  });
  for (auto [result, type] : llvm::zip_equal(results, reduce.getResultTypes()))
    result = b.castShape(result, type);
  replaceOp(reduce, results);
}

void lowerWindows(func::FuncOp function) {
  for (ConvOp conv : collectOps<ConvOp>(function))
    splitIntoPhases(conv);
  for (ConvOp conv : collectOps<ConvOp>(function))
    lowerConv(conv);
  for (ReduceWindowOp reduce : collectOps<ReduceWindowOp>(function))
    lowerReduceWindow(reduce);
}

} // namespace kina

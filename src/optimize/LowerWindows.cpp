// A window op becomes padding and a generic with a sliding map. The padding costs little: the
// input's producer writes straight into the padded buffer, and only the border is filled.

#include "optimize/Steps.h"

namespace kina {

static OpFoldResult windowCount(Builder &b, OpFoldResult padded, OpFoldResult window,
                                int64_t stride, int64_t dilation) {
  OpFoldResult span = b.multiplySizes(window, b.getIndexAttr(dilation));
  OpFoldResult room =
      b.addSizes(b.subtractSizes(padded, span), b.getIndexAttr(dilation - 1 + stride));
  if (isa<Attribute>(room))
    return b.getIndexAttr(std::max<int64_t>(*getConstantIntValue(room), 0) / stride);
  Value clamped = b.make<arith::MaxSIOp>(b.index(room), b.index(0));
  return b.make<arith::DivUIOp>(clamped, b.index(stride));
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
  replaceOp(conv, b.castShape(result, conv.getType()));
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
    lowerConv(conv);
  for (ReduceWindowOp reduce : collectOps<ReduceWindowOp>(function))
    lowerReduceWindow(reduce);
}

} // namespace kina

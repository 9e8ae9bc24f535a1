#include "core/Builder.h"

#include "core/Slices.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Utils/ReshapeOpsUtils.h"
#include "mlir/IR/IRMapping.h"

namespace kina {

Value Builder::index(int64_t value) { return arith::ConstantIndexOp::create(*this, value); }

Value Builder::index(OpFoldResult value) {
  return getValueOrCreateConstantIndexOp(*this, getLoc(), value);
}

Value Builder::scalar(Type type, double value) {
  if (auto complexType = dyn_cast<ComplexType>(type)) {
    Type part = complexType.getElementType();
    return complex::ConstantOp::create(
        *this, type, getArrayAttr({getFloatAttr(part, value), getFloatAttr(part, 0)}));
  }
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(*this, getFloatAttr(type, value));
  return integer(type, static_cast<int64_t>(value));
}

Value Builder::integer(Type type, int64_t value) {
  if (type.isIndex())
    return index(value);
  APInt bits = APInt(64, value, /*isSigned=*/true).sextOrTrunc(type.getIntOrFloatBitWidth());
  return arith::ConstantOp::create(*this, getIntegerAttr(type, bits));
}

Value Builder::add(Value left, Value right) {
  Type type = left.getType();
  if (isa<ComplexType>(type))
    return complex::AddOp::create(*this, left, right);
  if (isa<FloatType>(type))
    return arith::AddFOp::create(*this, left, right);
  return type.isInteger(1) ? make<arith::OrIOp>(left, right) : make<arith::AddIOp>(left, right);
}

Value Builder::multiply(Value left, Value right) {
  Type type = left.getType();
  if (isa<ComplexType>(type))
    return complex::MulOp::create(*this, left, right);
  if (isa<FloatType>(type))
    return arith::MulFOp::create(*this, left, right);
  return type.isInteger(1) ? make<arith::AndIOp>(left, right) : make<arith::MulIOp>(left, right);
}

Value Builder::clampIndex(Value value, Value highest) {
  Value bounded = make<arith::MinSIOp>(value, highest);
  return make<arith::MaxSIOp>(bounded, index(0));
}

SmallVector<Value> Builder::inlineBlock(Block &block, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    clone(op, mapping);
  return llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value value) { return mapping.lookupOrDefault(value); });
}

OpFoldResult Builder::size(Value tensor, int64_t dim) {
  RankedTensorType type = tensorTypeOf(tensor);
  if (!type.isDynamicDim(dim))
    return getIndexAttr(type.getDimSize(dim));
  return tensor::DimOp::create(*this, tensor, dim).getResult();
}

Sizes Builder::sizes(Value tensor) {
  Sizes result;
  for (int64_t dim = 0; dim < rankOf(tensor); ++dim)
    result.push_back(size(tensor, dim));
  return result;
}

Sizes Builder::sizes(ArrayRef<int64_t> staticSizes) {
  return Sizes(getAsIndexOpFoldResult(getContext(), staticSizes));
}

/// Static sizes saturate, so that one that overflows fails every later check of its range.
template <typename OpT, typename Fold>
static OpFoldResult combineSizes(Builder &b, OpFoldResult left, OpFoldResult right, Fold fold) {
  if (isa<Attribute>(left) && isa<Attribute>(right)) {
    __int128_t exact = fold(__int128_t(*getConstantIntValue(left)), *getConstantIntValue(right));
    return b.getIndexAttr(std::clamp<__int128_t>(exact, -INT64_MAX, INT64_MAX));
  }
  Value first = b.index(left);
  return b.make<OpT>(first, b.index(right));
}

OpFoldResult Builder::addSizes(OpFoldResult left, OpFoldResult right) {
  return combineSizes<arith::AddIOp>(*this, left, right, std::plus<>());
}

OpFoldResult Builder::subtractSizes(OpFoldResult left, OpFoldResult right) {
  return combineSizes<arith::SubIOp>(*this, left, right, std::minus<>());
}

OpFoldResult Builder::multiplySizes(OpFoldResult left, OpFoldResult right) {
  return combineSizes<arith::MulIOp>(*this, left, right, std::multiplies<>());
}

OpFoldResult Builder::product(ArrayRef<OpFoldResult> sizes) {
  OpFoldResult result = getIndexAttr(1);
  for (OpFoldResult size : sizes)
    result = multiplySizes(result, size);
  return result;
}

Value Builder::empty(ArrayRef<OpFoldResult> sizes, Type element) {
  return tensor::EmptyOp::create(*this, sizes, element);
}

Value Builder::fill(ArrayRef<OpFoldResult> sizes, Value scalar) {
  return linalg::FillOp::create(*this, scalar, empty(sizes, scalar.getType())).getResult(0);
}

Value Builder::zeros(ArrayRef<OpFoldResult> sizes, Type element) {
  return fill(sizes, scalar(element, 0));
}

Value Builder::toTensor(Value scalar) {
  return tensor::FromElementsOp::create(*this, RankedTensorType::get({}, scalar.getType()), scalar);
}

Value Builder::toScalar(Value tensor) { return make<tensor::ExtractOp>(tensor, ValueRange()); }

Value Builder::castShape(Value tensor, Type type) {
  return tensor.getType() == type ? tensor : tensor::CastOp::create(*this, type, tensor);
}

/// Makes a block with one argument for each operand's element, and runs `body` in it.
static std::unique_ptr<Block> buildBody(Builder &b, ValueRange operands, BodyFn body) {
  auto block = std::make_unique<Block>();
  for (Value operand : operands)
    block->addArgument(getElementTypeOrSelf(operand), b.getLoc());
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(block.get());
  linalg::YieldOp::create(b, body(block->getArguments()));
  return block;
}

static SmallVector<Value> buildGeneric(Builder &b, ValueRange inputs, ValueRange inits,
                                       ArrayRef<AffineMap> maps, std::unique_ptr<Block> body) {
  SmallVector<utils::IteratorType> iterators;
  for (unsigned loop = 0; loop < maps.back().getNumDims(); ++loop)
    iterators.push_back(maps.back().isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                                          : utils::IteratorType::reduction);
  auto generic = linalg::GenericOp::create(b, inits.getTypes(), inputs, inits, maps, iterators);
  generic.getRegion().push_back(body.release());
  return generic.getResults();
}

SmallVector<Value> Builder::map(ArrayRef<OpFoldResult> sizes, ValueRange inputs,
                                ArrayRef<AffineMap> maps, BodyFn body) {
  std::unique_ptr<Block> block = buildBody(*this, inputs, body);
  SmallVector<Value> inits;
  SmallVector<AffineMap> allMaps(maps);
  for (Type type : block->back().getOperandTypes()) {
    block->addArgument(type, getLoc());
    inits.push_back(empty(sizes, type));
    allMaps.push_back(getMultiDimIdentityMap(sizes.size()));
  }
  return buildGeneric(*this, inputs, inits, allMaps, std::move(block));
}

Value Builder::elementwise(ValueRange inputs, ElementFn body) {
  int64_t rank = 0;
  for (Value input : inputs)
    rank = std::max(rank, rankOf(input));
  // A dimension is static if any input's is.
  Sizes resultSizes;
  for (int64_t dim = 0; dim < rank; ++dim) {
    Value source;
    for (Value input : inputs)
      if (rankOf(input) == rank && (!source || !tensorTypeOf(input).isDynamicDim(dim)))
        source = input;
    resultSizes.push_back(size(source, dim));
  }
  SmallVector<AffineMap> maps;
  for (Value input : inputs)
    maps.push_back(rankOf(input) ? getMultiDimIdentityMap(rank) : projection(rank, {}));
  return map(resultSizes, inputs, maps,
             [&](ValueRange elements) { return SmallVector<Value>{body(elements)}; })[0];
}

Value Builder::generate(ArrayRef<OpFoldResult> sizes, ElementFn body) {
  return map(sizes, {}, {}, [&](ValueRange) {
    SmallVector<Value> indices;
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      indices.push_back(linalg::IndexOp::create(*this, dim));
    return SmallVector<Value>{body(indices)};
  })[0];
}

SmallVector<Value> Builder::accumulate(ValueRange inputs, ValueRange inits,
                                       ArrayRef<AffineMap> maps, BodyFn body) {
  SmallVector<Value> operands(inputs);
  llvm::append_range(operands, inits);
  return buildGeneric(*this, inputs, inits, maps, buildBody(*this, operands, body));
}

SmallVector<Value> Builder::reduce(ValueRange inputs, ValueRange inits, ArrayRef<int64_t> dims,
                                   BodyFn body) {
  int64_t rank = rankOf(inputs[0]);
  SmallVector<int64_t> kept;
  Sizes keptSizes;
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (llvm::is_contained(dims, dim))
      continue;
    kept.push_back(dim);
    keptSizes.push_back(size(inputs[0], dim));
  }
  SmallVector<AffineMap> maps(inputs.size(), getMultiDimIdentityMap(rank));
  maps.append(inits.size(), projection(rank, kept));
  auto filled = llvm::map_to_vector(inits, [&](Value init) { return fill(keptSizes, init); });
  return accumulate(inputs, filled, maps, body);
}

Value Builder::sum(Value input, ArrayRef<int64_t> dims) {
  return reduce(input, scalar(getElementTypeOrSelf(input), 0), dims,
                [&](ValueRange pair) { return SmallVector<Value>{add(pair[1], pair[0])}; })[0];
}

static SmallVector<Value> forwardElements(ValueRange elements) { return elements; }

Value Builder::broadcast(Value input, ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> dims) {
  SmallVector<AffineExpr> read;
  for (auto [inputSize, dim] : llvm::zip_equal(tensorTypeOf(input).getShape(), dims)) {
    bool isStretched = inputSize == 1 && sizes[dim] != OpFoldResult(getIndexAttr(1));
    read.push_back(isStretched ? getAffineConstantExpr(0) : getAffineDimExpr(dim));
  }
  return map(sizes, input, AffineMap::get(sizes.size(), 0, read, getContext()), forwardElements)[0];
}

Value Builder::transpose(Value input, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return input;
  Sizes resultSizes;
  for (int64_t dim : permutation)
    resultSizes.push_back(size(input, dim));
  AffineMap read = inversePermutation(projection(permutation.size(), permutation));
  return map(resultSizes, input, read, forwardElements)[0];
}

Value Builder::reverse(Value input, ArrayRef<int64_t> dims) {
  if (dims.empty())
    return input;
  Sizes inputSizes = sizes(input);
  return generate(inputSizes, [&](ValueRange indices) -> Value {
    SmallVector<Value> read(indices);
    for (int64_t dim : dims) {
      Value last = index(subtractSizes(inputSizes[dim], getIndexAttr(1)));
      read[dim] = arith::SubIOp::create(*this, last, read[dim]);
    }
    return tensor::ExtractOp::create(*this, input, read);
  });
}

Value Builder::reshape(Value input, ArrayRef<OpFoldResult> sizes) {
  RankedTensorType from = tensorTypeOf(input);
  SmallVector<int64_t> shape;
  SmallVector<Value> dynamicSizes;
  dispatchIndexOpFoldResults(sizes, dynamicSizes, shape);
  RankedTensorType to = from.clone(shape);
  if (!from.hasStaticShape() || !to.hasStaticShape()) {
    auto values = llvm::map_to_vector(sizes, [&](OpFoldResult size) { return index(size); });
    auto shapeType = RankedTensorType::get({to.getRank()}, getIndexType());
    Value shapeTensor = sizes.empty() ? empty(this->sizes(ArrayRef<int64_t>{0}), getIndexType())
                                      : tensor::FromElementsOp::create(*this, shapeType, values);
    return tensor::ReshapeOp::create(*this, to, input, shapeTensor);
  }
  if (from == to)
    return input;
  if (to.getNumElements() == 0)
    return empty(sizes, to.getElementType());
  if (auto groups = getReassociationIndicesForReshape(from, to)) {
    if (to.getRank() < from.getRank())
      return tensor::CollapseShapeOp::create(*this, to, input, *groups);
    return tensor::ExpandShapeOp::create(*this, to, input, *groups);
  }
  auto oneGroup = [](int64_t rank) {
    return SmallVector<ReassociationIndices>{llvm::to_vector<2>(llvm::seq(rank))};
  };
  Value flat = tensor::CollapseShapeOp::create(*this, input, oneGroup(from.getRank()));
  return tensor::ExpandShapeOp::create(*this, to, flat, oneGroup(to.getRank()));
}

Value Builder::slice(Value input, ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> sizes) {
  // To upstream's verifier, no offset lies within an empty dimension.
  if (llvm::any_of(sizes, isZeroInteger))
    return empty(sizes, getElementTypeOrSelf(input));
  Sizes strides(sizes.size(), getIndexAttr(1));
  return stridedSlice(*this, input, offsets, sizes, strides);
}

Value Builder::insertSlice(Value update, Value target, ArrayRef<OpFoldResult> offsets) {
  if (llvm::is_contained(cast<ShapedType>(update.getType()).getShape(), 0))
    return target;
  Sizes strides(offsets.size(), getIndexAttr(1));
  return insertStridedSlice(*this, update, target, offsets, strides);
}

Value Builder::pad(Value input, Value scalar, ArrayRef<int64_t> low, ArrayRef<int64_t> high,
                   ArrayRef<int64_t> interior) {
  auto isPositive = [](int64_t amount) { return amount > 0; };
  auto positive = [](ArrayRef<int64_t> amounts, int64_t sign) {
    return llvm::map_to_vector(amounts, [&](int64_t n) { return std::max<int64_t>(sign * n, 0); });
  };
  Value result = input;
  if (llvm::any_of(interior, isPositive)) {
    Sizes inputSizes = sizes(input), spread, strides;
    for (auto [size, gap] : llvm::zip_equal(inputSizes, interior)) {
      strides.push_back(getIndexAttr(gap + 1));
      OpFoldResult length = subtractSizes(multiplySizes(size, strides.back()), getIndexAttr(gap));
      if (auto dynamic = dyn_cast<Value>(length))
        spread.push_back(make<arith::MaxSIOp>(dynamic, index(0)));
      else
        spread.push_back(getIndexAttr(std::max<int64_t>(*getConstantIntValue(length), 0)));
    }
    result = fill(spread, scalar);
    result =
        insertStridedSlice(*this, input, result, Sizes(spread.size(), getIndexAttr(0)), strides);
  }
  if (llvm::any_of(low, isPositive) || llvm::any_of(high, isPositive))
    result = tensor::PadOp::create(*this, Type(), result, sizes(positive(low, 1)),
                                   sizes(positive(high, 1)), scalar);
  SmallVector<int64_t> cutLow = positive(low, -1), cutHigh = positive(high, -1);
  if (llvm::none_of(cutLow, isPositive) && llvm::none_of(cutHigh, isPositive))
    return result;
  Sizes kept = sizes(result);
  for (auto [size, before, after] : llvm::zip_equal(kept, cutLow, cutHigh))
    size = subtractSizes(size, getIndexAttr(before + after));
  if (llvm::any_of(kept, isZeroInteger))
    return empty(kept, scalar.getType());
  return slice(result, sizes(cutLow), kept);
}

AffineMap Builder::projection(unsigned loopCount, ArrayRef<int64_t> loops) {
  auto results = llvm::map_to_vector(loops, [&](int64_t loop) { return getAffineDimExpr(loop); });
  return AffineMap::get(loopCount, 0, results, getContext());
}

} // namespace kina

// Rules of ops that only move elements. All are linear.

#include "autodiff/Rules.h"

#include "core/DeviceOps.h"

namespace kina::autodiff {
namespace {

void linearizePad(tensor::PadOp op, Tangents &t) {
  Value source = t.orZeros(op.getSource());
  Value padding = t.orZeros(op.getBody()->back().getOperand(0));
  t.set(op, tensor::PadOp::create(t.b, op.getType(), source, op.getMixedLowPad(),
                                  op.getMixedHighPad(), padding));
}

/// The tangents get a barrier too, and so then do the cotangents.
void linearizeBarrier(BarrierOp op, Tangents &t) {
  SmallVector<Value> tangents, results;
  for (auto [input, result] : llvm::zip_equal(op.getInputs(), op.getResults())) {
    if (!t.of(input))
      continue;
    tangents.push_back(t.of(input));
    results.push_back(result);
  }
  auto barrier = BarrierOp::create(t.b, ValueRange(tangents).getTypes(), tangents);
  for (auto [result, tangent] : llvm::zip_equal(results, barrier.getResults()))
    t.set(result, tangent);
}

void transposeBarrier(BarrierOp op, Cotangents &c) {
  SmallVector<Value> cotangents, inputs;
  for (auto [input, result] : llvm::zip_equal(op.getInputs(), op.getResults())) {
    if (!c.has(result))
      continue;
    cotangents.push_back(c.takeWide(result));
    inputs.push_back(input);
  }
  auto barrier = BarrierOp::create(c.b, ValueRange(cotangents).getTypes(), cotangents);
  for (auto [input, cotangent] : llvm::zip_equal(inputs, barrier.getResults()))
    c.send(input, cotangent);
}

void transposeTransfer(TransferOp op, Cotangents &c) {
  Value dy = c.takeWide(op);
  c.add(op.getInput(), TransferOp::create(c.b, dy.getType(), dy, !op.getToDevice()));
}

void transposeReshape(Operation *op, Cotangents &c) {
  Value source = op->getOperand(0), dy = c.takeWide(op->getResult(0));
  c.add(source, isa<tensor::CastOp>(op) ? dy : c.b.reshape(dy, c.b.sizes(source)));
}

/// The part of `whole` that `place` addresses, with the sizes of `like`.
Value readSlice(Builder &b, OffsetSizeAndStrideOpInterface place, Value whole, Value like) {
  return tensor::ExtractSliceOp::create(b, tensorTypeOf(like).clone(elementOf(whole)), whole,
                                        place.getMixedOffsets(), place.getMixedSizes(),
                                        place.getMixedStrides());
}

Value writeSlice(Builder &b, OffsetSizeAndStrideOpInterface place, Value part, Value whole) {
  return tensor::InsertSliceOp::create(b, part, whole, place.getMixedOffsets(),
                                       place.getMixedSizes(), place.getMixedStrides());
}

bool areDisjoint(OffsetSizeAndStrideOpInterface first, OffsetSizeAndStrideOpInterface second) {
  auto endsBefore = [](auto left, auto right, size_t dim) {
    int64_t offset = left.getStaticOffsets()[dim], size = left.getStaticSizes()[dim];
    int64_t stride = left.getStaticStrides()[dim], next = right.getStaticOffsets()[dim];
    return ShapedType::isStaticShape({offset, size, stride, next}) && stride > 0 &&
           right.getStaticStrides()[dim] > 0 && offset + (size - 1) * stride < next;
  };
  return llvm::any_of(llvm::seq(first.getStaticOffsets().size()), [&](size_t dim) {
    return endsBefore(first, second, dim) || endsBefore(second, first, dim);
  });
}

/// Whether nothing has been added yet to this part of a sum, as with the pieces of a split.
bool isStillZero(Value sum, OffsetSizeAndStrideOpInterface place) {
  while (auto insert = sum.getDefiningOp<tensor::InsertSliceOp>()) {
    if (!areDisjoint(insert, place))
      return false;
    sum = insert.getDest();
  }
  return uniformValueOf(sum) == 0.0;
}

void transposeExtractSlice(tensor::ExtractSliceOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op), sum = c.borrow(op.getSource());
  if (!sum)
    sum = zerosLike(b, op.getSource(), elementOf(dy));
  else if (!isStillZero(sum, op))
    dy = addValues(b, readSlice(b, op, sum, op), dy);
  c.add(op.getSource(), writeSlice(b, op, withPrecision(b, dy, elementOf(sum)), sum));
}

void transposeInsertSlice(tensor::InsertSliceOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op), part = readSlice(b, op, dy, op.getSource());
  c.send(op.getSource(), part);
  if (c.isLinear(op.getDest()))
    c.add(op.getDest(), writeSlice(b, op, zerosLike(b, part), dy));
}

void transposeExtract(tensor::ExtractOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op), tensor = op.getTensor();
  if (rankOf(tensor) == 0)
    return c.add(tensor, b.toTensor(dy));
  Value sum = c.borrow(tensor);
  if (sum)
    dy = addValues(b, tensor::ExtractOp::create(b, sum, op.getIndices()), dy);
  else
    sum = zerosLike(b, tensor, dy.getType());
  c.add(tensor,
        tensor::InsertOp::create(b, withPrecision(b, dy, elementOf(sum)), sum, op.getIndices()));
}

void transposeInsert(tensor::InsertOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op), element = tensor::ExtractOp::create(b, dy, op.getIndices());
  c.send(op.getScalar(), element);
  c.send(op.getDest(), tensor::InsertOp::create(b, zerosLike(b, element), dy, op.getIndices()));
}

void transposeFromElements(tensor::FromElementsOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op);
  for (auto [position, element] : llvm::enumerate(op.getElements()))
    if (c.isLinear(element))
      c.add(element, b.make<tensor::ExtractOp>(dy, delinearize(b, b.index(position), b.sizes(dy))));
}

void transposePad(tensor::PadOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op), inner = b.slice(dy, op.getMixedLowPad(), b.sizes(op.getSource()));
  c.send(op.getSource(), inner);
  Value padding = op.getBody()->back().getOperand(0);
  if (!c.isLinear(padding))
    return;
  Value border = b.insertSlice(zerosLike(b, inner), dy, op.getMixedLowPad());
  border = withPrecision(b, border, accumulatorType(elementOf(dy)));
  c.add(padding, b.toScalar(b.sum(border, llvm::to_vector(llvm::seq(rankOf(dy))))));
}

void transposeConcat(tensor::ConcatOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op);
  Sizes offsets(rankOf(dy), b.getIndexAttr(0));
  for (Value input : op.getInputs()) {
    Sizes sizes = b.sizes(input);
    if (c.isLinear(input) && llvm::none_of(sizes, isZeroInteger))
      c.add(input, b.slice(dy, offsets, sizes));
    offsets[op.getDim()] = b.addSizes(offsets[op.getDim()], sizes[op.getDim()]);
  }
}

} // namespace

void addShapeRules(RuleTable &table) {
  using namespace tensor;
  table.linearization<CastOp, CollapseShapeOp, ExpandShapeOp, tensor::ReshapeOp, ExtractSliceOp,
                      InsertSliceOp, ExtractOp, InsertOp, FromElementsOp, ConcatOp, TransferOp>(
      applyToTangents);
  table.linearization<PadOp>(linearizePad);
  table.linearization<BarrierOp>(linearizeBarrier);

  table.transposition<CastOp, CollapseShapeOp, ExpandShapeOp, tensor::ReshapeOp>(transposeReshape);
  table.transposition<ExtractSliceOp>(transposeExtractSlice);
  table.transposition<InsertSliceOp>(transposeInsertSlice);
  table.transposition<ExtractOp>(transposeExtract);
  table.transposition<InsertOp>(transposeInsert);
  table.transposition<FromElementsOp>(transposeFromElements);
  table.transposition<PadOp>(transposePad);
  table.transposition<ConcatOp>(transposeConcat);
  table.transposition<BarrierOp>(transposeBarrier);
  table.transposition<TransferOp>(transposeTransfer);
}

} // namespace kina::autodiff

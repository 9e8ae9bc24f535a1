// Rules of gather, scatter, sort and scan. Scatters here add or replace, and scans add: the others
// have become loops.

#include "autodiff/Combiner.h"
#include "autodiff/Rules.h"

namespace kina::autodiff {
namespace {

void transposeGather(GatherOp op, Cotangents &c) {
  Builder &b = c.b;
  Value source = op.getSource(), dy = c.takeWide(op);
  // A gather clamps where a scatter would skip.
  SmallVector<Value> clamped;
  for (auto [indices, axis] : llvm::zip_equal(op.getIndices(), op.getAxes())) {
    Value last = b.index(b.subtractSizes(b.size(source, axis), b.getIndexAttr(1)));
    clamped.push_back(
        b.elementwise(indices, [&](ValueRange i) { return b.clampIndex(i[0], last); }));
  }
  bool canRepeat = rankOf(clamped[0]) > 0;
  Value sum = canRepeat ? c.borrowForLongSum(source) : c.borrow(source);
  c.add(source, scatterAdd(b, sum ? sum : zerosLike(b, source), clamped, op.getAxes(), dy));
}

/// A gather that gives zeros for the indices that a scatter skips.
Value gatherInRange(Builder &b, Value source, ValueRange indices, ArrayRef<int64_t> axes) {
  SmallVector<Value> inputs{gather(b, source, indices, axes)};
  llvm::append_range(inputs, indices);
  int64_t rank = rankOf(inputs[0]);
  SmallVector<AffineMap> maps(inputs.size(),
                              b.projection(rank, llvm::to_vector(llvm::seq(rankOf(indices[0])))));
  maps[0] = b.getMultiDimIdentityMap(rank);
  auto limits =
      llvm::map_to_vector(axes, [&](int64_t axis) { return b.index(b.size(source, axis)); });
  return b.map(b.sizes(inputs[0]), inputs, maps, [&](ValueRange elements) {
    Value element = elements[0];
    for (auto [index, limit] : llvm::zip_equal(elements.drop_front(), limits))
      element =
          where(arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, limit), {b, element});
    return SmallVector<Value>{element};
  })[0];
}

/// The cotangents of the target and the updates of a scatter that replaces.
SmallVector<Value> undoReplacement(Builder &b, Value dy, ValueRange indices,
                                   ArrayRef<int64_t> axes) {
  Value taken = gatherInRange(b, dy, indices, axes);
  return {scatterReplace(b, dy, indices, axes, zerosLike(b, taken)), taken};
}

void transposeScatter(ScatterOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op.getResult(0)), target = op.getTargets()[0], updates = op.getUpdates()[0];
  if (combinerKindOf(op.getBody()) == Combiner::Sum) {
    c.send(updates, gatherInRange(b, dy, op.getIndices(), op.getAxes()));
    return c.send(target, dy);
  }
  Sizes positions = b.sizes(op.getIndices()[0]);
  OpFoldResult count = b.product(positions);
  SmallVector<Value> parts;
  if (isOneInteger(count) || isZeroInteger(count) || !c.isLinear(updates)) {
    parts = undoReplacement(b, dy, op.getIndices(), op.getAxes());
  } else {
    // Of the updates to one place only the last counts, so they are undone last first.
    Value last = b.index(b.subtractSizes(count, b.getIndexAttr(1)));
    SmallVector<Value> inits{dy, zerosLike(b, updates, elementOf(dy))};
    parts = repeat(b, 0, count, inits, [&](Value step, ValueRange carries) {
      SmallVector<Value> position = delinearize(b, b.make<arith::SubIOp>(last, step), positions);
      auto indices = llvm::map_to_vector(op.getIndices(),
                                         [&](Value all) { return readLeading(b, all, position); });
      SmallVector<Value> next = undoReplacement(b, carries[0], indices, op.getAxes());
      next[1] = writeLeading(b, next[1], carries[1], position);
      return next;
    });
  }
  c.send(target, parts[0]);
  c.send(updates, parts[1]);
}

/// For each place in the sorted order, the place along the axis that its element came from.
Value sortingOrderOf(Builder &b, SortOp op) {
  SmallVector<Value> inputs(op.getInputs());
  size_t count = inputs.size();
  inputs.push_back(b.generate(b.sizes(inputs[0]), [&](ValueRange i) { return i[op.getAxis()]; }));
  auto sort = SortOp::create(b, ValueRange(inputs).getTypes(), inputs, op.getAxis());
  SmallVector<Type> types = llvm::map_to_vector(inputs, elementOf);
  types.append(SmallVector<Type>(types));
  buildRegion(b, sort.getBody(), types, [&](ValueRange elements) {
    SmallVector<Value> compared(elements.take_front(count));
    llvm::append_range(compared, elements.slice(count + 1, count));
    return b.inlineBlock(op.getBody().front(), compared);
  });
  return sort.getResults().back();
}

void linearizeSort(SortOp op, Tangents &t) {
  Builder &b = t.b;
  Value order = sortingOrderOf(b, op);
  for (auto [input, result] : llvm::zip_equal(op.getInputs(), op.getResults())) {
    Value tangent = t.of(input);
    if (!tangent)
      continue;
    t.set(result, b.elementwise(order, [&](ValueRange origin) -> Value {
      SmallVector<Value> indices;
      for (int64_t dim = 0; dim < rankOf(order); ++dim)
        indices.push_back(linalg::IndexOp::create(b, dim));
      indices[op.getAxis()] = origin[0];
      return tensor::ExtractOp::create(b, tangent, indices);
    }));
  }
}

void transposeScan(ScanOp op, Cotangents &c) {
  Builder &b = c.b;
  Value dy = c.takeWide(op.getResult(0));
  Type type = accumulatorType(elementOf(dy));
  dy = withPrecision(b, dy, type);
  auto scan = ScanOp::create(b, dy.getType(), dy, op.getAxis(), !op.getReverse());
  buildRegion(b, scan.getBody(), {type, type},
              [&](ValueRange pair) { return SmallVector<Value>{b.add(pair[0], pair[1])}; });
  c.add(op.getInputs()[0], scan.getResult(0));
}

} // namespace

void addIndexingRules(RuleTable &table) {
  table.linearization<GatherOp, ScatterOp, ScanOp>(applyToTangents);
  table.linearization<SortOp>(linearizeSort);
  table.transposition<GatherOp>(transposeGather);
  table.transposition<ScatterOp>(transposeScatter);
  table.transposition<ScanOp>(transposeScan);
}

} // namespace kina::autodiff

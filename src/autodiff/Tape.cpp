// A backward loop needs values of each forward step, last first. A tape is one more carry with a
// row for each step, so it is ordinary core IR: it is updated in place, and can be differentiated
// again.
//
//   before:  for i { h = f(h) }
//   after:   t = empty(n);  for i { t[i] = h;  h = f(h) };  the backward loop reads t[step]
//
// Where the length is not known beforehand, as in a while loop, a tape doubles when it is full.

#include "autodiff/Tape.h"

namespace kina::autodiff {

/// Short loops then never grow their tapes.
constexpr int64_t kFirstCapacity = 16;

static Value toIndex(Builder &b, Value counter, bool isUnsigned) {
  if (counter.getType().isIndex())
    return counter;
  return isUnsigned ? b.make<arith::IndexCastUIOp>(b.getIndexType(), counter)
                    : b.make<arith::IndexCastOp>(b.getIndexType(), counter);
}

Tape::Tape(Loop &loop) : forward(loop) {
  Builder b(loop.op());
  auto counted = dyn_cast<scf::ForOp>(loop.op());
  if (!counted) {
    countCarry = loop.addCarry(b.index(0));
    currentStep = loop.argument(countCarry);
    b.setInsertionPoint(&loop.body().back());
    loop.next(countCarry).set(b.add(currentStep, b.index(1)));
    return;
  }
  bool isUnsigned = counted.getUnsignedCmp();
  Value lower = toIndex(b, counted.getLowerBound(), isUnsigned);
  Value upper = toIndex(b, counted.getUpperBound(), isUnsigned);
  Value stride = toIndex(b, counted.getStep(), isUnsigned);
  Value span = b.make<arith::MaxSIOp>(b.make<arith::SubIOp>(upper, lower), b.index(0));
  Value slack = b.make<arith::SubIOp>(stride, b.index(1));
  knownCount = b.make<arith::DivUIOp>(b.add(span, slack), stride);

  b.setInsertionPointToStart(&loop.body());
  Value counter = toIndex(b, counted.getInductionVar(), isUnsigned);
  currentStep = b.make<arith::DivUIOp>(b.make<arith::SubIOp>(counter, lower), stride);
}

Value Tape::stepCount() const { return knownCount ? knownCount : forward.result(countCarry); }

Value Tape::counterAt(Builder &b, Value step) const {
  auto counted = cast<scf::ForOp>(forward.op());
  if (Type type = counted.getStep().getType(); !type.isIndex())
    step = arith::IndexCastOp::create(b, type, step);
  return b.add(b.multiply(step, counted.getStep()), counted.getLowerBound());
}

/// As early as possible, so that a view is copied before its source is updated in place.
Builder Tape::builderAfter(Value value) const {
  Builder b(value.getLoc(), &forward.body(), forward.body().begin());
  Operation *last = value.getDefiningOp(), *step = currentStep.getDefiningOp();
  if (step && step->getBlock() == &forward.body() && (!last || last->isBeforeInBlock(step)))
    last = step;
  if (last)
    b.setInsertionPointAfter(last);
  return b;
}

/// A null length makes storage that grows.
unsigned Tape::addStorage(OpFoldResult length, ArrayRef<int64_t> itemShape, Type element) {
  Builder b(forward.op());
  Sizes sizes = b.sizes(itemShape);
  sizes.insert(sizes.begin(), length ? length : b.index(kFirstCapacity));
  return forward.addCarry(length ? b.empty(sizes, element) : b.zeros(sizes, element));
}

/// Makes room for `needed` items. Doubling keeps the copies linear in the final length.
static Value reserve(Builder &b, Value storage, Value needed) {
  Sizes sizes = b.sizes(storage);
  Value isFull = arith::CmpIOp::create(b, arith::CmpIPredicate::sgt, needed, b.index(sizes[0]));
  auto branch = scf::IfOp::create(b, storage.getType(), isFull, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(branch.thenBlock());
  sizes[0] = b.add(needed, needed);
  Value larger = b.zeros(sizes, elementOf(storage));
  scf::YieldOp::create(b, b.insertSlice(storage, larger, Sizes(sizes.size(), b.getIndexAttr(0))));
  b.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(b, storage);
  return branch.getResult(0);
}

Value Tape::recall(Builder &b, Value value, Value step) {
  if (isTensor(value) && !tensorTypeOf(value).hasStaticShape())
    return recallDynamic(b, value, step);
  if (isTensor(value) && tensorTypeOf(value).getNumElements() == 0)
    return zerosLike(b, value);
  return recallStatic(b, value, step);
}

unsigned Tape::stack(Value value) {
  ArrayRef<int64_t> shape = isTensor(value) ? tensorTypeOf(value).getShape() : ArrayRef<int64_t>();
  unsigned carry = addStorage(knownCount ? getAsOpFoldResult(knownCount) : OpFoldResult(), shape,
                              elementOf(value));
  Builder writer = builderAfter(value);
  Value storage = forward.argument(carry);
  if (!knownCount)
    storage = reserve(writer, storage, writer.add(currentStep, writer.index(1)));
  forward.next(carry).set(isTensor(value)
                              ? writeLeading(writer, value, storage, currentStep)
                              : tensor::InsertOp::create(writer, value, storage, currentStep));
  return carry;
}

Value Tape::recallStatic(Builder &b, Value value, Value step) {
  Value storage = forward.result(stack(value));
  return isTensor(value) ? readLeading(b, storage, step)
                         : tensor::ExtractOp::create(b, storage, step);
}

/// Values whose sizes may change are laid end to end, and their places and sizes recorded.
Value Tape::recallDynamic(Builder &b, Value value, Value step) {
  unsigned carry = addStorage({}, {}, elementOf(value));
  unsigned end = forward.addCarry(Builder(forward.op()).index(0));
  Value offset = forward.argument(end);

  Builder writer = builderAfter(value);
  Sizes sizes = writer.sizes(value);
  Value length = writer.index(writer.product(sizes)), needed = writer.add(offset, length);
  Value flat = rankOf(value) == 1 ? value : writer.reshape(value, {length});
  forward.next(carry).set(
      writer.insertSlice(flat, reserve(writer, forward.argument(carry), needed), {offset}));
  forward.next(end).set(needed);

  for (OpFoldResult &size : sizes)
    if (auto dynamic = dyn_cast<Value>(size))
      size = recallStatic(b, dynamic, step);
  offset = recallStatic(b, offset, step);
  flat = b.slice(forward.result(carry), {offset}, {b.index(b.product(sizes))});
  return rankOf(value) == 1 ? flat : b.reshape(flat, sizes);
}

} // namespace kina::autodiff

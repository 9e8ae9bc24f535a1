// A 4-bit argument or result is two elements to a byte, and a 4-bit intermediate one. The entry
// sees the former as a flat tensor of bytes, and converts with generics that fuse like any other.

#include "optimize/Steps.h"

#include "core/Entry.h"

namespace kina {

static bool isNibbles(Type type) { return getElementTypeOrSelf(type).isInteger(4); }

static Value unpack(Builder &b, Value bytes, ArrayRef<OpFoldResult> sizes) {
  return b.generate(sizes, [&](ValueRange indices) {
    Value position = b.index(0);
    for (auto [index, size] : llvm::zip_equal(indices, sizes))
      position = b.add(b.multiply(position, b.index(size)), index);
    Value one = b.index(1);
    Value byte = b.make<tensor::ExtractOp>(bytes, b.make<arith::ShRUIOp>(position, one));
    Value half = b.make<arith::IndexCastOp>(b.getI8Type(), b.make<arith::AndIOp>(position, one));
    Value shift = b.multiply(half, b.integer(b.getI8Type(), 4));
    return b.make<arith::TruncIOp>(b.getIntegerType(4), b.make<arith::ShRUIOp>(byte, shift));
  });
}

static Value pack(Builder &b, Value nibbles) {
  int64_t count = tensorTypeOf(nibbles).getNumElements();
  Value flat = b.reshape(nibbles, b.sizes(ArrayRef{count}));
  flat = b.pad(flat, b.integer(b.getIntegerType(4), 0), {0}, {count % 2}, {0});
  Value pairs = b.reshape(flat, b.sizes({(count + 1) / 2, 2}));
  AffineExpr byte = b.getAffineDimExpr(0);
  auto half = [&](int64_t which) {
    return AffineMap::get(1, 0, {byte, b.getAffineConstantExpr(which)}, b.getContext());
  };
  return b.map(b.sizes(ArrayRef{(count + 1) / 2}), {pairs, pairs}, {half(0), half(1)},
               [&](ValueRange halves) {
                 Type type = b.getI8Type();
                 Value low = b.make<arith::ExtUIOp>(type, halves[0]);
                 Value high = b.make<arith::ExtUIOp>(type, halves[1]);
                 high = b.make<arith::ShLIOp>(high, b.integer(type, 4));
                 return SmallVector<Value>{b.make<arith::OrIOp>(low, high)};
               })[0];
}

void packNibbles(func::FuncOp function) {
  Block &body = function.front();
  Builder b(&body.front());
  for (BlockArgument argument : body.getArguments()) {
    if (!isNibbles(argument.getType()))
      continue;
    RankedTensorType type = tensorTypeOf(argument);
    if (!type.hasStaticShape())
      continue; // The code generator refuses it.
    auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
    argument.setType(RankedTensorType::get({(type.getNumElements() + 1) / 2}, b.getI8Type()));
    Value unpacked = unpack(b, argument, b.sizes(type.getShape()));
    for (OpOperand *use : uses)
      use->set(unpacked);
  }
  Operation *terminator = body.getTerminator();
  b.setInsertionPoint(terminator);
  for (OpOperand &result : terminator->getOpOperands())
    if (isNibbles(result.get().getType()) && tensorTypeOf(result.get()).hasStaticShape())
      result.set(pack(b, result.get()));
  function.setType(b.getFunctionType(body.getArgumentTypes(), terminator->getOperandTypes()));
}

} // namespace kina

// Gives a contraction a dot instruction, whose operands are words of several narrow fields. Rows
// only have to lie in memory with their depth innermost; the columns are packed as usual.
//
//   before:  y[m, n] += i32(x[m, k]) * i32(w[k, n])                 k < 64, on bytes
//   after:   p[n, j] = w[4 j, n] | w[4 j + 1, n] << 8 | ...         in panels
//            y[m, n] += dot(words(x)[m, j], p[n, j])                j < 16

#include "optimize/encode/PackOperands.h"

#include "optimize/Casts.h"
#include "optimize/Rewriting.h"
#include "optimize/encode/Narrowing.h"

namespace kina {

static Type storageOf(Builder &b, Field field) {
  return field == Field::Bf16 ? Type(b.getBF16Type()) : b.getIntegerType(bitsOf(field));
}

static int64_t depthDimOf(AffineMap map, int64_t loop) {
  return *map.getResultPosition(getAffineDimExpr(loop, map.getContext()));
}

/// An input in its own layout, as fields, and deep enough to fill whole words.
Value OperandPacker::narrowInput(const DotOperand &operand) {
  Value input = generic.getInputs()[operand.side];
  Type type = storageOf(b, operand.field);
  auto narrow = [&](Value stored) -> Value {
    Value wide = widen(operand.side, stored);
    if (operand.field == Field::Bf16)
      return b.make<arith::TruncFOp>(type, wide);
    return b.make<arith::TruncIOp>(type, b.add(wide, b.integer(element, operand.offset)));
  };
  bool onlyWidens = llvm::all_of(findCasts(contraction.factors[operand.side]).casts,
                                 llvm::IsaPred<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>);
  input = narrowElements(b, input, type, narrow, /*undoesCasts=*/onlyWidens && operand.offset == 0);
  return padToMultiple(b, input, depthDimOf(maps[operand.side], contraction.reductionLoops.back()),
                       fieldsPerWord(operand.field));
}

/// Windows overlap, so they too are read in place.
ContractionInput OperandPacker::wordsInPlace(const DotOperand &operand) {
  Value input = narrowInput(operand);
  AffineMap map = maps[operand.side];
  int64_t depthDim = depthDimOf(map, contraction.reductionLoops.back());
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq(rankOf(input)));
  std::rotate(order.begin() + depthDim, order.begin() + depthDim + 1, order.end());
  if (AffineMap turn = b.projection(order.size(), order); !turn.isIdentity()) {
    Sizes sizes = llvm::map_to_vector<4>(order, [&](int64_t dim) { return sizeOf(input, dim); });
    input = createCopy(b, sizes, input, inversePermutation(turn));
    map = turn.compose(map);
  }
  return {viewAsWords(b, input), map, /*isWidened=*/true};
}

ContractionInput OperandPacker::wordsInPanels(const DotOperand &operand, int64_t panelLoop,
                                              int64_t width) {
  int64_t depthLoop = contraction.reductionLoops.back(), count = fieldsPerWord(operand.field);
  Layout layout = tileLayout(operand.side, panelLoop);
  Value input = narrowInput(operand);
  int64_t depthDim = depthDimOf(maps[operand.side], depthLoop);
  layout.sizes.back() = divideUp(b, sizeOf(input, depthDim), count);
  if (depthDim == rankOf(input) - 1 && contiguousDim(input, isFreeValue) == depthDim)
    return encode(createCopy(b, layout.sizes, viewAsWords(b, input), layout.read), layout,
                  panelLoop, width,
                  /*isWidened=*/true);

  AffineExpr word = b.getAffineDimExpr(layout.loops.size() - 1);
  auto reads = llvm::map_to_vector(llvm::seq(count), [&](int64_t i) {
    return layout.read.replace(word, word * count + i, layout.loops.size(), 0);
  });
  Value joined =
      mapOne(b, layout.sizes, SmallVector<Value>(count, input), reads, [&](ValueRange x) {
        Type i32 = b.getI32Type(), bits = b.getIntegerType(bitsOf(operand.field));
        Value all = b.integer(i32, 0);
        for (auto [i, field] : llvm::enumerate(x)) {
          Value wide = b.make<arith::ExtUIOp>(
              i32, field.getType() == bits ? field : b.make<arith::BitcastOp>(bits, field));
          all = b.make<arith::OrIOp>(
              b.make<arith::ShLIOp>(wide, b.integer(i32, i * bitsOf(operand.field))), all);
        }
        return all;
      });
  return encode(joined, layout, panelLoop, width, /*isWidened=*/true);
}

/// The sums of one input over the reduction, and the map to those from the result.
ContractionInput OperandPacker::sumsOf(int side) {
  SmallVector<int64_t> results = resultLoops(generic), loops, dims;
  for (auto [dim, loop] : llvm::enumerate(results)) {
    if (maps[side].isFunctionOfDim(loop)) {
      loops.push_back(loop);
      dims.push_back(dim);
    }
  }
  llvm::append_range(loops, contraction.reductionLoops);
  Layout layout = layoutFor(side, loops);
  Value zeros = filled(b, ArrayRef(layout.sizes).take_front(dims.size()), b.integer(element, 0));
  AffineMap write = b.getMultiDimIdentityMap(loops.size()).getMajorSubMap(dims.size());
  auto step = [&](ValueRange x) { return SmallVector<Value>{b.add(x[1], widen(side, x[0]))}; };
  return {b.accumulate(generic.getInputs()[side], zeros, {layout.read, write}, step)[0],
          b.projection(results.size(), dims), /*isWidened=*/true};
}

/// Field number `i` of a word, as an f32 or an i32.
static Value extractField(Builder &b, Value word, Field field, int64_t i) {
  auto number = [&](int64_t value) { return b.integer(word.getType(), value); };
  int64_t bits = bitsOf(field);
  Value top = b.make<arith::ShLIOp>(word, number(32 - (i + 1) * bits));
  if (field == Field::Bf16)
    return b.make<arith::BitcastOp>(b.getF32Type(), b.make<arith::AndIOp>(top, number(-0x10000)));
  return field == Field::U8 ? b.make<arith::ShRUIOp>(top, number(32 - bits))
                            : b.make<arith::ShRSIOp>(top, number(32 - bits));
}

void OperandPacker::replaceWithDots(const DotChoice &choice, int64_t columnLoop, int64_t width) {
  const auto &[instruction, rowsAreLeft, rows, columns] = choice;
  ContractionInput first = wordsInPlace(rows), second = wordsInPanels(columns, columnLoop, width);
  // Before the product, so that their correction can be its epilogue.
  ContractionInput sums = rows.offset ? sumsOf(columns.side) : ContractionInput{};
  auto step = [&](ValueRange x) -> SmallVector<Value> {
    Value dot;
    for (int64_t i = 0; i < fieldsPerWord(choice.rows.field); ++i) {
      Value left = extractField(b, x[0], choice.rows.field, i);
      Value product = b.multiply(left, extractField(b, x[1], choice.columns.field, i));
      dot = dot ? b.add(dot, product) : product;
    }
    return {b.add(x[2], dot)};
  };
  Value result = b.accumulate({first.value, second.value}, generic.getOutputs(),
                              {first.map, second.map, maps[2]}, step)[0];
  result.getDefiningOp()->setAttr(kDotAttr, b.getStringAttr(instruction->name));
  if (!rowsAreLeft)
    result.getDefiningOp()->setAttr(kDotIsSwappedAttr, b.getUnitAttr());
  if (int64_t offset = rows.offset) {
    // The offset has added that many times each column's sum.
    AffineMap reads[] = {b.getMultiDimIdentityMap(rankOf(result)), sums.map};
    result =
        mapOne(b, sizesOf(generic.getResult(0)), {result, sums.value}, reads, [&](ValueRange x) {
          return b.add(x[0], b.multiply(x[1], b.integer(element, -offset)));
        });
  }
  replaceOp(generic, result);
}

} // namespace kina

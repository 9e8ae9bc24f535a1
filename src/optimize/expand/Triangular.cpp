// Cholesky factors a column at a time and triangular solves a row at a time. Each step is one
// matrix-vector product over the whole batch.
#include "optimize/expand/Expansions.h"

namespace kina::expand {

static Value convertElements(LoopBuilder &b, Value tensor, Type element) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  return b.elementwise(tensor, [&](ValueRange x) { return b.convertFloat(x[0], element); });
}

/// Half types are computed in f32.
static Value widen(LoopBuilder &b, Value tensor) {
  auto real = dyn_cast<FloatType>(getElementTypeOrSelf(tensor));
  return real && real.getWidth() < 32 ? convertElements(b, tensor, b.getF32Type()) : tensor;
}

namespace {
struct Span {
  OpFoldResult begin, size;
};
} // namespace

static Sizes cornerOf(LoopBuilder &b, Value matrices, OpFoldResult row, OpFoldResult column) {
  Sizes offsets(rankOf(matrices) - 2, b.getIndexAttr(0));
  offsets.append({row, column});
  return offsets;
}

/// The same block of every matrix.
static Value blockOf(LoopBuilder &b, Value matrices, Span rows, Span columns) {
  Sizes sizes = b.sizes(matrices);
  sizes.pop_back_n(2);
  sizes.append({rows.size, columns.size});
  return b.slice(matrices, cornerOf(b, matrices, rows.begin, columns.begin), sizes);
}

enum class Right { Plain, Adjoint };

/// `minuend - left * right` for each matrix.
static Value subtractProduct(LoopBuilder &b, Value minuend, Value left, Value right, Right form) {
  int64_t rank = rankOf(minuend), row = rank - 2, column = rank - 1, inner = rank;
  auto reading = [&](int64_t first, int64_t second) {
    SmallVector<int64_t> loops = llvm::to_vector(llvm::seq(row));
    loops.append({first, second});
    return b.projection(rank + 1, loops);
  };
  Type element = getElementTypeOrSelf(minuend);
  bool isComplex = isa<ComplexType>(element);
  AffineMap rightMap = form == Right::Adjoint ? reading(column, inner) : reading(inner, column);
  Value product =
      b.accumulate({left, right}, b.zeros(b.sizes(minuend), element),
                   {reading(row, inner), rightMap, reading(row, column)}, [&](ValueRange x) {
                     Value factor =
                         isComplex && form == Right::Adjoint ? b.make<complex::ConjOp>(x[1]) : x[1];
                     return Values{b.add(x[2], b.multiply(x[0], factor))};
                   })[0];
  return b.elementwise({minuend, product}, [&](ValueRange x) {
    return isComplex ? b.make<complex::SubOp>(x[0], x[1]) : b.make<arith::SubFOp>(x[0], x[1]);
  });
}

/// Spreads each matrix's 1x1 `corner` over the shape of `model`.
static Value spread(LoopBuilder &b, Value corner, Value model) {
  return b.broadcast(corner, b.sizes(model), llvm::to_vector(llvm::seq(rankOf(model))));
}

static Value quotient(LoopBuilder &b, Value dividend, Value divisor) {
  if (isa<ComplexType>(dividend.getType()))
    return b.make<complex::DivOp>(dividend, divisor);
  return b.make<arith::DivFOp>(dividend, divisor);
}

/// The root of the real part, or NaN unless that is positive.
static Value pivotOf(LoopBuilder &b, Value square) {
  auto complexType = dyn_cast<ComplexType>(square.getType());
  Value real = complexType ? b.make<complex::ReOp>(square) : square;
  Value zero = b.scalar(real.getType(), 0), notANumber = b.scalar(real.getType(), NAN);
  Value isPositive = b.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, real, zero);
  Value root = b.choose(isPositive, b.make<math::SqrtOp>(real), notANumber);
  return complexType ? b.make<complex::CreateOp>(complexType, root, zero) : root;
}

Values expandCholesky(LoopBuilder &b, CholeskyOp op) {
  Value input = widen(b, op.getInput());
  Sizes sizes = b.sizes(input);
  OpFoldResult zero = b.getIndexAttr(0), one = b.getIndexAttr(1), order = sizes.back();
  auto step = [&](Value j, ValueRange factor) {
    Span done{zero, j}, current{j, one}, rest{j, b.minus(order, j)}, first{zero, one};
    Value original = blockOf(b, input, rest, current), below = blockOf(b, factor[0], rest, done);
    Value column =
        subtractProduct(b, original, below, blockOf(b, factor[0], current, done), Right::Adjoint);
    Value pivots = b.elementwise(blockOf(b, column, first, first),
                                 [&](ValueRange x) { return pivotOf(b, x[0]); });
    column = b.elementwise({column, spread(b, pivots, column)}, [&](ValueRange x) {
      Value row = linalg::IndexOp::create(b, sizes.size() - 2);
      Value isBelowDiagonal = b.isPositive(row);
      return b.choose(isBelowDiagonal, quotient(b, x[0], x[1]), x[1]);
    });
    return Values{b.insertSlice(column, factor[0], cornerOf(b, input, j, j))};
  };
  Value factor = b.loop(zero, order, b.zeros(sizes, getElementTypeOrSelf(input)), step)[0];
  return {convertElements(b, factor, getElementTypeOrSelf(op.getResult()))};
}

Values expandTriangularSolve(LoopBuilder &b, TriangularSolveOp op) {
  Value matrix = widen(b, op.getMatrix()), right = widen(b, op.getRight());
  OpFoldResult zero = b.getIndexAttr(0), one = b.getIndexAttr(1);
  OpFoldResult order = b.size(right, rankOf(right) - 2);
  Span columns{zero, b.size(right, rankOf(right) - 1)};
  auto step = [&](Value count, ValueRange solution) {
    Span known{op.getLower() ? zero : b.subtractSizes(order, count), count};
    Span current{op.getLower() ? count : b.minus(known.begin, one), one};
    Value row = blockOf(b, solution[0], current, columns);
    Value weights = blockOf(b, matrix, current, known);
    row = subtractProduct(b, row, weights, blockOf(b, solution[0], known, columns), Right::Plain);
    if (!op.getUnitDiagonal())
      row = b.elementwise({row, spread(b, blockOf(b, matrix, current, current), row)},
                          [&](ValueRange x) { return quotient(b, x[0], x[1]); });
    return Values{b.insertSlice(row, solution[0], cornerOf(b, right, current.begin, zero))};
  };
  Value solution = b.loop(zero, order, right, step)[0];
  return {convertElements(b, solution, getElementTypeOrSelf(op.getResult()))};
}

} // namespace kina::expand

// Rules of the Fourier transform and of dense linear algebra.

#include "autodiff/Matrix.h"
#include "autodiff/Rules.h"

namespace kina::autodiff {
namespace {

void linearizeCholesky(CholeskyOp op, Tangents &t) {
  Matrices m(t.b);
  t.set(op, m.choleskyTangent(op, m.hermitian(t.of(op.getInput()), /*isLower=*/true)));
}

// From A X = B, A dX = dB - dA X.
void linearizeSolve(TriangularSolveOp op, Tangents &t) {
  Matrices m(t.b);
  Value right = t.of(op.getRight());
  if (Value matrix = t.of(op.getMatrix())) {
    Part whole = op.getLower() ? Part::Lower : Part::Upper;
    Part strict = op.getLower() ? Part::StrictlyLower : Part::StrictlyUpper;
    right = m.subtract(right, m.product(m.keep(op.getUnitDiagonal() ? strict : whole, matrix), op));
  }
  t.set(op, m.solve(op.getMatrix(), right, op.getLower(), op.getUnitDiagonal()));
}

void transposeSolve(TriangularSolveOp op, Cotangents &c) {
  Matrices m(c.b);
  Value flipped = m.transpose(op.getMatrix());
  c.add(op.getRight(), m.solve(flipped, c.take(op), !op.getLower(), op.getUnitDiagonal()));
}

} // namespace

void addMatrixRules(RuleTable &table) {
  table.linearization<FftOp>(applyToTangents);
  table.linearization<CholeskyOp>(linearizeCholesky);
  table.linearization<TriangularSolveOp>(linearizeSolve);
  // The transform's matrix is symmetric.
  table.transposition<FftOp>(
      [](FftOp op, Cotangents &c) { c.add(op.getInput(), cloneWith(c.b, op, {{0, c.take(op)}})); });
  table.transposition<TriangularSolveOp>(transposeSolve);
}

} // namespace kina::autodiff

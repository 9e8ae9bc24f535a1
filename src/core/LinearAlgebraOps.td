// Transforms and dense linear algebra. Matrices are the last two dimensions; the rest are batches.

def Kina_FftOp : Kina_Op<"fft", [Pure]> {
  let summary = "Discrete Fourier transform of a complex tensor along one dimension";
  let description = [{ The inverse divides by the length. }];
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$axis, UnitAttr:$inverse);
  let results = (outs AnyRankedTensor:$result);
}

def Kina_CholeskyOp : Kina_Op<"cholesky", [Pure]> {
  let summary = "The lower Cholesky factor, from the input's lower triangle";
  let description = [{
    The upper triangle is zero. A matrix that is not positive definite gives NaN on the diagonal.
  }];
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
}

def Kina_TriangularSolveOp : Kina_Op<"triangular_solve", [Pure]> {
  let summary = "Solves `matrix * result = right`, reading one triangle of the matrix";
  let arguments = (ins AnyRankedTensor:$matrix, AnyRankedTensor:$right, UnitAttr:$lower,
                       UnitAttr:$unit_diagonal);
  let results = (outs AnyRankedTensor:$result);
}

def Kina_LapackOp : Kina_Op<"lapack", [Pure]> {
  let summary = "A factorisation that the system's LAPACK computes";
  let description = [{
    Matrices are row-major like every tensor. `info` is i32 with the batch's shape, and pivots are
    i32 and count from 1.

    | routine | operands | results | options |
    | --- | --- | --- | --- |
    | `potrf` | a | factor, info | `L` or `U` |
    | `getrf` | a | lu, pivots, info | |
    | `geqrf` | a | reflectors, tau | |
    | `orgqr` | reflectors, tau | q | |
    | `syevd` | a | vectors, values, info | `L` or `U` |
    | `gesdd` | a | s, u, vt, info | `A` (full), `S` (thin) or `N` (u and vt are zero) |

    Complex operands use the matching complex routine.
  }];
  let arguments = (ins Tensors:$inputs, StrAttr:$routine, StrAttr:$options);
  let results = (outs Tensors:$results);
}

"""The factorisations that a CPU does in generated code, against SciPy's LAPACK.

Other targets call LAPACK for most of them, and a GPU warns that it does.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from core_ir import run_core
from harness import assert_close, assert_matches_jax, normal, run_jax

pytestmark = [pytest.mark.targets("cpu"), pytest.mark.usefixtures("without_lapack")]


@pytest.fixture
def without_lapack(target, monkeypatch):
    if target.startswith("cpu"):
        monkeypatch.setenv("KINA_LAPACK", "/nonexistent/liblapack.so.3")
    with jax.enable_x64():
        yield


def check(target, routine, inputs, expected, options="", rtol=1e-10):
    """`expected` gives LAPACK's results for one matrix. A result that is None is not used."""
    items = [expected(*item) for item in zip(*inputs, strict=True)]
    wanted = [
        None if items[0][i] is None else np.stack(each)
        for i, each in enumerate(zip(*items, strict=True))
    ]
    used = [result for result in wanted if result is not None]
    numbers = iter(range(len(used)))
    names = ["unused" if result is None else f"y{next(numbers)}" for result in wanted]
    operands = ", ".join(f"x{i}" for i in range(len(inputs)))
    body = (
        f"%{', %'.join(names)} = kina.lapack(%{operands.replace(' ', ' %')}) "
        f'{{routine = "{routine}", options = "{options}"}} : (!{operands.replace(" ", " !")}) -> '
        f"(!{', !'.join(names).replace('unused', 'x0')})"
    )
    results = run_core(body, inputs, used, target=target, may_warn=True)
    for got, want in zip(results, used, strict=True):
        assert_close(got, want, rtol=rtol, atol=rtol * np.nan_to_num(abs(want)).max())


def by_lapack(routine, matrix, *others, **options):
    return scipy.linalg.get_lapack_funcs(routine, [matrix])(matrix, *others, **options)


def lu(matrix):
    factors, pivots, info = by_lapack("getrf", matrix)
    return factors, pivots.astype(np.int32) + 1, np.int32(info)


# One matrix and a few, batches whose lanes are matrices, and one that is cut into tiles.
SHAPES = [(1, 1, 1), (1, 2, 2), (1, 32, 32), (3, 5, 9), (20, 12, 4), (40, 13, 13), (1001, 3, 3)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_lu(target, shape, dtype):
    check(target, "getrf", [normal(*shape, dtype=dtype)], lu)


def test_lu_of_ties_and_singular_matrices(target):
    matrices = np.random.default_rng(0).integers(-1, 2, (300, 3, 3)).astype(np.float32)
    assert {lu(matrix)[2] for matrix in matrices} == {0, 1, 2, 3}
    check(target, "getrf", [matrices], lu, rtol=0)


@pytest.mark.parametrize("shape", [*SHAPES, (17, 100, 4)])
def test_qr(target, shape):
    matrices = normal(*shape, dtype=np.float64)
    matrices[-1, 1:, 0] = 0  # This needs no reflection.
    check(target, "geqrf", [matrices], lambda matrix: by_lapack("geqrf", matrix)[:2])
    assert_matches_jax(jnp.linalg.qr, matrices, target=target, may_warn=True, rtol=1e-10)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_qr_keeps_its_squares_in_range(target, scale):
    matrices = scale * normal(2, 4, 3, dtype=np.float64)
    assert_matches_jax(
        lambda a: jnp.linalg.qr(a, mode="r"), matrices, target=target, may_warn=True, rtol=1e-12
    )


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 32, 32), (2, 33, 33), (1, 100, 100), (999, 3, 3)])
@pytest.mark.parametrize(("triangle", "dtype"), [("L", np.complex128), ("U", np.float64)])
def test_cholesky_reads_and_writes_one_triangle(target, shape, triangle, dtype):
    matrices = normal(*shape, dtype=dtype) + 3 * shape[1] * np.eye(shape[1])

    def expected(matrix):
        factor, info = by_lapack("potrf", matrix, lower=triangle == "L", clean=False)
        return factor, np.int32(info)

    check(target, "potrf", [matrices], expected, triangle)


def test_cholesky_names_the_first_bad_pivot(target):
    matrices = np.stack([np.eye(40)] * 5)
    for matrix, place, pivot in zip(matrices, [0, 7, 32, 39], [0, -1, -1, 0], strict=False):
        matrix[place, place] = pivot
    check(target, "potrf", [matrices], lambda a: (None, np.int32(by_lapack("potrf", a)[1])), "U")


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 2), (1, 16, 16), (20, 7, 7), (1001, 3, 3)])
@pytest.mark.parametrize("triangle", "LU")
def test_eigenvalues(target, shape, triangle):
    matrices = normal(*shape, dtype=np.float64)
    matrices[1::7] = 1
    matrices[2::7] = 0
    check(
        target,
        "syevd",
        [matrices],
        lambda matrix: (None, np.linalg.eigvalsh(matrix, triangle), np.int32(0)),
        triangle,
        rtol=1e-14,
    )


def test_eigenvalues_at_the_ends_of_the_range():
    """Only on the CPU: LAPACK scales the first matrix down, and so loses its 1e-300."""
    base = normal(3, 3, dtype=np.float64)
    values = np.linalg.eigvalsh((base + base.T) / 2)
    cases = [(np.diag([1, 1e-300, -1e300]), np.array([-1e300, 1e-300, 1]))]
    cases += [(base * scale, values * scale) for scale in (1e300, 1e-290, np.nan)]
    matrices, expected = map(np.stack, zip(*cases, strict=True))
    assert_close(run_jax(jnp.linalg.eigvalsh, matrices)[0], expected, rtol=1e-13, atol=0)


@pytest.mark.parametrize("shape", [(3, 3), (2000, 3, 3), (64, 6, 6)])
def test_solves_need_no_lapack(target, shape):
    matrices = normal(*shape) + 6 * np.eye(shape[-1], dtype=np.float32)

    def solves(a):
        return jnp.linalg.inv(a), jnp.linalg.solve(a, a.mT[..., :1] + 1)

    assert_matches_jax(solves, matrices, target=target, may_warn=True)


@pytest.mark.parametrize(("order", "columns"), [(32, 300), (33, 1), (64, 70), (101, 17)])
@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solves_in_blocks(target, order, columns, lower):
    dtype = np.complex128 if columns == 17 else np.float64
    matrix = normal(order, order, dtype=dtype) + order * np.eye(order)
    matrix[np.triu_indices(order, 1) if lower else np.tril_indices(order, -1)] = np.nan
    right = normal(order, columns, dtype=dtype)
    solve = partial(jax.scipy.linalg.solve_triangular, lower=lower)
    assert_matches_jax(solve, matrix, right, target=target)


@pytest.mark.parametrize("side", [11, 12, 70])
def test_complex_products(target, side):
    left, right = (
        normal(2, side, 40, dtype=np.complex64),
        normal(2, side, 40, dtype=np.complex64, seed=1),
    )
    assert_matches_jax(lambda a, b: a @ b.conj().mT, left, right, target=target)

"""The forms that a CPU has for large sorts, selections, scans and scatters, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_matches_jax, normal, run_jax, run_text, whole

pytestmark = pytest.mark.targets("cpu")

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def with_doubles():
    with jax.enable_x64():
        yield


def with_ties(shape, dtype):
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        return RNG.choice(RNG.integers(limits.min, limits.max, 200, dtype, endpoint=True), shape)
    return RNG.choice([*normal(200), 0, -0.0, np.inf, -np.inf, np.nan, -np.nan], shape).astype(
        dtype
    )


# Lines that are counted, sorted by narrow and by wide digits, and shared among threads.
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((40, 256), 1, np.float32),
        ((40, 257), 1, np.float32),
        ((128, 9), 0, np.float64),
        ((129, 9), 0, np.int64),
        ((2, 5000), 1, np.uint32),
        ((700,), 0, np.int8),
        ((3, 300), 1, np.float16),
        ((70_001,), 0, np.float64),
    ],
)
def test_sorts_are_stable(target, shape, axis, dtype):
    def sorts(x):
        return jnp.sort(x, axis), jnp.argsort(x, axis), jnp.argsort(x, axis, descending=True)

    assert_matches_jax(sorts, with_ties(shape, dtype), target=target, rtol=0)


@pytest.mark.parametrize("length", [50, 500])
def test_the_languages_sort_puts_nan_last(target, length):
    x = with_ties((30, length), np.float32)
    text = f"fn(x: tensor<F32, [30, {length}]>) {{ argsort(x, 1) }}"
    [order] = run_text(text, [x], 1, suffix=".kina", target=target)
    np.testing.assert_array_equal(order, np.argsort(x, 1, stable=True))


def test_a_sort_by_two_keys(target):
    keys = whole(50, 300), whole(50, 300)
    assert_matches_jax(lambda *x: jax.lax.sort(x, num_keys=2), *keys, target=target)


@pytest.mark.parametrize(("length", "k"), [(130, 1), (140, 1), (1000, 7), (4096, 10), (50_257, 40)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint32, np.int8])
def test_top_k_prefers_the_earlier_of_equals(target, length, k, dtype):
    x = np.nan_to_num(with_ties((3, length), dtype)) + 0
    x[1] = np.sort(x[1])
    x[2] = x[2].min()
    assert_matches_jax(lambda x: jax.lax.top_k(x, k), x, target=target, rtol=0)


def test_scans_of_many_lines(target):
    assert_matches_jax(
        lambda x: (x.cumsum(0), x.cumsum(1), x.cumsum(2)), whole(70, 50, 30), target=target
    )


# In order, into partial results, and by rows.
@pytest.mark.parametrize(
    ("target_shape", "count"),
    [((50,), 1000), ((50,), 70_001), ((40, 3), 20_000), ((3000, 64), 2000)],
)
@pytest.mark.parametrize("method", ["add", "max", "set"])
def test_scatters(target, target_shape, count, method):
    start, updates = whole(*target_shape), whole(count, *target_shape[1:])
    indices = RNG.integers(0, len(start) + 3, count)
    [got] = run_jax(
        lambda x, i, u: getattr(x.at[i], method)(u), start, indices, updates, target=target
    )
    inside = indices < len(start)
    if method == "set":
        start[indices[inside]] = updates[inside]
    else:
        {"add": np.add, "max": np.maximum}[method].at(start, indices[inside], updates[inside])
    np.testing.assert_array_equal(got, start)


@pytest.mark.parametrize(
    ("item", "count"), [((5,), ()), ((20, 2), ()), ((200,), ()), ((9,), (30,))]
)
def test_batched_scatters(target, item, count):
    start, updates = whole(700, *item), whole(700, *count, *item[1:])
    indices = RNG.integers(-2, item[0] + 2, (700, *count))
    assert_matches_jax(
        jax.vmap(lambda x, i, u: x.at[i].add(u)), start, indices, updates, target=target
    )


# Short and long loops in order, and partial results, for which like scatters share a loop.
@pytest.mark.parametrize("count", [31, 1024, 1025, 40_003])
def test_chains_of_scatters(count):
    def deposit(grid, cells, w):
        shown = grid.at[cells].add(1 - w).at[cells + 1].add(w)
        grid = shown.at[cells].add(-w).at[cells - 1].max(9 * w).at[cells[5:]].add(w[5:])
        for shift in range(6):
            grid = grid.at[cells * shift].add(w - shift)
        return shown, grid, grid.at[cells].add(w).at[cells[::-1]].set(w[0]), 1 - w

    assert_matches_jax(deposit, whole(90), RNG.integers(-3, 95, count), whole(count), rtol=0)


def test_a_row_of_loops_that_the_back_end_separates():
    def deposit(grid, rows, w):
        for step in range(70):
            grid = grid.at[rows].add(w * step)[::-1]
        return grid

    assert_matches_jax(deposit, whole(50, 64), RNG.integers(0, 50, 40), whole(40, 64), rtol=0)


def test_sums_do_not_depend_on_the_threads():
    def deposit(values, cells):
        return jax.ops.segment_sum(values, cells, 100).at[cells + 1].add(-values)

    arguments = normal(200_000), RNG.integers(0, 100, 200_000)
    alone, shared = (run_jax(deposit, *arguments, flags=[f"--threads={n}"]) for n in (1, 3))
    np.testing.assert_array_equal(alone, shared)

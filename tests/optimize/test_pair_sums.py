"""Large tensors that are only summed, along their rows and their columns, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_matches_jax, kina, normal, whole


def both_ways(x, y):
    pairs = (x[:, None] - y) ** 2
    return pairs.sum(0), pairs.sum(1)


def numbered(x, y):
    pairs = jnp.abs(x[:, None] - y) + jnp.arange(len(x), dtype=x.dtype)[:, None]
    pairs = jnp.where(jnp.eye(len(x), len(y), dtype=bool), 0, pairs)
    return pairs.max(0, initial=7), (pairs * y).sum(0), pairs.min(1), pairs.argmax(1)


def with_a_matrix(x, y):
    given = jax.lax.optimization_barrier(x[:, None] * y)
    pairs = (given + x[:, None]) * given
    return pairs.sum(0), pairs.T.sum(0), given


def with_a_sum_that_is_read_back(x, y):
    pairs = (x[:, None] - y) ** 2
    return (pairs - pairs.max(0)).sum(1), pairs.sum(0)


def with_an_early_reader(x, y):
    pairs = (x[:, None] - y) ** 2
    doubled = jnp.cumsum(2 * pairs.sum(1))
    return doubled, (pairs * (y + 1)).sum(0)


def with_a_distant_reader(x, y):
    pairs = (x[:, None] - y) ** 2
    return (pairs * (pairs.max(0) + 1)[::-1]).sum(1), pairs.sum(0)


def explanation(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return kina("compile", "-", "--explain", "--emit=optimized", input=text).stderr


# Whole tiles, and a last one of a row, of two rows, and of nearly a whole tile.
@pytest.mark.parametrize("rows", [1024, 1025, 1026, 1151])
@pytest.mark.parametrize("function", [both_ways, numbered, with_a_matrix, with_an_early_reader])
def test_sums_along_both_sides(function, rows):
    arguments = whole(rows, dtype=np.int32), whole(601, dtype=np.int32)
    assert_matches_jax(function, *arguments, rtol=0)


@pytest.mark.parametrize("function", [both_ways, with_a_sum_that_is_read_back])
@pytest.mark.parametrize("shape", [(63, 9000), (64, 9000), (9000, 63), (300, 300)])
def test_sizes_around_the_limits(function, shape):
    assert_matches_jax(function, *(whole(size, dtype=np.int32) for size in shape), rtol=0)


@pytest.mark.parametrize("derive", [jax.grad, jax.value_and_grad])
def test_forces_by_a_gradient(derive):
    def energy(x):
        squares = ((x[:, None] - x) ** 2).sum(-1)
        return (1 / jnp.sqrt(squares + 0.5)).sum()

    x = normal(801, 3)
    assert "rows at a time" in explanation(derive(energy), x)
    assert_matches_jax(derive(energy), x, rtol=1e-4, atol=1e-3)


def test_only_sums_that_nothing_reads_back_are_tiled():
    arguments = whole(1024), whole(601)
    assert "rows at a time" in explanation(both_ways, *arguments)
    for function in (with_a_sum_that_is_read_back, with_a_distant_reader):
        assert "rows at a time" not in explanation(function, *arguments)

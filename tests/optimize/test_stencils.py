"""Rolls and paddings that are read in place, and loops whose states swap, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_matches_jax, kina, whole
from targets import on_processors


def rolled(u):
    return sum(jnp.roll(u, shift, axis) for shift in (1, -3) for axis in range(u.ndim)) - u


def rolled_diagonally(u):
    return jnp.roll(u, (1, -1), (0, -1)) - jnp.roll(u, (-2, 5), (0, -1)) + u


def padded(u):
    p = jnp.pad(u, 1, constant_values=2)
    inner = (slice(1, -1),) * (u.ndim - 1)
    return p[2:, *inner] + p[:-2, *inner] - p[*inner, 2:] - p[*inner, :-2] + u


def shifted(u):
    return jnp.concatenate([u[..., :1], u[..., :-1]], -1) - jnp.concatenate([u[1:], u[-1:]]) + u


STENCILS = [rolled, rolled_diagonally, padded, shifted]


def leapfrog(stencil):
    def step(_, state):
        return state[1], stencil(state[1]) - state[0]

    return lambda u: jax.lax.fori_loop(0, 5, step, (-u, 2 * u))


@on_processors
@pytest.mark.parametrize("stencil", STENCILS)
@pytest.mark.parametrize(("shape", "dtype"), [((5001,), np.float32), ((9, 11, 45), np.int32)])
def test_stencils(target, stencil, shape, dtype):
    assert_matches_jax(leapfrog(stencil), whole(*shape, dtype=dtype), rtol=0, target=target)


@pytest.mark.parametrize("shape", [(63, 64), (300, 15), (300, 16), (17, 255), (9, 513)])
def test_sizes_around_the_limits(shape):
    assert_matches_jax(lambda u: [each(u) for each in STENCILS], whole(*shape), rtol=0)


@pytest.mark.parametrize("stencil", STENCILS)
def test_a_step_stores_only_its_result(stencil):
    text = jax.jit(leapfrog(stencil)).lower(whole(64, 128)).as_text()
    plan = kina("opt", "-", "--kina-import", "--kina-optimize", "--kina-print-plan", input=text)
    step = plan.stdout.split("scf.for {\n")[1].split("}")[0]
    assert [line.split()[0] for line in step.splitlines() if line.strip()] == [
        "kernel",
        "swap",
        "swap",
    ]
    assert "stores 1" in step

"""JAX's public functions give XLA's results in Kina.

By default this takes every sixtieth function. KINA_SWEEP=1 takes them all, in some minutes.
"""

import os

import jax
import kina
import numpy as np
import pytest
from jax_functions import arrays, calls_of, public_functions
from scipy.special import ndtr, ndtri

pytestmark = pytest.mark.filterwarnings("ignore")

FUNCTIONS = public_functions()
NAMES = list(FUNCTIONS)[:: int(os.environ.get("KINA_SWEEP", 60))]
# Many to a module, since starting a compiler takes longer than most of them do.
GROUPS = [NAMES[start : start + 12] for start in range(0, len(NAMES), 12)]
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}


def numbers(tree):
    def plain(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [plain(leaf) for leaf in jax.tree.leaves(tree)]


def agree(name, got, want):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    if "schur: complex" in name:  # Rounding picks the phases. test_jax_linalg.py has the equations.
        got, want = abs(got), abs(want)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=1e-4, atol=1e-5 * min(max(largest, 1), 100), equal_nan=True)


def truncated_normal_in_doubles(given):
    lower, upper = (ndtr(bound.astype(np.float64)) for bound in given["real"][:2])
    fractions = np.float64(jax.random.uniform(given["key"][0], lower.shape))
    samples = ndtri(lower + fractions * np.maximum(upper - lower, 0))
    return np.clip(samples, *given["real"][:2]).astype(np.float32)


# Where XLA's own result is outside the tolerance. Near four deviations, its `erf` is too coarse.
EXACT = {"random.truncated_normal: real": truncated_normal_in_doubles}


def faults_of(calls):
    def run(given):
        return [call.function(given) for call in calls]

    try:
        results = kina.jit(run)(arrays())
    except kina.CompileError as error:
        if len(calls) == 1:
            return [f"{calls[0].name} is refused: {str(error).splitlines()[0]}"]
        return faults_of(calls[::2]) + faults_of(calls[1::2])
    in_xla = jax.jit(run, compiler_options=QUICK_TO_COMPILE)(arrays())
    references = [
        EXACT[call.name](arrays()) if call.name in EXACT else result
        for call, result in zip(calls, in_xla, strict=True)
    ]
    return [
        f"{call.name} gives {got.ravel()[:16]}, and not {want.ravel()[:16]}"
        for call, own, expected in zip(calls, results, references, strict=True)
        for got, want in zip(numbers(own), numbers(expected), strict=True)
        if not agree(call.name, got, want)
    ]


@pytest.mark.parametrize("names", GROUPS, ids=lambda names: names[0])
def test_functions(names):
    calls = {name: calls_of(name, FUNCTIONS[name]) for name in names}
    faults = [f"{name} has no call; see jax_calls.py" for name in names if not calls[name]]
    faults += faults_of([call for own in calls.values() for call in own])
    assert not faults, "\n".join(faults)

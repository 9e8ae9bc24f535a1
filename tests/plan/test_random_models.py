"""Random models with state, attention, quantised weights and dynamic sizes, against NumPy.

Each is compiled with and without memory reuse, and called several times with other sizes.
KINA_SEEDS=FIRST:END chooses the seeds. A failure names the layers of the smallest model that fails.
"""

import os
import platform
import random
from typing import Any

import kina
import numpy as np
import pytest
from random_models import CALLS, Program, step_seeds
from random_models.model import COARSE, EXACT

SEEDS = range(*map(int, os.environ.get("KINA_SEEDS", "0:6").split(":")))
PROCESSORS = (
    [None, "x86-64", "x86-64-v2", "x86-64-v3"] if platform.machine() == "x86_64" else [None]
)


def size_of(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(x, dtype=np.float64))))


def check_gradients(program: Program, values: dict, gradients: list[np.ndarray]) -> None:
    """Against a central difference in f64, along one random direction."""
    rng, step = np.random.default_rng(0), 1e-6
    directions = {
        a: rng.standard_normal(values[a].shape) * size_of(values[a]) for a in program.varied
    }

    def total(shift: float) -> float:
        moved = {a: values[a] + shift * direction for a, direction in directions.items()}
        return sum(result.sum() for result in program.expected(values | moved))

    terms = [g * d for g, d in zip(gradients, directions.values(), strict=True)]
    slope = (total(step) - total(-step)) / (2 * step)
    spread = np.sqrt(sum(np.square(term).sum() for term in terms))
    assert abs(sum(term.sum() for term in terms) - slope) <= EXACT * spread, "wrong gradient"


def check(program: Program, text: str, options: dict[str, Any]) -> None:
    m, values = program.model, dict(program.first)
    tolerance = COARSE if "precision" in options else m.tolerance
    kept = {str(program.position(a)): v for a, v in values.items() if a.role != "input"}
    grad = list(map(program.position, program.varied)) if m.gradient == "kina" else []
    flags = [*options["flags"], *["--grad-as-written"] * bool(grad)]
    f = kina.compile(text, parameters=kept, grad=grad, **options | {"flags": flags})
    for call in range(CALLS):
        values |= program.values(call) if call else {}
        actual = f(*(value for a, value in values.items() if a.role == "input"))
        actual = list(actual) if isinstance(actual, tuple) else [actual]
        expected = program.expected(values)
        assert len(actual) == len(expected) + len(program.varied)
        for i, (got, want) in enumerate(zip(actual, expected, strict=False)):
            assert got.shape == want.shape
            got, want = got.astype(np.float64), want.astype(np.float64)
            is_count = actual[i].dtype == np.int32
            allowed = 0 if is_count else tolerance * (abs(want) + size_of(want))
            wrong = np.argwhere(~(abs(got - want) <= allowed))
            assert not len(wrong), (
                f"call {call}, result {i} {want.shape}: {len(wrong)} wrong, as at {wrong[0]}, "
                f"where {got[*wrong[0]]} should be {want[*wrong[0]]}"
            )
        if m.gradient:
            check_gradients(program, values, actual[len(expected) :])
        # So that errors do not add up over the calls.
        values |= {a: new.copy() for a, new in zip(program.states, actual, strict=False)}


def find_fault(program: Program) -> str | None:
    rng, text = random.Random(program.seed), program.text()
    builds = [
        {"flags": ["--verify-each"], "threads": rng.choice([2, 3])},
        {"flags": ["--no-memory-reuse"], "threads": rng.choice([1, 2])},
    ]
    rng.choice(builds)["cpu"] = rng.choice(PROCESSORS)
    if program.model.may_round:
        lossy = [{"precision": "bf16"}, {"precision": "int8"}]
        rng.choice(builds).update(rng.choice(lossy), quantize=rng.choice([None, "int8"]))
    for options in builds:
        try:
            check(program, text, options)
        except (AssertionError, kina.Error) as error:
            return f"with {options}: {error}"
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_models_agree_with_numpy(seed):
    steps = step_seeds(seed)
    if not (fault := find_fault(Program(seed, steps))):
        return
    for step in reversed(list(steps)):
        fewer = [other for other in steps if other != step]
        if fewer and (smaller := find_fault(Program(seed, fewer))):
            steps, fault = fewer, smaller
    pytest.fail(f"Program({seed}, {steps}): {Program(seed, steps)}\n{fault}", pytrace=False)


@pytest.mark.parametrize(
    ("seed", "right", "wrong", "complaint"),
    [
        (27, " LE,", " LT,", "result"),
        (8, "stablehlo.cosine", "stablehlo.sine", "gradient"),
    ],
)
def test_a_changed_model_fails(seed, right, wrong, complaint):
    program = Program(seed, step_seeds(seed))
    before, main, after = program.text().partition("func.func private")
    assert right in after, "choose another seed"
    with pytest.raises(AssertionError, match=complaint):
        check(program, before + main + after.replace(right, wrong), {"flags": []})

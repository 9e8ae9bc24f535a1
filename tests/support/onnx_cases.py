"""Runs the node cases that the `onnx` package generates.

`python tests/support/onnx_cases.py [--target=cpu] [PATTERN]` runs them all, or those whose names
match. It fails if one is wrong or crashes.
"""

import argparse
import collections
import functools
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from harness import KINA, SPELLINGS, environment, raw_file_flags, read_results, target_flags
from onnx import numpy_helper

# These expect the very numbers that NumPy's generator draws.
RANDOM = re.compile("bernoulli.*expanded")
# A few expected values hold NumPy's own rounding errors, or digits that the model's type lacks. A
# result that misses the case's tolerance by only that much does not pass, but is not called wrong.
ROUNDING_UNITS = 2


class Case(NamedTuple):
    name: str
    model: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float


@functools.cache
def all_cases() -> list[Case]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    return [
        Case(each.name, each.model.SerializeToString(), *each.data_sets[0], each.rtol, each.atol)
        for each in found
    ]


def as_array(value) -> np.ndarray | None:
    """None for what the command has no way to pass."""
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    is_tensor = isinstance(value, np.ndarray | np.generic) and value.dtype in SPELLINGS
    return np.asarray(value) if is_tensor else None


def with_constants(model: bytes, inputs: list) -> tuple[bytes, list]:
    """Makes initialisers of the short inputs after the first, as real models have their axes."""
    parsed, left = onnx.load_from_string(model), inputs[:1]
    for declared, value in zip(parsed.graph.input[1:], inputs[1:], strict=True):
        if value.ndim <= 1 and value.size <= 8:
            parsed.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        else:
            left.append(value)
    return parsed.SerializeToString(), left


def compare(got: np.ndarray, want: np.ndarray, case: Case) -> tuple[str, str] | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return "wrong", f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    if "int" in want.dtype.name or want.dtype == bool:
        return None if np.array_equal(got, want) else ("wrong", f"{got} for {want}")
    unit, got, want = float(ml_dtypes.finfo(want.dtype).eps), got.astype(float), want.astype(float)
    # The standard's own runner widens the tolerance for bf16.
    rtol = max(case.rtol, 2**-6) if unit == 2**-7 else case.rtol
    is_off = ~np.isclose(got, want, rtol, case.atol, equal_nan=True)
    if not is_off.any():
        return None
    slack = ROUNDING_UNITS * unit * np.abs(want[np.isfinite(want)]).max(initial=0)
    is_near = unit <= 2**-7 and np.allclose(got[is_off], want[is_off], rtol, slack)
    return "rounded" if is_near else "wrong", f"{got[is_off][:4]} for {want[is_off][:4]}"


def run_case(case: Case, target: str) -> tuple[str, str]:
    """Gives passed, bound (with constant inputs), refused, random, rounded, wrong or crashed."""
    model, inputs, wanted = case.model, list(map(as_array, case.inputs)), case.outputs
    can_run = all(value is not None for value in inputs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for success in ("passed", "bound"):
            (folder / "m.onnx").write_bytes(model)
            command = [KINA, "run", folder / "m.onnx", *target_flags(target)]
            command += raw_file_flags(folder, inputs, len(wanted)) if can_run else []
            command += ["--output="] if can_run and RANDOM.search(case.name) else []  # Its seed.
            done = subprocess.run(
                command, capture_output=True, text=True, env=environment(None), timeout=120
            )
            if success == "bound" or "to be a constant" not in done.stderr:
                break
            model, inputs = with_constants(model, inputs)
        if done.returncode != 0:
            return "refused" if done.returncode == 1 else "crashed", done.stderr
        if RANDOM.search(case.name):
            return "random", ""
        results = read_results(done.stdout.splitlines()[1:])
    for got, want in zip(results, wanted, strict=True):
        if found := compare(got, as_array(want), case):
            return found
    return success, ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--at-least", type=int, default=0, help="how many must pass")
    options = parser.parse_args()
    cases = [case for case in all_cases() if re.search(options.pattern, case.name)]
    counts = collections.Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(lambda case: run_case(case, options.target), cases)
        for case, (outcome, detail) in zip(cases, outcomes, strict=True):
            counts[outcome] += 1
            if outcome not in ("passed", "bound"):
                print(outcome, case.name, " ".join(detail.split())[:300], flush=True)
    print(f"of {len(cases)} cases:", dict(counts))
    too_few = counts["passed"] + counts["bound"] < options.at_least
    return int(too_few or counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())

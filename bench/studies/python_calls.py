"""The cost of calling a trivial function from Python, in microseconds.

Run it as `PYTHONPATH=python .venv/bin/python -m bench.studies.python_calls`.
"""

import functools
import statistics
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import jax
import kina
import numpy as np
import torch

CALLS, ROUNDS = 2000, 15


def add(x: Any, y: Any) -> Any:
    return x + y


def report(calls: Mapping[str, Callable[[], Any]]) -> None:
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(ROUNDS)]
    for name, seconds in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"{name:28} {statistics.median(seconds) / CALLS * 1e6:6.2f}")


def main() -> None:
    compiled = kina.compile("fn(x: tensor<F32, [4]>, y: tensor<F32, [4]>) { x + y }")
    array = np.arange(4, dtype=np.float32)
    tensor, jax_array = torch.from_numpy(array), jax.numpy.asarray(array)
    cases: dict[str, tuple[Callable[..., Any], Any]] = {
        "kina.compile, NumPy": (compiled, array),
        "kina.compile, NumPy, out=": (functools.partial(compiled, out=array.copy()), array),
        "kina.compile, PyTorch": (compiled, tensor),
        "torch.add": (torch.add, tensor),
        "kina.compile, JAX": (compiled, jax_array),
        "jax.jit": (jax.jit(add), jax_array),
        "torch.compile, kina": (torch.compile(add, backend=kina.torch.backend), tensor),
    }
    calls = {name: functools.partial(f, value, value) for name, (f, value) in cases.items()}
    assert all(call().tolist() == [0, 2, 4, 6] for call in calls.values())
    report(calls)


if __name__ == "__main__":
    main()

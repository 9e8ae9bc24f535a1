"""Times a product with narrow weights at 1 to 513 rows, in one library with dynamic rows.

    PYTHONPATH=python .venv/bin/python -m bench.studies.rows

A step is how much more one number of rows costs than the one before it, beyond their ratio.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import kina
import ml_dtypes
import numpy as np

from bench.support.timing import check, configure
from bench.workloads.standard import Init

ROWS = [*range(1, 10), 12, 13, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 256, 257, 512, 513]
GROUP = 32


def fastest(call: Callable[[], Any], seconds: float = 0.03) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def contenders(depth: int, columns: int, threads: int) -> dict[str, Callable[[np.ndarray], Any]]:
    init = Init()
    nibbles = init.integers(-8, 8, columns, depth // GROUP, GROUP).astype(np.int8)
    scales = init.normal(columns, depth // GROUP, 1, std=0.01).astype(np.float16)
    matrix = (nibbles * scales.astype(np.float32)).reshape(columns, depth)
    sample = init.normal(3, depth)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"rows, {depth}"), np.float32)

    def plain(w: jax.Array, x: jax.Array) -> jax.Array:
        return x @ w.astype(jnp.float32).T

    def grouped(q: jax.Array, s: jax.Array, x: jax.Array) -> jax.Array:
        return plain((q.astype(jnp.float32) * s.astype(jnp.float32)).reshape(columns, depth), x)

    def prepare(
        function: Callable[..., jax.Array], weights: list[np.ndarray], limit: float, **options: Any
    ) -> Callable[[np.ndarray], Any]:
        text = jax.export.export(jax.jit(function))(*weights, rows).mlir_module()
        parameters = {str(i): weight for i, weight in enumerate(weights)}
        compiled = kina.compile(text, parameters=parameters, threads=threads, **options)
        check([compiled(sample)], [sample @ matrix.T], limit)
        return compiled

    i4 = nibbles.astype(ml_dtypes.int4)
    return {
        "f32": prepare(plain, [matrix], 1e-5),
        "bf16": prepare(plain, [matrix.astype(ml_dtypes.bfloat16)], 1e-2),
        "bf16, bf16": prepare(plain, [matrix], 1e-2, precision="bf16"),
        "i8": prepare(grouped, [nibbles, scales], 1e-5),
        "i4": prepare(grouped, [i4, scales], 1e-5),
        "i8, int8": prepare(grouped, [nibbles, scales], 1e-2, precision="int8"),
        "i4, int8": prepare(grouped, [i4, scales], 1e-2, precision="int8"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--depth", type=int, default=4096, help="default: %(default)s")
    parser.add_argument("--columns", type=int, default=11008, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    configure(options.threads)
    calls = contenders(options.depth, options.columns, options.threads)
    times = {name: dict.fromkeys(ROWS, float("inf")) for name in calls}
    for _, rows in itertools.product(range(options.rounds), ROWS):
        x = Init().normal(rows, options.depth)
        for name, call in calls.items():
            times[name][rows] = min(times[name][rows], fastest(partial(call, x)))

    print("The least milliseconds, by the weights' type and --precision")
    print(f"{'rows':>5}", *(f"{name:>11}" for name in times))
    for rows in ROWS:
        print(f"{rows:5}", *(f"{each[rows]:11.2f}" for each in times.values()))
    steps = [
        max(each[more] / each[fewer] * fewer / more for fewer, more in itertools.pairwise(ROWS))
        for each in times.values()
    ]
    print(f"{'step':>5}", *(f"{step:11.2f}" for step in steps))
    return 0


if __name__ == "__main__":
    sys.exit(main())

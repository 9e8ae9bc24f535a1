"""Unedited JAX programs under `JAX_PLATFORMS=cpu` and `JAX_PLATFORMS=kina`.

Run it as `PYTHONPATH=python .venv/bin/python -m bench.studies.jax_platform [NAME...]`. Each program
runs in a new process for each platform, with Kina's cache off. The first run includes tracing and
compiling, and the later runs take turns. The share is Kina's part of the time
that one more run spends in executables.
"""

import collections
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.support.jax_platforms import Platform, is_run_by_kina, keep, kept
from bench.support.timing import in_turns
from bench.workloads import jax_libraries

SCALE, ROUNDS = 16, 3


def eager_ops(_: int) -> jax_libraries.Program:
    """A script with no `jit`, as in a notebook."""

    def run() -> Any:
        results = []
        for rows in (10, 300):
            x = jax.random.normal(jax.random.key(rows), (rows, 64))
            y = jnp.linspace(0, 1, rows)
            for _ in range(50):
                z = (x - x.mean(0)) / x.std(0)
                weights = jnp.linalg.solve(z.T @ z + jnp.eye(64), z.T @ y)
                errors = jnp.abs(z @ weights - y)
                worst = jnp.argsort(errors)[-3:]
                y = y.at[worst].add(jnp.where(errors[worst] > 0.1, 1e-3, 0))
                x = jnp.concatenate([jnp.tanh(x[:, 1:]), jax.nn.softmax(x)[:, :1]], axis=1) + z
            results.append(jnp.clip(y, 0, 1).sum())
        return results

    return run


PROGRAMS = {"eager_ops": eager_ops, **jax_libraries.PROGRAMS}


def share_of_kina(name: str) -> float:
    """Takes every call off JAX's fast path, to where it can be timed."""
    from jax._src import pjit
    from jax._src.interpreters import pxla

    seconds: dict[Any, float] = collections.defaultdict(float)
    execute = pxla.ExecuteReplicated.__call__

    def timed(self: Any, *arguments: Any) -> Any:
        start = time.perf_counter()
        results = execute(self, *arguments)
        for result in results:
            result.block_until_ready()
        seconds[self.xla_executable] += time.perf_counter() - start
        return results

    pjit._get_fastpath_data = lambda *_, **__: None
    pxla.ExecuteReplicated.__call__ = timed
    pjit._cpp_pjit_cache_fun_only.clear()
    pjit._cpp_pjit_cache_explicit_attributes.clear()
    kept(name)()
    own = [t for executable, t in seconds.items() if is_run_by_kina(executable)]
    return sum(own) / sum(seconds.values())


def run_first(name: str) -> tuple[float, list[float]]:
    """Its seconds and its results."""
    start = time.perf_counter()
    run = PROGRAMS[name](SCALE)
    result = jax.block_until_ready(run())
    seconds = time.perf_counter() - start
    keep(name, lambda: jax.block_until_ready(run()))
    return seconds, jax_libraries.numbers_of(result)


def main() -> None:
    print("| program | first run, XLA | Kina | later runs, XLA | Kina | share | difference |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for name in sys.argv[1:] or PROGRAMS:
        with Platform("cpu") as xla, Platform("kina") as own:
            first, (want, got) = zip(
                *(each.run(run_first, name) for each in (xla, own)), strict=True
            )
            later = in_turns({each: each.timer(name) for each in (xla, own)}, ROUNDS).values()
            share = own.run(share_of_kina, name)
        times = [f"{time:.2g} s" for time in first] + [f"{time:.3g} ms" for time in later]
        error = np.linalg.norm(np.subtract(got, want)) / np.linalg.norm(want)
        print(f"| {name} | {' | '.join(times)} | {share:.1%} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()

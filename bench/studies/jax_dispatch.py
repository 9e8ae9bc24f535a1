"""The cost of a call through `kina.jit` and under `JAX_PLATFORMS=kina`, against `jax.jit`'s.

Run it as `PYTHONPATH=python .venv/bin/python -m bench.studies.jax_dispatch`. A leaf has four
elements, and a call waits for its result. Exits with 1 if a ratio misses its target.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import kina
import numpy as np

from bench.support.jax_platforms import Platform, is_run_by_kina, keep
from bench.support.timing import in_turns

MOST_RATIO, ROUNDS = 1.3, 5


def polynomial(leaves: Any) -> Any:
    """It has enough ops that the platform does not leave it to XLA."""
    [x] = leaves
    total = x
    for coefficient in range(12):
        total = total * x + coefficient
    return [total]


def increment(leaves: Any) -> Any:
    return [x + 1 for x in leaves]


def prepare(name: str, count: int) -> None:
    function = polynomial if count == 1 else increment
    jitted: Any = kina.jit(function) if name == "kina.jit" else jax.jit(function)
    values = [np.linspace(0, 1, 4, dtype=np.float32) + i for i in range(count)]
    leaves = list(map(jnp.asarray, values))
    np.testing.assert_allclose(jitted(leaves), function(values), rtol=1e-6)
    executable = jitted.lower(leaves).compile().runtime_executable()
    assert is_run_by_kina(executable) == (name != "jax.jit")
    keep(name, lambda: jitted(leaves)[-1].block_until_ready())


def main() -> None:
    print("| leaves | `jax.jit` | `kina.jit` | `JAX_PLATFORMS=kina` |")
    print("| --: | --: | --: | --: |")
    ratios = []
    with Platform("cpu") as xla, Platform("kina") as own:
        places = {"jax.jit": xla, "kina.jit": xla, "platform": own}
        for count in (1, 300):
            for name, place in places.items():
                place.run(prepare, name, count)
            timers = {name: place.timer(name) for name, place in places.items()}
            peer, *times = in_turns(timers, ROUNDS).values()
            ratios += [time / peer for time in times]
            cells = " | ".join(f"{1e3 * time:.3g} µs ({time / peer:.2f})" for time in times)
            print(f"| {count} | {1e3 * peer:.3g} µs | {cells} |", flush=True)
    sys.exit(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    main()

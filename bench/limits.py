"""Measures how near large f32 products come to the machine's FMA rate and memory bandwidth.

    python bench/limits.py [NAME...]

The machine's rate drifts, so it is measured just before and after each round of a product, and a
share is the median over the rounds. Exits with 1 if one misses its target.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import machine
from kina_command import Kina, export
from timing import check, configure
from workloads import Init, Workload, matmul

FMA_TARGET, BANDWIDTH_TARGET = 0.85, 0.90
SIDE = 10240  # The matrix has 419 MB, which is well beyond the caches.


def constant_matmul(size: int) -> Workload:
    weights, x = Init().normal(2, size, size)
    return Workload(lambda w, x: x @ w, weights, (x,))


def matvec(vector_first: bool) -> Workload:
    init = Init()
    weights, x = init.normal(SIDE, SIDE), init.normal(SIDE)
    return Workload(lambda w, x: x @ w if vector_first else w @ x, weights, (x,))


MATMULS: dict[str, Callable[[], Workload]] = {
    "matmul_1024": partial(matmul, 1024, 1024, 1024),
    "matmul_2048": partial(matmul, 2048, 2048, 2048),
    "matmul_2048_constant": partial(constant_matmul, 2048),
}
MATVECS: dict[str, Callable[[], Workload]] = {
    "vector_matrix": partial(matvec, vector_first=True),
    "matrix_vector": partial(matvec, vector_first=False),
}


def measure(name: str, folder: Path, threads: int, rounds: int) -> bool:
    """Prints the product's line, and returns whether it reaches its target."""
    work = (MATMULS | MATVECS)[name]()
    kina = Kina(export(folder, work.lower().as_text(), work.args, work.weight_count), threads)
    check(kina.run(1), [work.fn(work.weights, *work.inputs)], work.tolerance)
    if name in MATMULS:
        amount, unit, target = work.flops(), "GFLOP/s", FMA_TARGET
        limit = partial(machine.fma_rate, threads)
    else:
        amount, unit, target = work.weights.nbytes, "GB/s", BANDWIDTH_TARGET
        limit = partial(machine.bandwidth, threads, amount)

    limits, rates, shares = [limit()], [], []
    for _ in range(rounds):
        rates.append(amount / kina.median_ms() / 1e6)
        limits.append(limit())
        shares.append(rates[-1] / statistics.mean(limits[-2:]))
    rate, most, share = map(statistics.median, (rates, limits, shares))
    spread = f"({min(shares):.0%} to {max(shares):.0%})"
    verdict = f"target {target:.0%}{'' if share >= target else ': MISSED'}"
    print(f"{name:21} {rate:6.1f} of {most:6.1f} {unit:8} {share:4.0%} {spread:15} {verdict}")
    return share >= target


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [*MATMULS, *MATVECS]
    parser.add_argument("names", nargs="*", default=known, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown product: {', '.join(sorted(unknown))}")
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    configure(options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        reached = [
            measure(n, Path(scratch), options.threads, options.rounds) for n in options.names
        ]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Measures how near large f32 products come to the machine's FMA rate and memory bandwidth.

    python -m bench.studies.limits [NAME...]

The machine's rates change within seconds, so they are sampled between every two calls of a product,
and its share is the median over the calls. Exits with 1 if one misses its target. It calls Kina
through the Python package, which `make bench` builds.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

from bench.support import (
    kina_command,  # noqa: F401 (it puts the package on the path)
    machine,
)
from bench.support.timing import check, configure, settle
from bench.workloads.standard import Init, Workload, matmul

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


def measure(name: str, threads: int, calls: int) -> bool:
    """Prints the product's line, and returns whether it reaches its target."""
    import kina

    work = (MATMULS | MATVECS)[name]()
    args = [machine.on_huge_pages(array) for array in work.args]
    weights, inputs = {str(i): args[i] for i in range(work.weight_count)}, args[work.weight_count :]
    product = kina.compile(work.lower().as_text(), parameters=weights, threads=threads)
    result = machine.on_huge_pages(product(*inputs))
    check([result], [work.fn(work.weights, *work.inputs)], work.tolerance)
    settle()
    if name in MATMULS:
        amount, unit, target = work.flops(), "GFLOP/s", FMA_TARGET
        limit = partial(machine.sample_fma, threads)
    else:
        amount, unit, target = args[0].nbytes, "GB/s", BANDWIDTH_TARGET
        candidates = machine.rates_by_streams(threads, args[0])
        streams = max(candidates, key=candidates.__getitem__)
        limit = partial(machine.sample_reading, threads, args[0], streams)

    limits, rates, shares = [limit()], [], []
    for _ in range(calls):
        start = time.perf_counter()
        product(*inputs, out=result)
        rates.append(amount / (time.perf_counter() - start) / 1e9)
        limits.append(limit())
        shares.append(rates[-1] / statistics.mean(limits[-2:]))
    rate, most = statistics.median(rates), statistics.median(limits)
    low, share, high = statistics.quantiles(shares, n=4)
    figures = f"{rate:6.1f} of {most:6.1f} {unit:7} {share:6.1%} (quartiles {low:.0%}, {high:.0%})"
    print(f"{name:21} {figures}; target {target:.0%}{'' if share >= target else ': MISSED'}")
    return share >= target


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [*MATMULS, *MATVECS]
    parser.add_argument("names", nargs="*", default=known, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--calls", type=int, default=41, help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown product: {', '.join(sorted(unknown))}")
    if options.threads < 1 or options.calls < 2:
        parser.error("--threads must be at least 1, and --calls at least 2")
    configure(options.threads)
    reached = [measure(name, options.threads, options.calls) for name in options.names]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Checks that many compiles, and many calls, leave a Python process no larger.

Run it as `PYTHONPATH=python .venv/bin/python scripts/check_memory.py`. Each program differs from
the others and is compiled without the cache; it is then called, with threads, and dropped.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import kina
import numpy as np

SIZE = 1 << 17  # Enough for the workers to take part.
SAMPLES = 10
# Python's allocator and the C library's each take a little more now and then.
SLACK_KILOBYTES = 256


class Usage(NamedTuple):
    resident_kilobytes: int
    mappings: int
    descriptors: int
    threads: int

    @classmethod
    def now(cls) -> "Usage":
        process = Path("/proc/self")
        # Unlike the figure in `status`, this one is exact.
        resident = (process / "smaps_rollup").read_text().split("Rss:")[1].split()[0]
        mappings = (process / "maps").read_text().count("\n")
        return cls(int(resident), mappings, *(len(os.listdir(process / n)) for n in ("fd", "task")))


def compile_and_call(number: int) -> None:
    vector = f"tensor<F32, [{SIZE}]>"
    weights = {"w": np.full(SIZE, 2, np.float32)}
    text = f"fn(x: {vector}, w: {vector}) {{ x * w + {number}.0 }}"
    function = kina.compile(text, parameters=weights, threads=2)
    if function(np.ones(SIZE, np.float32))[-1] != number + 2:
        sys.exit(f"program {number} gave a wrong result")
    if number % 5 == 0:
        with contextlib.suppress(kina.CompileError):
            kina.compile(text.replace("x * w", "unknown"))


def stays_level(title: str, count: int, step: Callable[[int], object]) -> bool:
    """The first fifth of the steps warms up."""
    print(f"{title:>10} {'resident kB':>12} {'mappings':>9} {'descriptors':>12} {'threads':>8}")
    usages = []
    for sample in range(SAMPLES):
        end = count * (sample + 1) // SAMPLES
        for number in range(count * sample // SAMPLES, end):
            step(number)
        usages.append(Usage.now())
        print("{:10} {:12} {:9} {:12} {:8}".format(end, *usages[-1]), flush=True)
    growth = Usage(*(last - first for first, last in zip(usages[1], usages[-1], strict=True)))
    # The allocators may add a mapping or two; a single library that stayed loaded would add more.
    return (
        growth.resident_kilobytes <= SLACK_KILOBYTES
        and growth.mappings <= 2
        and max(growth.descriptors, growth.threads) <= 0
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiles", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    options = parser.parse_args()
    os.environ["KINA_CACHE"] = "off"

    function = kina.compile("fn<n>(x: tensor<F32, [n]>) { (x + x, sum(x)) }")
    arrays = [np.ones(size, np.float32) for size in range(1, 9)]
    results = [
        stays_level("compiles", options.compiles, compile_and_call),
        stays_level("calls", options.calls, lambda number: function(arrays[number % len(arrays)])),
    ]
    print("level" if all(results) else "the process grew")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

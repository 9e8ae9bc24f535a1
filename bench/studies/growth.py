"""Measures how the time and memory of the `kina` command grow when a program grows tenfold.

    python -m bench.studies.growth  # every shape of program
    python -m bench.studies.growth chain "chain, gradient" --scale 5

Exits with 1 if either grows much faster than the program.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from bench.studies import growth_models, growth_programs
from bench.studies.growth_programs import Shape
from bench.support.kina_command import BINARY

SHAPES = growth_programs.SHAPES | growth_models.SHAPES
GROWTH = 10
# A quadratic gives 100. Linear work gives over 10, since the larger program leaves the caches.
MOST_RATIO = 16
# A process's peak memory starts from its parent's, so this small one starts the command.
METER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])
"""
METER = [sys.executable, "-c", METER_SCRIPT]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost_of(shape: Shape, size: int, folder: Path) -> Cost:
    """The CPU time and peak resident memory of one command, on one thread."""
    source, written = folder / f"program{shape.suffix}", shape.write(size)
    source.write_bytes(written.encode() if isinstance(written, str) else written)
    command = [BINARY, *(word.format(source=source) for word in shape.command), *shape.flags]
    if shape.write_parameters:
        shape.write_parameters(size, folder / "parameters")
        command.append(f"--parameters={folder / 'parameters'}")
    with source.open() as stdin:
        environment = os.environ | {"KINA_CACHE": "off"}
        usage = subprocess.check_output([*METER, *command], stdin=stdin, env=environment)
    user, system, kilobytes = map(float, usage.split())
    return Cost(user + system, kilobytes * 1024 / 1e6)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help="default: %(default)s")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the usual sizes")
    options = parser.parse_args()
    if unknown := {*options.shapes} - {*SHAPES}:
        parser.error(f"unknown shape: {', '.join(sorted(unknown))}")

    print("| program | sizes | CPU seconds | ratio | peak MB | ratio |\n" + "| --- " * 6 + "|")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.shapes:
            size = max(1, round(SHAPES[name].usual_size * options.scale))
            usual, large = (cost_of(SHAPES[name], n, Path(scratch)) for n in (size, GROWTH * size))
            time, memory = large.seconds / usual.seconds, large.megabytes / usual.megabytes
            print(
                f"| {name} | {size:,}, {GROWTH * size:,} "
                f"| {usual.seconds:.2f}, {large.seconds:.2f} | {time:.1f} "
                f"| {usual.megabytes:.0f}, {large.megabytes:.0f} | {memory:.1f} |",
                flush=True,
            )
            missed |= max(time, memory) > MOST_RATIO
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

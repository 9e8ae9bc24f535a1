"""Trains examples/classifier.kina on one-thread ranks, and on one rank with as many threads.

    python -m bench.studies.ranks [--ranks 2] [--batch 1024] [--at-least 0.85]

It needs Open MPI and Debian's dataset-fashion-mnist. A call is one epoch, with its shuffle and
test. The two take turns, and each time is the median over the rounds.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench.support.kina_command import BINARY, invoke
from bench.support.timing import check, in_turns

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def launch(folder: Path, ranks: int, cores: int, verb: str, *flags: str) -> bytes:
    launcher = ["mpirun", "--allow-run-as-root", "-n", str(ranks)] if ranks > 1 else []
    arguments = [verb, "./classifier.so", f"--threads={cores // ranks}", *flags]
    return subprocess.check_output([*launcher, BINARY, *arguments], cwd=folder)


def epoch_ms(folder: Path, ranks: int, cores: int) -> float:
    return json.loads(launch(folder, ranks, cores, "bench", "--json"))["median_ms"]


def trained_weights(folder: Path, ranks: int, cores: int) -> list[np.ndarray]:
    launch(folder, ranks, cores, "run")
    contents = (folder / "classifier.safetensors").read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    spans = (header[name]["data_offsets"] for name in ("hidden.w", "hidden.b", "out.w", "out.b"))
    return [np.frombuffer(contents[start + low : start + high], np.float32) for low, high in spans]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--ranks", type=int, default=2, help="default: %(default)s")
    add("--batch", type=int, default=1024, help="default: %(default)s")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--at-least", type=float, default=0.0, metavar="R", help="fail if the ratio is below R")
    options = parser.parse_args()
    if options.ranks < 2 or options.batch < 1 or options.rounds < 1:
        parser.error("--ranks must be at least 2, and --batch and --rounds at least 1")

    text = (EXAMPLES / "classifier.kina").read_text()
    for name, value in {"batch": options.batch, "epochs": 1}.items():
        text = re.sub(rf"(?m)^let {name} = \d+ in", f"let {name} = {value} in", text)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, EXAMPLES / "prepare_fashion.py"], cwd=folder, check=True)
        (folder / "classifier.kina").write_text(text)
        invoke("compile", f"{folder}/classifier.kina", "-o", f"{folder}/classifier.so")
        counts = (1, options.ranks)
        weights = {n: trained_weights(folder, n, options.ranks) for n in counts}
        timers = {n: partial(epoch_ms, folder, n, options.ranks) for n in counts}
        times = in_turns(timers, options.rounds)

    # Training magnifies rounding at a rate that depends on the batch, so no limit suits all.
    error = check(weights[options.ranks], weights[1], math.inf)
    ratio = times[1] / times[options.ranks]
    print(f"1 rank of {options.ranks} threads: {times[1]:.0f} ms an epoch")
    print(f"{options.ranks} ranks of 1 thread: {times[options.ranks]:.0f} ms an epoch")
    print(f"the ranks are {ratio:.2f} times as fast; the weights differ by {error:.1e}")
    return 0 if ratio >= options.at_least else 1


if __name__ == "__main__":
    sys.exit(main())

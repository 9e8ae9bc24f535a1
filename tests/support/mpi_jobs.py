"""Runs the kina command under mpirun, on this machine alone."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from harness import KINA, ROOT, environment, raw_file_flags, read_results, run_process
from tools import need

MPIRUN = ROOT / "scripts/local-mpirun.sh"


def command(ranks: int, *arguments, program: Path = KINA) -> list[str]:
    need("mpirun")
    return [str(word) for word in (MPIRUN, "-n", ranks, program, *arguments)]


def job(ranks: int, *arguments, program: Path = KINA, env=None, **options):
    """Runs the command on several ranks. `options` are those of `kina`."""
    words = command(ranks, *arguments, program=program)
    return run_process(words, stdin=subprocess.DEVNULL, env=environment(env), **options)


def results_of(
    ranks: int, path: Path, inputs: Sequence[np.ndarray], count: int, *flags: str
) -> list[np.ndarray]:
    """Rank 0's results. Every rank also compares its own with the interpreter's."""
    files = raw_file_flags(path.parent, inputs, count)
    heading, *lines = job(ranks, "run", path, "--verify", *flags, *files).stdout.splitlines()
    assert heading.startswith("EXEC @")
    assert len(lines) == count
    return read_results(lines)

"""Runs the kina command under mpirun, on this machine alone."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from harness import KINA, ROOT, read_raw, type_of, write_raw

MPIRUN = ROOT / "scripts/local-mpirun.sh"


def command(ranks: int, *arguments, program: Path = KINA) -> list[str]:
    return [str(word) for word in (MPIRUN, "-n", ranks, program, *arguments)]


def job(ranks: int, *arguments, status: int = 0, env=None, program: Path = KINA, **options):
    """Runs the command on several ranks and checks mpirun's exit status."""
    done = subprocess.run(
        command(ranks, *arguments, program=program),
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        check=False,
        env={**os.environ, "KINA_CACHE": "off", **(env or {})},
        **options,
    )
    assert done.returncode == status, f"mpirun exited with {done.returncode}:\n{done.stderr}"
    return done


def results_of(
    ranks: int, path: Path, inputs: Sequence[np.ndarray], count: int, *flags: str
) -> list[np.ndarray]:
    """Rank 0's results. Every rank also compares its own with the interpreter's."""
    folder = path.parent
    for i, array in enumerate(inputs):
        write_raw(folder / f"in{i}.bin", array)
        flags += (f"--input={type_of(array)}=@{folder}/in{i}.bin",)
    outputs = [f"--output=@{folder}/out{i}.bin" for i in range(count)]
    heading, *lines = job(ranks, "run", path, "--verify", *flags, *outputs).stdout.splitlines()
    assert heading.startswith("EXEC @")
    assert len(lines) == count
    return [read_raw(Path(file), kind) for kind, file in (line.split("=@") for line in lines)]

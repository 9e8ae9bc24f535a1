"""Builds and runs C programs that use compiled libraries."""

import platform
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from harness import kina, read_raw, run_process, type_of, write_raw
from tools import need

SOURCES = Path(__file__).parent / "c"
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]


def execute(folder: Path, *command, **options) -> subprocess.CompletedProcess:
    return run_process(command, cwd=folder, **options)


def peak_bytes(folder: Path, *command) -> int:
    """The most that the command had resident. A child begins with its parent's figure, so a small
    process starts it."""
    script = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    return 1024 * int(execute(folder, sys.executable, "-S", "-c", script, *command).stdout)


def compile_library(path: Path, text: str, *flags: str) -> None:
    path.with_suffix(".mlir").write_text(text)
    kina("compile", path.with_suffix(".mlir"), "-o", path, *flags)


def build(folder: Path, *arguments) -> None:
    """Makes ./program from C99."""
    if "--target=aarch64-linux-gnu" in arguments and platform.machine() != "aarch64":
        need("qemu-aarch64")
    # conda's clang finds its C library only under its own name for this machine.
    arguments = [each for each in arguments if each != f"--target={platform.machine()}-linux-gnu"]
    flags = ["-std=c99", *STRICT, "-fuse-ld=lld", "-I.", f"-I{SOURCES}", "-Wl,-rpath,."]
    execute(folder, "clang-22", *flags, *arguments, "-lm", "-o", "program")


def run_model(
    folder: Path, command: Sequence[str], inputs: Sequence, like: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Runs a build of run_model.c. An input of None is left to the weights file."""
    for i, array in enumerate(inputs):
        if array is not None:
            write_raw(folder / f"in{i}.bin", np.asarray(array))
    execute(folder, *command)
    return [read_raw(folder / f"out{i}.bin", type_of(np.asarray(x))) for i, x in enumerate(like)]


def sections_of(log: Path) -> dict[str, list[list[str]]]:
    """The runs of lines that follow each `# title`, by title; the first has an empty one."""
    sections = {"": [[]]}
    current = sections[""][0]
    for line in log.read_text().splitlines():
        if line.startswith("# "):
            sections.setdefault(line[2:], []).append(current := [])
        else:
            current.append(line)
    return sections

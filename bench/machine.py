"""The machine's limits, which machine.c measures."""

import functools
import platform
import re
import subprocess
from pathlib import Path

from artefacts import DEFAULT_FOLDER, kept

SOURCE = Path(__file__).with_name("machine.c")
FLAGS = ("-O2", "-march=native", "-ffp-contract=fast", "-pthread")


@functools.cache
def description() -> str:
    """The processor's name and features: what code compiled for "this machine" depends on."""
    fields = r"^(?:model name|flags|Features|CPU part)\s*: (.*)"
    lines = re.findall(fields, Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return "\n".join([platform.machine(), *lines[:2]])


@functools.cache
def probe() -> Path:
    def build(folder: Path) -> None:
        subprocess.run(["clang-22", *FLAGS, SOURCE, "-o", folder / "probe"], check=True)

    return kept(DEFAULT_FOLDER / "machine", [SOURCE, FLAGS, description()], build) / "probe"


def fma_rate(threads: int) -> float:
    """In GFLOP/s."""
    return float(subprocess.check_output([probe(), str(threads)]))


def bandwidth(threads: int, size: int) -> float:
    """The GB/s of reading `size` bytes repeatedly, from whichever level of memory holds them."""
    return float(subprocess.check_output([probe(), str(threads), str(size)]))

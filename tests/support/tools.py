"""The programs that only some tests need. apt installs them all, and conda-forge's toolchain none.

A test whose tool is missing is skipped. With KINA_ALL_TOOLS=1, as in CI, it fails instead.
"""

import os
import shutil

import pytest

# With the Debian packages that have them.
OPTIONAL = {
    "mlir-opt-22": "mlir-22-tools",
    "mpirun": "openmpi-bin",
    "qemu-aarch64": "qemu-user",
    "qemu-x86_64": "qemu-user",
    "spirv-val": "spirv-tools, mesa-vulkan-drivers and vulkan-validationlayers",
    "valgrind": "valgrind",
}


def need(program: str) -> None:
    if program in OPTIONAL and not shutil.which(program):
        give_up = pytest.fail if os.environ.get("KINA_ALL_TOOLS") else pytest.skip
        give_up(f"needs {program}: on Debian, install {OPTIONAL[program]}")


def need_vulkan() -> None:
    if not os.environ.get("KINA_REAL_GPU"):
        need("spirv-val")

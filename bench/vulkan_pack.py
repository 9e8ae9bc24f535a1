"""Packs compiled Vulkan libraries, to be timed on a machine that has a GPU but no Kina.

    python bench/vulkan_pack.py FOLDER [WORKLOAD...]

Copy FOLDER there and run `python compare.py` in it. That needs a C compiler, NumPy, JAX (on the
CPU, to build the workloads) and PyTorch. `driver.c` alone needs only the compiler.
"""

import argparse
import json
import os
import platform
import shutil
from pathlib import Path

import gpu_workloads
import kina_command
from timing import configure, to_numpy

BENCH = Path(__file__).parent
MODULES = ("gpu_workloads.py", "workloads.py", "twins.py", "timing.py")
DEFAULT_WORKLOADS = ("matmul_4096", "matvec_4096", "softmax", "layernorm", "attention", "resnet18")


def pack(name: str, folder: Path, small: bool, target_flags: list[str]) -> None:
    work = gpu_workloads.make(name, small)
    lowered = work.lower()
    folder.mkdir(exist_ok=True)
    flags = [*kina_command.export(folder, lowered.as_text(), [], work.weight_count), *target_flags]
    kina_command.invoke("compile", *flags, "-o", str(folder / "model.so"))
    kina_command.invoke("compile", *flags, "--profile", "-o", str(folder / "profiled.so"))
    for i, array in enumerate(work.args):
        array.tofile(folder / f"argument{i}.bin")
    for i, array in enumerate(to_numpy(lowered.compile()(*work.args))):
        array.tofile(folder / f"result{i}.bin")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=DEFAULT_WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--small", action="store_true", help="cut GPT-2 down to fit lavapipe")
    baseline = "x86-64-v2" if platform.machine() == "x86_64" else "generic"
    parser.add_argument("--cpu", default=baseline, help="the other machine's processor")
    options = parser.parse_args()
    if unknown := set(options.names) - set(gpu_workloads.WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    configure(len(os.sched_getaffinity(0)))

    shutil.copytree(BENCH / "elsewhere", options.folder, dirs_exist_ok=True)
    shutil.copytree(BENCH.parent / "runtime/include", options.folder, dirs_exist_ok=True)
    for module in MODULES:
        shutil.copy(BENCH / module, options.folder)
    for name in options.names:
        pack(
            name, options.folder / name, options.small, ["--target=vulkan", f"--cpu={options.cpu}"]
        )
    contents = {"workloads": list(options.names), "small": options.small}
    (options.folder / "contents.json").write_text(json.dumps(contents))


if __name__ == "__main__":
    main()

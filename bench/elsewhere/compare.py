"""Times the libraries that vulkan_pack.py put here, beside eager PyTorch without TF32.

PyTorch's tensors stay on its device, so its time is set against that of Kina's kernels; a whole
call of Kina's also moves the inputs and results. The bandwidth counts each argument and result
once, as a share of what PyTorch reaches in copying a large tensor.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

import gpu_workloads
import jax
import numpy as np
import torch
import twins
from timing import Call, check, time_round, to_numpy
from workloads import Workload

HERE = Path(__file__).resolve().parent
COPY_BYTES = 256 << 20
# Calls are timed in runs, so that waiting for the device counts for little.
CALLS_PER_WAIT = 10


def time_kina(name: str, library: str, device: int | None) -> dict[str, float]:
    command = [HERE / "driver", HERE / name, library, *([] if device is None else [device])]
    return json.loads(subprocess.check_output(list(map(str, command))))


def time_torch(call: Call, device: torch.device) -> float:
    def run() -> None:
        for _ in range(CALLS_PER_WAIT):
            call()
        torch.get_device_module(device).synchronize()

    return time_round(run) / CALLS_PER_WAIT


def time_twin(name: str, work: Workload, device: torch.device) -> tuple[float, int]:
    """Checks the twin, and returns its milliseconds and the bytes of its results."""
    module = twins.TWINS[name](work).eval().to(device)
    inputs = [torch.tensor(x, device=device) for x in work.args[work.weight_count :]]
    with device:
        outputs = module(*inputs)
        results = to_numpy(
            [x.cpu() for x in (outputs if isinstance(outputs, tuple) else [outputs])]
        )
        expected = [
            np.fromfile(HERE / name / f"result{i}.bin", x.dtype).reshape(x.shape)
            for i, x in enumerate(results)
        ]
        check(results, expected, work.tolerance)
        return time_torch(lambda: module(*inputs), device), sum(x.nbytes for x in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, help="Kina's, in Vulkan's order; default: the best")
    parser.add_argument("--torch-device", type=torch.device, default="cuda")
    options = parser.parse_args()
    device = options.torch_device
    jax.config.update("jax_platforms", "cpu")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    compiler = os.environ.get("CC", "cc")
    subprocess.check_call([compiler, "-O2", "-I.", "driver.c", "-odriver", "-ldl", "-lm"], cwd=HERE)

    source, target = torch.zeros(2, COPY_BYTES // 4, device=device)
    bytes_per_ms = 2 * COPY_BYTES / time_torch(lambda: target.copy_(source), device)
    print(f"PyTorch on {device} copies at {bytes_per_ms / 1e6:.0f} GB/s\n")
    print("| workload | call ms | kernels ms | PyTorch ms | PyTorch / kernels | bandwidth |")
    print("| --- | --- | --- | --- | --- | --- |")
    contents = json.loads((HERE / "contents.json").read_text())
    for name in contents["workloads"]:
        call_ms = time_kina(name, "model.so", options.device)["call_ms"]
        kernel_ms = time_kina(name, "profiled.so", options.device)["kernel_ms"]
        cells = [name, f"{call_ms:.4g}", f"{kernel_ms:.4g}", "-", "-", "-"]
        if name in twins.TWINS:
            work = gpu_workloads.make(name, contents["small"])
            torch_ms, result_bytes = time_twin(name, work, device)
            moved = result_bytes + sum(x.nbytes for x in work.args)
            share = moved / kernel_ms / bytes_per_ms
            cells[3:] = f"{torch_ms:.4g}", f"{torch_ms / kernel_ms:.2f}", f"{share:.0%}"
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

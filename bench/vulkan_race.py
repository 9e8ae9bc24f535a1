"""Runs the race's workloads on one Vulkan device, in Kina and in IREE.

    python bench/vulkan_race.py                               # check and time both
    python bench/vulkan_race.py --small --no-iree --rounds 0  # only check Kina, as lavapipe can

Results are checked against XLA's on the CPU. Both times include moving the inputs to the device
and the results back; weights stay there. The exit status is 1 if Kina fails on any workload.
"""

import argparse
import functools
import os
import re
import sys
import tempfile
from pathlib import Path

import gpu_workloads
import kina_command
import workloads
from timing import Call, Timer, check, configure, in_turns, time_round, to_numpy
from workloads import Workload


def find_device(number: int | None) -> tuple[int, str]:
    """The number and description of that device, or of the default."""
    for line in kina_command.invoke("devices").splitlines():
        found = re.fullmatch(r"(\d+): (.*?)(, the default)?", line)
        if found and (found[3] if number is None else int(found[1]) == number):
            return int(found[1]), found[2]
    sys.exit("there is no such device; see `kina devices`")


def start_iree(text: str, work: Workload, device_name: str, target: str | None) -> Call:
    import iree_peer
    from iree import compiler, runtime

    binary = compiler.compile_str(
        iree_peer.with_parameters(text, work.weight_count),
        input_type="stablehlo",
        target_backends=["vulkan-spirv"],
        extra_args=["--iree-opt-level=O3", *([f"--iree-vulkan-target={target}"] if target else [])],
    )
    driver = runtime.get_driver("vulkan")
    # By name, so that both use one driver however each numbers the devices.
    matches = [d for d in driver.query_available_devices() if device_name.startswith(d["name"])]
    if not matches:
        raise RuntimeError(f"IREE does not list {device_name}")
    config = runtime.Config(device=driver.create_device(matches[0], allocators=["caching"]))
    main = iree_peer.load_main(binary, work, config)
    return lambda: to_numpy(main(*work.args[work.weight_count :]))


def race(name: str, options: argparse.Namespace, folder: Path) -> bool:
    """Prints a row, and returns whether Kina was right."""
    work = gpu_workloads.make(name, options.small)
    lowered = work.lower()
    text, expected = lowered.as_text(), to_numpy(lowered.compile()(*work.args))
    flags = kina_command.export(folder, text, work.args, work.weight_count)
    kina = kina_command.Kina([*flags, "--target=vulkan", f"--device={options.device}"], threads=1)

    def start_kina() -> tuple[list, Timer]:
        return kina.run(len(expected)), kina.median_ms

    def start_peer() -> tuple[list, Timer]:
        call = start_iree(text, work, options.device_name, options.iree_target)
        return call(), functools.partial(time_round, call)

    timers, cells = {}, {}
    for who, start in {
        "Kina": start_kina,
        **({"IREE": start_peer} if options.iree else {}),
    }.items():
        try:
            results, timer = start()
            cells[who] = f"error {check(results, expected, work.tolerance):.0e}"
            timers[who] = timer
        except Exception as problem:  # One contender's failure must not end the race.
            cells[who] = "failed: " + str(problem).strip().partition("\n")[0][:200]
    for who, milliseconds in (in_turns(timers, options.rounds) if options.rounds else {}).items():
        cells[who] = f"{milliseconds:.4g} ms, {cells[who]}"
    print(f"{name:<14}", *(f"{who}: {cell:<28}" for who, cell in cells.items()), flush=True)
    return "Kina" in timers


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--device", type=int, help="its number in `kina devices`")
    parser.add_argument("--small", action="store_true", help="cut GPT-2 down to fit lavapipe")
    parser.add_argument("--rounds", type=int, default=3, help="0 only checks the results")
    parser.add_argument("--iree", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--iree-target", help="the GPU that IREE tunes for: ampere, rdna3, ...")
    options = parser.parse_args()
    if unknown := set(options.names) - set(gpu_workloads.WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    configure(len(os.sched_getaffinity(0)))
    options.device, options.device_name = find_device(options.device)
    print("on", options.device_name)
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = [race(name, options, Path(scratch)) for name in options.names]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The workloads in IREE, at the best settings found for it.

Weights are given as parameters rather than arguments, so that IREE too packs them only once.
"""

import functools
import re
from collections.abc import Callable

import numpy as np
from iree import compiler, runtime
from workloads import Tree, Workload

SCOPE = "weights"
# Data tiling makes matmuls about 2.5 times as fast; without micro-kernels some fail to compile.
# Early data tiling and im2col were no faster.
FLAGS = (
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
    "--iree-llvmcpu-enable-ukernels=all",
)


def with_parameters(text: str, weight_count: int) -> str:
    """Turns the first arguments of @main into globals that are read from parameters."""
    header = re.search(r"func\.func public @main\((.*?)\)( -> .*\{\n)", text)
    if not header:
        raise ValueError("the export has no @main")
    arguments = re.findall(r"(%\w+): (tensor<[^>]*>)", header[1])
    globals_, loads = "", ""
    for i, (value, type_) in enumerate(arguments[:weight_count]):
        parameter = f'#flow.parameter.named<"{SCOPE}"::"{i}">'
        globals_ += f"util.global private @w{i} = {parameter} : {type_}\n"
        loads += f"{value} = util.global.load immutable @w{i} : {type_}\n"
    inputs = ", ".join(f"{value}: {type_}" for value, type_ in arguments[weight_count:])
    main = f"{globals_}func.func public @main({inputs}){header[2]}{loads}"
    return text[: header.start()] + main + text[header.end() :]


def compile_module(text: str, work: Workload) -> bytes:
    return compiler.compile_str(
        with_parameters(text, work.weight_count),
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=list(FLAGS),
    )


@functools.cache
def device_config(threads: int) -> runtime.Config:
    runtime.flags.parse_flags(f"--task_topology_group_count={threads}", "--task_worker_spin_us=100")
    device = runtime.get_driver("local-task").create_default_device(allocators=["caching"])
    return runtime.Config(device=device)


def load(binary: bytes, work: Workload, threads: int) -> Callable[[], Tree]:
    config = device_config(threads)
    instance, device = config.vm_instance, config.device
    parameters = runtime.ParameterIndex()
    for i, weight in enumerate(work.args[: work.weight_count]):
        parameters.add_buffer(str(i), np.ascontiguousarray(weight))
    module = runtime.VmModule.copy_buffer(instance, binary)
    modules = runtime.load_vm_modules(
        runtime.create_io_parameters_module(instance, parameters.create_provider(scope=SCOPE)),
        runtime.create_hal_module(instance, device),
        module,
        config=config,
    )
    inputs = [runtime.asdevicearray(device, array) for array in work.args[work.weight_count :]]
    return functools.partial(modules[-1]["main"], *inputs)

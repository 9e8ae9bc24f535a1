"""Runs the kina command from tests, and compares it with JAX."""

import math
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import ml_dtypes
import numpy as np
from tools import need, need_vulkan

ROOT = Path(__file__).resolve().parents[2]
KINA = Path(os.environ.get("KINA", ROOT / "build/bin/kina")).resolve()
SIMULATOR = ROOT / "build/simulator"
TARGETS = ("ref", "cpu")
# A target for `run_file`: Vulkan's shaders must not use f64, but may leave work to the host.
VULKAN_WITHOUT_DOUBLES = "vulkan:no-f64"
TIMEOUT_SECONDS = 600
RNG = np.random.default_rng(0)

DTYPES = {
    name: np.dtype(dtype)
    for name, dtype in {
        "i1": np.bool_,
        "i4": ml_dtypes.int4,
        "ui4": ml_dtypes.uint4,
        **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
        **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
        "f8E4M3FN": ml_dtypes.float8_e4m3fn,
        "f8E5M2": ml_dtypes.float8_e5m2,
        "bf16": ml_dtypes.bfloat16,
        **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
        "complex<f32>": np.complex64,
        "complex<f64>": np.complex128,
    }.items()
}
SPELLINGS = {dtype: name for name, dtype in DTYPES.items()}
PACKED = ("i4", "ui4")
# For sums and approximated functions. Other types must be equal.
RELATIVE_TOLERANCES = {
    "bf16": 2**-6,
    "f16": 2**-8,
    "f32": 2e-5,
    "f64": 1e-12,
    "complex<f32>": 2e-5,
    "complex<f64>": 1e-12,
}


def run_process(command: Sequence, *, status: int = 0, **options) -> subprocess.CompletedProcess:
    """Captures the output as text, and checks the exit status."""
    need(str(command[0]))
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
        **options,
    )
    assert done.returncode == status, f"{command[0]} exited with {done.returncode}:\n{done.stderr}"
    return done


def environment(added: dict | None) -> dict:
    """The cache is off unless `added` names one."""
    return {**os.environ, "KINA_CACHE": "off", **(added or {})}


def kina(*arguments, env=None, **options) -> subprocess.CompletedProcess:
    """`env` adds to the environment, and `options` are those of `run_process`."""
    return run_process([KINA, *arguments], env=environment(env), **options)


def target_flags(target: str) -> list[str]:
    """For `cpu`, or for a target with its processor, such as `cpu:x86-64` or `cuda:sm_90a`."""
    kind, _, processor = target.partition(":")
    flag = "--cpu" if kind == "cpu" else "--gpu"
    return [f"--target={kind}", *([f"{flag}={processor}"] if processor else [])]


def run_on(
    target: str, *arguments, may_warn=False, env=None, **options
) -> subprocess.CompletedProcess:
    """`kina run` on a target.

    Vulkan runs on lavapipe under the validation layer and spirv-val, and CUDA on the PTX simulator
    and through ptxas. With KINA_REAL_GPU=1 both use the machine's drivers, and none of those tools.
    Unless it `may_warn`, a GPU's run must leave no kernel to the host.
    """
    if target.startswith("vulkan"):
        need_vulkan()
    is_gpu = target.startswith(("vulkan", "cuda"))
    is_validated = is_gpu and not os.environ.get("KINA_REAL_GPU")
    program = ROOT / "scripts/validated-kina" if is_validated else KINA
    variables = environment({"KINA": str(KINA), **(env or {})})
    command = [program, "run", *arguments, *target_flags(target)]
    done = run_process(command, env=variables, **options)
    if is_gpu and not may_warn and done.returncode == 0:
        assert not done.stderr, done.stderr
    return done


def count_products(*arguments, **options) -> tuple[int, int]:
    """The reductions that multiply integers, and floats, once `kina compile` has optimised."""
    text = kina("compile", *arguments, "--emit=optimized", "-o", "-", **options).stdout
    bodies = re.findall(r'"reduction"[^\n]*ins\(.*?linalg.yield', text, re.DOTALL)
    return sum("muli" in body for body in bodies), sum("mulf" in body for body in bodies)


def uses_doubles(path: Path, *flags: str) -> bool:
    """Whether any of a program's Vulkan shaders has an f64."""
    shaders = kina("compile", path, "--target=vulkan", "--emit=spirv", *flags).stdout
    return bool(re.search(r"\bFloat64\b|\bf64\b|xf64\b", shaders))


def normal(*shape: int, dtype=np.float32, seed: int = 0) -> np.ndarray:
    """Standard normal values that depend only on the arguments."""
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def whole(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Small integers, whose sums are exact in any order."""
    return RNG.integers(-4, 5, shape).astype(dtype)


def type_of(array: np.ndarray) -> str:
    """Such as 2x3xf32."""
    return "x".join([*map(str, array.shape), SPELLINGS[array.dtype]])


def write_raw(path: Path, array: np.ndarray) -> None:
    data = np.frombuffer(array.tobytes(), np.uint8)
    if SPELLINGS[array.dtype] in PACKED:
        nibbles = np.pad(data & 15, (0, data.size % 2))
        data = nibbles[::2] | nibbles[1::2] << 4
    path.write_bytes(data.tobytes())


def read_raw(path: Path, tensor_type: str) -> np.ndarray:
    sizes = []
    while tensor_type[0].isdigit():
        size, tensor_type = tensor_type.split("x", 1)
        sizes.append(int(size))
    data = np.fromfile(path, np.uint8)
    if tensor_type in PACKED:
        data = np.stack([data & 15, data >> 4], axis=1).reshape(-1)[: math.prod(sizes)]
    return data.view(DTYPES[tensor_type]).reshape(sizes)


def raw_file_flags(folder: Path, inputs: Sequence, result_count: int) -> list[str]:
    """Writes the inputs, and gives the flags that read them and write the results beside them."""
    flags = []
    for i, array in enumerate(map(np.asarray, inputs)):
        write_raw(folder / f"in{i}.bin", array)
        flags.append(f"--input={type_of(array)}=@{folder}/in{i}.bin")
    return flags + [f"--output=@{folder}/out{i}.bin" for i in range(result_count)]


def read_results(lines: Sequence[str]) -> list[np.ndarray]:
    """From the lines that name their files, such as `2xf32=@out0.bin`."""
    results = (line.split("=@") for line in lines)
    return [read_raw(Path(path), tensor_type) for tensor_type, path in results]


def run_file(
    path: Path,
    inputs: Sequence,
    result_count: int,
    *,
    target: str = "cpu",
    flags: Sequence[str] = (),
    may_warn: bool = False,
) -> list[np.ndarray]:
    """Runs a program on arrays of any element type, and returns its results."""
    if target == VULKAN_WITHOUT_DOUBLES:
        assert not uses_doubles(path, *flags)
        target, may_warn = "vulkan", True
    with tempfile.TemporaryDirectory() as scratch:
        files = raw_file_flags(Path(scratch), inputs, result_count)
        lines = run_on(target, path, *flags, *files, may_warn=may_warn).stdout.splitlines()
        return read_results(lines[len(lines) - result_count :])


def run_text(
    text: str, inputs: Sequence, result_count: int, *, suffix: str = ".mlir", **options
) -> list[np.ndarray]:
    """Like `run_file`, for a program's text."""
    with tempfile.NamedTemporaryFile("w", suffix=suffix) as source:
        source.write(text)
        source.flush()
        return run_file(Path(source.name), inputs, result_count, **options)


def run_jax(function: Callable, *arguments, extra_results: int = 0, **options) -> list[np.ndarray]:
    """Exports a JAX function and runs it in Kina. Trees are flattened, and `options` are those of
    `run_file`. `extra_results` counts the gradients that a --grad flag adds."""
    import jax

    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    inputs = [jax.numpy.asarray(leaf) for leaf in jax.tree.leaves(arguments)]
    count = len(jax.tree.leaves(lowered.out_info)) + extra_results
    return run_text(lowered.as_text(), inputs, count, **options)


def assert_close(actual, expected, *, rtol: float | None = None, atol: float | None = None) -> None:
    """Checks type, shape and values. `atol` defaults to `rtol` times the median magnitude."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert type_of(actual) == type_of(expected)
    spelling = SPELLINGS[expected.dtype]
    if spelling.startswith(("i", "ui")):
        np.testing.assert_array_equal(actual, expected)
        return
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    rtol = RELATIVE_TOLERANCES.get(spelling, 0.0) if rtol is None else rtol
    if atol is None:
        magnitudes = np.abs(expected[np.isfinite(expected)])
        atol = rtol * float(np.median(magnitudes)) if magnitudes.size else 0.0
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def without_nans(got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Checks that both have their NaNs in the same places, and gives the other elements."""
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    return got[~np.isnan(want)], want[~np.isnan(want)]


def assert_matches_jax(
    function: Callable, *arguments, rtol: float | None = None, atol: float | None = None, **options
) -> None:
    """Checks that Kina gives XLA's results."""
    import jax

    expected = jax.tree.leaves(jax.jit(function)(*arguments))
    for got, want in zip(run_jax(function, *arguments, **options), expected, strict=True):
        assert_close(got, want, rtol=rtol, atol=atol)

"""Checks the Kina that is installed in this Python's environment, from a folder of its own.

It must run a Kina program, a JAX function with a solve, a PyTorch model and an ONNX file without
loading a LAPACK or an LLVM of the system's, and nothing that it brings or makes may need a glibc
after 2.34.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import kina
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path(kina.__file__).parent
COMMAND = Path(sys.executable).with_name("kina")
# Far above the size up to which Kina factorises by itself.
ORDER = 300
SOLVE_VALUES = ["--input=@a.npy", "--input=@b.npy", "--expected_output=@x.npy"]
ONNX_VALUES = ["--input=1x2xf32=1 1", "--expected_output=1x2xf32=4 0"]
WRITE_ONNX = """
import onnx
onnx.save(onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 17]>
g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, -4}> {
  h = MatMul(x, w)
  y = Relu(h)
}'''), "model.onnx")
"""


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def run_programs() -> None:
    import jax
    import torch

    # A fall-back to XLA or to eager PyTorch comes with a warning.
    warnings.simplefilter("error", kina.CompileWarning)
    rng = np.random.default_rng(0)

    Path("square.kina").write_text("fn(x: F32) { x * x }")
    run(COMMAND, "run", "square.kina", "--input=3", "--expected_output=f32=9")
    assert kina.compile("square.kina")(4.0) == 16

    a = (rng.standard_normal((ORDER, ORDER)) + 50 * np.eye(ORDER)).astype(np.float32)
    x = rng.standard_normal(ORDER, np.float32)
    np.testing.assert_allclose(kina.jit(jax.numpy.linalg.solve)(a, a @ x), x, atol=1e-4)
    Path("solve.mlir").write_text(jax.jit(jax.numpy.linalg.solve).lower(a, x).as_text())
    for name, array in {"a": a, "b": a @ x, "x": x}.items():
        np.save(name, array)
    run(COMMAND, "compile", "solve.mlir", "-o", "solve.so")
    run(COMMAND, "run", "solve.so", *SOLVE_VALUES)

    model = torch.nn.Sequential(torch.nn.Linear(32, 16), torch.nn.GELU())
    batch = torch.randn(8, 32)
    torch.testing.assert_close(torch.compile(model, backend="kina")(batch), model(batch))

    run(COMMAND, "run", "model.onnx", *ONNX_VALUES)
    assert kina.compile("model.onnx")(np.array([[2, 0]], np.float32)).tolist() == [[2, 4]]


def check_jax_platform() -> None:
    program = "import jax; jax.lax.fori_loop(0, 9, lambda i, x: x + i, 0)"
    variables = {**os.environ, "JAX_PLATFORMS": "kina", "KINA_LOG": "1"}
    log = subprocess.check_output(
        [sys.executable, "-c", program], env=variables, text=True, stderr=subprocess.STDOUT
    )
    assert "Kina runs" in log, log


def check_what_is_loaded() -> None:
    """Runs the programs, while the loader logs each process's libraries to a file of its own."""
    variables = {**os.environ, "LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "loaded"}
    subprocess.check_call([sys.executable, __file__, "--programs"], env=variables)
    logs = [path.read_text(errors="replace") for path in Path().glob("loaded.*")]
    paths = {Path(path) for log in logs for path in re.findall(r"calling init: (/\S+)", log)}
    suspects = [path for path in paths if re.search("(?i)lapack|blas|mkl|llvm|mlir", path.name)]
    foreign = [path for path in suspects if "site-packages" not in path.parts]
    assert not foreign, f"loaded from the system: {foreign}"
    by_library = r"openblas\S* \[0\];  dynamically loaded by \S*(/fd/|solve\.so)"
    assert any(re.search(by_library, log) for log in logs), "the solve did not need LAPACK"


def check_symbol_versions() -> None:
    run(COMMAND, "compile", "model.onnx", "-o", "model.so")
    for path in [PACKAGE / "bin/kina", *PACKAGE.glob("*.so"), *Path().glob("*.so")]:
        listing = run("llvm-readelf-22", "--dynamic", "--version-info", path)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= 34, path
        assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", listing)), default=0) <= 29, path
        assert "PATH)" not in listing, f"{path} names folders of the machine that built it"
        needed = set(re.findall(r"Shared library: \[(?:lib)?([\w+]+)", listing))
        assert needed <= {"c", "m", "ld", "gcc_s", "stdc++"}, f"{path} needs {needed}"


def check_on_older_glibc(environment: Path) -> None:
    (libraries,) = environment.glob("*/sysroot/lib64")
    (loader,) = libraries.glob("ld-linux*")
    search = ["--inhibit-cache", "--library-path", f"{libraries}:{environment}/lib"]
    command: list[str | Path] = [loader, *search, PACKAGE / "bin/kina"]
    run(*command, "run", "model.onnx", *ONNX_VALUES)
    (lapack,) = Path(np.__file__).parents[1].glob("numpy.libs/libscipy_openblas*")
    run("env", f"KINA_LAPACK={lapack}", *command, "run", "solve.so", *SOLVE_VALUES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--glibc", type=Path, help="a conda environment with an older sysroot")
    parser.add_argument("--programs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.programs:
        return run_programs()
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not installed here"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run(ROOT / ".venv/bin/python", "-c", WRITE_ONNX)
        check_what_is_loaded()
        check_jax_platform()
        check_symbol_versions()
        if options.glibc:
            check_on_older_glibc(options.glibc)
    print("The installed package passed")


if __name__ == "__main__":
    main()

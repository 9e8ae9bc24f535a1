"""A library, a header and weights that the first release wrote. Inputs/README.md says how."""

import platform
import shutil
from pathlib import Path

import kina as package
import numpy as np
import pytest
from c_programs import build, execute
from harness import ROOT, kina

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the library is for x86-64")

STORED = Path(__file__).parent / "Inputs"
WEIGHTS = "--parameters=layer.safetensors"
W = (np.arange(384, dtype=np.float32) % 7 - 3).reshape(16, 24)
B = np.arange(24, dtype=np.float32) - 12


def rows(count: int) -> np.ndarray:
    return (np.arange(count * 16, dtype=np.float32) % 5 - 2).reshape(count, 16)


def layer(x: np.ndarray, w: np.ndarray = W) -> np.ndarray:
    return np.maximum(x @ w + B, 0) * np.arange(1, 25, dtype=np.float32)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def call_from_c(folder: Path, *arguments: str) -> None:
    build(folder, "-D_POSIX_C_SOURCE=200112L", STORED.with_name("caller.c"), *arguments)
    execute(folder, "./program")


@pytest.mark.parametrize("program", ["layer.so", "layer.kina"])
def test_the_command_runs_it(folder, program):
    np.save(folder / "x.npy", rows(9))
    kina("run", program, WEIGHTS, "--input=@x.npy", "--output=@y.npy", cwd=folder)
    np.testing.assert_array_equal(np.load(folder / "y.npy"), layer(rows(9)))
    assert "@main" in kina("check", program, cwd=folder).stdout
    assert (
        "median_ms"
        in kina("bench", program, WEIGHTS, "--input=@x.npy", "--json", cwd=folder).stdout
    )


def test_python_loads_it():
    f = package.load(STORED / "layer.so", parameters=STORED / "layer.safetensors", threads=2)
    for count in (1, 40, 0, 3):
        np.testing.assert_array_equal(f(rows(count)), layer(rows(count)))
    with pytest.raises(ValueError, match="16"):
        f(np.zeros((2, 15), np.float32))


def test_python_binds_its_weights_again():
    w = W.copy()
    f = package.load(STORED / "layer.so", parameters={"w": w, "b": B})
    np.testing.assert_array_equal(f(rows(3)), layer(rows(3)))
    w *= -1
    f.rebind()
    np.testing.assert_array_equal(f(rows(3)), layer(rows(3), -W))

    unbound = package.load(STORED / "layer.so")
    for each in (W, w):
        np.testing.assert_array_equal(unbound(each, B, rows(3)), layer(rows(3), each))


@pytest.mark.parametrize("headers", [[], [f"-I{ROOT}/runtime/include", "-includekina/abi.h"]])
@pytest.mark.parametrize("library", ["layer.so", "layer.a"])
def test_c_calls_it_through_its_header_or_todays_interface(folder, library, headers):
    call_from_c(folder, *headers, library)


def test_a_program_that_was_built_for_it_runs_with_a_new_library(folder):
    call_from_c(folder, "layer.so")
    kina("compile", "layer.kina", WEIGHTS, "-o", "layer.so", cwd=folder)
    execute(folder, "./program")
    call_from_c(folder, "layer.so")


@pytest.mark.parametrize("order", [[], ["-DOTHER_FIRST"]])
@pytest.mark.parametrize("kind", ["so", "a"])
def test_it_shares_a_source_file_and_a_program_with_a_new_one(folder, kind, order):
    kina("compile", "layer.kina", WEIGHTS, "-o", f"other.{kind}", cwd=folder)
    call_from_c(folder, '-DOTHER="other.h"', *order, f"layer.{kind}", f"other.{kind}")

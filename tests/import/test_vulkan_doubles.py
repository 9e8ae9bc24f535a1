"""A program with no f64 tensor needs no f64 in its shaders, since many devices have none."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import test_aten_ops
import test_stablehlo
import torch
from aten_cases import FAMILIES, cases_of
from aten_text import Case, Program
from harness import (
    VULKAN_WITHOUT_DOUBLES,
    assert_close,
    assert_matches_jax,
    normal,
    run_file,
    run_jax,
    uses_doubles,
)

pytestmark = [
    pytest.mark.targets(VULKAN_WITHOUT_DOUBLES),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def has_no_double(case: Case) -> bool:
    doubles = (torch.float64, torch.complex128)

    def is_double(item) -> bool:
        if isinstance(item, list):
            return any(map(is_double, item))
        dtype = getattr(getattr(item, "value", item), "dtype", item)
        return isinstance(dtype, torch.dtype) and dtype in doubles

    # A Python float comes back as an f64 tensor.
    results = case.call()
    return not is_double([*case.operands(), *results]) and float not in map(type, results)


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
@pytest.mark.parametrize("family", FAMILIES)
def test_aten_families(family, sizes, tmp_path):
    program = Program(is_dynamic=sizes == "dynamic")
    for case in filter(has_no_double, cases_of(family)):
        program.outputs += program.add(case, case.call())
    (tmp_path / "program.mlir").write_text(program.text())
    assert not uses_doubles(tmp_path / "program.mlir")


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
def test_aten_results(target, sizes):
    wanted = re.compile("arange|linspace|gamma|fft|cumsum")
    cases = [case for family in FAMILIES for case in cases_of(family) if wanted.search(case.name)]
    test_aten_ops.check_results(list(filter(has_no_double, cases)), target, sizes == "dynamic")


@pytest.mark.parametrize("name", ["complex_functions", "windows_and_scans", "fourier_transforms"])
def test_stablehlo_ops(target, name):
    getattr(test_stablehlo, f"test_{name}")(target)


def test_special_functions(target):
    test_stablehlo.test_special_functions(target, None, np.float32)


def test_special_functions_over_a_range(target):
    x = np.geomspace(1e-3, 1e4, 3000, dtype=np.float32)
    wide = x.astype(np.float64)

    def function(x):
        return jax.lax.lgamma(x), jax.lax.bessel_i1e(x), jax.lax.digamma(x), jax.lax.lgamma(-x)

    logarithm, bessel, digamma, reflected = run_jax(function, x, target=target)
    assert_close(logarithm, np.float32(scipy.special.gammaln(wide)), atol=0)
    assert_close(bessel, np.float32(scipy.special.i1e(wide)), atol=0)
    assert_close(digamma, np.float32(scipy.special.digamma(wide)), atol=2e-6)
    assert_close(reflected, np.float32(scipy.special.gammaln(-wide)), atol=4e-6)


def test_derivatives_of_special_functions(target):
    def function(x):
        return (jax.lax.lgamma(x * x) * jax.lax.digamma(x) + jax.lax.bessel_i1e(x)).sum()

    x = np.linspace(0.3, 9, 50, dtype=np.float32)
    _, gradient = run_jax(
        function, x, target=target, flags=["--grad=0", "--grad-as-written"], extra_results=1
    )
    assert_close(gradient, jax.grad(function)(x))


def test_a_transform_of_prime_length(target):
    assert_matches_jax(jnp.fft.rfft, normal(2, 1009), target=target)


def test_the_language(tmp_path):
    (tmp_path / "program.kina").write_text("""fn(w: tensor<F32, [40]>, t: I32, rate: F32) {
      let state = {t, m: w * sqrt(2.0 / 3), v: w * w} in
      (adam(w, sin(w), state, rate * sum(w)), cast<F32>(iota<40>()) * 0.1)
    }""")
    assert not uses_doubles(tmp_path / "program.kina")


def test_doubles_that_a_program_asks_for_stay(tmp_path):
    def function(x):
        return ((x.astype(np.float64) + 1e9) - 1e9).astype(np.float32)

    with jax.enable_x64():
        (tmp_path / "program.mlir").write_text(jax.jit(function).lower(normal(99)).as_text())
    assert uses_doubles(tmp_path / "program.mlir")
    [result] = run_file(tmp_path / "program.mlir", [normal(99)], 1, target="vulkan")
    assert_close(result, normal(99))

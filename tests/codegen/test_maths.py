"""The maths functions on each target, against a wider type or mpmath."""

import math
import os
import platform

import jax
import mpmath
import numpy as np
import pytest
from core_ir import run_core
from harness import run_jax
from targets import on_gpus
from test_numerics import errors_in_ulps

IN_NUMPY = """exp exp2 expm1 log log2 log10 log1p sinh cosh tanh asinh acosh atanh
    sin cos tan asin acos atan cbrt atan2"""
# In f32, and in f64 on the CPU. A GPU reduces f64 angles less precisely.
USUAL_ULPS = {np.float32: 4, np.float64: 2}
OTHER_ULPS = {("erfc", np.float32): 5}
GPU_ANGLE_ULPS = 4


def by_mpmath(name):
    def exact(value):
        if not np.isfinite(value) or value == 0:
            return np.longdouble(getattr(math, name)(value))
        return np.longdouble(str(getattr(mpmath, name)(float(np.clip(value, -40, 40)))))

    return np.vectorize(exact, [np.longdouble])


EXACT = {name: getattr(np, name) for name in IN_NUMPY.split()}
EXACT |= {"powf": np.power, "erf": by_mpmath("erf"), "erfc": by_mpmath("erfc")}


def operands_for(name, dtype, count):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    count = count // 20 if name.startswith("erf") else count
    parts = [
        [0, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal],
        rng.integers(0, 2 ** (limits.bits - 1), count, f"u{limits.bits // 8}").view(dtype),
        rng.uniform(0, 4, count) ** 2,
        np.exp(rng.uniform(-20, 25, count)),
        rng.uniform(0, limits.maxexp * 0.75, count),
        1 + rng.normal(size=count) * 10 ** rng.uniform(-16, -1, count),
        rng.integers(1, 700_000, count) * (np.pi / 2),
    ]
    x = np.concatenate(parts).astype(dtype)
    x = np.concatenate([x, -x])
    if name not in ("atan2", "powf"):
        return [x]
    y = rng.permutation(x)
    if name == "powf":  # Most results are in range, and some exponents are whole.
        in_range = rng.uniform(-0.75, 0.75, x.size) * limits.maxexp / np.log(abs(x))
        y = np.choose(rng.integers(0, 4, x.size), [y, in_range, in_range / 50, np.round(in_range)])
    special = np.concatenate([x[:7], -x[:7], [2, -3, 0.5]])
    x, y = np.append(x, special.repeat(special.size)), np.append(y, np.tile(special, special.size))
    return [x.astype(dtype), y.astype(dtype)]


def compute(name, operands, **options):
    body = f"%y0 = math.{name} {', '.join(f'%x{i}' for i in range(len(operands)))} : !y0"
    return run_core(body, operands, operands[:1], **options)[0]


@np.errstate(all="ignore")
def check(name, dtype, count, ulps, **options):
    operands = operands_for(name, dtype, count)
    with mpmath.workprec(80):
        exact = EXACT[name](*(x.astype(np.longdouble) for x in operands))
    errors = errors_in_ulps(compute(name, operands, **options), exact)
    assert errors.max() <= ulps, f"at {[x[errors.argmax()] for x in operands]}"


@pytest.mark.parametrize("dtype", USUAL_ULPS)
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("has_fma", [True, False])
def test_on_the_cpu(name, dtype, has_fma):
    if not has_fma and platform.machine() != "x86_64":
        pytest.skip("only x86-64 may lack a fused multiply-add")
    ulps = OTHER_ULPS.get((name, dtype), USUAL_ULPS[dtype])
    check(name, dtype, 4000, ulps, target="cpu", flags=[] if has_fma else ["--cpu=x86-64"])


@pytest.mark.parametrize("dtype", USUAL_ULPS)
@pytest.mark.parametrize("name", EXACT)
@on_gpus
def test_on_a_gpu(target, name, dtype):
    if target == "vulkan" and os.environ.get("KINA_REAL_GPU"):
        pytest.skip("a real driver may flush subnormals")
    ulps = OTHER_ULPS.get((name, dtype), USUAL_ULPS[dtype])
    check(
        name,
        dtype,
        400,
        GPU_ANGLE_ULPS if name in ("sin", "cos", "tan") else ulps,
        target=target,
    )


@pytest.mark.parametrize("dtype", USUAL_ULPS)
def test_whole_results_are_exact(dtype):
    def results(name, *operands):
        return compute(name, [np.array(x, dtype) for x in operands], target="cpu").tolist()

    pairs = [(x, n) for x in range(-20, 21) for n in range(9) if abs(x) ** n < 2**24]
    assert results("powf", *zip(*pairs, strict=True)) == [x**n for x, n in pairs]
    assert results("powf", [n * n for n in range(99)], [0.5] * 99) == list(range(99))
    assert results("cbrt", [n**3 for n in range(-99, 99)]) == list(range(-99, 99))
    assert results("log10", [10**n for n in range(11)]) == list(range(11))
    assert results("log2", [2.0**n for n in range(-140, 127)]) == list(range(-140, 127))
    assert results("exp2", range(-140, 127)) == [2.0**n for n in range(-140, 127)]


@pytest.mark.parametrize("dtype", USUAL_ULPS)
@np.errstate(all="ignore")
def test_remainders_are_exact(dtype):
    x, y = operands_for("atan2", dtype, 400)
    # Beside a multiple, the quotient may round up to a whole number.
    multiples = y * np.floor(2 ** np.random.default_rng(0).uniform(0, 56, y.size)).astype(dtype)
    x, y = np.concatenate([x, multiples, np.nextafter(multiples, dtype(0))]), np.tile(y, 3)
    known = [0.25, 1.0, -256.0, 3.0]
    body = "%y0 = arith.remf %x0, %x1 : !y0\n" + "".join(
        f"%c{i} = arith.constant dense<{divisor}> : !y0\n%y{i} = arith.remf %x0, %c{i} : !y0\n"
        for i, divisor in enumerate(known, 1)
    )
    for got, divisor in zip(run_core(body, [x, y], [x] * 5), [y, *known], strict=True):
        assert not errors_in_ulps(got, np.fmod(x, dtype(divisor))).any()


def special_operands(name):
    rng, count = np.random.default_rng(0), 300
    if name == "erfinv":
        near_one = 1 - 2.0 ** rng.uniform(-53, 0, count)
        return np.concatenate([rng.uniform(-1, 1, count), near_one, 10 ** rng.uniform(-300, 0, 50)])
    spread = [rng.uniform(0, 3, count), rng.uniform(3, 12, count), 10 ** rng.uniform(-300, 300, 99)]
    zeros = rng.choice([1, 2, 1.4616321449683622], 99)
    near_zeros = zeros + rng.normal(size=99) * 10 ** rng.uniform(-15, -1, 99)
    return np.concatenate([*spread, near_zeros, -rng.uniform(0, 30, count)])


@pytest.mark.parametrize("name", ["erfinv", "gammaln", "digamma"])
def test_special_functions(name):
    formula = {"gammaln": lambda x: mpmath.loggamma(x).real}.get(name) or getattr(mpmath, name)
    edges = np.array([np.nan, np.inf, -1, 1, 2, -3])
    x = special_operands(name)
    with jax.enable_x64(), mpmath.workprec(140):
        function = getattr(jax.scipy.special, name)
        got = run_jax(function, np.concatenate([edges, x]))[0]
        np.testing.assert_allclose(got[: edges.size], function(edges), rtol=1e-14, atol=1e-14)
        exact = np.array([np.longdouble(str(formula(mpmath.mpf(each)))) for each in x])
    # The reflection to a negative argument cancels near a zero, so there the error is absolute.
    reflects = (x < 0) & (name != "erfinv")
    size = np.where(reflects, np.maximum(abs(exact), 4), abs(exact))
    errors = abs(got[edges.size :] - exact) / np.spacing(size.astype(np.float64))
    np.testing.assert_array_less(errors, np.where(reflects, 3, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_an_exponential_beside_one_gives_the_same_sum(dtype):
    (x,) = operands_for("exp", dtype, 2000)
    edge = np.log(np.finfo(dtype).max) + np.linspace(-1, 1, 999)
    x = np.concatenate([x, edge.astype(dtype)])
    body = """%one = arith.constant dense<1.0> : !y0
              %power = math.exp %x0 : !y0
              %y0 = arith.addf %one, %power : !y0"""
    np.testing.assert_array_equal(run_core(body, [x], [x])[0], 1 + compute("exp", [x]))

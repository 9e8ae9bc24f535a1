"""Products of quantised weights, of bf16 and of bytes, against NumPy in f64 or in integers."""

import platform

import jax
import jax.numpy as jnp
import kina
import ml_dtypes
import numpy as np
import pytest
from c_programs import SOURCES, build, compile_library, run_model
from harness import assert_close, normal, run_jax, run_text, target_flags
from harness import kina as command
from targets import on_every_target, on_processors

RANDOM = np.random.default_rng(0)
BF16, F32 = ml_dtypes.bfloat16, np.float32
# On both sides of each tile's height, and of a task's.
ROWS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 23, 24, 47, 48, 128, 131, 263]


def integers(low, high, *shape, dtype=np.int8):
    return RANDOM.integers(low, high + 1, shape).astype(dtype)


def scales(*shape, dtype=F32):
    return RANDOM.uniform(-0.1, 0.1, shape).astype(dtype)


def flat(w):
    return w.reshape(w.shape[0], -1)


def halves(packed):
    """GGUF's order: a block's low nibbles, and then its high ones."""
    return jnp.concatenate([packed & 15, packed >> 4], axis=-1)


def neighbours(packed):
    return flat(packed[..., None] >> np.array([0, 4], np.uint8) & 15)


# Each gives a matrix of columns by depth, and says how many bits a weight should keep.
FORMATS = {
    "i4": (
        4,
        lambda q, s: flat(q.astype(F32) * s),
        integers(-8, 7, 75, 3, 32, dtype=ml_dtypes.int4),
        scales(75, 3, 1),
    ),
    "q4_0": (
        4,
        lambda q, s: flat((halves(q).astype(F32) - 8) * s.astype(F32)),
        integers(0, 255, 64, 4, 16, dtype=np.uint8),
        scales(64, 4, 1, dtype=np.float16),
    ),
    "q4_k": (
        4,
        lambda q, d, s, m: flat(d * s.astype(F32) * halves(q).astype(F32) - m),
        integers(0, 255, 33, 2, 4, 16, dtype=np.uint8),
        scales(33, 2, 1, 1),
        integers(0, 63, 33, 2, 4, 1),
        scales(33, 2, 4, 1),
    ),
    "five_bits": (
        5,
        lambda q, s: flat((q >> 3).astype(F32) * s),
        integers(-128, 127, 70, 12, 8),
        scales(70, 12, 1),
    ),
    "six_bits_odd_depth": (6, lambda q: (q >> 2).astype(F32), integers(-128, 127, 70, 101)),
    "six_bits_in_part_words": (
        8,
        lambda q, s: flat((q >> 2).astype(F32) * s),
        integers(-128, 127, 70, 9, 8),
        scales(70, 9, 1),
    ),
    "zero_points": (
        4,
        lambda q, z, s: flat(
            (neighbours(q).reshape(50, 8, 16).astype(np.int32) - z).astype(F32) * s.astype(F32)
        ),
        integers(0, 255, 50, 64, dtype=np.uint8),
        integers(0, 15, 50, 8, 1, dtype=np.uint8),
        scales(50, 8, 1, dtype=BF16),
    ),
    "i8_groups": (
        8,
        lambda q, s: flat(q.astype(F32) / s),
        integers(-128, 127, 17, 1, 520).reshape(17, 13, 40),
        1 / scales(17, 13, 1),
    ),
    "u8_odd_depth": (
        8,
        lambda q, z, s: ((q.astype(F32) - z.astype(F32)) * s).T,
        integers(0, 255, 301, 70, dtype=np.uint8),
        integers(0, 255, 70, dtype=np.uint8),
        scales(70),
    ),
    "plain_i8": (8, lambda q: q.astype(F32), integers(-128, 127, 130, 544)),
    "wrapping_difference": (
        8,
        lambda q, z, s: (q - z).astype(F32) * s,
        integers(-128, 127, 64, 96),
        integers(-128, 127, 64, 1),
        scales(64, 1),
    ),
}


def with_any_rows(function, weights, depth, dtype=F32):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"rows, {depth}"), dtype)
    return jax.export.export(jax.jit(function))(*weights, rows).mlir_module()


def compile_for(target, text, count, **options):
    cpu = target.partition(":")[2] or None
    return kina.compile(text, constant=range(count), cpu=cpu, **options)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@on_processors
@pytest.mark.parametrize("name", FORMATS)
def test_quantised_weights_at_any_rows(name, target):
    bits, dequantise, *weights = FORMATS[name]
    matrix = np.asarray(dequantise(*weights), np.float64)
    text = with_any_rows(lambda *a: a[-1] @ dequantise(*a[:-1]).T, weights, matrix.shape[1])
    flags = [f"--constant=0-{len(weights) - 1}", *target_flags(target)]
    assert (
        f"bits = {bits}" in command("compile", "-", *flags, "--emit=optimized", input=text).stdout
    )
    exact = compile_for(target, text, len(weights))
    coarse = compile_for(target, text, len(weights), precision="int8")
    for rows in ROWS:
        x = normal(rows, matrix.shape[1])
        assert relative_error(exact(*weights, x), x @ matrix.T) < 1e-6
        assert relative_error(coarse(*weights, x), x @ matrix.T) < 1e-2
        # Whole numbers that reach 127 in each group lose nothing as bytes. Offsets are rounded.
        x = integers(-127, 127, *x.shape, dtype=F32)
        x[:, ::8] = 127
        limit = 3e-3 if name == "q4_k" else 1e-6
        assert relative_error(coarse(*weights, x), x @ matrix.T) < limit


@pytest.mark.parametrize("precision", ["exact", "int8"])
def test_quantised_products_of_other_shapes(precision):
    def products(q, s, x, batch):
        w = q.astype(F32) * s
        return [
            jnp.einsum("egnk,gk->en", w, x[0]),
            jnp.einsum("egnk,mgk->nme", w, x),
            jnp.einsum("egnk,egmk->egmn", w, batch.astype(F32)) + 1,
            jax.lax.fori_loop(0, 3, lambda _, h: jnp.tanh(h @ w.reshape(-1, 64)[:64].T), x[:, 0]),
        ]

    arguments = (
        integers(-128, 127, 2, 3, 40, 64),
        scales(2, 3, 40, 1) / 50,
        normal(11, 3, 64),
        normal(2, 3, 5, 64, dtype=BF16),
    )
    results = run_jax(products, *arguments, flags=["--constant=0,1", f"--precision={precision}"])
    for got, want in zip(results, products(*arguments), strict=True):
        assert relative_error(got, want) < (1e-6 if precision == "exact" else 1e-2)


@pytest.mark.parametrize(("rows", "groups"), [(23, 41), (24, 41), (50, 20), (50, 21), (271, 41)])
def test_many_rows_of_a_deep_quantised_product(rows, groups):
    def product(q, s, x):
        return jax.nn.relu(x @ flat(q.astype(F32) * s).T)

    q, s = integers(-128, 127, 75, groups, 32), scales(75, groups, 1)
    arguments = q, s, normal(rows, 32 * groups)
    [got] = run_jax(product, *arguments, flags=["--constant=0,1"])
    assert relative_error(got, product(*arguments)) < 1e-6


def test_rows_that_are_not_finite_or_are_tiny():
    _, dequantise, *weights = FORMATS["q4_0"]
    matrix = np.asarray(dequantise(*weights), np.float64)
    text = with_any_rows(lambda q, s, x: x @ dequantise(q, s).T, weights, 128)
    x = normal(5, 128) * F32([[1], [1], [0], [1e-30], [1e30]])
    x[0, 3], x[1, 77] = np.nan, np.inf
    for precision in ("exact", "int8"):
        y = compile_for("cpu", text, 2, precision=precision)(*weights, x)
        assert np.isnan(y[0]).all() and not np.isfinite(y[1]).any() and not y[2].any()
        assert all(relative_error(y[i], x[i] @ matrix.T) < 1e-2 for i in (3, 4))


@pytest.mark.parametrize("name", ["q4_0", "i8_groups", "u8_odd_depth", "zero_points"])
def test_huge_rows_overflow_only_where_the_program_does(name):
    _, dequantise, *weights = FORMATS[name]
    matrix = np.asarray(dequantise(*weights), np.float64) / 4096
    text = with_any_rows(
        lambda *a: a[-1] @ (dequantise(*a[:-1]) / 4096).T, weights, matrix.shape[1]
    )
    product = compile_for("cpu", text, len(weights))
    for rows in (1, 2, 3, 4, 5, 30):
        x = normal(rows, matrix.shape[1])
        x[-1] *= 5e37
        for got, want in zip(product(*weights, x), x @ matrix.T, strict=True):
            assert relative_error(got, want) < 1e-6


@on_every_target
@pytest.mark.parametrize(("kind", "low", "high"), [("int8", 1e-3, 1e-2), ("int4", 0.03, 0.1)])
def test_quantize_takes_only_large_constants(kind, low, high, target):
    def products(large, small, variable, x):
        return x @ large, x @ small, x @ variable

    arguments = normal(264, 256), normal(264, 16), normal(264, 256, seed=1), normal(3, 264)
    flags = ["--constant=0,1", f"--quantize={kind}"]
    results = run_jax(products, *arguments, flags=flags, target=target)
    errors = list(map(relative_error, results, products(*arguments)))
    assert errors[0] < 1e-6 if target == "ref" else low < errors[0] < high
    assert max(errors[1:]) < 1e-6


def test_verify_prints_the_error(tmp_path):
    w, x = normal(256, 256), normal(4, 256)
    np.save(tmp_path / "w.npy", w)
    np.save(tmp_path / "x.npy", x)
    text = jax.jit(lambda w, x: x @ w).lower(w, x).as_text()
    flags = ["--constant=0", "--quantize=int4", "--verify", "--output=@y.npy"]
    done = command("run", "-", *flags, "--input=@w.npy", "--input=@x.npy", input=text, cwd=tmp_path)
    printed = float(done.stderr.split("has an error of ")[1].split()[0])
    assert printed == pytest.approx(relative_error(np.load(tmp_path / "y.npy"), x @ w), rel=0.06)


def convolve(x, w, stride=1, wide=F32):
    layout = ("NCHW", "OIHW", "NCHW")
    return jax.lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=layout, preferred_element_type=wide
    )


def narrow_products(wide):
    def products(w, filters, x, images):
        def multiply(a, b):
            return jnp.matmul(a, b, preferred_element_type=wide)

        return [
            multiply(x, w),
            multiply(x[:1], w),
            multiply(x[:, :66], x[:, 1:].T),
            multiply(x.T, x),
            convolve(images, filters, wide=wide),
            convolve(images[:, :4], filters[:, :4, :1, :1], 2, wide),
        ]

    return products


def operands(left, right, size=4):
    """For `narrow_products`. Floats are whole numbers, whose sums are exact."""

    def make(dtype, *shape):
        limits = (-size, size) if dtype is BF16 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return integers(*map(int, limits), *shape, dtype=dtype)

    return make(right, 67, 70), make(right, 20, 5, 3, 3), make(left, 19, 67), make(left, 2, 5, 9, 8)


PAIRS = [(BF16, BF16), (np.int8, np.int8), (np.uint8, np.uint8), (np.int16, np.int16)]


@on_processors
@pytest.mark.parametrize("types", PAIRS, ids=lambda pair: pair[0].__name__)
def test_dot_instructions(types, target):
    wide = F32 if types[0] is BF16 else np.int32
    arguments = operands(*types)
    results = run_jax(narrow_products(wide), *arguments, target=target, flags=["--constant=0,1"])
    expected = narrow_products(wide)(*(each.astype(wide) for each in arguments))
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want)


@on_processors
@pytest.mark.parametrize("dtype", [np.int8, BF16, ml_dtypes.int4])
def test_dots_at_any_depth(dtype, target):
    wide = F32 if dtype is BF16 else np.int32
    left = BF16 if dtype is BF16 else np.int8
    m, k = jax.export.symbolic_shape("m, k")
    shapes = jax.ShapeDtypeStruct((m, k), left), jax.ShapeDtypeStruct((k, 70), dtype)
    product = jax.jit(lambda x, w: x.astype(wide) @ w.astype(wide))
    text = jax.export.export(product)(*shapes).mlir_module()
    for rows, depth in [(1, 1), (7, 6), (3, 64), (20, 1031)]:
        x, w = integers(-128, 127, rows, depth, dtype=left), integers(-8, 7, depth, 70, dtype=dtype)
        (y,) = run_text(text, [x, w], 1, target=target)
        np.testing.assert_array_equal(y, x.astype(wide) @ w.astype(wide))


@on_processors
def test_precision_bf16(target):
    def network(first, second, w, x):
        a = jax.nn.relu(convolve(x, first))
        b = jax.nn.relu(convolve(a, second) / 16 + a)
        return b.reshape(2, -1) @ w, a * 3

    arguments = normal(32, 3, 3, 3), normal(32, 32, 3, 3), normal(32 * 81, 10), normal(2, 3, 9, 9)
    flags = ["--constant=0-2", "--precision=bf16"]
    results = run_jax(network, *arguments, flags=flags, target=target)
    for got, want in zip(results, network(*arguments), strict=True):
        assert 1e-4 < relative_error(got, want) < 1e-2
    # What is no product's operand is not rounded.
    assert relative_error((results[1] / 3).astype(BF16).astype(F32), results[1] / 3) > 1e-4


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run there")
@pytest.mark.parametrize("cpu", ["neoverse-n1", "neoverse-v1"])
def test_arm(cpu, tmp_path):
    _, dequantise, q, s = FORMATS["q4_0"]
    _, dequantise_bytes, *more = FORMATS["u8_odd_depth"]

    def products(q, s, more, x, y, signed, unsigned, halves):
        def multiply(a, b, wide):
            return a.astype(wide) @ b.astype(wide).T

        return [
            x @ dequantise(q, s).T,
            y @ dequantise_bytes(*more).T,
            multiply(signed, signed[1:], np.int32),
            multiply(unsigned, unsigned[1:], np.int32),
            multiply(unsigned, signed, np.int32),
            multiply(halves, halves[1:], F32),
        ]

    x, y = (integers(-127, 127, 11, depth, dtype=F32) for depth in (128, 301))
    x[:, ::8] = y[:, ::8] = 127
    rest = integers(-128, 127, 21, 70), integers(0, 255, 19, 70, dtype=np.uint8)
    tree = (q, s, more, x, y, *rest, integers(-9, 9, 21, 33, dtype=BF16))
    text, expected = jax.jit(products).lower(*tree).as_text(), products(*tree)
    triple = "aarch64-linux-gnu"
    for precision in ("exact", "int8"):
        flags = [f"--triple={triple}", f"--cpu={cpu}", "--constant=0-4", f"--precision={precision}"]
        compile_library(tmp_path / "model.so", text, *flags)
        build(tmp_path, f"--target={triple}", SOURCES / "run_model.c", "model.so")
        emulator = ["qemu-aarch64", "-L", f"/usr/{triple}", "./program"]
        results = run_model(tmp_path, emulator, jax.tree.leaves(tree), expected)
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want)


@pytest.mark.parametrize("flags", [[], ["--precision=bf16"], ["--precision=int8"]])
def test_weights_that_are_picked_from_a_stack(flags):
    def layers(plain, q, s, x, chosen):
        weights = (q.astype(F32) * s).reshape(5, 70, 96)

        def layer(h, i):
            return jnp.tanh(jnp.tanh(h @ plain[i]) @ weights[i].T), None

        return jax.lax.scan(layer, x, jnp.arange(5))[0], x @ plain[chosen], x @ weights[3]

    q, s = integers(-8, 7, 5, 70, 3, 32, dtype=ml_dtypes.int4), scales(5, 70, 3, 1) / 2
    arguments = normal(5, 70, 96) / 9, q, s, normal(7, 70), np.int32(4)
    flags, expected = ["--constant=0-2", *flags], jax.jit(layers)(*arguments)
    for got, want in zip(run_jax(layers, *arguments, flags=flags), expected, strict=True):
        assert relative_error(got, want) < (0.05 if flags[1:] else 1e-5)
    text = jax.jit(layers).lower(*arguments).as_text()
    optimized = command("compile", "-", *flags, "--emit=optimized", input=text).stdout
    assert optimized.count("kina.row") >= 4


def test_roundings_that_f32_rows_would_show_are_kept():
    def products(q, s, x):
        w = q.astype(F32) * s
        return x @ w.astype(BF16).astype(F32).T, x @ (w + F32(2**23) - F32(2**23)).T

    arguments = integers(-128, 127, 64, 128), scales(64, 1), normal(3, 128)
    results = run_jax(products, *arguments, flags=["--constant=0,1"])
    for got, want in zip(results, products(*arguments), strict=True):
        assert relative_error(got, want) < 1e-6

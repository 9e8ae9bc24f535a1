"""Imported StableHLO and CHLO against XLA, one family of ops at a time."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import scipy.special
from harness import assert_close, assert_matches_jax, normal, run_jax, run_text
from jax import lax
from targets import on_every_target


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def edge_pairs(dtype):
    """Every pair of the integers at which arithmetic goes wrong."""
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 7, info.bits - 1, info.bits, info.max - 1, info.max, info.min, info.min + 1]
    edges += [-1, -7] if info.min else []
    return [side.ravel() for side in np.meshgrid(*[np.array(edges, dtype)] * 2)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_integer_edges(target, x64, dtype):
    binary = [lax.div, lax.rem, lax.mul, lax.max, lax.lt, lax.shift_left]
    binary += [lax.shift_right_arithmetic, lax.shift_right_logical]
    unary = [lax.sign, lax.neg, lax.clz, lax.population_count]

    def function(x, y):
        return [f(x, y) for f in binary], [f(x) for f in unary], x.astype(np.float32)

    assert_matches_jax(function, *edge_pairs(dtype), target=target, rtol=0)


def test_conversions_saturate_and_round(target, x64):
    values = [0, -0.0, 0.5, -1.5, 127.9, 256, -129, 3e9, -3e9, 1e19, 2e19, np.inf, -np.inf, np.nan]
    types = [np.bool_, np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64, np.float16]
    types += [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.float64, np.complex64]

    def function(x):
        narrowed = [lax.reduce_precision(x, *form) for form in [(5, 10), (8, 7), (2, 0)]]
        bytes_ = lax.bitcast_convert_type(x, np.uint8)
        joined = lax.bitcast_convert_type(bytes_.reshape(-1, 8), np.int64)
        return [lax.convert_element_type(x, t) for t in types], narrowed, bytes_, joined

    assert_matches_jax(function, np.array(values, np.float32), target=target, rtol=0)


def test_nan_and_zeros_order_as_in_xla(target):
    values = np.array([np.nan, -np.inf, -1, -0.0, 0, 2.5, np.inf], np.float32)
    x, y = (side.ravel() for side in np.meshgrid(values, values))

    def function(x, y):
        pairs = [lax.max, lax.min, lax.ne, lax.le, lax.nextafter]
        rows = x.reshape(7, 7)[:, 1:] + y.reshape(7, 7)[:, 1:]
        constant = jnp.maximum(x, np.nan)
        return [f(x, y) for f in pairs], rows.max(1), rows.argmin(1), jnp.sort(x), constant

    assert_matches_jax(function, x, y, target=target, rtol=0)


def test_half_types_accumulate_in_f32(target):
    ones = np.ones(4096, ml_dtypes.bfloat16)

    def function(x):
        zero = np.array(0, x.dtype)
        window = lax.reduce_window(x, zero, lax.add, (4096,), (1,), "VALID")
        convolved = lax.conv(x[None, None], x[None, None], (1,), "VALID")
        return lax.reduce(x, zero, lax.add, (0,)), x @ x, window, lax.cumsum(x)[-1], convolved

    # Summed in bf16, each of these would stop at 256.
    assert [result.item() for result in run_jax(function, ones, target=target)] == [4096] * 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions(target, x64, dtype):
    x = np.array([-20.3, -2.5, -0.3, 1e-5, 0.4, 1, 1.7, 2, 9.5, 19.9, 20.1, 300], dtype)
    unit = np.array([-1, -0.9999999, -0.9, -1e-8, 0, 0.3, 0.6, 0.999, 1], dtype)
    positive = np.abs(x)

    def function(x, unit, positive):
        three = jnp.full_like(x, 3)
        gammas = lax.lgamma(x), lax.digamma(x), lax.polygamma(three, positive)
        return *gammas, lax.zeta(three, positive), lax.bessel_i1e(x), lax.erf_inv(unit)

    wide, wide_positive = x.astype(np.float64), positive.astype(np.float64)
    expected = [
        scipy.special.gammaln(wide),
        scipy.special.digamma(wide),
        scipy.special.polygamma(3, wide_positive),
        scipy.special.zeta(3, wide_positive),
        scipy.special.i1e(wide),
        # In f32 this is XLA's polynomial, which loses digits next to 1.
        scipy.special.erfinv(unit) if dtype == np.float64 else np.asarray(lax.erf_inv(unit)),
    ]
    results = run_jax(function, x, unit, positive, target=target)
    for got, want in zip(results, expected, strict=True):
        assert_close(got, want.astype(dtype), atol=0)


def test_complex_functions(target):
    names = ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "sinh", "cosh", "sqrt"]
    z = normal(17, dtype=np.complex64) * 2
    results = run_jax(lambda z: [getattr(jnp, name)(z) for name in names], z, target=target)
    for name, got in zip(names, results, strict=True):
        assert_close(got, getattr(np, name)(z))


def test_wild_indices_clamp_or_skip(target):
    wild = np.array([0, 4, -1, 5, -(2**31), 2**31 - 1, 2, 2], np.int32)

    def function(x, i, rows):
        windows = jax.vmap(lambda s: lax.dynamic_slice(x, (s, s), (2, 3)))(i)
        batched = jax.vmap(lambda row, s: lax.dynamic_slice(row, (s,), (2,)))(rows, i)
        updated = lax.dynamic_update_slice(x, rows[:2, :2], (i[5], i[4]))
        added = x.at[i].add(rows, mode="drop")
        largest = jax.vmap(lambda row, s: row.at[s].max(9.0, mode="drop"))(rows, i)
        return windows, batched, updated, added, largest, x.at[:, i].get(mode="clip")

    assert_matches_jax(function, normal(5, 7), wild, normal(8, 7), target=target)


@pytest.mark.parametrize("window", [(2, 3), (5, 8), (6, 2)])
@on_every_target
def test_scatter_drops_a_window_that_overhangs(target, window):
    starts = [[1, 2], [-1, 4], [5, -2], [2**31 - 1, 0], [0, -(2**31)], [0, 2], [5, 1], [0, 10]]
    starts = np.array(starts, np.int32)
    scatters = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    gathers = lax.GatherDimensionNumbers((1, 2), (), (0, 1))

    def function(x, starts, updates):
        def read(x):
            return lax.gather(x, starts, gathers, window, mode="fill", fill_value=0)

        added = lax.scatter_add(x, starts, updates, scatters, mode="drop")
        known = lax.scatter(x, np.int32([[5, 1]]), updates[:1], scatters, mode="drop")
        return added, known, jax.vjp(read, x)[1](updates)

    assert_matches_jax(function, normal(6, 11), starts, normal(len(starts), *window), target=target)


def test_updates_of_partial_windows(target):
    def function(x, rows, i):
        interior = x.at[1:-1, 1:-1].set(x[2:, :-2] + x[:-2, 2:])
        cached = jax.vmap(lambda v, s: lax.dynamic_update_slice(v, rows[0], (s,)))(x[:3], i)
        return interior, cached, x.at[i, 5:45].add(rows), x.at[i[0], 2:42].max(rows[1])

    assert_matches_jax(function, normal(7, 50), normal(3, 40), np.int32([4, 0, 4]), target=target)


def test_empty_tensors(target):
    def function(empty, x):
        padded = lax.pad(empty, 1.0, [(1, 2, 3), (0, -1, 1)])
        joined = jnp.concatenate([empty, x])
        return empty.T @ empty, empty.sum(0), padded, joined, jnp.sort(empty, 0), empty.cumsum(0)

    assert_matches_jax(function, normal(0, 3), normal(1, 3), target=target)


def test_constants_printed_as_blobs(target):
    values = normal(120) * 4  # JAX prints over 100 as a blob, and from 0.12 hoists over 1 kB.
    constants = [values > 0, values.astype(np.int8).astype(ml_dtypes.int4)]
    constants += [values.astype(t) for t in (ml_dtypes.float8_e4m3fn, np.float16, np.complex64)]

    def function(x):
        return [
            (c, lax.convert_element_type(jnp.asarray(c).real, np.float32) + x) for c in constants
        ]

    assert_matches_jax(function, np.float32(1), target=target, rtol=0)


def test_contractions(target):
    def function(a, b, i, u):
        mixed = lax.dot(i, i.T, preferred_element_type=np.int32)
        unsigned = lax.dot(u, u.T, preferred_element_type=np.uint32)
        return jnp.einsum("bij,kjb->kbi", a, b), mixed, unsigned, (i > 0) @ (i.T > 100)

    bytes_ = (normal(3, 9) * 90).astype(np.int32)
    arguments = normal(2, 3, 5), normal(4, 5, 2), bytes_.astype(np.int8), bytes_.astype(np.uint8)
    assert_matches_jax(function, *arguments, target=target)


def test_convolutions_and_their_gradients(target):
    def convolve(x, w):
        return lax.conv_general_dilated(
            x, w, (2, 1), [(1, -1), (0, 2)], (1, 2), (2, 1), ("NCHW", "OIHW", "NHWC"), 2
        )

    def function(x, w):
        return convolve(x, w), jax.grad(lambda x, w: (convolve(x, w) ** 2).sum(), (0, 1))(x, w)

    assert_matches_jax(function, normal(2, 4, 9, 5), normal(6, 2, 3, 2), target=target)


def test_windows_and_scans(target):
    def pool(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (1, 2), [(1, 0), (1, 1)])

    def function(x):
        spread = lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 3), "SAME", None, (2, 1))
        scans = lax.cumsum(x, 1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1)
        return pool(x), jax.grad(lambda x: (pool(x) ** 2).sum())(x), spread, scans

    assert_matches_jax(function, normal(5, 8), target=target)


def test_sorting(target):
    def function(x, keys):
        by_two_keys = lax.sort((keys, x, -x), dimension=0, num_keys=2)
        odd = x.at[0, :4].set(np.array([-0.0, 0, -np.inf, np.inf])).astype(jnp.bfloat16)
        few = lax.top_k(x, 3), lax.top_k(odd, 9), lax.top_k(keys.astype(np.uint32) << 24, 4)
        return by_two_keys, few, lax.top_k(jnp.tile(x, 60), 520), lax.approx_max_k(x, 2)

    keys = (normal(6, 9, seed=1) * 2).astype(np.int32).astype(np.uint8)
    assert_matches_jax(function, normal(6, 9), keys, target=target)


def test_fourier_transforms(target):
    def function(x, z):
        real = jnp.fft.rfft2(x), jnp.fft.irfft2(z, (6, 9)), jnp.fft.irfft(z)
        return real, jnp.fft.fftn(z), jnp.fft.ifft(z, axis=1)

    assert_matches_jax(function, normal(3, 7), normal(2, 6, 5, dtype=np.complex64), target=target)


def test_control_flow(target):
    def function(x, n):
        _, steps = lax.scan(lambda h, row: (jnp.tanh(h + row),) * 2, x[0], x, reverse=True)
        counted = lax.fori_loop(n, 5, lambda i, v: v + x[i], x[0])
        never = lax.fori_loop(7, n, lambda i, v: v + 1, n)
        doubled = lax.while_loop(lambda v: v.sum() < 100, lambda v: v * 2, jnp.abs(x))
        cases = [lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], x) for i in (n + 1, n + 3, n + 9)]
        remembered = jax.grad(jax.checkpoint(lambda v: jnp.sin(v * v).sum()))(x)
        return steps, counted, never, doubled, cases, remembered

    assert_matches_jax(function, normal(4, 3), np.int32(-2), target=target)


def test_threefry_bits_equal_xla(target):
    def function(seed):
        keys = jax.random.split(jax.random.key(seed), 4)
        bits = jax.random.bits(keys[0], (5, 7)), jax.random.randint(keys[1], (9,), -4, 100)
        return bits, jax.random.uniform(keys[2], (33,)), jax.random.permutation(keys[3], 20)

    assert_matches_jax(function, np.uint32(2024), target=target, rtol=0)
    assert_matches_jax(lambda s: jax.random.normal(jax.random.key(s), (99,)), 1, target=target)


@pytest.mark.parametrize("algorithm", ["RNG_DEFAULT", "RNG_THREE_FRY"])
def test_bit_generator_equals_xla(target, x64, algorithm):
    requests = [((3, 5), np.uint32), ((3, 4, 2), np.uint32), ((5,), np.uint64), ((), np.uint32)]
    requests += [((7, 3), np.uint8), ((2, 6), np.uint16)]

    def function(state):
        kind = getattr(lax.RandomAlgorithm, algorithm)
        return [lax.rng_bit_generator(state, shape, dtype, kind) for shape, dtype in requests]

    # The counter is about to carry.
    assert_matches_jax(function, np.array([0x123456789ABCDEF, 2**64 - 2], np.uint64), target=target)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_factorisations(target, x64, dtype):
    def function(a, b):
        hermitian = a @ a.mT.conj() + 4 * jnp.eye(4, dtype=dtype)
        u, s, vt = jnp.linalg.svd(b, full_matrices=False)
        right = lax.linalg.triangular_solve(hermitian, b.mT, transpose_a=True, conjugate_a=True)
        values, vectors = jnp.linalg.eigh(hermitian)
        return (
            (jnp.linalg.solve(hermitian, b), jnp.linalg.cholesky(hermitian), jnp.linalg.qr(b)),
            (right, values, jnp.abs(vectors), u * s[:, None] @ vt, jnp.linalg.svdvals(b)),
        )

    arguments = normal(2, 4, 4, dtype=dtype), normal(2, 4, 3, dtype=dtype)
    assert_matches_jax(function, *arguments, target=target, atol=20 * np.finfo(dtype).eps)


def test_the_digamma_of_newer_jax_is_infinite_at_zero(target):
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = stablehlo.custom_call @cpu_digamma_ffi(%x) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    x = np.float32([0, -0.0, -1, np.inf])
    np.testing.assert_array_equal(
        run_text(text, [x], 1, target=target)[0], scipy.special.digamma(x)
    )


def test_ops_that_newer_jax_writes(target):
    real, wide = "tensor<3xf32>", "tensor<3xcomplex<f32>>"
    types = ", ".join([real] * 5 + [wide] * 2)
    text = f"""func.func @main(%x: {real}, %y: {real}, %z: {wide}) -> ({types}) {{
      %0 = stablehlo.fma %x, %x, %y : {real}
      %1 = stablehlo.exp2 %x : {real}
      %2 = stablehlo.log2 %x : {real}
      %3 = stablehlo.custom_call @cpu_lgamma_ffi(%x) : ({real}) -> {real}
      %4 = stablehlo.custom_call @cpu_digamma_ffi(%x) : ({real}) -> {real}
      %5 = stablehlo.exp2 %z : {wide}
      %6 = stablehlo.log2 %z : {wide}
      return %0, %1, %2, %3, %4, %5, %6 : {types}
    }}"""
    x, z = np.float32([0.1, 1.7, 33.3]), normal(3, dtype=np.complex64)
    # All that is left of the product is its rounding error.
    lost = np.float32(np.float64(x) ** 2 - x * x)
    expected = [lost, np.exp2(x), np.log2(x), lax.lgamma(x), lax.digamma(x), np.exp2(z), np.log2(z)]
    for got, want in zip(run_text(text, [x, -(x * x), z], 7, target=target), expected, strict=True):
        assert_close(got, want, atol=0)

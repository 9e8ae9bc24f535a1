"""The tuned emitters against XLA, at sizes that reach their blocks, edges and threads."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, assert_matches_jax, normal, run_jax, run_text, without_nans
from jax import export, lax
from jax_programs import attention
from targets import on_processors

pytestmark = on_processors


@pytest.fixture
def on(target):
    """The options of a run, given any further flags."""
    return lambda *flags: {"target": target, "flags": ["--threads=3", *flags]}


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("mk,kn->mn", (67, 9001), (9001, 35)),  # Several passes over the reduction.
        ("km,kn->mn", (130, 101), (130, 299)),  # Both operands packed.
        ("mk,nk->nm", (75, 61), (530, 61)),  # Transposed on the way in and out.
        ("mk,kn->mn", (29, 2048), (2048, 531)),  # Rows that would collide in the cache.
        ("abk,kn->abn", (5, 7, 1024), (1024, 520)),  # The same, across two row loops.
        ("kab,nk->abn", (70, 5, 7), (2050, 70)),
        ("k,kn->n", (9000,), (9000, 131)),
        ("mk,k->m", (301, 777), (777,)),
        ("abk,k->ab", (7, 59, 1301), (1301,)),  # Distant rows side by side, with some left over.
        ("k,kn->n", (8203 + 8192,), (8203 + 8192, 70)),  # Distant parts of uneven passes.
        ("mk,kn->mn", (13, 333), (333, 1061)),  # Each task packs its own panels,
        ("mk,nk->mn", (70, 1133), (523, 1133)),  # also from a transposed matrix,
        ("bmk,bnk->bmn", (9, 4, 67), (9, 301, 67)),  # and in a batch.
        ("abk,kcd->acbd", (5, 7, 33), (33, 3, 19)),
        ("bmij,bjin->bmn", (3, 29, 6, 11), (3, 11, 6, 41)),
    ],
)
@pytest.mark.parametrize("constant", [[], ["--constant=1"]], ids=["variable", "constant"])
def test_contractions(equation, left, right, constant, on):
    a, b = normal(*left), normal(*right, seed=1)
    [got] = run_jax(lambda a, b: jnp.einsum(equation, a, b) * 2 + 1, a, b, **on(*constant))
    want = np.einsum(equation, a.astype(np.float64), b.astype(np.float64)) * 2 + 1
    assert_close(got, want.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_narrow_integer_products_are_exact(dtype, on):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 1, 0, limits.max // 3], dtype)
    rng = np.random.default_rng(0)
    a, b = rng.choice(values, (37, 101)), rng.choice(values, (101, 43))
    [got] = run_jax(lambda a, b: lax.dot(a, b, preferred_element_type=jnp.int32), a, b, **on())
    assert_close(got, (a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32))


def widened_product(equation, a, b, options):
    def product(a, b):
        return jnp.einsum(equation, a.astype(jnp.int32), b.astype(jnp.int32))

    want = np.einsum(equation, a.astype(np.int64), b.astype(np.int64)).astype(np.int32)
    assert_close(run_jax(product, a, b, **options)[0], want)


def any_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("mk,kn->mn", (13, 3), (3, 70)),
        ("km,nk->nm", (2054, 75), (37, 2054)),
        ("bmjk,bjkn->bmn", (3, 20, 5, 9), (3, 5, 9, 33)),
    ],
)
def test_products_of_bytes(left, right, equation, a, b, on):
    widened_product(equation, any_bytes(left, *a), any_bytes(right, *b), on())


def test_a_sum_of_byte_products_wraps(on):
    a, b = np.full((9, 140_000), 127, np.int8), np.full((140_000, 16), -128, np.int8)
    widened_product("mk,kn->mn", a, b, on("--constant=1"))


@pytest.mark.parametrize("depth", [2, 4])
def test_rows_that_pack_into_one_word(depth, on):
    widened_product(
        "mk,kn->mn", any_bytes(np.int8, 129, depth), any_bytes(np.int8, depth, 70), on()
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_padded_convolution_of_bytes(dtype, on):
    def layer(x, w):
        layout = ("NHWC", "HWIO", "NHWC")
        x, w = x.astype(jnp.int32), w.astype(jnp.int32)
        return lax.conv_general_dilated(x, w, (2, 1), "SAME", dimension_numbers=layout)

    x, w = any_bytes(dtype, 2, 9, 11, 7), any_bytes(np.int8, 3, 3, 7, 20)
    assert_matches_jax(layer, x, w, **on())


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int16])
@pytest.mark.parametrize("length", [2, 3, 67])
def test_short_strides(dtype, length, on):
    def slices(x):
        return [x[:, -1 - (length - 1) * step :: step] for step in (2, 3, 4)]

    x = any_bytes(np.int8, 5, 4 * length) % 5
    assert_matches_jax(slices, x.astype(dtype), **on())


def test_attention(on):
    q, k, v = normal(3, 301, 20), normal(3, 283, 20), normal(3, 283, 27)
    assert_matches_jax(attention, q, k, v, **on(), atol=1e-5)


def test_masked_keys_hide_their_nans_but_masked_values_do_not(on):
    q, k, v = normal(2, 200, 16), normal(2, 200, 16, seed=1), normal(2, 200, 24)
    k[0, 150, 3], v[1, 190, 5] = np.nan, np.inf
    assert_matches_jax(attention, q, k, v, **on(), atol=1e-5)


def test_chained_convolutions(on):
    def layers(x, depthwise, pointwise, strided):
        def conv(x, w, stride=1):
            layout = ("NHWC", "HWIO", "NHWC")
            groups = x.shape[-1] // w.shape[2]
            return lax.conv_general_dilated(
                x, w, (stride, stride), "SAME", None, None, layout, groups
            )

        y = x + jnp.tanh(conv(jax.nn.relu(conv(x, depthwise)), pointwise))
        return y, conv(y, strided, 2)

    weights = normal(3, 3, 1, 20), normal(1, 1, 20, 20) / 9, normal(3, 3, 20, 33)
    assert_matches_jax(layers, normal(2, 27, 31, 20), *weights, **on())


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_, np.complex64, np.float16])
def test_transposes(dtype, on):
    x = (normal(3, 131, 77) * 3).astype(dtype)
    assert_close(run_jax(lambda x: x.transpose(2, 0, 1), x, **on())[0], x.transpose(2, 0, 1))


def test_one_library_serves_every_size(on):
    def layer(x, w):
        return jax.nn.softmax(x @ w).T

    shapes = export.symbolic_args_specs((normal(1, 1), normal(1, 1)), ("m, k", "k, n"))
    text = export.export(jax.jit(layer))(*shapes).mlir_module()
    for m, k, n in [(1, 1, 1), (7, 513, 15), (200, 33, 301)]:
        x, w = normal(m, k) / np.float32(k**0.5), normal(k, n, seed=1)
        assert_close(run_text(text, [x, w], 1, **on())[0], layer(x, w))


def test_a_product_that_two_ops_use_is_rounded_for_both(on):
    # With the product fused into the subtraction alone, the largest element would overflow.
    x = normal(16, 40) * np.float32(1e30)
    [got] = run_jax(lambda x, scale: jax.nn.softmax(x * scale), x, np.float32(0.7), **on())
    assert_close(got, (x == x.max(-1, keepdims=True)).astype(np.float32))


@pytest.mark.parametrize(
    ("size", "dilation", "padding"), [(3, 2, (2, 1)), (2, 3, (-1, 4)), (4, 2, (0, 0))]
)
@pytest.mark.targets("cpu")
def test_transposed_convolutions(size, dilation, padding, target):
    def layer(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), [padding] * 2, (dilation, 2))

    assert_matches_jax(layer, normal(2, 5, 7, 6), normal(9, 5, size, 3), target=target, atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.int8])
@pytest.mark.parametrize(("rows", "group"), [(1, 32), (2, 12), (9, 8)])
def test_group_quantised_weights(dtype, rows, group, on):
    def layer(quantised, scales, zeros, x):
        weights = (quantised.astype(jnp.float32) - zeros[..., None]) * scales[..., None]
        return x @ weights.reshape(75, -1).T

    limits = jnp.iinfo(dtype)
    quantised = np.random.default_rng(0).integers(limits.min, limits.max + 1, (75, 5, group))
    weights = quantised.astype(dtype), normal(75, 5), normal(75, 5, seed=1)
    assert_matches_jax(layer, *weights, normal(rows, 5 * group), **on("--constant=0-2"))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.int8])
def test_narrow_constant_matrix_times_vector(dtype, on):
    w, x = (normal(131, 77) * 9).astype(dtype), normal(77)
    [got] = run_jax(lambda w, x: w.astype(jnp.float32) @ x, w, x, **on("--constant=0"))
    assert_close(got, (w.astype(np.float64) @ x).astype(np.float32))


@pytest.mark.targets("cpu")
def test_a_hole_times_an_infinite_weight_is_nan(target):
    def layer(x, w):
        return lax.conv_general_dilated(x, w, (1,), [(0, 0)], (2,))

    x, w = np.ones((1, 1, 9), np.float32), np.array([[[np.inf, 1]], [[2, 3]]], np.float32)
    want = np.array([[[np.inf, np.nan] * 8, [2, 3] * 8]], np.float32)
    assert_close(run_jax(layer, x, w, target=target)[0], want)


@pytest.mark.parametrize("row", [2, 3, 7])
def test_rows_shorter_than_a_vector(row, on):
    def fn(x, per_column, per_row):
        y = x * per_column + per_row[..., None] + jnp.arange(row)
        return y, jnp.concatenate([x[..., ::-1], x], -1)

    assert_matches_jax(fn, normal(3, 1001, row), normal(row), normal(3, 1001), **on())


@pytest.mark.parametrize("shape", [(63,), (64,), (3, 77), (4, 511), (31, 517), (32, 512)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_])
def test_choices_keep_the_first_of_equals(shape, dtype, on):
    x = (normal(*shape) * 4).round().clip(0).astype(dtype)
    lines = np.stack([x, np.sort(x), np.zeros_like(x)])
    if dtype == np.float32:
        lines[2, ..., [41, -1]] = np.nan
    got = run_jax(lambda *xs: [(x.argmax(-1), x.argmin(-1)) for x in xs], *lines, **on())
    np.testing.assert_array_equal(got, [f(x, -1) for x in lines for f in (np.argmax, np.argmin)])


def test_a_choice_among_computed_terms(on):
    def closest(points, to):
        distances = jnp.exp(-points) + jnp.abs(points - to[:, None])
        return distances.argmin(1), distances - distances[0].max()

    assert_matches_jax(closest, normal(5, 2003), normal(5) + 1, **on())


def test_long_sum_is_shared_among_threads(on):
    x = normal(3 * 7 * 10007)
    [got] = run_jax(lambda x: (x * x).sum(), x, **on())
    assert_close(got, np.float32((x.astype(np.float64) ** 2).sum()))


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [(jnp.expm1, np.expm1, 3), (jnp.log1p, np.log1p, 3), (lax.erfc, np.vectorize(math.erfc), 6)],
)
def test_further_vector_functions(function, exact, ulps, on):
    patterns = np.random.default_rng(0).integers(0, 2**32, 20_000, dtype=np.uint32)
    special = [0.0, -0.0, -1, np.inf, -np.inf, np.nan, 88.7, 88.8, 1e-45]
    x = np.concatenate([patterns.view(np.float32), normal(20_000) * 4, np.float32(special)])
    with np.errstate(all="ignore"):
        want = exact(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_array_max_ulp(*without_nans(run_jax(function, x, **on())[0], want), ulps)


def test_vector_power(on):
    special = np.float32([0.0, -0.0, 1, -1, -2, 3, 0.5, 1e-45, 3e38, np.inf, -np.inf, np.nan])
    x = np.concatenate([np.exp(normal(9000) * 9), special.repeat(special.size)])
    y = np.concatenate([normal(9000, seed=1) * 5, np.tile(special, special.size)])
    with np.errstate(all="ignore"):
        want = (x.astype(np.float64) ** y).astype(np.float32)
    np.testing.assert_array_max_ulp(*without_nans(run_jax(lax.pow, x, y, **on())[0], want), 1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("item", [(13,), (3, 13)])
@pytest.mark.targets("cpu")
def test_a_scan_multiplies_its_inputs_ahead(item, reverse, target):
    def network(xs, inward, recurrent):
        def step(h, x):
            h = jnp.tanh(x @ inward.T + h @ recurrent)
            return h, h

        return lax.scan(step, jnp.zeros((*item[:-1], 35)), xs, reverse=reverse)

    assert_matches_jax(
        network, normal(9, *item), normal(35, 13) / 4, normal(35, 35) / 9, target=target
    )

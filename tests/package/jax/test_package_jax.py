"""`kina.jit`, and JAX's arrays."""

import functools
import gc
import inspect
import os
import pickle
import re
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import kina
import numpy as np
import pytest
from harness import assert_close
from jax.experimental import serialize_executable
from kina import _jax_arrays

rng = np.random.default_rng(0)
WEIGHTS = np.ones(3, np.float32)


def normal(*shape):
    return jnp.asarray(rng.standard_normal(shape, np.float32))


def assert_same(function, *args, **kwargs):
    """`function` is from kina.jit."""
    actual, expected = function(*args, **kwargs), function.__wrapped__(*args, **kwargs)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert isinstance(got, jax.Array)
        assert_close(got, jnp.asarray(want), atol=1e-4)


def test_trees_and_keywords():
    @kina.jit
    def layer(parameters, x, *, scale, unused=None):
        """Some words."""
        y = jnp.tanh(x @ parameters["w"] + parameters["b"]) * scale
        return {"y": y, "more": (y.sum(), None, [x, 3])}

    assert (layer.__name__, layer.__doc__) == ("layer", "Some words.")
    assert_same(layer, {"w": normal(4, 3), "b": normal(3)}, normal(2, 4), scale=2.0, unused=[1])


@pytest.fixture(params=["usual", "with constants"])
def jit(request):
    """A function with constant arguments has its own way to the library."""

    def with_constants(function, **options):
        def taking_weights(*args, weights, **kwargs):
            return function(*args, **kwargs)

        parameters = [*inspect.signature(function).parameters.values()]
        parameters.append(inspect.Parameter("weights", inspect.Parameter.KEYWORD_ONLY))
        taking_weights.__signature__ = inspect.Signature(parameters)
        jitted = kina.jit(taking_weights, constant_argnames="weights", **options)
        return functools.update_wrapper(functools.partial(jitted, weights=WEIGHTS), function)

    return kina.jit if request.param == "usual" else with_constants


def test_it_compiles_once_for_each_set_of_types(jit):
    traces = []

    @functools.partial(jit, static_argnums=1)
    def power(x, n):
        traces.append((x.shape, x.dtype.name, n))
        return x**n

    x = jnp.arange(3)
    for _ in range(2):
        assert power(x, 2).tolist() == [0, 1, 4]
        assert power(np.arange(3), 2).tolist() == [0, 1, 4]
        assert power(x, 2.0).dtype == jnp.float32
        assert power(x[:2], n=3).tolist() == [0, 1]
    assert traces == [((3,), "int32", 2), ((3,), "int32", 2.0), ((2,), "int32", 3)]
    with pytest.raises((TypeError, ValueError), match="hashable"):
        power(x, [2])


def test_types_follow_jax(jit):
    double = jit(lambda x: x * 2)
    assert double(np.ones(2)).dtype == jnp.float32
    assert double(jnp.ones(2, jnp.bfloat16)).dtype == jnp.bfloat16
    assert (double(1.5) * jnp.ones(1, jnp.float16)).dtype == jnp.float16  # It is still weak.
    with jax.enable_x64(True):
        assert double(np.array([1 + 2**-40])).tolist() == [2 + 2**-39]


def test_random_keys_and_void_gradients(jit):
    @jit
    def draw(key):
        key, other = jax.random.split(key)
        return key, jax.random.bits(other, [4])

    (key, bits), (expected_key, expected_bits) = (
        f(jax.random.key(7)) for f in (draw, draw.__wrapped__)
    )
    assert key == expected_key
    assert bits.tolist() == expected_bits.tolist()

    gradient = jit(jax.grad(lambda p: p[0] * p[1], allow_int=True))((2.0, 3))
    assert gradient[0] == 3
    assert gradient[1].dtype == jax.dtypes.float0
    assert jit(lambda g: g[0] + 1)(gradient) == 4


def test_constant_arguments_follow_the_arrays_that_are_passed():
    linear = kina.jit(lambda weights, x: x @ weights[0] + weights[1], constant_argnames="weights")
    x = normal(16, 64)
    for _ in range(3):
        weights = [normal(64, 64), normal(64)]
        assert_same(linear, weights, x)
        assert_same(linear, weights, 2 * x)


def test_weights_in_the_closure_keep_the_values_that_were_traced(jit):
    large, other, small, x = np.array(normal(64, 64)), normal(64, 64), normal(64), normal(2, 64)
    model = jit(lambda x: x @ large @ other + small + large[0])
    assert_same(model, x)
    before = model(x)
    large[...] = 0
    assert model(x).tolist() == before.tolist()


def test_a_donated_array_is_updated_in_place_unless_it_is_shared(jit):
    put = jit(lambda cache, i: cache.at[i].set(1.0), donate_argnums=0)
    original = np.zeros(64, np.float32)
    first = jax.device_put(original)
    cache = put(first, 0)
    assert first.is_deleted()
    assert not original.any()

    address = cache.unsafe_buffer_pointer()
    cache = put(put(cache, 1), 2)
    assert cache.unsafe_buffer_pointer() == address
    view = np.asarray(cache)
    cache = put(cache, 3)
    assert (view[:5].tolist(), cache[:5].tolist()) == ([1, 1, 1, 0, 0], [1, 1, 1, 1, 0])
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        put(first, 4)


def test_methods_and_nested_functions():
    class Model:
        factor = 3

        @kina.jit(static_argnums=0)
        def scale(self, x):
            return x * self.factor

    assert kina.jit(jax.grad(lambda x: Model().scale(x) ** 2))(1.0) == 18
    assert Model().scale(2) == 6


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no argument 'z' to be constant"):
        kina.jit(lambda x: x, constant_argnames="z")
    with pytest.raises(ValueError, match="is constant and donated"):
        kina.jit(lambda x: x, constant_argnums=0, donate_argnames="x")
    with pytest.raises(kina.CompileError, match=r"test_package_jax.py:\d+:\d+: error: .*@absent"):
        kina.jit(lambda x: jax.ffi.ffi_call("absent", jax.typeof(x))(x))(normal(2))


def test_a_compiled_function_answers_jax_arrays_in_kind():
    widen = kina.compile("""func.func @main(%x: tensor<2xbf16>) -> tensor<2xf64> {
      %y = stablehlo.convert %x : (tensor<2xbf16>) -> tensor<2xf64>
      return %y : tensor<2xf64>
    }""")
    result = widen(jnp.array([1.5, -2], jnp.bfloat16))
    assert isinstance(result, jax.Array)
    assert (result.dtype, result.tolist()) == (np.float64, [1.5, -2])
    with pytest.raises(ValueError, match="must be a writable"):
        widen(jnp.zeros(2, jnp.bfloat16), out=result)


@pytest.mark.parametrize("put", [_jax_arrays.to_jax, lambda x: _jax_arrays._put_publicly(x, None)])
def test_results_reach_jax_without_a_copy(put):
    array = kina.compile("fn(x: F64) { x }")(0.1)
    assert put(array).unsafe_buffer_pointer() == array.ctypes.data
    assert put(array).tolist() == 0.1


@pytest.mark.parametrize("is_weak", [False, True])
def test_results_that_arrive_with_strong_types_promote_as_in_jax(is_weak):
    """As those do that come from a GPU."""
    expected = jnp.asarray(1.5) if is_weak else jnp.float32(1.5)
    result = _jax_arrays.with_weakness(jnp.float32(1.5), jax.typeof(expected))
    half = jnp.ones(1, jnp.float16)
    assert (result * half).dtype == (expected * half).dtype and result == 1.5


def test_an_inner_jit_may_close_over_a_large_array(jit):
    table = np.arange(3000, dtype=np.float32)
    inner = jax.jit(lambda x: x * jnp.asarray(table))
    np.testing.assert_array_equal(jit(lambda x: inner(x) + 1)(2.0), table * 2 + 1)


def test_closures_of_one_shape_keep_their_own_arrays():
    def scaler(table):
        inner = jax.jit(lambda x: x @ table)
        return kina.jit(lambda x: inner(x) + jax.lax.fori_loop(0, 2, lambda _, y: inner(y), x))

    x = normal(2, 64)
    for table in [normal(64, 64), normal(64, 64)]:
        assert_close(scaler(table)(x), x @ table + x @ table @ table, atol=1e-3)


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, bool, jnp.float8_e5m2, jnp.complex64])
def test_elements_cross_in_both_directions(jit, dtype):
    x = np.array([[1, 0, 3], [2, 6, 0], [7, 0, 1]]).astype(dtype)
    same, wide, empty = jit(lambda x, none: (x.T, x.astype(jnp.complex64), none))(x, x[:0])
    assert (same.tolist(), wide.tolist()) == (x.T.tolist(), x.astype(complex).tolist())
    assert empty.shape == (0, 3)


@pytest.fixture
def compiled(monkeypatch, capsys):
    """Gives the names of what Kina has compiled since it was last asked."""
    monkeypatch.setenv("KINA_LOG", "1")
    return lambda: re.findall(r"Kina runs (.*):", capsys.readouterr().err)


def test_it_composes_with_transformations_and_stays_compiled(jit, compiled):
    def loss(x):
        return jnp.sum(jnp.sin(x) * x)

    x, ours = normal(3, 4), jit(loss)
    for transform in [
        jax.grad,
        jax.vmap,
        lambda f: jax.jit(jax.hessian(f)),
        lambda f: lambda x: jax.lax.scan(lambda total, row: (total + f(row), total), 0.0, x)[1],
        lambda f: jax.grad(lambda x: kina.jit(lambda y: f(x) * y)(2.0)),
    ]:
        expected = transform(loss)(x)
        compiled()
        assert_close(transform(ours)(x), expected, atol=1e-5)
        assert compiled()


def test_a_function_is_traced_once_however_often_it_is_wrapped():
    traces = []

    def square(x):
        traces.append(x)
        return x * x

    assert [jax.grad(kina.jit(square))(3.0) for _ in range(3)] == [6] * 3
    assert len(traces) == 1


def test_the_switches_of_jax_act(jit):
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        jit(lambda x: jnp.log(x - 2))(1.0)
    with jax.disable_jit():
        assert jit(lambda x: x if x > 0 else -x)(jnp.array(-3)) == 3
    scale = [1]
    scaled = jit(lambda x: x * scale[0])
    assert scaled(3) == 3
    scale[0] = 2
    jax.clear_caches()
    assert scaled(3) == 6


def test_refs_are_updated(jit):
    def add(ref, x):
        ref[...] += x

    total = jax.new_ref(jnp.zeros(2))
    jit(add)(total, 1.0)
    jit(lambda x: add(total, x))(2.0)
    assert total[...].tolist() == [3, 3]


def test_stages_and_the_other_arguments_of_jit(compiled):
    place = jax.device_put(0, jax.devices()[-1]).sharding
    twice = kina.jit(lambda x, _: 2 * x, out_shardings=place, keep_unused=True, inline=True)
    assert twice.eval_shape(normal(3), 0).shape == (3,)
    result = twice.lower(1.0, 0).compile()(4.0, 0)
    assert (result, result.device) == (8, jax.devices()[-1])
    assert compiled() == ["jit__lambda_"]


def test_it_says_that_xla_runs_a_function_on_several_devices():
    mesh = jax.sharding.Mesh(jax.devices(), "x")
    x = jax.device_put(jnp.arange(8), jax.NamedSharding(mesh, jax.P("x")))
    with pytest.warns(kina.CompileWarning, match="because it is for several devices"):
        assert kina.jit(lambda x: x + 1)(x).tolist() == list(range(1, 9))


def test_calls_may_overlap():
    table = normal(256, 256) / 16
    model = kina.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ table), x))
    inputs = [normal(64, 256) for _ in range(12)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda x: np.asarray(model(x)), inputs))
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result, model(x))
    assert_close(results[0], model.__wrapped__(inputs[0]), atol=1e-4)


def test_a_dropped_function_takes_its_library_with_it():
    def libraries():
        gc.collect()
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[4] for line in lines if "kina-library" in line}

    before, function = libraries(), lambda x: x + 1
    jitted, watched = kina.jit(function), weakref.ref(function)
    assert jitted(1) == 2
    own = libraries() - before
    assert len(own) == 1
    del jitted, function
    assert not own & libraries()
    assert watched() is None


def test_ctrl_c_stops_a_loop():
    endless = kina.jit(lambda x: jax.lax.while_loop(lambda y: y < 2, jnp.sin, x))
    assert endless(3.0) == 3
    # A job in the background of a script inherits that the signal is ignored.
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        endless(1.0).block_until_ready()
    signal.signal(signal.SIGINT, old)


def test_an_executable_without_its_library_fails_cleanly():
    executable = kina.jit(lambda x: x + 1).lower(1).compile()
    saved = serialize_executable.serialize(executable)
    del executable
    jax.clear_caches()
    gc.collect()
    with pytest.raises(jax.errors.JaxRuntimeError, match="no longer loaded"):
        serialize_executable.deserialize_and_load(*saved, execution_devices=jax.devices()[:1])(
            1
        ).item()


@pytest.mark.parametrize("reads_all", [True, False])
def test_a_serialized_export_is_compiled(tmp_path, reads_all):
    def model(x, *, y):
        return x.sum(0) + (y if reads_all else 1)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    x, y = normal(5, 3), normal(3)
    exported = jax.export.export(jax.jit(model))(rows if reads_all else x, y=y)
    (tmp_path / "model.jax").write_bytes(exported.serialize())
    assert_close(kina.compile(tmp_path / "model.jax")(x, y), model(x, y=y))
    module = kina.compile(exported.mlir_module_serialized)
    assert_close(module(*[x, y][: 1 + reads_all]), model(x, y=y))
    with pytest.raises(kina.CompileError, match="cannot read this export"):
        kina.compile(exported.mlir_module_serialized[:100])


@pytest.mark.parametrize("dtype", [np.complex64, bool, jnp.bfloat16, jnp.int4, np.uint8])
def test_a_closure_may_hold_a_large_array_of_any_type(dtype):
    table = rng.integers(0, 7, 2000).astype(dtype)
    assert kina.jit(lambda i: jnp.asarray(table)[i])(np.arange(99)).tolist() == table[:99].tolist()


def test_a_long_call_returns_at_once_and_outlives_its_function():
    x = jnp.eye(128).block_until_ready()
    power = kina.jit(lambda x: jax.lax.fori_loop(0, 800, lambda _, y: y @ x @ x, x))
    power(x).block_until_ready()
    results = [power(power(x)) for _ in range(2)]
    assert not results[-1].is_ready()
    del power
    jax.clear_caches()
    np.testing.assert_array_equal(results[-1], x)


def test_scales_of_blocks_are_moved_and_converted():
    scale = jnp.float8_e8m0fnu
    every = np.arange(256, dtype=np.uint8).view(scale)
    numbers = np.float32([0, -1, 1.49, 1.5, 2**-127, 1e-38, 2e38, 3e38, np.inf, np.nan])

    def convert(scales, numbers):
        table = jnp.asarray(every[126:130])
        return scales[::-1].astype(np.float32), numbers.astype(scale), table.astype(np.int32)

    wide, narrow, integers = kina.jit(convert)(every, numbers)
    np.testing.assert_array_equal(wide, every[::-1].astype(np.float32))
    assert np.asarray(narrow).tobytes() == numbers.astype(scale).tobytes()
    assert integers.tolist() == [0, 1, 2, 4]
    with pytest.raises(kina.CompileError, match="f8E8M0FNU"):
        kina.jit(jnp.multiply)(every, every)


@kina.jit
def decorated(x):
    return x + 1


def test_a_pickled_function_stays_in_kina(compiled):
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(kina.jit(functools.partial(max, 2), static_argnums=0)))(3) == 3
    assert compiled()

"""`kina.jax.export`, against `jax.grad`, and the refusal to differentiate JAX's own text."""

import functools

import jax
import jax.numpy as jnp
import kina
import numpy as np
import pytest
from harness import assert_close, normal, run_file
from jax import lax
from jax.sharding import PartitionSpec as P
from kina.jax import export
from mpi_jobs import results_of

X = np.float32([0.3, 1.2, 0, -0.7])
SLOPE = "let slope = fn(f) { fn(x) { let (_, g) = handle f(x) with reverseMode in g } } in\n"


@jax.custom_vjp
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(lambda limit, x: (x, limit), lambda limit, g: (None, g.clip(-limit, limit)))


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def quantise(levels, x):
    return jnp.round(x * levels) / levels


@quantise.defjvp
def _(levels, primals, tangents):
    rounded = quantise(levels, *primals)
    return rounded, tangents[0] * jnp.cos(rounded)


@jax.custom_jvp
def double_and_root(x):
    return 2 * x, jnp.sqrt(abs(x))


double_and_root.defjvp(lambda x, t: (double_and_root(*x), (2 * t[0], t[0] / jnp.sqrt(abs(x[0])))))


def unused_infinite_slope(w):
    double, root = jax.jit(jax.checkpoint(double_and_root))(w)
    return double_and_root(w)[0] + double * lax.stop_gradient(root) * (root > 0.6)


def unused_infinite_slope_in_a_loop(w):
    def step(carry, x):
        double, root = double_and_root(x)
        return carry * double, (double, root)

    def feed(_, pair):
        """The root reaches the result only by way of the next step."""
        return pair[0] * pair[1], double_and_root(pair[1])[1]

    last, (doubles, roots) = lax.scan(step, 1.0, w)
    return last + doubles * (roots > 0.6) + lax.fori_loop(0, 2, feed, (w, w + 3))[0]


def more_factorisations(w):
    matrix = jnp.outer(w, w[::-1] + 1) + jnp.diag(w + 2)
    q, r, _ = jax.scipy.linalg.qr(matrix, pivoting=True)
    solution = lax.linalg.tridiagonal_solve(w, w + 3, w[::-1], matrix)
    return jnp.sin(q) * r[0] + solution + abs(jnp.linalg.eigvals(matrix)).sum()


def eigenvalues_of_a_triangle(w):
    matrix = w.reshape(2, 2)
    symmetric = matrix + lax.stop_gradient(matrix.T)
    repeated = jnp.eye(2) + (matrix - lax.stop_gradient(matrix))
    values = [jnp.linalg.eigh(m, symmetrize_input=False)[0] for m in (symmetric, repeated)]
    return values[0] ** 3 + values[1]


@jax.custom_vjp
def doubled_in_training(x):
    return x, jnp.int32(1)


doubled_in_training.defvjp(lambda x: ((2 * x, jnp.int32(2)), None), lambda _, g: (3 * g[0],))


def values_that_rules_change(w, other):
    def step(total, x):
        y, count = doubled_in_training(x)
        return total + count * y**2, None

    spectrum = jnp.linalg.eigh(w.reshape(2, 2), symmetrize_input=False)[0]
    unused_slope = lax.stop_gradient(doubled_in_training(w)[0])
    factor = doubled_in_training(other)[0] + unused_slope
    return lax.scan(step, 0.0, w)[0] + (spectrum**3).sum() + (factor * w).sum()


def td_loss(w):
    return (w - lax.stop_gradient(1 + 0.9 * w)) ** 2


def in_control_flow(w):
    def step(h, x):
        h = lax.cond(x > 0, td_loss, lambda h: jax.checkpoint(jax.nn.relu)(h - 0.3), h)
        return jax.jit(quantise, static_argnums=0)(4, h) + x, clip_gradient(0.1, h)

    return sum(y.sum() for y in lax.scan(step, w, w))


def implicit_solutions(w):
    matrix = jnp.outer(w, w) + 2 * jnp.eye(4)
    rough, _ = jax.scipy.sparse.linalg.cg(lambda v: matrix @ v, w + 1, maxiter=1)
    return rough + jnp.linalg.solve(matrix, jnp.cos(w))


FUNCTIONS = {
    "td_loss": td_loss,
    "straight_through": lambda w: w + lax.stop_gradient(jnp.round(w) - w),
    "relu": jax.nn.relu,
    "custom_vjp": lambda w: clip_gradient(w[0], w) ** 3,
    "custom_jvp": lambda w: jax.vmap(lambda x: quantise(4, x))(w),
    "control_flow": in_control_flow,
    "implicit_solutions": implicit_solutions,
    "unused_infinite_slope": unused_infinite_slope,
    "unused_infinite_slope_in_a_loop": unused_infinite_slope_in_a_loop,
    "more_factorisations": more_factorisations,
    "eigenvalues_of_a_triangle": eigenvalues_of_a_triangle,
    "inner_gradient": lambda w: jax.grad(lambda v: (quantise(4, v) * td_loss(v)).sum())(w),
    "gamma_sample": lambda w: jax.random.gamma(jax.random.key(0), w + 1),
    "bits": lambda w: lax.reduce_precision(w, 5, 3) * (w.view(jnp.int32) + 1).view(jnp.float32),
    "index_out_of_range": lambda w: jnp.asarray(w)[jnp.array([0, 7, -9])],
    "clamp_at_its_bounds": lambda w: lax.clamp(0.0, w, 1.2),
    "second_argument_alone": lambda w: jax.scipy.special.betainc(2.0, 3.0, jax.nn.sigmoid(w)),
    "complex": lambda w: jnp.abs(lax.stop_gradient(w + 1j) * jnp.logaddexp(w * 1j, 0.5 + 0j)),
}


def total_gradient(function):
    return jax.jit(jax.grad(lambda *xs: function(*xs).sum()))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_those_of_jax(name):
    function = FUNCTIONS[name]
    value, gradient = kina.compile(export(function, X).text, grad=[0])(X)
    assert_close(value, jax.jit(function)(X))
    assert_close(gradient, total_gradient(function)(X))


def test_only_a_derivative_takes_the_values_of_rules():
    function, other = values_that_rules_change, X[::-1]
    text = export(function, X, other).text
    assert_close(kina.compile(text)(X, other), jax.jit(function)(X, other))
    for position in (0, 1):
        expected = jax.jit(jax.value_and_grad(function, position))(X, other)
        for got, want in zip(kina.compile(text, grad=[position])(X, other), expected, strict=True):
            assert_close(got, want)


def by_a_kernel(x):
    return jax.ffi.ffi_call("a_training_kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def printed(x):
    jax.debug.print("{}", x)
    return x


@pytest.mark.parametrize(
    ("forward", "backward", "size"),
    [(by_a_kernel, abs, "4"), (abs, by_a_kernel, "n"), (printed, abs, "n")],
)
def test_inference_does_without_the_foreign_code_of_a_rule(forward, backward, size):
    layer = jax.custom_vjp(lambda x: x * 1.5)
    layer.defvjp(lambda x: (forward(x), None), lambda _, g: (backward(g),))
    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape(size), np.float32)
    text = export(lambda x: layer(x).sum(), argument).text
    assert_close(kina.compile(text)(X), X.sum() * 1.5)
    with pytest.raises(kina.CompileError, match="an export cannot run its rule's"):
        kina.compile(text, grad=[0])


def test_a_mapped_import_takes_the_values_of_rules(tmp_path):
    def function(x):
        return doubled_in_training(x)[0] ** 2

    program = """fn(xs: tensor<F32, [4]>) {
      (map(xs, model), map(xs, slope(model)), slope(fn(ys) { sum(map(ys, model)) })(xs))
    }"""
    path = importing(tmp_path, export(function, X[0]).text, program)
    for got, want in zip(run_file(path, [X], 3), [X * X, 12 * X, 12 * X], strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_functions_have_the_slopes_of_jax_at_zero_and_far_out(dtype):
    names = "abs acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 log log1p logistic"
    names += " rsqrt sign sin sinh sqrt square tan tanh" + " cbrt erf erfc" * (dtype == np.float32)
    functions = [getattr(lax, name) for name in names.split()]
    points = [0, 1e-3, -0.5, 3, -40] + [1e-3j, 0.3 - 2j] * (dtype == np.complex64)
    arguments = [np.array(points, dtype)] * len(functions)

    def function(*xs):
        return sum(f(x).real.sum() for f, x in zip(functions, xs, strict=True))

    positions = range(len(functions))
    _, *gradients = kina.compile(export(function, *arguments).text, grad=positions)(*arguments)
    expected = jax.jit(jax.grad(function, positions))(*arguments)
    for name, got, want in zip(names.split(), gradients, expected, strict=True):
        defined = np.isfinite(want)
        np.testing.assert_allclose(got[defined], want[defined], 2e-5, 1e-6, err_msg=name)


def test_symbolic_sizes_reach_the_rules():
    def function(x):
        return quantise(4, jax.nn.softplus(x).reshape(-1)) * td_loss(x).mean()

    shape = jax.export.symbolic_shape("rows, 2 * columns")
    compiled = kina.compile(export(function, jax.ShapeDtypeStruct(shape, "f")).text, grad=[0])
    for x in (normal(1, 2), normal(5, 6)):
        assert_close(compiled(x)[1], total_gradient(function)(x))


def importing(folder, text, program):
    (folder / "model.mlir").write_text(text)
    path = folder / "main.kina"
    path.write_text('let model = (import "model.mlir").main in\n' + SLOPE + program)
    return path


def test_an_import_has_both_modes_and_second_derivatives(tmp_path, target):
    def function(x):
        return jax.nn.softplus(quantise(4, x)) * td_loss(x)

    program = """fn(xs: tensor<F32, [4]>) { map(xs, fn(x) {
      let (_, forward) = handle model(x) with forwardMode(1) in
      let (_, second) = handle slope(model)(x) with forwardMode(1) in
      (forward, second, slope(slope(model))(x))
    }) }"""
    path = importing(tmp_path, export(function, X[0]).text, program)
    first, second = (jax.vmap(f)(X) for f in (jax.grad(function), jax.hessian(function)))
    for got, want in zip(
        run_file(path, [X], 3, target=target), [first, second, second], strict=True
    ):
        assert_close(got, want)


def test_an_order_beyond_the_export_is_refused(tmp_path):
    text = export(lambda x: quantise(4, x), X[0], order=1).text
    with pytest.raises(kina.CompileError, match="no rule of this order for `quantise`"):
        kina.compile(importing(tmp_path, text, "slope(slope(model))(1.0)"))


def test_a_rule_that_fails_is_an_error_only_where_it_is_needed():
    @jax.custom_jvp
    def opaque(x):
        return 2 * x

    @opaque.defjvp
    def _(primals, tangents):
        raise NotImplementedError("not written yet")

    text = export(lambda x, y: opaque(x) * y, X, X).text
    assert_close(kina.compile(text, grad=[1])(X, X)[1], 2 * X)
    with pytest.raises(kina.CompileError, match="`opaque`: NotImplementedError: not written yet"):
        kina.compile(text, grad=[0])


def test_a_rule_may_close_over_what_is_not_differentiated():
    def function(x, scale):
        scaled = jax.custom_jvp(lambda v: v * scale)
        scaled.defjvp(lambda primals, tangents: (primals[0] * scale, 3 * tangents[0] * scale))
        return scaled(x)

    text = export(function, X, X).text
    assert_close(kina.compile(text, grad=[0])(X, X + 1)[1], total_gradient(function)(X, X + 1))
    with pytest.raises(kina.CompileError, match="closes over a value that is being differentiated"):
        kina.compile(text, grad=[1])


def test_rules_in_a_shard_map(tmp_path):
    @jax.custom_vjp
    def scale(w, x):
        return w * x

    scale.defvjp(
        lambda w, x: (w * x, (w, x)), lambda r, g: (lax.psum(3 * g * r[1], "i"), jnp.sin(r[0]) * g)
    )
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(P(), P("i")), out_specs=P())
    def function(w, x):
        return quantise(4, lax.psum(td_loss(scale(w, x)), "i"))

    inputs, path = [X[:2], X], tmp_path / "model.mlir"
    export(function, *inputs, path=path)
    expected = jax.jit(jax.grad(lambda *xs: function(*xs).sum(), (0, 1)))(*inputs)
    for got, want in zip(results_of(2, path, inputs, 3, "--grad=0,1")[1:], expected, strict=True):
        assert_close(got, want)


def test_arguments_keep_their_names_and_places(tmp_path):
    table = jnp.asarray(normal(4, 300))

    def function(weights, unused, x, power, *, shift):
        return {"y": (weights["scale"] * x) ** power @ table + shift}

    jitted = jax.jit(function, static_argnames="power")
    arguments, shift = ({"scale": normal(4)}, np.int32(1), X, 2), np.float32(3)
    path = tmp_path / "model.mlir"
    exported = export(
        jitted, *arguments, kwargs={"shift": shift}, constant_argnames="weights", path=path
    )
    assert list(exported.parameters) == ["weights['scale']", "closure[0]"]
    for parameters in (exported.parameters, path.with_suffix(".safetensors")):
        compiled = kina.compile(path, parameters=parameters)
        assert [argument.name for argument in compiled.arguments] == ["unused", "x", "shift"]
        assert_close(compiled(1, X, shift), jitted(*arguments, shift=shift)["y"])
    with pytest.raises(ValueError, match="argument 'bias' is to be constant"):
        export(jnp.sin, X, constant_argnames="bias")


def test_donation_is_kept():
    compiled = kina.compile(export(jax.jit(jnp.add, donate_argnums=1), X, X).text)
    assert [argument.donated_to for argument in compiled.arguments] == [None, 0]


@pytest.mark.parametrize(
    "write",
    [
        lambda f: jax.jit(f).lower(X[0]).as_text(),
        lambda f: jax.export.export(jax.jit(f))(X[0]).mlir_module(),
    ],
    ids=["lower", "export"],
)
def test_the_text_that_jax_writes_is_refused(tmp_path, write):
    # As written, this one's result does not depend on its argument.
    text = write(lambda x: quantise(4, x))
    ways_on = "kina.jax.export, or pass --grad-as-written"
    with pytest.raises(kina.CompileError, match=ways_on):
        kina.compile(text, grad=[0])
    with pytest.raises(kina.CompileError, match=ways_on):
        kina.compile(importing(tmp_path, text, "slope(model)(1.0)"))
    assert kina.compile(text, grad=[0], flags=["--grad-as-written"])(0.3) == (0.25, 0)
    beside = importing(tmp_path, text, "slope(fn(x) { x * model(0.3) })(1.0)")
    assert kina.compile(beside)() == 0.25

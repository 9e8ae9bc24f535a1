"""What `jax.export` prints: symbolic shapes, composites, several platforms and donation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, kina, normal, run_text
from jax import export, lax


def export_text(function, *shapes, constraints=(), **options):
    """`shapes` are such as "b, 8", of f32."""
    scope = export.SymbolicScope(constraints)
    specs = [
        jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), np.float32)
        for shape in shapes
    ]
    return export.export(jax.jit(function), **options)(*specs).mlir_module()


def check(text, function, *arguments, leading=(), **options):
    expected = jax.tree.leaves(jax.jit(function)(*arguments))
    results = run_text(text, [*leading, *arguments], len(expected), **options)
    for got, want in zip(results, expected, strict=True):
        assert_close(got, want)


def transformer_block(x, qkv, out, up, down):
    def norm(v):
        return (v - v.mean(-1, keepdims=True)) * lax.rsqrt(v.var(-1, keepdims=True) + 1e-5)

    batch, length, width = x.shape
    q, k, v = jnp.split((norm(x) @ qkv).reshape(batch, length, 2, -1), 3, axis=-1)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8
    weights = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf))
    x = x + jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(batch, length, width) @ out
    return x + jax.nn.gelu(norm(x).reshape(-1, width) @ up).reshape(batch, length, -1) @ down


def test_symbolic_transformer_block(target):
    text = export_text(transformer_block, "b, t, 16", "16, 48", "16, 16", "16, 40", "40, 16")
    weights = [normal(*shape) / 4 for shape in [(16, 48), (16, 16), (16, 40), (40, 16)]]
    for shape in [(1, 1, 16), (3, 19, 16)]:
        check(text, transformer_block, normal(*shape), *weights, target=target)


@pytest.mark.parametrize("name", ["sinh", "cosh", "arcsinh", "arccosh"])
def test_functions_in_composites_keep_their_accuracy(name):
    x = np.linspace(1.5, 89.4, 200, dtype=np.float32)
    [result] = run_text(export_text(getattr(jnp, name), "n"), [x], 1)
    exact = getattr(np, name)(x.astype(np.float64))
    np.testing.assert_array_max_ulp(result, exact.astype(np.float32), 4)


def test_symbolic_sizes_in_every_family(target):
    def function(x, y):
        n = x.shape[0]
        start = jnp.argmax(y[:, 0])
        windows = (
            lax.reduce_window(x, 0.0, lax.add, (3, 1), (2, 1), "SAME"),
            lax.reduce_window(x, -jnp.inf, lax.max, (n - 1, 2), (1, 1), "VALID"),
            lax.conv(x.T[None], jnp.ones((2, 4, 3)), (2,), "SAME"),
        )
        slices = x[1::2], lax.dynamic_slice(y, (start, 0), (n, 2)), x.at[start].add(1, mode="drop")
        scanned = lax.scan(lambda h, row: (h + row,) * 2, x[0], x)
        resized = lax.pad(x, 0.0, [(n, -1, 1), (0, 0, 0)]), jnp.concatenate([x, y]), jnp.arange(n)
        return windows, slices, scanned, resized, x.cumsum(0), lax.top_k(y.T, n), jnp.sort(x, 0)

    text = export_text(function, "n, 4", "2*n, 4", constraints=["n >= 2"])
    for n in (2, 7):
        check(text, function, normal(n, 4), normal(2 * n, 4), target=target)


def test_broken_size_constraint_is_an_error(target, tmp_path):
    program = tmp_path / "add.mlir"
    program.write_text(export_text(jnp.add, "b, 2", "b, 2"))
    inputs = "--input=3x2xf32=1", "--input=4x2xf32=1"
    error = kina("run", program, f"--target={target}", *inputs, status=1).stderr
    assert "args[1].shape[0] (= 4)" in error


@pytest.mark.parametrize("platforms", [["cuda", "cpu"], ["tpu"]])
def test_exports_for_other_platforms(target, platforms):
    def function(a):
        a = a @ a.T + jnp.eye(5)
        return jnp.linalg.cholesky(a), jnp.linalg.solve(a[::-1], a[:, :2] + 1), lax.erf(a)

    text = export_text(function, "5, 5", platforms=platforms)
    leading = [np.int32(platforms.index("cpu"))] if "cpu" in platforms else []
    check(text, function, normal(5, 5), leading=leading, target=target)


def test_names_and_donation_reach_the_entry(tmp_path):
    def step(state, rate):
        return {"count": rate, "next": state * rate}

    program = tmp_path / "step.mlir"
    exported = export.export(jax.jit(step, donate_argnums=0))(normal(3), np.float32(2))
    program.write_text(exported.mlir_module())
    core = kina("compile", program, "--emit=core", "-o", "-").stdout
    assert '{kina.donated_to = 1 : i64, kina.name = "state"}' in core


def test_a_python_callback_fails_only_if_it_is_reached(tmp_path, target):
    def report(x):
        jax.lax.cond(x < 0, lambda: jax.debug.print("{}", x), lambda: None)
        return x + 1

    program = tmp_path / "print.mlir"
    program.write_text(jax.jit(report).lower(1.0).as_text())
    run = ["run", program, f"--target={target}"]
    assert kina(*run, "--input=f32=2").stdout.endswith("f32=3\n")
    assert (
        "reached callback 0, which its caller has not"
        in kina(*run, "--input=f32=-2", status=1).stderr
    )

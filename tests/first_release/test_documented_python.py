"""The Python calls that the first release's pages show.

What CHANGELOG.md gives an upgrade step for is left out.
"""

import jax
import jax.numpy as jnp
import kina
import kina.torch
import numpy as np
import pytest
import torch
from harness import assert_close, normal
from harness import kina as command
from torch.export import Dim

PRODUCT = "fn(w: tensor<F32, [3, 2]>, x: tensor<F32, [4, 3]>) { x @ w }"
W, X = normal(3, 2), normal(4, 3)


def test_compile_and_load(tmp_path):
    (tmp_path / "model.kina").write_text(PRODUCT)
    options = {"function": "main", "threads": 1, "target": "cpu", "flags": ["--no-memory-reuse"]}
    f = kina.compile(tmp_path / "model.kina", constant=[0], output=tmp_path / "model.so", **options)
    assert isinstance(f, kina.Function) and (tmp_path / "model.h").exists()
    assert [each.name for each in f.arguments] == ["w", "x"]
    assert isinstance(f.results[0], kina.Parameter) and f.results[0].shape == (4, 2)
    assert_close(f(W, X), X @ W)
    assert_close(f(-W, X.tolist()), X @ -W)

    loaded = kina.load(str(tmp_path / "model.so"), function="main", parameters={"0": W})
    y = np.empty((4, 2), np.float32)
    loaded(np.asfortranarray(X), out=y)
    assert_close(y, X @ W)
    assert isinstance(loaded(torch.from_numpy(X)), torch.Tensor)
    assert isinstance(loaded(jnp.asarray(X)), jax.Array)
    with pytest.raises(TypeError):
        loaded(X.astype(np.float64))
    with pytest.raises(ValueError):
        loaded(X[:3])


def test_gradients_prints_and_errors(capsys):
    y, dx = kina.compile(PRODUCT, grad=[1], parameters={"w": W})(X)
    assert_close(y, X @ W)
    assert_close(dx, np.ones_like(y) @ W.T)
    assert kina.compile('fn(x: F32) { print("x is", x) }')(2.0) is None
    assert capsys.readouterr().out == "x is 2\n"
    with pytest.raises(kina.CompileError):
        kina.compile("fn(x) { x }")
    with pytest.raises(kina.RunError):
        kina.compile('load<F32>("/missing/x.npy")')()
    with pytest.raises(kina.Error):
        kina.load(__file__)
    assert issubclass(kina.CompileWarning, Warning)


@pytest.mark.parametrize(
    "kinds",
    [
        {"static_argnames": "steps", "constant_argnames": "weights", "donate_argnames": "cache"},
        {"static_argnums": 3, "constant_argnums": 0, "donate_argnums": 1},
    ],
)
def test_jit(kinds):
    @kina.jit(**kinds, target="cpu", threads=1, flags=[])
    def decode(weights, cache, token, steps):
        return cache + steps * token @ weights["w"]

    cache = jnp.ones((4, 2))
    assert_close(decode({"w": W}, cache, X, 3), 1 + 3 * X @ W)
    assert cache.is_deleted()
    decode.clear_cache()
    assert_close(kina.jit(jax.grad(lambda x: jnp.sum(x * x)))(X), 2 * X)


def test_jax_exports():
    text = jax.jit(lambda x, y: 2 * x, keep_unused=True).lower(X, W).as_text()
    assert_close(kina.compile(text)(X, W), 2 * X)
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 3), jnp.float32)
    text = jax.export.export(jax.jit(lambda w, x: x @ w))(W, rows).mlir_module()
    assert_close(kina.compile(text)(W, X), X @ W)


@pytest.mark.parametrize("options", [None, {"freeze": True, "target": "cpu", "threads": 1}])
def test_torch_compile(options):
    torch.compiler.reset()
    model, x = torch.nn.Linear(3, 2), torch.from_numpy(X)
    compiled = torch.compile(model, backend=kina.torch.backend, options=options)
    with torch.set_grad_enabled(not options):
        torch.testing.assert_close(compiled(x), model(x))


def test_torch_export(tmp_path):
    model, x = torch.nn.Linear(3, 2).eval(), torch.from_numpy(X)
    expected = model(x).detach().numpy()
    sizes = ({0: Dim("batch")},)
    exported = kina.torch.export(model, (x,), tmp_path / "model.mlir", dynamic_shapes=sizes)
    assert_close(kina.compile(exported.text, parameters=exported.parameters)(X[:3]), expected[:3])

    kina.torch.export(model, (x,), str(tmp_path / "model.mlir"))
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", expected)
    for line in [
        "run model.mlir --parameters=model.safetensors --input=@x.npy --expected_output=@y.npy",
        "opt model.mlir --torch-decompose-complex-ops",
        "compile model.mlir --parameters=model.safetensors --emit=tosa -o model.tosa.mlir",
        "opt model.tosa.mlir --tosa-attach-target=profiles=pro_fp --tosa-validate -o /dev/null",
        "run model.tosa.mlir --input=@x.npy --expected_output=@y.npy",
    ]:
        command(*line.split(), cwd=tmp_path)

"""Weights have one owner: a snapshot, in memory once, or else the caller's own and current."""

import gc
import os
import threading
from pathlib import Path
from unittest import mock

import cuda_framework  # noqa: F401 (it loads the simulator as the driver)
import jax.numpy as jnp
import kina
import kina.torch
import ml_dtypes
import numpy as np
import pytest
import torch
from c_programs import SOURCES, build, compile_library, execute
from harness import SIMULATOR, assert_close, environment, normal
from tensor_files import write_safetensors

TARGETS = ["cpu", "vulkan", "cuda"]
N = 128
MATRIX = f"tensor<{N}x{N}xf32>"
# Binding packs w, and calls read b as it is.
LAYER = f"""
func.func @main(%x: {MATRIX}, %w: {MATRIX} {{kina.name = "w"}}, %b: {MATRIX} {{kina.name = "b"}})
    -> {MATRIX} {{
  %p = stablehlo.dot %x, %w : ({MATRIX}, {MATRIX}) -> {MATRIX}
  %y = stablehlo.add %p, %b : {MATRIX}
  return %y : {MATRIX}
}}"""
COUNTER = """
func.func @count(%x: tensor<4xf32>, %sum: tensor<4xf32>
    {kina.name = "sum", kina.constant, kina.state, kina.donated_to = 0}) -> tensor<4xf32> {
  %new = stablehlo.add %sum, %x : tensor<4xf32>
  return %new : tensor<4xf32>
}"""
X = normal(N, N)


def weights(seed=1):
    return {"w": normal(N, N, seed=seed), "b": normal(N, N, seed=seed + 1)}


def expected(given):
    return X @ given["w"] + given["b"]


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def in_threads(work, count=8):
    gate, results = threading.Barrier(count), []
    threads = [
        threading.Thread(target=lambda: (gate.wait(), results.extend(work() for _ in range(3))))
        for _ in range(count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 3 * count
    return results


@pytest.mark.parametrize("target", TARGETS)
def test_from_c(tmp_path, target):
    bound = LAYER.replace("{kina.name", "{kina.constant, kina.name")
    text = bound + bound.replace("@main", "@other") + COUNTER
    compile_library(tmp_path / "model.so", text, f"--target={target}")
    (tmp_path / "checkpoint").mkdir()
    first = {"w": np.ones((N, N), ml_dtypes.bfloat16), "sum": np.full(4, 7, np.float32)}
    write_safetensors(tmp_path / "checkpoint/1.safetensors", first)
    write_safetensors(tmp_path / "checkpoint/2.safetensors", {"b": np.full((N, N), 5, np.float16)})
    build(tmp_path, SOURCES / "weights.c", "model.so", "-pthread")
    execute(tmp_path, "./program", env=environment({"LD_LIBRARY_PATH": str(SIMULATOR)}))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("others", ["none", "constant", "not constant"])
def test_parameters_are_a_snapshot(tmp_path, target, others):
    given = weights()
    if others == "not constant":
        kina.compile(LAYER, target=target, output=tmp_path / "plain.so")
        f = kina.load(tmp_path / "plain.so", parameters=given)
    else:
        constant = [0] if others == "constant" else []
        f = kina.compile(LAYER, parameters=given, constant=constant, target=target)
    for array in given.values():
        array *= 2
    for result in in_threads(lambda: f(X.copy()), 3):
        assert_close(result, expected(weights()))
    f.rebind()
    for result in in_threads(lambda: f(X), 3):
        assert_close(result, expected(given))


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_parameters_on_the_device_are_a_snapshot(target):
    plain = kina.compile(LAYER, target=target)
    given = {name: plain.put(array) for name, array in weights().items()}
    f = kina.compile(LAYER, parameters=given, target=target)
    for array in given.values():
        plain(X, X, X, out=array)
    assert_close(f(X), expected(weights()))


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_threads_upload_weights_once(target):
    f = kina.compile(LAYER, parameters=weights(), target=target)
    calls = len(in_threads(lambda: f(X), 4))
    assert f.bytes_moved()[0] == (calls + 2) * X.nbytes


def test_a_file_may_change_once_it_is_bound(tmp_path):
    path = tmp_path / "model.safetensors"
    write_safetensors(path, weights())
    f = kina.compile(LAYER, parameters=path)
    path.write_bytes(b"")
    f.rebind()
    for result in in_threads(lambda: f(X)):
        assert_close(result, expected(weights()))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("kind", [np.asarray, read_only, torch.from_numpy, jnp.asarray])
def test_constants_that_have_not_changed_are_packed_once(kind):
    x, w, b = normal(N, N), kind(normal(N, N).copy()), kind(normal(N, N).copy())
    f = kina.compile(LAYER, constant=[1, 2])
    # Each binding asks where the packed argument lies.
    with mock.patch.object(f._adapter, "find_memory", wraps=f._adapter.find_memory) as bindings:
        for _ in range(3):
            f(x, w, b)
    assert bindings.call_count == 1


def test_a_refused_rebind_keeps_the_old_weights():
    given = {name: torch.from_numpy(array) for name, array in weights().items()}
    f = kina.compile(LAYER, parameters=given)
    given["w"] += 1
    given["b"].data = given["b"].half()
    with pytest.raises(TypeError, match="was given 128x128xf16"):
        f.rebind()
    assert_close(f(X), expected(weights()))


def test_a_top_level_load_runs_once(tmp_path):
    path, matrix = tmp_path / "w.npy", f"tensor<F32, [{N}, {N}]>"
    np.save(path, X)
    f = kina.compile(f'let w = load<{matrix}>("{path}") in\nfn(x: {matrix}) {{ x @ w }}')
    f(X)
    path.unlink()
    for result in in_threads(lambda: f(X)):
        assert_close(result, X @ X)


def scale(array):
    array *= 0.5


def change_a_run(array):
    array[40:56] = 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("order", "CF")
def test_a_constant_that_calls_pass_is_current(target, order):
    given = {name: np.asarray(array, order=order) for name, array in weights().items()}
    f = kina.compile(LAYER, constant=[1, 2], target=target)
    f(X, *given.values())
    for change in (scale, change_a_run, lambda array: np.negative(array, out=array)):
        for array in given.values():
            change(array if order == "C" else array.T)
            assert_close(f(X, *given.values()), expected(given))
    given["w"] += 1
    for result in in_threads(lambda: f(X, *given.values()), 3):
        assert_close(result, expected(given))


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_a_device_constant_that_a_call_has_written_is_current(target):
    text = f"fn(x: tensor<F32, [{N}, {N}]>, w: tensor<F32, [{N}, {N}]>) {{ x + tanh(w) }}"
    f = kina.compile(text, constant=[1], target=target)
    w = f.put(X)
    f(X, w)
    f(X, X, out=w)
    assert_close(f(X, w).numpy(), X + np.tanh(X + np.tanh(X)))


@pytest.mark.parametrize(("rows", "columns", "gap"), [(N, N, 0), (70, 301, 0), (150, 17, 40)])
def test_samples_see_a_write_to_any_row_or_column(rows, columns, gap):
    text = f"fn(x: tensor<F32, [8, {rows}]>, w: tensor<F32, [{rows}, {columns}]>) {{ x @ w }}"
    f, x = kina.compile(text, constant=[1]), normal(8, rows)
    memory = normal(rows, columns + gap)
    earlier = memory[:, :columns]  # This view stays writable.
    memory.flags.writeable = False
    w = memory[:, :columns]
    f(x, w)
    for part in (*earlier, *earlier.T[:-1]):
        part += 1
        assert_close(f(x, w), x @ w)
    earlier[[3, 4]] = w[[4, 3]]
    assert_close(f(x, w), x @ w)


@pytest.mark.parametrize("kind", ["array", "read-only view", "tensor"])
def test_a_write_to_one_element_is_seen(kind):
    f = kina.compile(
        "fn(x: tensor<F32, [8, 71]>, w: tensor<F32, [71, 301]>) { x @ w }", constant=[1]
    )
    x, w = normal(8, 71), normal(71, 301)
    given = {"array": w, "read-only view": np.broadcast_to(w, w.shape), "tensor": torch.asarray(w)}
    f(x, given[kind])
    for place in [0, w.size - 1, *range(5, w.size, 997)]:
        w.flat[place] += 100
        assert_close(f(x, given[kind]), x @ w)


def test_an_exchange_of_rows_is_seen():
    text = "fn(x: tensor<F32, [1, 64]>, w: tensor<I32, [64, 64]>) { x @ cast<F32>(w) }"
    f, x, w = kina.compile(text, constant=[1]), normal(1, 64), np.eye(64, dtype=np.int32)
    for i, j in zip(*np.triu_indices(64, 1), strict=True):
        w[[i, j]] = w[[j, i]]
        assert_close(f(x, w), x @ w.astype(np.float32))


def test_a_write_to_any_element_of_a_strided_constant_is_seen():
    f = kina.compile("fn(w: tensor<F32, [3, 4, 5]>) { w * 2 }", constant=[0])
    w = normal(3, 7, 50)[::-1, ::2, 3:13:2]
    for place in np.ndindex(w.shape):
        w[place] += 1
        assert_close(f(w), w * 2)


def test_a_constant_list_is_current():
    w, f = X.tolist(), kina.compile(LAYER, constant=[1])
    f(X, w, X)
    w[3][5] += 100
    assert_close(f(X, w, X), X @ np.float32(w) + X)


def test_a_fused_step_that_moves_one_row_is_seen():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(300, 64), torch.nn.Linear(64, 300))
    model[1].weight = model[0].weight
    fast = torch.compile(model, backend=kina.torch.backend, options={"freeze": True})
    optimiser, tokens = torch.optim.SGD(model.parameters(), lr=0.1, fused=True), torch.arange(8)
    for token in tokens:
        optimiser.zero_grad()
        model[0](token).square().sum().backward()
        optimiser.step()
        with torch.no_grad():
            assert_close(fast(tokens).numpy(), model(tokens).numpy())


def test_a_sparse_constant_is_current():
    w, f = np.zeros((N, N), np.float32), kina.compile(LAYER, constant=[1])
    w[77, 5] = 1
    f(X, w, X)
    w *= 3
    assert_close(f(X, w, X), X @ w + X)


def test_jit_sees_updates():
    given, closed = weights(), normal(N, N, seed=5)
    f = kina.jit(lambda p, x: x @ p["w"] + p["b"] + closed, constant_argnums=0)
    f(given, X)
    scale(closed)
    scale(given["w"])
    assert_close(np.asarray(f(given, X)), expected(given) + 2 * closed)
    given["w"][3, 5] += 100
    assert_close(np.asarray(f(given, X)), expected(given) + 2 * closed)
    f.rebind()
    assert_close(np.asarray(f(given, X)), expected(given) + 2 * closed)


def fused_step(model, x):
    with torch.enable_grad():
        model(x).square().sum().backward()
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


def recalibrate(model, x):
    model.train()(5 * x + 3)
    model.eval()


def assign_data(model, _):
    model[0].weight.data = model[0].weight.data + 1


def test_frozen_weights_are_current():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(N, N), torch.nn.BatchNorm1d(N)).eval()
    fast = torch.compile(model, backend=kina.torch.backend, options={"freeze": True})
    x = torch.from_numpy(X)
    with torch.no_grad():
        for change in (
            lambda *_: None,
            fused_step,
            recalibrate,
            assign_data,
            lambda *_: model[0].weight.data.mul_(2),
            lambda *_: scale(model[0].weight.detach().numpy()),
            lambda *_: model[0].weight[3, 5].add_(100),
        ):
            change(model, x)
            assert_close(fast(x).numpy(), model(x).numpy())


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_threads_and_shapes_share_one_packed_copy(dtype):
    w = normal(8192 // np.dtype(dtype).itemsize, 8192, dtype=dtype)
    f = kina.jit(lambda x, w: x @ w.astype(np.float32).T, constant_argnums=1, threads=1)
    f(jnp.ones((2, 4)), jnp.ones((2, 4)))
    start = resident_bytes()
    inputs = [normal(rows, 8192) for rows in (1, 4, 9, 40)]
    results = [np.asarray(f(x, w)) for x in inputs]
    results += in_threads(lambda: np.asarray(f(inputs[0], w)))
    assert w.nbytes < resident_bytes() - start < 1.3 * w.nbytes
    for x, result in zip(inputs + inputs[:1], results, strict=False):
        assert_close(result, x @ w.astype(np.float32).T)


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_functions_on_a_gpu_share_only_equal_weights(target):
    """The two differ only in their last element, and the third is the first again."""
    matrix = f"tensor<F32, [{N}, {N}]>"
    text = f"fn(x: {matrix}, w: {matrix}, b: {matrix}) {{ x @ tanh(w) + b }}"
    sets = [weights(), weights(), weights()]
    for array in sets[1].values():
        array[-1, -1] += 5
    functions = [kina.compile(text, parameters=given, target=target) for given in sets]
    for given in sets:
        assert_close(functions.pop(0)(X), X @ np.tanh(given["w"]) + given["b"])

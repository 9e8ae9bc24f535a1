"""What only the CPU's attention does: decoding, gradients, masks that are known only at run time,
and more types. Against JAX and PyTorch; test_attention.py has the spellings that GPUs share."""

import ctypes
import mmap
import re

import harness
import jax
import jax.numpy as jnp
import kina.torch
import numpy as np
import pytest
import torch
from aten_text import to_numpy
from attention_cases import attend, causal, distances, operands, tensors, torch_text
from harness import assert_close, normal
from jax import export
from targets import on_processors
from torch.nn import functional

pytestmark = pytest.mark.targets("cpu")

ABSOLUTE_TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "bfloat16": 2**-4, "float16": 2**-7}
LOWEST = np.finfo(np.float32).min


class Checker:
    def __init__(self, target: str, folder):
        self.target, self.folder = target, folder

    def text(self, text, calls, *, suffix=".mlir", flags=(), kernels=r"attend", threads=(3,)):
        """`calls` pairs inputs with results. Every count of threads must give the same bits."""
        path = self.folder / f"program{suffix}"
        path.write_text(text)
        target = harness.target_flags(self.target)
        said = harness.kina("compile", path, *target, *flags, "--explain", "--emit=llvm").stderr
        assert "not fused" not in said
        assert re.search(f"kernel {kernels}", said), said
        for inputs, expected in calls:
            first, *others = (
                harness.run_file(
                    path,
                    inputs,
                    len(expected),
                    target=self.target,
                    flags=[*flags, f"--threads={n}"],
                )
                for n in threads
            )
            for got, want in zip(first, expected, strict=True):
                assert_close(got, want, atol=ABSOLUTE_TOLERANCES[want.dtype.name])
            for results in others:
                assert [x.tobytes() for x in results] == [x.tobytes() for x in first]

    def jax(self, function, *calls, shapes=None, reference=None, **options):
        jitted = jax.jit(function, keep_unused=True)
        specs = export.symbolic_args_specs(calls[0], shapes) if shapes else calls[0]
        pairs = [(x, jax.tree.leaves((reference or jitted)(*x))) for x in calls]
        self.text(export.export(jitted)(*specs).mlir_module(), pairs, **options)


@pytest.fixture
def check(target, tmp_path) -> Checker:
    return Checker(target, tmp_path)


def with_gradient(function):
    def both(q, k, v, *rest):
        y, pull_back = jax.vjp(lambda *x: function(*x, *rest), q, k, v)
        return y, pull_back(jnp.cos(y * 3 + 1))

    return both


def attend_wide(q, k, v, change=lambda scores: scores):
    scores = jnp.matmul(q, k.mT, preferred_element_type=np.float32) * q.shape[-1] ** -0.5
    return jax.nn.softmax(change(scores)).astype(v.dtype) @ v


# Types and sizes.


@on_processors
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_one_library_serves_every_length(check, dtype):
    sizes = [(1, 1), (1, 700), (8, 97), (9, 95), (17, 2), (33, 193), (290, 289), (40, 1)]
    calls = [operands(queries, keys, 21, 35, dtype) for queries, keys in sizes]
    shapes = ["b, q, _", "b, k, _", "b, k, _"]
    check.jax(lambda *x: attend_wide(*x, causal), *calls, shapes=shapes)


@pytest.mark.parametrize("queries", [1, 50])
def test_large_heads(check, queries):
    check.jax(attend, operands(queries, 110, 576, 512))


@pytest.mark.parametrize("queries", [2, 50])
def test_doubles(check, queries):
    with jax.enable_x64():
        function = with_gradient(lambda *x: attend(*x, causal))
        check.jax(function, operands(queries, 110, 20, 12, np.float64), kernels="attend-back")


@pytest.mark.parametrize("queries", [1, 50])
def test_a_cache_of_eight_bit_floats(check, queries):
    q, k, v = operands(queries, 110, 20, 12)
    k, v = k.astype(jnp.float8_e4m3fn), v.astype(jnp.float8_e5m2)
    check.jax(lambda q, k, v: attend(q, k.astype(q.dtype), v.astype(q.dtype)), (q, k, v))


def test_float_weights_are_not_rounded_to_meet_narrow_values(check):
    inputs = operands(40, 50, 16, 16, jnp.bfloat16)
    check.jax(lambda *x: attend(*(each.astype(np.float32) for each in x)), inputs)


# Skipping. It changes no result, so it shows only in the memory that a call reads.


def pages_read(memory: mmap.mmap) -> set[int]:
    """A page of a new mapping is resident only once something has touched it."""
    resident = (ctypes.c_ubyte * (len(memory) // mmap.PAGESIZE))()
    start = ctypes.byref(ctypes.c_char.from_buffer(memory))
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(memory)), resident) == 0
    return {page for page, flags in enumerate(resident) if flags & 1}


@pytest.mark.parametrize(
    ("change", "pages"),
    [
        (lambda s: s, range(32)),
        (causal, range(2)),
        (lambda s: jnp.where(distances(s) >= 15 * len(s), s, -jnp.inf), range(30, 32)),
    ],
    ids=["unmasked", "causal", "only the last keys"],
)
def test_keys_that_no_query_sees_are_not_read(change, pages):
    """The keys fill 32 pages, and there are as many queries as keys in two."""
    memory = mmap.mmap(-1, 32 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    k = np.frombuffer(memory, np.float32).reshape(-1, 8)
    q, zeros, v = normal(len(k) // 16, 8), np.zeros_like(k), normal(len(k), 8)
    function = jax.jit(lambda *x: attend(*x, change))
    result = kina.compile(function.lower(q, zeros, v).as_text())(q, k, v)
    read = pages_read(memory)
    assert read >= set(pages)
    assert len(read) <= len(pages) + 1  # Keys are packed in whole blocks.
    assert_close(result, function(q, zeros, v), atol=ABSOLUTE_TOLERANCES["float32"])


# Masks that are arguments.


def patterns(queries: int, keys: int) -> list[np.ndarray]:
    """A window, packed sequences, holes, and padding on the left that leaves rows no key."""
    row, column = np.arange(queries)[:, None] + keys - queries, np.arange(keys)
    return [
        (column <= row) & (column > row - 70),
        column // 100 == row // 100,
        normal(queries, keys) > 0,
        (column <= row) & (column >= keys - queries // 2 - 1),
    ]


@pytest.mark.parametrize("queries", [3, 230])
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize("is_added", [False, True])
def test_masks_from_memory(check, is_added, hidden, queries):
    masks = np.stack(patterns(queries, 301))
    inputs = operands(queries, 301, 16, 16, batch=(4,))
    if is_added:
        # In a row that is all -1e4, a score keeps only ten bits below the point.
        masks[3, :, -1] |= hidden == -1e4
        masks = np.where(masks, 0, hidden).astype(np.float32)

    def function(q, k, v, mask):
        return attend(q, k, v, lambda s: s + mask if is_added else jnp.where(mask, s, hidden))

    check.jax(function, (*inputs, masks))


@pytest.mark.parametrize("queries", [2, 120])
@pytest.mark.parametrize("is_added", [False, True])
def test_scores_that_outweigh_a_finite_mask(check, is_added, queries):
    """One head has a huge hidden score, and the other only visible ones far below the mask."""
    q, k, v = operands(queries, 1300, 4, 4)
    q[:], k[0, 1250], k[1, :, 0] = [2, 0, 0, 0], 3e4, -3e4

    def hide(s):
        return (
            s + jnp.where(distances(s) <= 0, 0, -1e4)
            if is_added
            else jnp.where(distances(s) <= 0, s, -1e4)
        )

    check.jax(lambda *x: attend(*x, hide), (q, k, v))


@pytest.mark.parametrize("queries", [1, 40])
def test_a_large_negative_bias_is_no_mask(check, queries):
    """A softmax of distances, whose nearest key is the one with the lowest bias."""
    q, k, v = operands(queries, 200, 4, 4)
    k[:, -1] = q[:, :, :] = 200

    def function(q, k, v):
        return jax.nn.softmax(2 * q @ k.mT - (k * k).sum(-1)[:, None]) @ v

    check.jax(function, (q, k, v))


def test_a_mask_of_the_scores_themselves(check):
    inputs = operands(40, 200, 8, 8)
    check.jax(lambda *x: attend(*x, lambda s: jnp.where(abs(s) < 1, s, -jnp.inf)), inputs)


# Decoding.


def decode(q, k, v, first, end):
    def repeat(x):
        return jnp.repeat(x, q.shape[1] // x.shape[1], axis=1)

    keys = jnp.arange(k.shape[2])
    is_filled = (keys >= first[:, None, None, None]) & (keys < end[:, None, None, None])
    return attend_wide(q, repeat(k), repeat(v), lambda s: jnp.where(is_filled, s, LOWEST))


@on_processors
@pytest.mark.parametrize(("dtype", "queries"), [(np.float32, 1), (jnp.bfloat16, 3)])
def test_decoding_reads_only_the_filled_part_of_a_cache(check, dtype, queries):
    q = normal(3, 12, queries, 24, dtype=dtype)
    k, v = (normal(3, 2, 2100, 24, dtype=dtype, seed=i) for i in range(2))
    first, end = np.array([0, 700, 31], np.int32), np.array([1, 2100, 1500], np.int32)
    for i in range(3):
        k[i, :, : first[i]] = v[i, :, : first[i]] = k[i, :, end[i] :] = v[i, :, end[i] :] = np.nan

    def reference(q, k, v, *rest):
        return decode(q, jnp.nan_to_num(k), jnp.nan_to_num(v), *rest)

    check.jax(decode, (q, k, v, first, end), reference=reference, threads=(1, 2, 5))


def test_decoding_with_no_key_to_see_weighs_all_alike(check):
    q, k, v = operands(1, 1700, 8, 8, batch=(1, 2))
    check.jax(decode, (q, k, v, np.array([9], np.int32), np.array([9], np.int32)))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_decoding_special_values(check, special):
    q, k, v = operands(1, 1100, 8, 8, batch=(4,))
    q[0, 0, 3] = k[1, 900, 2] = v[2, 17, 4] = special
    check.jax(attend, (q, k, v))


def test_decoding_from_a_transposed_cache(check):
    inputs = normal(3, 1, 20), normal(3, 20, 77), normal(3, 27, 77)
    check.jax(lambda q, k, v: attend(q, k.mT, v.mT), inputs)


@pytest.mark.parametrize("decomposes", [False, True])
def test_torch_decoding_with_grouped_heads(check, decomposes):
    def function(*x):
        return functional.scaled_dot_product_attention(*x, enable_gqa=True)

    inputs = tensors((2, 8, 1, 32), (2, 2, 600, 32), (2, 2, 600, 32))
    inputs.append(torch.arange(600) < torch.tensor([0, 555])[:, None, None, None])
    calls = [([to_numpy(x) for x in inputs], [to_numpy(function(*inputs))])]
    check.text(torch_text(function, tuple(inputs), decomposes=decomposes), calls)


# Gradients.

# All three products are in one kernel.
GRADIENT = r"attend-back\S+ attend-back\S+ attend-back"
CHANGES = {
    "none": lambda s: s,
    "causal": causal,
    "window": lambda s: jnp.where(abs(distances(s)) < 40, s, LOWEST),
    "added": lambda s: s + jnp.where(distances(s) <= 0, 0, -1e9),
    "soft cap": lambda s: causal(3 * jnp.tanh(s / 3)),
    "first rows hidden": lambda s: jnp.where(distances(s) < -40, s, -jnp.inf),
    "first rows filled": lambda s: jnp.where(distances(s) < -40, s, -1e30),
}


@pytest.mark.parametrize("name", CHANGES)
def test_gradient_under_masks(check, name):
    function = with_gradient(lambda *x: attend(*x, CHANGES[name]))
    check.jax(function, operands(211, 205, 20, 12), kernels=GRADIENT)


@on_processors
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_gradient_of_any_length_on_any_threads(check, dtype):
    sizes = [(2, 3), (35, 97), (520, 431)]
    calls = [operands(queries, keys, 21, 70, dtype) for queries, keys in sizes]
    function = with_gradient(lambda *x: attend_wide(*x, causal))
    shapes = ["b, q, _", "b, k, _", "b, k, _"]
    check.jax(function, *calls, shapes=shapes, kernels=GRADIENT, threads=(1, 7))


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_gradient_passes_on_hidden_special_values(check, special):
    q, k, v = operands(140, 140, 8, 8, batch=(4,))
    q[0, 3, 3] = k[1, 135, 2] = v[2, 135, 4] = special
    check.jax(with_gradient(lambda *x: attend(*x, causal)), (q, k, v), kernels=GRADIENT)


def test_gradient_alone_with_a_mask_from_memory(check):
    def loss(q, k, v, mask):
        return attend(q, k, v, lambda s: jnp.where(mask, s, LOWEST)).sum()

    inputs = *operands(130, 201, 16, 16, batch=(4,)), np.stack(patterns(130, 201))
    check.jax(jax.grad(loss, (0, 1, 2)), inputs, kernels=GRADIENT)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_gradient_of_jax_grouped_heads(check, dtype):
    inputs = [normal(2, 69, heads, 20, dtype=dtype, seed=i) for i, heads in enumerate((6, 2, 2))]
    function = with_gradient(lambda *x: jax.nn.dot_product_attention(*x, is_causal=True))
    check.jax(function, inputs, kernels=GRADIENT)


def test_kinas_own_gradient(check):
    program = """fn(x: tensor<F32, [3, 70, 20]>, v: tensor<F32, [3, 70, 9]>) {
      let isVisible = iota<70>() <= expandDims(iota<70>(), -1) in
      sin(softmax(where(isVisible, x @ transpose(x) / sqrt(20.0), -1.0 / 0.0)) @ v)
    }"""
    inputs = normal(3, 70, 20), normal(3, 70, 9)
    y, pull_back = jax.vjp(lambda x, v: jnp.sin(attend(x, x, v, causal)), *inputs)
    calls = [(inputs, [y, *pull_back(jnp.ones_like(y))])]
    check.text(program, calls, suffix=".kina", flags=["--grad=0,1"], kernels=GRADIENT)


def eager(q, k, v, mask):
    k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
    scores = q @ k.transpose(2, 3) * 0.2 + torch.where(mask, 0, torch.finfo(q.dtype).min)
    return functional.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v


def fused(*x):
    return functional.scaled_dot_product_attention(*x, enable_gqa=True)


@pytest.mark.parametrize("decomposes", [False, True])
@pytest.mark.parametrize("function", [eager, fused])
def test_kinas_gradient_of_torch(check, function, decomposes):
    *inputs, bias = tensors((2, 4, 45, 20), (2, 2, 50, 20), (2, 2, 50, 20), (2, 1, 45, 50))
    mask = bias > -0.5
    mask[1, 0, 7] &= decomposes  # The derivative of the decomposed softmax is NaN there.
    text = torch_text(function, (*inputs, mask), decomposes=decomposes)
    y = function(*(x.requires_grad_() for x in inputs), mask)
    expected = [y, *torch.autograd.grad(y.sum(), inputs)]
    calls = [
        ([to_numpy(x.detach()) for x in (*inputs, mask)], [to_numpy(x.detach()) for x in expected])
    ]
    check.text(text, calls, flags=["--grad=0,1,2"], kernels=GRADIENT)


def test_the_logarithm_of_the_sum_is_a_result_too(check):
    def function(q, k, v):
        scores = causal(q @ k.mT)
        largest = scores.max(-1, keepdims=True)
        powers = jnp.exp(scores - largest)
        return largest + jnp.log(powers.sum(-1, keepdims=True)), powers @ v

    check.jax(
        function,
        operands(3, 700, 8, 8),
        operands(50, 60, 8, 8),
        shapes=["b, q, _", "b, k, _", "b, k, _"],
    )


# Whole models, through the Python package.


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_training_under_torch_compile(dtype, capsys):
    """The backward pass is a program of its own, which gets each row's `logsumexp`."""

    def step(function):
        inputs = tensors((2, 4, 70, 16), (2, 2, 70, 16), (2, 2, 70, 16), dtype=dtype)
        y = function(*(x.requires_grad_() for x in inputs))
        return [y, *torch.autograd.grad(y.float().sin().sum(), inputs)]

    def function(*x):
        return functional.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True)

    torch.compiler.reset()
    compiled = torch.compile(function, backend=kina.torch.backend, options={"flags": ["--explain"]})
    for got, want in zip(step(compiled), step(function), strict=True):
        got, want = to_numpy(got.detach()), to_numpy(want.detach())
        assert_close(got, want, atol=ABSOLUTE_TOLERANCES[want.dtype.name])
    said = capsys.readouterr().err
    assert "kernel attend[" in said
    assert re.search(GRADIENT, said)


def test_precision_bf16(capsys):
    inputs = operands(70, 65, 32, 32)
    text = jax.jit(with_gradient(attend)).lower(*inputs).as_text()
    results = kina.compile(text, precision="bf16", explain=True)(*inputs)
    assert re.search(GRADIENT, capsys.readouterr().err)
    for got, want in zip(results, jax.tree.leaves(with_gradient(attend)(*inputs)), strict=True):
        assert_close(got, want, atol=ABSOLUTE_TOLERANCES["bfloat16"])

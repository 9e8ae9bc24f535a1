"""Corrections to the shapes and dtypes that PyTorch traces, which last while Kina traces."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch._decomp
from torch._prims.rng_prims import run_with_rng_state
from torch._subclasses.fake_impls import op_implementations_dict
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule, map_arg

aten = torch.ops.aten
RECURRENT_OPS = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)

# One of PyTorch's tables of rules, a key in it, and a function that takes that rule first.
Correction = tuple[dict[Any, Any], Any, Callable[..., Any]]


def true_result_types() -> contextlib.AbstractContextManager[None]:
    """PyTorch gives the counts of `unique` its operand's dtype, and weighted counts integers."""
    rules: dict[Any, Callable[..., Any]] = {
        aten._unique2.default: _unique,
        aten.unique_dim.default: _unique,
        aten.unique_consecutive.default: _unique_consecutive,
        aten.bincount.default: _bincount,
    }
    return _corrected([(op_implementations_dict, op, rule) for op, rule in rules.items()])


def whole_recurrent_layers() -> contextlib.AbstractContextManager[None]:
    """PyTorch finds the shapes of such a layer's results by unrolling it, which fixes its length.
    An export keeps the layer whole, so a formula can give them."""
    places = [(op.py_kernels, key) for op in RECURRENT_OPS for key in op.py_kernels]
    places += [(torch._decomp.decomposition_table, op) for op in RECURRENT_OPS]
    return _corrected([(table, key, _recurrent_layers) for table, key in places])


def traceable_experts() -> contextlib.AbstractContextManager[Any]:
    """`transformers` chooses a kernel by the address of bf16 experts, which a trace lacks."""
    module = sys.modules.get("transformers.integrations.moe")
    if not hasattr(module, "_can_use_grouped_mm"):
        return contextlib.nullcontext()
    return mock.patch.object(module, "_can_use_grouped_mm", return_value=False)


def add_missing_examples(module: GraphModule) -> None:
    """PyTorch leaves a random op that a checkpoint repeats without one."""
    for node in module.graph.find_nodes(op="call_function", target=run_with_rng_state):
        if "val" not in node.meta:
            (op, *args), kwargs = map_arg((node.args[1:], node.kwargs), lambda n: n.meta["val"])
            with torch._guards.TracingContext.get().fake_mode:
                node.meta["val"] = op(*args, **kwargs)


@contextlib.contextmanager
def _corrected(corrections: list[Correction]) -> Iterator[None]:
    def install(entries: list[Correction]) -> None:
        for table, key, rule in entries:
            table[key] = rule
        for op in RECURRENT_OPS:
            op._dispatch_cache.clear()

    known = [(table, key, rule) for table, key, rule in corrections if key in table]
    originals = [(table, key, table[key]) for table, key, _ in known]
    install([(table, key, functools.partial(rule, table[key])) for table, key, rule in known])
    try:
        yield
    finally:
        install(originals)


def _unique(original: Any, *args: Any, **kwargs: Any) -> Any:
    distinct, *integers = original(*args, **kwargs)
    return distinct, *(x.new_empty(x.shape, dtype=torch.int64) for x in integers)


def _unique_consecutive(
    original: Any,
    mode: Any,
    op: Any,
    x: Any,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    dim = dim and dim % max(x.dim(), 1)
    return _unique(original, mode, op, x, return_inverse, return_counts, dim)


def _bincount(original: Any, mode: Any, op: Any, x: Any, weights: Any = None, *rest: Any) -> Any:
    counts, dtype = original(mode, op, x, weights, *rest), torch.int64
    if weights is not None:
        dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    return counts.new_empty(counts.shape, dtype=dtype)


def _recurrent_layers(original: Any, x: Any, state: Any, *rest: Any) -> Any:
    if not is_fake(x):
        return original(x, state, *rest)
    parts = [state] if isinstance(state, torch.Tensor) else state
    *_, is_bidirectional, is_batch_first = rest
    batch, length = x.shape[:2] if is_batch_first else x.shape[1::-1]
    outputs = x.new_empty((length, batch, parts[0].shape[2] * (1 + is_bidirectional)))
    last = (part.new_empty(part.shape) for part in parts)
    return outputs.transpose(0, 1) if is_batch_first else outputs, *last

"""Decompositions of the ops that Kina lacks. It gets the others whole."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch._decomp
import torch._prims

from kina.torch._support import is_random, is_supported

aten, prims = torch.ops.aten, torch.ops.prims
Table = dict[Any, Callable[..., Any]]


def for_export() -> Table:
    """Export can also keep a composite op, such as `linear`, which autograd takes apart."""
    composites = torch.export.default_decompositions().materialize()
    return _general() | {op: rule for op, rule in composites.items() if not is_supported(op)}


def for_autograd() -> Table:
    attention: Table = {
        aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
    }
    own = {op: rule for op, rule in attention.items() if not is_supported(op)}
    return _general() | own | {aten.native_dropout.default: _dropout}


@functools.cache
def _general() -> Table:
    """PyTorch's rules. Many end in its `prims`, each of which has a definition in ATen."""
    rules = dict(torch._decomp.decomposition_table)
    rules |= {op: op.impl_aten for op in map(_prim, torch._prims.__all__) if _is_plain_prim(op)}
    rules[prims.convert_element_type.default] = lambda x, dtype: aten._to_copy(x, dtype=dtype)
    return {
        op: _without_cycles(op, rule)
        for op, rule in rules.items()
        if isinstance(op, torch._ops.OpOverload)
        and not (is_supported(op) or is_random(op) or op._schema.is_mutable or _is_composite(op))
    }


def _prim(name: str) -> Any:
    return getattr(torch._prims, name, None)


def _is_plain_prim(op: Any) -> bool:
    return hasattr(op, "impl_aten") and "strided" not in str(op)


def _is_composite(op: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel(op.name())) and bool(
        op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    )


class _Open(threading.local):
    """The ops that are being decomposed, outermost first."""

    def __init__(self) -> None:
        self.ops: list[Any] = []


_open = _Open()


def _without_cycles(op: Any, rule: Callable[..., Any]) -> Callable[..., Any]:
    """`aten.zeta` is defined by `prims.zeta`, and that by `aten.zeta`, which then has to stay."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        ops = _open.ops
        if op in ops and any(inner.namespace == "prims" for inner in ops[ops.index(op) :]):
            return NotImplemented
        ops.append(op)
        try:
            return rule(*args, **kwargs)
        finally:
            ops.pop()

    return decompose


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    """The mask depends on no data, so PyTorch can draw it ahead of Kina's part, as eager would."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool, device=x.device), 1 - p)
    return _laid_out_like(x, x * mask * (0.0 if p == 1 else 1 / (1 - p))), mask


def dimension_order(tensor: Any) -> list[int]:
    """The dimensions from the outermost in memory to the innermost. Adds no guard."""
    strides = [getattr(getattr(s, "node", None), "hint", s) or 0 for s in tensor.stride()]
    # A dimension of size one may have any stride, so it stays where it is.
    movable = [d for d, size in enumerate(tensor.shape) if not isinstance(size, int) or size > 1]
    moved = iter(sorted(movable, key=lambda d: -strides[d]))
    return [next(moved) if d in movable else d for d in range(tensor.dim())]


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _laid_out(value: Any, order: list[int]) -> Any:
    """Later views were traced for the strides that the op itself gives."""
    return value.permute(order).contiguous().permute(inverse(order))


def _laid_out_like(model: Any, value: Any) -> Any:
    return _laid_out(value, dimension_order(model))


def _scores(query: Any, key: Any, is_causal: bool, mask: Any, scale: float | None) -> Any:
    scores = query @ key.transpose(-2, -1) * _scale(query, scale)
    if is_causal:
        rows, columns = (torch.arange(n, device=query.device) for n in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)
    return scores if mask is None else scores + mask


def _scale(query: Any, scale: float | None) -> Any:
    return 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale


def _widened(query: Any, *others: Any) -> list[Any]:
    """In at least float32, and with a head of the keys and values for each of the query's."""
    dtype, heads = torch.promote_types(query.dtype, torch.float32), query.shape[1]
    return [
        (t if t.shape[1] == heads else t.repeat_interleave(heads // t.shape[1], 1)).to(dtype)
        for t in (query, *others)
    ]


def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """PyTorch's own rule leaves out the log-sum-exp, which the gradient needs."""
    q, k, v = _widened(query, key, value)
    scores = _scores(q, k, is_causal, attn_mask, scale)
    # A row that is hidden whole gives zeros.
    largest = scores.amax(-1, keepdim=True)
    largest = largest.masked_fill(largest == -math.inf, 0)
    weights = (scores - largest).exp()
    total = weights.sum(-1, keepdim=True)
    total = total.masked_fill(total == 0, 1)
    result = (weights @ v / total).to(query.dtype)
    return _laid_out_like(query, result), _laid_out((total.log() + largest).squeeze(-1), [0, 2, 1])


def _attention_backward(
    gradient: Any,
    query: Any,
    key: Any,
    value: Any,
    result: Any,
    logsumexp: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    q, k, v, gradient, result = _widened(query, key, value, gradient, result)
    weights = (_scores(q, k, is_causal, attn_mask, scale) - logsumexp.unsqueeze(-1)).exp()
    centred = gradient @ v.transpose(-2, -1) - (gradient * result).sum(-1, keepdim=True)
    of_scores = weights * centred * _scale(query, scale)
    gradients = of_scores @ k, of_scores.transpose(-2, -1) @ q, weights.transpose(-2, -1) @ gradient
    return tuple(
        _laid_out(g.unflatten(1, (x.shape[1], -1)).sum(2).to(x.dtype), [0, 2, 1, 3])
        for g, x in zip(gradients, (query, key, value), strict=True)
    )

"""The order of a traced tensor's dimensions in memory. Nothing here adds a guard."""

from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false


def dimension_order(tensor: Any) -> list[int]:
    """From the outermost to the innermost."""
    strides = [getattr(getattr(s, "node", None), "hint", s) or 0 for s in tensor.stride()]
    # A dimension of size one may have any stride, so it stays where it is.
    movable = [d for d, size in enumerate(tensor.shape) if not isinstance(size, int) or size > 1]
    moved = iter(sorted(movable, key=lambda d: -strides[d]))
    return [next(moved) if d in movable else d for d in range(tensor.dim())]


def stored_order(example: Any) -> list[int] | None:
    """The permutation that makes a tensor contiguous, if it needs one and has one."""
    if not isinstance(example, torch.Tensor) or is_contiguous_or_false(example):
        return None
    order = dimension_order(example)
    return order if is_contiguous_or_false(example.permute(order)) else None


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def laid_out(tensor: Any, order: list[int]) -> Any:
    return tensor.permute(order).contiguous().permute(inverse(order))

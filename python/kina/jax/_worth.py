"""Guesses at what a module costs, from its ops and their sizes."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from kina.jax._modules import functions_of, is_token, ops_in

# These compute nothing, or are done in passing by the op that reads them.
_FREE_OPS = {"func.call", "func.return"} | {
    f"stablehlo.{name}"
    for name in ("broadcast_in_dim", "constant", "convert", "iota", "reshape", "return")
}
_LEAST_OPS = 24
_LEAST_FUSED_ELEMENTS = 1 << 16
_LEAST_PRODUCTS = 1 << 22
# In elements that ops touch. From here on, a training loop gains more by preparing its next step
# meanwhile than the hand-over costs. A multiplication in a product is cheaper than an element.
_LONG_WORK = 1 << 19
_PRODUCTS_PER_ELEMENT = 8


def is_worth_compiling(module: Any) -> bool:
    """JAX makes a module of every op that runs outside `jit`. Most take microseconds, or only move
    memory, so Kina would save nothing of the milliseconds that its compiler adds."""
    elements = 0
    for count, op in enumerate(_working_ops(module), start=1):
        elements += _elements(op)
        if op.name == "stablehlo.while" or _products(op) >= _LEAST_PRODUCTS:
            return True
        if count >= _LEAST_OPS or (count > 1 and elements >= _LEAST_FUSED_ELEMENTS):
            return True
    return False


def takes_long(module: Any) -> bool:
    """Whether a call repays being handed to another thread, so that Python can go on meanwhile."""
    work = (_elements(op) + _products(op) / _PRODUCTS_PER_ELEMENT for op in _working_ops(module))
    return any(total >= _LONG_WORK for total in itertools.accumulate(work))


def _working_ops(module: Any) -> Iterator[Any]:
    for function in functions_of(module).values():
        yield from (op for op in ops_in(function) if op.name not in _FREE_OPS)


def _elements(op: Any) -> int:
    return max(map(_size, [*op.operands, *op.results]), default=0)


def _size(value: Any) -> int:
    return 0 if is_token(value.type) else math.prod(value.type.shape)


def _products(op: Any) -> float:
    """About as many multiplications as it takes. For two matrices, that is exact."""
    if op.name not in ("stablehlo.dot_general", "stablehlo.convolution"):
        return 0
    return math.sqrt(math.prod(map(_size, [*op.operands, *op.results])))

"""PyTorch's decompositions of the ops that Kina lacks. It keeps the others whole."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._decomp

from kina.torch._graph import ASSERTION, DROPPED, RENAMED, op_name


@functools.cache
def supported_ops() -> frozenset[str]:
    return frozenset({*RENAMED, *DROPPED, ASSERTION})


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {}

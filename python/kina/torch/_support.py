"""Which ops Kina compiles, as its importer says."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any

import torch

from kina import _command
from kina.torch._graph import ASSERTION, DROPPED, RENAMED, op_name


@functools.cache
def _listed_ops() -> dict[str, list[int]]:
    """Each op's name, and the positions of its operands that must be constants."""
    ops: dict[str, list[int]] = {name: [] for name in (*RENAMED, *DROPPED, ASSERTION)}
    for line in _command.run(["opt", "--list-torch-ops"]).decode().splitlines():
        name, _, notes = line.removeprefix("torch.").partition(" ")
        ops[name] = [int(position) for position in re.findall(r"\d+", notes)]
    return ops


@functools.cache
def importer_version() -> str:
    """Changes with anything of Kina's that decides the text for a traced graph."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(sources + repr(sorted(_listed_ops().items())).encode()).hexdigest()


def is_random(op: Any) -> bool:
    """Attention and recurrent layers are tagged so too, for a dropout that is seldom on."""
    return torch.Tag.nondeterministic_seeded in op.tags and not any(
        parameter.name in ("dropout", "dropout_p") for parameter in op._schema.arguments
    )


def is_supported(op: Any) -> bool:
    return op_name(op) in _listed_ops()


def constant_operands() -> dict[Any, list[int]]:
    """By ATen op, the positions where tracing allows a symbol and Kina does not."""
    found = {}
    for name, positions in _listed_ops().items():
        namespace, base, overload, *_ = *name.split("."), "default", ""
        packet = getattr(torch.ops.aten, base, None) if positions and namespace == "aten" else None
        if op := getattr(packet, overload, None):
            parameters = list(enumerate(op._schema.arguments))
            found[op] = [i for i, p in parameters if i in positions and _may_vary(p.real_type)]
    return {op: positions for op, positions in found.items() if positions}


def _may_vary(type: Any) -> bool:
    return type.kind() in ("SymIntType", "NumberType") or any(map(_may_vary, type.containedTypes()))

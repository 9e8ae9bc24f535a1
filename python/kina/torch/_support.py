"""Which ops Kina compiles, as its importer says."""

import functools
from typing import Any

import torch

from kina import _command
from kina.torch._graph import ASSERTION, DROPPED, RENAMED, op_name


@functools.cache
def _supported_names() -> frozenset[str]:
    lines = _command.run(["opt", "--list-torch-ops"]).decode().splitlines()
    listed = {line.split()[0].removeprefix("torch.") for line in lines if line.strip()}
    return frozenset({*listed, *RENAMED, *DROPPED, ASSERTION})


def is_random(op: Any) -> bool:
    """Attention and recurrent layers are tagged so too, for a dropout that is seldom on."""
    return torch.Tag.nondeterministic_seeded in op.tags and not any(
        parameter.name in ("dropout", "dropout_p") for parameter in op._schema.arguments
    )


def is_supported(op: Any) -> bool:
    return op_name(op) in _supported_names()

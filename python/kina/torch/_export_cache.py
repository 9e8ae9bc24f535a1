"""Keeps an export for later processes, since tracing takes far longer than compiling.

A model is Python, which a hook or a patch can change in ways that no setting shows. So the key
comes from running it once, which is far faster than tracing it. It has each op with its arguments,
and the source files of the functions that called the op. A weight counts by its name:

    aten.mm.default (12, 'model.lm_head.weight')      12 is the result of an earlier op

Two tokens do not show what a user's own code would do with more, so only a model whose ops all come
from PyTorch and `transformers` is kept.
"""

import hashlib
import io
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from kina import _cache
from kina.torch._export import Exported, identity
from kina.torch._quantized import nibble_layout
from kina.torch._support import importer_version, is_random

_STOCK_PACKAGES = {"torch", "transformers", "kernels", "kina", *sys.stdlib_module_names}


def cached_export(
    module: torch.nn.Module, run: Callable[[], Any], settings: Any, export: Callable[[], Exported]
) -> Exported:
    """What `export` gives. `run` calls the module, and `settings` are all else that matters."""
    weights = dict(module.named_parameters(remove_duplicate=False))
    weights = {**weights, **dict(module.named_buffers(remove_duplicate=False))}
    is_plain = all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in weights.values())
    key = _key_of(module, weights, run, settings) if is_plain and _cache.is_on() else None
    if key and (entry := _cache.read(key)):
        text, constants = torch.load(io.BytesIO(entry), weights_only=True)
        parameters = {n: weights[n].detach() if x is None else x for n, x in constants.items()}
        return Exported(text, parameters)
    exported = export()
    if key:
        constants = {n: None if n in weights else x for n, x in exported.parameters.items()}
        torch.save((exported.text, constants), buffer := io.BytesIO())
        _cache.write(key, buffer.getvalue())
    return exported


def _key_of(
    module: torch.nn.Module, weights: dict[str, Any], run: Callable[[], Any], settings: Any
) -> str | None:
    """None if the run shows something that a key cannot stand for."""
    record = _Record(sys._getframe())
    record.add(torch.__version__, importer_version(), nibble_layout(), settings)
    record.add(torch.get_default_dtype(), torch.is_autocast_enabled("cpu"))
    for name, part in module.named_modules():
        record.add(name, [x for x in vars(part).items() if _is_setting(x[1])])
    first_names: dict[Any, str] = {}
    for name, weight in weights.items():
        record.names[weight] = first_names.setdefault(identity(weight), name)
        record.add(name, record.names[weight], weight.dtype, weight.shape, weight.stride())
    with torch.no_grad(), record:
        record.add(record.describe(run()))
    if not record.is_complete or not all(map(os.path.isfile, record.files)):
        return None
    for path in sorted(record.files):
        with open(path, "rb") as file:
            record.digest.update(file.read())
    return record.digest.hexdigest()


def _is_setting(value: Any) -> bool:
    return all(isinstance(x, int | float | str | None) for x in tree_leaves(value))


class _Record(TorchDispatchMode):
    def __init__(self, caller: FrameType) -> None:
        super().__init__()
        self.digest, self.names = hashlib.sha256(), WeakTensorKeyDictionary()
        self.files: set[str] = set()
        self.is_complete, self._caller, self._count = True, caller, 0

    def add(self, *facts: Any) -> None:
        self.digest.update(repr(facts).encode())

    def describe(self, tree: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda x: self.names.get(x) or _contents(x), tree)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The text for a quantising op depends on its weights' values.
        self.is_complete &= op.namespace in ("aten", "prim") and not is_random(op)
        self.add(op, self.describe((args, kwargs)))
        frame = sys._getframe().f_back
        while frame and frame is not self._caller:
            self.files.add(frame.f_code.co_filename)
            self.is_complete &= frame.f_globals.get("__name__", "").split(".")[0] in _STOCK_PACKAGES
            frame = frame.f_back
        results = op(*args, **kwargs or {})
        for result in tree_leaves(results):
            if isinstance(result, torch.Tensor):
                self.names[result] = self._count = self._count + 1
                self.add(result.dtype)
        return results


def _contents(x: torch.Tensor) -> Any:
    data = x.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    return x.dtype, x.shape, hashlib.sha256(data).hexdigest()

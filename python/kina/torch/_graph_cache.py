"""Lets PyTorch's own cache keep what the back end makes of a graph, for later processes.

Most of a first call is AOTAutograd, which traces Dynamo's graph twice more. Its cache skips that if
a compiler's result can be pickled. Kina's is Python source that calls stages, and a stage is
pickled as its text, whose library the command's cache has.
"""

import contextlib
import importlib
import io
import pickle
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._functorch.config
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._functorch.aot_autograd import SerializableAOTDispatchCompiler
from torch._inductor.output_code import OutputCode
from torch.fx import GraphModule

from kina.torch._support import importer_version

Compiler = Callable[[GraphModule, list[Any]], Any]


@contextlib.contextmanager
def keeping(compiler: Compiler, options: Any) -> Iterator[Compiler]:
    """Gives what AOTAutograd is to call meanwhile. `options` are all that `compiler` heeds."""
    # PyTorch's key has only whether any cast is on.
    casts = [torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d) for d in ("cpu", "cuda")]
    facts = [importer_version(), options, casts, torch.get_default_dtype()]
    with (
        torch.compiler.config.patch(cache_key_tag=f"{torch.compiler.config.cache_key_tag}{facts}"),
        torch._functorch.config.patch(bundled_autograd_cache=True),
    ):
        yield SerializableAOTDispatchCompiler(_Kept, lambda *graph: _Kept(compiler(*graph)))


class _Kept(OutputCode):
    _boxed_call = True

    def __init__(self, run: Any) -> None:
        self.run = run

    def __call__(self, arguments: Any) -> Any:
        return self.run(arguments)

    def prepare_for_serialization(self) -> None:
        """Of a copy."""
        _Pickler(file := io.BytesIO()).dump(self.run)
        self.run = file.getvalue()

    def post_compile(self, *_: Any) -> None:
        self.run = pickle.loads(self.run)


class _Pickler(pickle.Pickler):
    """PyTorch would restore a graph by tracing its source, which is slow and folds random draws."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, GraphModule):
            raise BypassAOTAutogradCache("a graph has control flow")
        if isinstance(module := getattr(value, "__self__", None), GraphModule):
            code = module.graph.python_code("self")
            names = {node.target for node in module.graph.find_nodes(op="get_attr")}
            return _define, (code.src, code.globals, {n: getattr(module, n) for n in names})
        return NotImplemented


def _define(source: str, names: dict[str, Any], attributes: dict[str, Any]) -> Any:
    exec(source, names)
    return types.MethodType(names["forward"], types.SimpleNamespace(**attributes))

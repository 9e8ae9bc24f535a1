"""Refuses state in a module's plain attributes, which torch.export would take for a constant."""

import contextlib
import inspect
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from kina._errors import CompileError

# Doing one of these again changes nothing, so `self.mean = self.mean.to(x)` keeps no state.
CONVERSIONS = ("to", "type_as", "contiguous", "detach", "clone", "alias", "float", "double")
_REGISTERED = set(vars(torch.nn.Module()))

# Values, by their module and their name in it.
Attributes = dict[tuple[torch.nn.Module, str], Any]
Trace = Callable[[], ExportedProgram]


def without_hidden_state(module: torch.nn.Module, trace: Trace) -> ExportedProgram:
    """What `trace` gives, unless the module both reads and assigns a tensor attribute."""
    program, grown = _checked(module, trace, {})
    if grown:
        # State may start as None, and be read only by a second call, which need not be traceable.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                _checked(module, trace, tree_map_only(torch.Tensor, _real, grown))
            except CompileError:
                raise
            except Exception:
                pass
    return program


def hidden_state_error(owner: str, attribute: str) -> CompileError:
    return CompileError(
        f"{owner} keeps state in 'self.{attribute}', which an export would freeze; make it a "
        "buffer with register_buffer"
    )


def _checked(
    module: torch.nn.Module, trace: Trace, start: Attributes
) -> tuple[ExportedProgram, Attributes]:
    """Traces from `start`, and also gives the attributes that gained tensors."""
    owners, grown, replaced = _owners(module), Attributes(), Attributes()
    original = {place: _copy(value) for place, value in _attributes(owners).items()}
    before = {place: _tensors(value) for place, value in (original | start).items()}

    def record(*_: Any) -> None:  # PyTorch undoes the assignments before it returns.
        for place, value in _attributes(owners).items():
            old, new = before.get(place, []), _tensors(value)
            if len(new) > len(old):
                grown[place] = _copy(value)
            if [*map(id, old)] != [*map(id, new)]:
                # A cache grows once, but a history grows again.
                replaced[place] = old if start and place in grown else _lost(old, new)

    try:
        for (owner, name), value in start.items():
            vars(owner)[name] = value
        with module.register_forward_hook(record):
            program = trace()
    finally:
        # PyTorch leaves traced tensors in new attributes, and in a function's modules.
        for owner, name in grown.keys() | replaced.keys() | start.keys():
            vars(owner).pop(name, None)
            if (owner, name) in original:
                vars(owner)[name] = original[owner, name]
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    used = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    read = {_memory(program.constants[constants[name]]) for name in used & constants.keys()}
    for (owner, name), tensors in replaced.items():
        if any(_memory(x) in read for x in tensors if not isinstance(x, torch.nn.Parameter)):
            raise hidden_state_error(type(owner).__name__, name)
    return program, grown


def _owners(module: torch.nn.Module) -> list[torch.nn.Module]:
    """With the modules that an exported function or method names."""
    roots = [module, getattr(module.forward, "__self__", None)]
    if inspect.isfunction(module.forward):
        with contextlib.suppress(ValueError):  # An empty cell.
            names = inspect.getclosurevars(module.forward)
            roots += [*names.nonlocals.values(), *names.globals.values()]
    return [*{m: m for root in roots if isinstance(root, torch.nn.Module) for m in root.modules()}]


def _attributes(owners: list[torch.nn.Module]) -> Attributes:
    return {(m, k): v for m in owners for k, v in vars(m).items() if k not in _REGISTERED}


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def _copy(value: Any) -> Any:
    return tree_map(lambda x: x, value) if isinstance(value, list | dict) else value


def _lost(old: list[torch.Tensor], new: list[torch.Tensor]) -> list[torch.Tensor]:
    """The old tensors that are gone, or that have changed places."""
    if len(old) != len(new):
        return [x for x in old if not any(x is y for y in new)]
    return [x for x, y in zip(old, new, strict=True) if x is not y and x is not _unconverted(y)]


def _unconverted(tensor: torch.Tensor) -> Any:
    """The constant that a traced tensor is a conversion of, if any."""
    mode: Any = get_proxy_mode()
    if not (slot := mode and get_proxy_slot(tensor, mode.tracer, None)):
        return None
    node = slot.proxy.node
    while getattr(node.target, "_opname", None) in CONVERSIONS:
        node = node.args[0]
    if node.op != "get_attr":
        return None
    return operator.attrgetter(node.target)(mode.tracer.root)


def _real(traced: torch.Tensor) -> torch.Tensor:
    sizes = [n if isinstance(n, int) else n.node.hint for n in traced.shape]
    return torch.zeros(sizes, dtype=traced.dtype, device=traced.device)


def _memory(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)

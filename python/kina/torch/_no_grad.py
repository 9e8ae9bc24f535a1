"""Spells out `torch.no_grad` with `detach`, because decomposing forgets it.

A write that autograd does not see, as in `with no_grad(): y.round_()` or `y.detach().round_()`,
changes a value and keeps its old gradient. No `detach` says that, so it is only reported.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

_GRAD_REGION = torch.ops.higher_order.wrap_with_set_grad_enabled
_REGIONS = (_GRAD_REGION, torch.ops.higher_order.wrap_with_autocast)
_DETACH = torch.ops.aten.detach.default
_DETACH_IN_PLACE = torch.ops.aten.detach_.default


def has_unseen_write(program: ExportedProgram) -> bool:
    """To a value that may have a gradient. A buffer has none, until autograd sees a write to it."""
    signature = program.graph_signature
    exempt = {*signature.inputs_to_buffers, *signature.inputs_to_lifted_tensor_constants}
    for base, is_seen in _writes(program.graph_module, is_stopped=False):
        if is_seen:
            exempt.discard(base.name)
        elif _is_inexact(base) and base.name not in exempt:
            return True
    return False


def spell_out_stops(program: ExportedProgram) -> None:
    """What `no_grad` changes in place is not detached, since it keeps its history."""
    modules = [m for m in program.graph_module.modules() if isinstance(m, GraphModule)]
    for module in reversed(modules):
        for node in [*module.graph.nodes]:
            if node.target is _DETACH_IN_PLACE:
                node.target = _DETACH
            elif node.target in _REGIONS:
                _bypass_unchanged_results(node)
                if node.target is _GRAD_REGION and not node.args[0]:
                    _detach_operands(_region_of(node)[0])
        module.recompile()


def detached(node: Node, before: Node) -> Node:
    with node.graph.inserting_before(before):
        result = node.graph.call_function(_DETACH, (node,))
    result.meta = dict(node.meta)
    return result


def _region_of(call: Any) -> tuple[Any, dict[Node, Node]]:
    """Its body, and the operand that each of the body's arguments stands for."""
    position = next(i for i, argument in enumerate(call.args) if isinstance(argument, Node))
    body, *operands = call.args[position:]
    region = call.graph.owning_module.get_submodule(body.target)
    return region, dict(zip(region.graph.find_nodes(op="placeholder"), operands, strict=True))


def _bypass_unchanged_results(call: Node) -> None:
    """`y.float()` may be `y` itself. The trace then takes every later `y` from the region, but
    those have their gradient."""
    region, operands = _region_of(call)
    results = tree_leaves(region.graph.output_node().args)
    parts: dict[Node, Any] = {u: u.args[1] for u in call.users if u.target is operator.getitem}
    for part, position in (parts or {call: 0}).items():
        result: Any = results[position] if results else None
        while _returns_its_operand(result):
            result = result.args[0]
        if result in operands:
            part.replace_all_uses_with(operands[result])


def _returns_its_operand(node: Any) -> bool:
    if not isinstance(getattr(node, "target", None), OpOverload) or _written_by(node):
        return False
    if not node.target.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return False
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
    # As text, since comparing symbolic sizes would constrain them.
    shapes = [str(x.shape) for x in (*args[:1], node.meta.get("val")) if isinstance(x, FakeTensor)]
    if len(shapes) < 2 or shapes[0] != shapes[1]:
        return False
    with args[0].fake_mode:
        return node.target(*args, **kwargs) is args[0]


def _detach_operands(region: Any) -> None:
    written = {base for base, _ in _writes(region, is_stopped=True)}
    first = next(node for node in region.graph.nodes if node.op != "placeholder")
    for operand in region.graph.find_nodes(op="placeholder"):
        if _is_inexact(operand) and operand not in written:
            users, stopped = [*operand.users], detached(operand, first)
            for user in users:
                user.replace_input_with(operand, stopped)
    region.recompile()


def _is_inexact(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _writes(module: Any, is_stopped: bool) -> Iterator[tuple[Node, bool]]:
    """The tensors that own the memory, but for those that `no_grad` itself has made, and whether
    autograd sees each write."""
    for node in module.graph.nodes:
        if node.target in _REGIONS:
            region, outer = _region_of(node)
            stops = not node.args[0] if node.target is _GRAD_REGION else is_stopped
            for base, is_seen in _writes(region, stops):
                yield _views(outer[base])[-1] if base in outer else base, is_seen
        for target in _written_by(node):
            *views, base = _views(target)
            if base.op == "placeholder" or not is_stopped:
                yield base, not is_stopped and all(v.target is not _DETACH for v in views)


def _written_by(node: Node) -> list[Node]:
    schema, written = getattr(node.target, "_schema", None), list[Node]()
    for i, argument in enumerate(schema.arguments if schema else ()):
        if argument.alias_info and argument.alias_info.is_write:
            given = node.args[i] if i < len(node.args) else node.kwargs.get(argument.name)
            torch.fx.map_arg(given, written.append)
    return written


def _views(node: Any) -> list[Node]:
    """`node`, what it is a view of, and so on."""
    chain = [node]
    while True:
        maker = node.args[0] if node.target is operator.getitem else node
        schema = getattr(maker.target, "_schema", None)
        if not (schema and schema.returns and schema.returns[0].alias_info):
            return chain
        node = (_written_by(maker) or maker.all_input_nodes)[0]
        chain.append(node)

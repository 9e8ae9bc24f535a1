"""Spells out `torch.no_grad` with `detach`, because decomposing forgets it.

A write that autograd does not see, as in `with no_grad(): y.round_()` or `y.detach().round_()`,
changes a value and keeps its old gradient. No `detach` says that, so it is only reported.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

_GRAD_REGION = torch.ops.higher_order.wrap_with_set_grad_enabled
_AUTOCAST_REGION = torch.ops.higher_order.wrap_with_autocast
_DETACH = torch.ops.aten.detach.default


def has_unseen_write(program: ExportedProgram) -> bool:
    """To a value that may have a gradient."""
    signature = program.graph_signature
    exempt = signature.inputs_to_buffers | signature.inputs_to_lifted_tensor_constants
    return any(
        _is_inexact(base) and base.name not in exempt
        for base in _unseen_writes(program.graph_module, is_stopped=False)
    )


def detach_no_grad_operands(program: ExportedProgram) -> None:
    """But not those changed in place, which keep their history."""
    for module in program.graph_module.modules():
        if not isinstance(module, GraphModule):
            continue
        for node in module.graph.find_nodes(op="call_function", target=_GRAD_REGION):
            if not node.args[0]:
                _detach_operands(module.get_submodule(node.args[1].target))


def detached(node: Node, before: Node) -> Node:
    with node.graph.inserting_before(before):
        result = node.graph.call_function(_DETACH, (node,))
    result.meta = dict(node.meta)
    return result


def _detach_operands(region: Any) -> None:
    written = set(_unseen_writes(region, is_stopped=True))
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


def _unseen_writes(module: Any, is_stopped: bool) -> Iterator[Node]:
    """The tensors that own the memory, but for those that `no_grad` itself has made."""
    for node in module.graph.nodes:
        if node.target in (_GRAD_REGION, _AUTOCAST_REGION):
            body, *operands = node.all_input_nodes
            region = module.get_submodule(body.target)
            outer = dict(zip(region.graph.find_nodes(op="placeholder"), operands, strict=True))
            stops = not node.args[0] if node.target is _GRAD_REGION else is_stopped
            for base in _unseen_writes(region, stops):
                yield _views(outer[base])[-1] if base in outer else base
        for target in _written_by(node):
            *views, base = _views(target)
            if base.op == "placeholder" if is_stopped else any(v.target is _DETACH for v in views):
                yield base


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

"""Spells out `torch.no_grad` with `detach`, because decomposing forgets it.

A write that autograd does not see, as in `with no_grad(): y.round_()` or `y.detach().round_()`,
changes a value and keeps its old gradient. No `detach` says that, so it is only reported.
"""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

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


class _Write(NamedTuple):
    # The tensor that owns the memory.
    base: Node
    is_seen_by_autograd: bool
    brings_gradient: bool


def has_unseen_write(program: ExportedProgram) -> bool:
    """To a value that may have a gradient. A buffer has none, until a write brings it one."""
    exempt = _buffers_of(program)
    for write in _writes(program.graph_module, is_stopped=False):
        if write.brings_gradient:
            exempt.discard(write.base)
        if not write.is_seen_by_autograd and _is_inexact(write.base) and write.base not in exempt:
            return True
    return False


def spell_out_stops(program: ExportedProgram) -> None:
    """What `no_grad` changes in place is not detached, since it keeps its history."""
    modules = [m for m in program.graph_module.modules() if isinstance(m, GraphModule)]
    buffers = _buffers_of(program)
    for module in reversed(modules):
        for node in [*module.graph.nodes]:
            if node.target is _DETACH_IN_PLACE:
                _replace_detach_in_place(node, buffers)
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


def _buffers_of(program: ExportedProgram) -> set[Node]:
    signature = program.graph_signature
    names = signature.inputs_to_buffers | signature.inputs_to_lifted_tensor_constants
    return {node for node in program.graph.find_nodes(op="placeholder") if node.name in names}


def _replace_detach_in_place(node: Node, buffers: set[Node]) -> None:
    """A buffer that has not been used has no history to drop, and may still be written to."""
    (operand,) = node.all_input_nodes
    if operand in buffers and min(operand.users) is node:
        node.replace_all_uses_with(operand)
        node.graph.erase_node(node)
    else:
        node.target = _DETACH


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
        result = results[position] if results else None
        while isinstance(result, Node) and result not in operands:
            result = _operand_handed_back(result)
        if isinstance(result, Node):
            part.replace_all_uses_with(operands[result])


def _operand_handed_back(result: Node) -> Node | None:
    """Only running its op tells whether that gives the same object, or a view or a copy."""
    node: Any
    node, position = result.args if result.target is operator.getitem else (result, 0)
    op, composite = node.target, torch._C.DispatchKey.CompositeImplicitAutograd
    if not isinstance(op, OpOverload) or not op.has_kernel_for_dispatch_key(composite):
        return None
    alike = [source for source in node.all_input_nodes if _type_of(source) == _type_of(result)]
    if not alike or not _type_of(result) or _written_by(node):
        return None
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
    try:
        with result.meta["val"].fake_mode:
            given = tree_leaves(op(*args, **kwargs))[position]
    except RuntimeError:  # A product whose operands only autocast gives one dtype.
        return None
    return next((source for source in alike if source.meta["val"] is given), None)


def _type_of(node: Node) -> str | None:
    """As text, since comparing symbolic sizes would constrain them."""
    value = node.meta.get("val")
    return f"{value.shape} {value.dtype}" if isinstance(value, FakeTensor) else None


def _detach_operands(region: Any) -> None:
    written = {write.base for write in _writes(region, is_stopped=True)}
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


def _writes(module: Any, is_stopped: bool) -> Iterator[_Write]:
    """In their order, but for those to tensors that `no_grad` itself has made."""
    for node in module.graph.nodes:
        if node.target in _REGIONS:
            region, outer = _region_of(node)
            stops = not node.args[0] if node.target is _GRAD_REGION else is_stopped
            for write in _writes(region, stops):
                is_outer = write.base in outer
                yield write._replace(base=_views(outer[write.base])[-1]) if is_outer else write
        for target in _written_by(node):
            *views, base = _views(target)
            if not is_stopped:
                is_seen = all(view.target is not _DETACH for view in views)
                yield _Write(base, is_seen, _may_have_gradient({*node.all_input_nodes} - {target}))
            elif base.op == "placeholder":
                yield _Write(base, is_seen_by_autograd=False, brings_gradient=False)


def _may_have_gradient(values: set[Node]) -> bool:
    pending, visited = [*values], set(values)
    while pending:
        node = pending.pop()
        if node.target is _DETACH or (_type_of(node) and not _is_inexact(node)):
            continue
        if node.op == "placeholder":
            return True
        pending += {*node.all_input_nodes} - visited
        visited.update(node.all_input_nodes)
    return False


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

"""Refuses an ExportedProgram whose model kept state in a plain tensor attribute.

The trace has made that attribute a constant, and the model is gone. But each op names the lines
that led to it, so the source of those methods shows whether they assign the attribute.
"""

import ast
import linecache
import re
from collections import defaultdict
from collections.abc import Iterator

from torch.export import ExportedProgram

from kina.torch._attributes import CONVERSIONS, hidden_state_error

_FRAME = re.compile(r'File "(.+)", line (\d+), in ')


def refuse_assigned_constants(program: ExportedProgram) -> None:
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    used = (node.name for node in program.graph.find_nodes(op="placeholder") if node.users)
    read = {constants[name].rpartition(".")[2] for name in used if name in constants}
    traced: dict[str, set[int]] = defaultdict(set)
    for node in program.graph.nodes if read else ():
        for file, line in _FRAME.findall(node.meta.get("stack_trace") or ""):
            traced[file].add(int(line))
    for file, lines in traced.items():
        for owner, statement in _statements_that_ran(file, lines):
            for name in read.intersection(_assigned_by(statement)):
                raise hidden_state_error(owner, name)


def _statements_that_ran(file: str, lines: set[int]) -> Iterator[tuple[str, ast.AST]]:
    """With their class's name: those of each block of a method that holds one of the `lines`."""

    def ran(block: list[ast.stmt]) -> bool:
        span = range(block[0].lineno, (block[-1].end_lineno or 0) + 1)
        return not lines.isdisjoint(span)

    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # The file has changed since.
        return
    for owner in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for node in ast.walk(owner):
            for block in (getattr(node, field, None) for field in ("body", "orelse")):
                if block and isinstance(block, list) and ran(block):
                    yield from ((owner.name, statement) for statement in block)


def _assigned_by(statement: ast.AST) -> Iterator[str]:
    """Attributes of `self`, but for one that is only converted."""
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
        return
    value = statement.value
    while (
        isinstance(value, ast.Call)
        and isinstance(value.func, ast.Attribute)
        and value.func.attr in CONVERSIONS
    ):
        value = value.func.value
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            target = ast.unparse(node)
            if target == f"self.{node.attr}" and value and target != ast.unparse(value):
                yield node.attr

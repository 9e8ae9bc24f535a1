"""Refuses an ExportedProgram whose model kept state in a plain tensor attribute.

The trace has made that attribute a constant, and the model is gone. But each op names the lines
that led to it, so the source of those methods shows whether they assign the attribute. A constant
is named by its path, such as `cell.h`. One from a list or dict is only `cell.lifted_tensor_0`, so
it may be any attribute that the class both reads and fills.
"""

import ast
import linecache
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch.export import ExportedProgram

from kina.torch._attributes import CONVERSIONS, hidden_state_error

_FRAME = re.compile(r'File "(.+)", line (\d+), in ')
_CONTAINER_WRITES = ("append", "appendleft", "extend", "insert", "pop", "popleft", "update")


def refuse_assigned_constants(program: ExportedProgram) -> None:
    read = _read_constants(program)
    traced: dict[str, set[int]] = defaultdict(set)
    # By a module's path: its class, and the lines of its own ops.
    classes: dict[str, str] = {}
    own_lines: dict[tuple[str, str], set[int]] = defaultdict(set)
    for node in program.graph.nodes if read else ():
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        modules = [*node.meta.get("nn_module_stack", {}).values()]
        classes |= {path: str(kind).rpartition(".")[2] for path, kind in modules}
        for file, line in frames:
            traced[file].add(int(line))
        if frames and modules:
            own_lines[modules[-1][0], frames[-1][0]].add(int(frames[-1][1]))

    def may_be(path: str, owner: ast.ClassDef, file: str) -> bool:
        is_known = path in classes and owner.name in classes.values()
        return not is_known or classes[path] == owner.name or _holds([owner], own_lines[path, file])

    for file, lines in traced.items():
        for owner in _classes_in(file):
            for name, may_fill in _assignments(owner, lines):
                for constant in read:
                    pattern = re.escape(name) + r"|lifted_tensor_\d+" * may_fill
                    match = re.fullmatch(rf"(?:(.*)\.)?(?:{pattern})", constant)
                    if match and may_be(match[1] or "", owner, file):
                        raise hidden_state_error(owner.name, name)


def _read_constants(program: ExportedProgram) -> list[str]:
    """But for literals, such as `torch.tensor(1)`."""
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    return [
        constants[node.name]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in constants
        and any(user.target is not torch.ops.aten.lift_fresh_copy.default for user in node.users)
    ]


def _classes_in(file: str) -> list[ast.ClassDef]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # The file has changed since.
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def _holds(block: list[ast.stmt], lines: set[int]) -> bool:
    return not lines.isdisjoint(range(block[0].lineno, (block[-1].end_lineno or 0) + 1))


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def _assignments(owner: ast.ClassDef, lines: set[int]) -> Iterator[tuple[str, bool]]:
    """What may have been assigned, and whether it may be a container of tensors that is read."""
    methods = {node.name: node for node in owner.body if isinstance(node, ast.FunctionDef)}
    entered = [method for method in methods.values() if _holds(method.body, lines)]
    blocks = (getattr(node, part, None) for node in _walk(entered) for part in ("body", "orelse"))
    ran = [x for block in blocks if block and isinstance(block, list) and _holds(block, lines)
           for x in block]  # fmt: skip
    # Only the lines of `forward` are recorded, and not those of the methods that it calls.
    for statement in ran:
        for node in () if hasattr(statement, "body") else ast.walk(statement):
            method = methods.get(_attribute(node.func)) if isinstance(node, ast.Call) else None
            if method and method not in entered:
                entered.append(method)
                ran += method.body
                lines = lines | {x.lineno for x in method.body}
    statements = [node for node in _walk(entered) if isinstance(node, ast.stmt)]
    written = {target for statement in statements for target, _ in _writes(statement)}
    loaded = {_attribute(node) for node in _walk(entered) if node not in written}
    for statement in statements:
        for target, values in _writes(statement):
            kinds = {type(node) for node in _walk(values)}
            # A plain `self.last = x` leaves no op to show whether its branch was taken.
            is_plain = ast.Name in kinds and kinds.isdisjoint({ast.Call, ast.BinOp, ast.UnaryOp})
            if (name := _attribute(target)) and (is_plain or statement in ran):
                is_read = name in loaded or isinstance(statement, ast.AugAssign)
                yield name, is_read and (is_plain or _holds([statement], lines))


def _attribute(node: ast.AST) -> str:
    """`a.b` for `self.a.b`, and else empty."""
    text = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
    return text.removeprefix("self.") if text.startswith("self.") else ""


def _writes(statement: ast.stmt) -> Iterator[tuple[ast.AST, list[ast.expr]]]:
    """Each target, without its subscripts, and what it gets. A conversion is no write."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(target, method), arguments)):
            if method in _CONTAINER_WRITES:
                yield _container(target), arguments
        case ast.Assign() | ast.AugAssign() | ast.AnnAssign() if value := statement.value:
            while (
                isinstance(value, ast.Call)
                and isinstance(value.func, ast.Attribute)
                and value.func.attr in CONVERSIONS
            ):
                value = value.func.value
            for node in ast.walk(statement):
                is_target = isinstance(getattr(node, "ctx", None), ast.Store)
                if is_target and ast.unparse(node) != ast.unparse(value):
                    yield _container(node), [statement.value]


def _container(node: ast.AST) -> ast.AST:
    return _container(node.value) if isinstance(node, ast.Subscript) else node

"""Writes a functional FX graph of ATen ops as a Torch-dialect function.

An op's schema decides how it is written. Which ops Kina can compile is no concern of this file.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from kina._command import SOURCE_LOCATIONS
from kina._errors import CompileError
from kina.torch import _sizes
from kina.torch._layout import inverse, stored_order
from kina.torch._quantized import nibble_layout
from kina.torch._spelling import BOOL, FLOAT, INT, known, place_of, string_literal, type_of
from kina.torch._strides import STRIDE_OPS, memory_read_by
from kina.torch._text import FunctionText, Value, names_of, operands_of, types_of

aten = torch.ops.aten

# Ops that exist only in traced graphs, and what the dialect has for them.
RENAMED = {
    "aten.sym_size.int": "aten.size.int",
    "aten.sym_numel": "aten.numel",
    "aten._local_scalar_dense": "aten.item",
    "aten.lift_fresh_copy": "aten.alias",
    "aten.lift_fresh": "aten.alias",
    # What Hugging Face's mixtures of experts call where PyTorch cannot trace its own op.
    "transformers.grouped_mm_fallback": "aten._grouped_mm",
}
# Kina's rules for these take a number for either tensor.
RENAMED |= {
    f"aten.{name}.{overload}": f"aten.{name}"
    for name in (
        "special_zeta",
        *(f"special_{s}chebyshev_polynomial_{kind}" for s in ("", "shifted_") for kind in "tuvw"),
        *(f"special_hermite_polynomial_{kind}" for kind in ("h", "he")),
        "special_laguerre_polynomial_l",
        "special_legendre_polynomial_p",
    )
    for overload in ("x_scalar", "n_scalar", "self_scalar", "other_scalar")
}
# Notes to the tracer, which the types already reflect.
DROPPED = {
    "aten._assert_tensor_metadata",
    "aten.sym_constrain_range",
    "aten.sym_constrain_range_for_size",
}
ASSERTION = "aten._assert_scalar"

# Of int64, it gives 63 random bits for each element.
RANDOM_BITS = aten.random.default

_COMPARISONS = (
    aten.eq,
    aten.ne,
    aten.lt,
    aten.le,
    aten.gt,
    aten.ge,
    aten.searchsorted,
    aten.bucketize,
)
_SEED_TYPE = "!torch.vtensor<[2],si64>"
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBER_TYPES = {"IntType": INT, "SymIntType": INT, "FloatType": FLOAT, "BoolType": BOOL}
_PYTHON_TYPES = {INT: int, FLOAT: float, BOOL: bool}


def op_name(op: Any) -> str:
    """As the dialect has it, less `torch.`: `aten.add.Tensor`, `aten.relu`."""
    return str(op).removesuffix(".default")


@dataclass
class Argument:
    name: str
    # The placeholders that it supplies: several, for tied weights.
    nodes: list[Node]
    is_constant: bool = False
    # The result that is its new value, and whether the function may keep that for its next call.
    donated_to: int | None = None
    is_state: bool = False


@dataclass
class Function:
    module: GraphModule
    arguments: list[Argument]
    # Each is a name, which may be empty, and a node or a constant.
    results: list[tuple[str, Any]]
    # What stands for each placeholder that is no argument: a constant, or a `Dimension`.
    fixed: dict[Node, Any] = field(default_factory=dict)
    # The bounds of the symbols in the arguments' sizes.
    ranges: Mapping[Any, Any] = field(default_factory=dict)
    # The name of a last argument and result: the state that `RANDOM_BITS` draws from.
    random_state: str | None = None
    # Why the graph's derivative may not be the model's, and what to do, as an error says that.
    lost_gradients: str | None = None
    # The model's weights that are not arguments, which its checkpoint may hold all the same.
    unused_weights: Sequence[str] = ()


@dataclass
class Dimension:
    tensor: Node
    index: int


def write_function(function: Function) -> str:
    text = FunctionText()
    writer = _Writer(text, function.module)
    declarations, tensors = [], []
    for argument in function.arguments:
        example = argument.nodes[0].meta["val"]
        value = Value(text.fresh_name(argument.name), type_of(example))
        writer.values.update(dict.fromkeys(argument.nodes, value))
        roles = "kina.constant, " * argument.is_constant + "kina.state, " * argument.is_state
        if argument.donated_to is not None:
            roles += f"kina.donated_to = {argument.donated_to}, "
        name = f"kina.name = {string_literal(argument.name)}"
        declarations.append(f"\n    {value.name}: {value.type} {{{roles}{name}}}")
        if isinstance(example, torch.Tensor):
            tensors.append((value, example))
    names = [name for name, _ in function.results]
    if function.random_state:
        writer.state = [Value(text.fresh_name(function.random_state), _SEED_TYPE)]
        roles = f"kina.state, kina.donated_to = {len(names)}, "
        name = f"kina.name = {string_literal(function.random_state)}"
        declarations.append(f"\n    {writer.state[0].name}: {_SEED_TYPE} {{{roles}{name}}}")
        names.append(function.random_state)
    _sizes.bind_shapes(text, tensors, function.ranges)
    for node, source in function.fixed.items():
        if isinstance(source, Dimension):
            text.stem = node.name
            operands = [writer.values[source.tensor], text.constant(source.index)]
            [source] = text.op("aten.size.int", operands, [INT])
        writer.values[node] = source

    # A backward graph is compiled while tracing goes on, and its literals are real tensors.
    with _disable_current_modes():
        writer.write_nodes()
        results = [writer.value_of(result) for _, result in function.results] + writer.state
    text.line("return" + operands_of(results))
    result_types = ", ".join(
        value.type + (f" {{kina.name = {string_literal(name)}}}" if name else "")
        for name, value in zip(names, results, strict=True)
    )
    header = f"func.func @main({','.join(declarations)}) -> ({result_types})"
    attributes = SOURCE_LOCATIONS
    if function.lost_gradients:
        attributes += f", kina.lost_gradients = {string_literal(function.lost_gradients)}"
    if unused := ", ".join(map(string_literal, function.unused_weights)):
        attributes += f", kina.unused_weights = [{unused}]"
    return f"{header} attributes {{{attributes}}} {{\n{text.body()}\n}}\n"


class _Writer:
    def __init__(self, text: FunctionText, module: GraphModule) -> None:
        self.text = text
        self.module = module
        # A node stands for a Value, a list of them, a constant or a subgraph.
        self.values: dict[Node, Any] = {}
        # The current random state, if there is one. Branches and loops carry it last.
        self.state: list[Value] = []

    def resolve(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple) and not isinstance(argument, Value):
            return [self.resolve(item) for item in argument]
        return self.values[argument] if isinstance(argument, Node) else argument

    def value_of(self, argument: Any) -> Value:
        resolved = self.resolve(argument)
        return resolved if isinstance(resolved, Value) else self.text.constant(resolved)

    def write_nodes(self) -> None:
        for node in self.module.graph.nodes:
            if node.op in ("placeholder", "output"):
                continue
            self.text.stem, self.text.place = node.name, place_of(node) or self.text.place
            try:
                self.values[node] = self._write_node(node)
            except CompileError as error:
                if ": error: " in str(error):
                    raise
                place = "{}:{}".format(*self.text.place) if self.text.place else node.name
                raise CompileError(f"{place}: error: {error}") from None

    def _write_node(self, node: Node) -> Any:
        example, target = node.meta.get("val"), node.target
        if node.op == "get_attr":
            return operator.attrgetter(target)(self.module)
        if target is operator.getitem:
            return self.resolve(node.args[0])[node.args[1]]
        if isinstance(example, _NUMBERS) and (constant := known(example)) is not None:
            return constant
        if isinstance(target, torch._ops.OpOverload):
            return self._write_op(node)
        if target is torch.ops.higher_order.cond:
            return self._write_branch(example, *self.resolve(node.args))
        if target is torch.ops.higher_order.while_loop:
            return self._write_loop(example, *self.resolve(node.args))
        if isinstance(target, torch._ops.HigherOrderOperator):
            raise CompileError(f"the higher-order op {target.name()} is not supported")
        return _sizes.write_arithmetic(self.text, target, self.resolve(node.args), type_of(example))

    def _write_op(self, node: Node) -> Any:
        op, example = node.target, node.meta.get("val")
        if op_name(op) in DROPPED:
            return None
        if op_name(op) == ASSERTION:
            condition, message = self.value_of(node.args[0]), string_literal(node.args[1])
            return self.text.statement(f"torch.runtime.assert {condition.name}, {message}")

        if op is RANDOM_BITS and self.state:
            return self._write_draw(node)

        arguments = [_argument_for(node, *item) for item in enumerate(op._schema.arguments)]
        if op in STRIDE_OPS:
            return self._write_stride_op(node, arguments)
        if op.overloadpacket in _COMPARISONS:
            return self._write_call(op, self._in_default_dtype(arguments), example)
        return self._write_call(op, arguments, example)

    def _write_call(self, op: Any, arguments: list[Any], example: Any) -> Any:
        op = _overload_for(op, arguments)
        operands = [
            self._write_operand(parameter.type, parameter.N, argument, arguments)
            for parameter, argument in zip(op._schema.arguments, arguments, strict=True)
        ]
        if op is aten._weight_int4pack_mm_for_cpu.default:
            operands += map(self.text.constant, nibble_layout())
        name, returns = RENAMED.get(op_name(op), op_name(op)), op._schema.returns
        examples = [example] if len(returns) == 1 else list(example or [None] * len(returns))
        types = [
            "!torch.list<vtensor>" if isinstance(e, list | tuple) else type_of(e) for e in examples
        ]
        if op.namespace in ("aten", "prims"):
            results = self.text.op(name, operands, types)
        else:
            results = self.text.operator(name, operands, types)
        unpacked = [self._unpack(*pair) for pair in zip(results, examples, strict=True)]
        return unpacked[0] if len(returns) == 1 else unpacked

    def _write_draw(self, node: Node) -> Value:
        like = self.value_of(node.args[0])
        [sizes] = self.text.op("aten.size", [like], ["!torch.list<int>"])
        types = [like.type, _SEED_TYPE]
        bits, *self.state = self.text.operator("kina.random_bits", [*self.state, sizes], types)
        return bits

    def _write_stride_op(self, node: Node, arguments: list[Any]) -> Any:
        """Applies it to a contiguous tensor with the elements of its operand's real memory."""
        op, operand, source = node.target, node.args[0].meta["val"], memory_read_by(node)
        if source is None:
            raise CompileError(f"{op_name(op)} needs a tensor whose memory has no gaps")
        memory, order = source, stored_order(source.meta["val"])
        stored = source.meta["val"].permute(order) if order else source.meta["val"]
        if order:
            memory = self._write_call(aten.permute.default, [memory, order], stored)
        copy = [memory, torch.contiguous_format]
        arguments[0] = self._write_call(aten.clone.default, copy, stored)
        if op is aten.sym_stride.int and order:
            arguments[1] = inverse(order)[arguments[1]]
        if (
            op in (aten.as_strided.default, aten.as_strided_scatter.default)
            and arguments[-1] is None
        ):
            arguments[-1] = known(operand.storage_offset())
        if op is not aten.as_strided_scatter.default or not order:
            return self._write_call(op, arguments, node.meta["val"])
        written = self._write_call(op, arguments, stored)
        return self._write_call(aten.permute.default, [written, inverse(order)], node.meta["val"])

    def _in_default_dtype(self, arguments: list[Any]) -> list[Any]:
        """Integers meet a Python float in the default dtype, which a comparison's result hides."""
        dtype, examples = torch.get_default_dtype(), list(map(_example_of, arguments[:2]))
        if dtype == torch.float32 or not any(
            isinstance(e, float | torch.SymFloat) for e in examples
        ):
            return arguments
        for i, e in enumerate(examples):
            if isinstance(e, torch.Tensor) and not (e.is_floating_point() or e.is_complex()):
                convert = torch.ops.prims.convert_element_type.default
                arguments[i] = self._write_call(convert, [arguments[i], dtype], e.to(dtype))
        return arguments

    def _unpack(self, result: Value, example: Any) -> Value | list[Value]:
        if not isinstance(example, list | tuple):
            return result
        types = [type_of(item) for item in example]
        return self.text.op("prim.ListUnpack", [result], types) if types else []

    def _write_operand(self, type: Any, length: int | None, argument: Any, all: list[Any]) -> Value:
        """`argument` as a parameter of this type takes it. `all` are the op's arguments."""
        value = self.resolve(argument)
        if value is None:
            return self.text.constant(None)
        if type.kind() == "OptionalType":
            type = type.getElementType()
        if type.kind() == "ListType":
            item_type = type.getElementType()
            items = value if isinstance(value, list) else [value] * (length or 1)
            operands = [self._write_operand(item_type, None, item, all) for item in items]
            return self.text.list_of(operands, _list_item_type(item_type, operands))
        if type.kind() == "TensorType" and not _is_tensor(value):
            return self._write_wrapped_number(argument, all)
        if (wanted := _NUMBER_TYPES.get(type.kind())) and isinstance(value, int | float):
            return self.text.constant(_PYTHON_TYPES[wanted](value))
        return (
            _sizes.convert(self.text, self.value_of(value), wanted)
            if wanted
            else self.value_of(value)
        )

    def _write_wrapped_number(self, number: Any, all: list[Any]) -> Value:
        """A number where a tensor is expected, in the type that it is promoted to."""
        example = _example_of(number)
        example = example.node.pytype(0) if hasattr(example, "node") else example
        tensors = [e for e in map(_example_of, all) if isinstance(e, torch.Tensor)]
        dtype = None
        if tensors:
            dtype = torch.result_type(torch.empty((), dtype=tensors[0].dtype), example)
        if isinstance(example, complex):
            return self.text.constant(torch.tensor(example, dtype=dtype))
        type = type_of(torch.tensor(0, dtype=dtype or torch.tensor(example).dtype))
        return self.text.op("prim.NumToTensor.Scalar", [self.value_of(number)], [type])[0]

    def _inline(self, module: GraphModule, arguments: Sequence[Any]) -> list[Value]:
        inner = _Writer(self.text, module)
        inner.state = self.state
        placeholders = module.graph.find_nodes(op="placeholder")
        inner.values.update(zip(placeholders, arguments, strict=True))
        inner.write_nodes()
        self.state = inner.state
        results = module.graph.output_node().args[0]
        return list(map(inner.value_of, results if isinstance(results, Sequence) else [results]))

    def _condition(self, predicate: Any) -> Value:
        value = self.value_of(predicate)
        return value if value.type == BOOL else self.text.op("aten.Bool.Tensor", [value], [BOOL])[0]

    def _cast(self, values: Sequence[Value], types: Sequence[str]) -> list[Value]:
        """Makes sizes dynamic where the branches or iterations disagree on them."""
        return [
            value
            if value.type == type
            else self.text.define(
                f"torch.tensor_static_info_cast {value.name} : {value.type} to {type}", type
            )
            for value, type in zip(values, types, strict=True)
        ]

    def _write_branch(
        self, example: Any, predicate: Any, then: GraphModule, otherwise: GraphModule, inputs: Any
    ) -> list[Value]:
        condition, state = self._condition(predicate), self.state
        types = [type_of(item) for item in example] + [_SEED_TYPE] * len(state)
        prefix, results = self.text.declare(types)
        header = f"{prefix}torch.prim.If {condition.name} -> ({', '.join(types)}) {{"
        for opening, branch in ((header, then), ("} else {", otherwise)):
            self.text.line(opening)
            with self.text.indented():
                self.state = state
                yielded = self._cast(self._inline(branch, inputs) + self.state, types)
                self.text.line("torch.prim.If.yield" + operands_of(yielded))
        self.text.statement("}")
        return self._take_state(results)

    def _take_state(self, values: list[Value]) -> list[Value]:
        """Gives the others."""
        count = len(values) - len(self.state)
        self.state = values[count:]
        return values[:count]

    def _write_loop(
        self, example: Any, test: GraphModule, body: GraphModule, initial: Any, inputs: Any
    ) -> list[Value]:
        text, types = self.text, [type_of(item) for item in example]
        initial = self._cast([self.value_of(item) for item in initial], types)
        enters = self._condition(self._inline(test, initial + inputs)[0])
        initial += self.state
        carried_types = [value.type for value in initial]
        prefix, results = text.declare(carried_types)
        limit = text.constant(2**63 - 1)
        text.line(
            f"{prefix}torch.prim.Loop {names_of([limit, enters])}, init({names_of(initial)}) {{"
        )
        step, *carried = (Value(text.fresh_name("carried"), type) for type in [INT, *carried_types])
        text.line(f"^bb0({', '.join(f'{v.name}: {v.type}' for v in [step, *carried])}):")
        with text.indented():
            updated = self._cast(self._inline(body, self._take_state(carried) + inputs), types)
            repeats = self._condition(self._inline(test, updated + inputs)[0])
            updated += self.state
            text.line(f"torch.prim.Loop.condition {repeats.name}, iter({operands_of(updated)[1:]})")
        text.statement(f"}} : ({types_of([limit, enters, *initial])}) -> ({types_of(initial)})")
        return self._take_state(results)


def _example_of(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, Value) and "vtensor" in value.type)


def _argument_for(node: Node, position: int, parameter: Any) -> Any:
    if position < len(node.args):
        return node.args[position]
    return node.kwargs.get(parameter.name, parameter.default_value)


def _overload_for(op: Any, arguments: list[Any]) -> Any:
    """Tracing records `x + 1` as add.Tensor, which the dialect spells add.Scalar. It has no complex
    numbers, though, so one of those has to be a tensor.
    """
    if len(arguments) < 2:
        return op
    second, kind = _example_of(arguments[1]), op._schema.arguments[1].type.kind()
    if isinstance(second, _NUMBERS) and kind == "TensorType":
        name = op._overloadname.replace("Tensor", "Scalar", 1).replace("default", "Scalar")
    elif isinstance(second, complex) and kind == "NumberType":
        name = op._overloadname.replace("Scalar", "Tensor", 1)
    else:
        return op
    other = getattr(op.overloadpacket, name, op)
    return other if len(other._schema.arguments) == len(arguments) else op


def _list_item_type(type: Any, items: list[Value]) -> str:
    match type.kind():
        case "TensorType":
            return "vtensor"
        case "OptionalType":
            return "vtensor" if all(map(_is_tensor, items)) else "optional<vtensor>"
        case "StringType":
            return "str"
    return _NUMBER_TYPES.get(type.kind(), "number").removeprefix("!torch.")

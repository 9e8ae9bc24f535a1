"""From torch.export to Torch-dialect text and weights."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from kina import _files, _safetensors
from kina._arrays import to_numpy
from kina._errors import CompileError
from kina.torch._assignments import refuse_assigned_constants
from kina.torch._attributes import without_hidden_state
from kina.torch._decompose import for_export
from kina.torch._graph import RANDOM_BITS, Argument, Function, write_function
from kina.torch._lost_gradients import OF_PROGRAM, OF_WRITE, lost_gradients
from kina.torch._no_grad import detached, has_unseen_write, spell_out_stops
from kina.torch._quantized import drop_zero_points_of_zero
from kina.torch._resizing import settle_exported_factors
from kina.torch._tracing import traceable_experts, true_result_types, whole_recurrent_layers

_WEIGHT_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


@dataclass(frozen=True, repr=False)
class Exported:
    """A function `main` in the Torch dialect, and the weights that it takes by name."""

    text: str
    parameters: dict[str, torch.Tensor]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the text to `path`, and the weights beside it with the suffix `.safetensors`."""
        if Path(path).suffix == ".safetensors":
            raise ValueError(f"'{path}' is for the text; name it as in model.mlir")
        arrays = {name: to_numpy(tensor.cpu()) for name, tensor in self.parameters.items()}
        weights = Path(path).with_suffix(".safetensors")
        _files.replace_all({weights: _safetensors.encode(arrays), Path(path): [self.text.encode()]})


def export(
    model: Callable[..., Any] | ExportedProgram,
    args: tuple[Any, ...] = (),
    path: str | os.PathLike[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Exported:
    """Traces a module or function with torch.export, and saves the result if `path` is given.

    `main` takes the flattened inputs, then the weights that it uses. It returns the flattened
    outputs other than None, then the new value of each buffer or input that the model changes.
    Such a buffer is the function's state, and such an input is donated.
    """
    if isinstance(model, ExportedProgram):
        program, losses = model, [OF_PROGRAM]
    else:
        module = model if isinstance(model, torch.nn.Module) else _as_module(model)
        args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
        with (
            whole_recurrent_layers(),
            true_result_types(),
            traceable_experts(),
            lost_gradients(module, (args, kwargs)) as losses,
        ):
            program = without_hidden_state(
                module,
                lambda: torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes),
            )
    if OF_PROGRAM in losses:
        refuse_assigned_constants(program)
    spell_out_stops(program)
    if has_unseen_write(program):
        losses.append(OF_WRITE)
    with warnings.catch_warnings(), whole_recurrent_layers(), true_result_types():
        # PyTorch copies a class of its own that it has deprecated.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        program = program.run_decompositions(for_export())
    settle_exported_factors(program.graph_module)
    drop_zero_points_of_zero(program)

    function = Function(program.graph_module, [], _results(program), {}, program.range_constraints)
    function.lost_gradients = next(iter(losses), None)
    parameters = _add_arguments(function, program)
    function.unused_weights = [name for name in program.state_dict if name not in parameters]
    _add_random_state(function, parameters)
    exported = Exported(write_function(function), parameters)
    if path is not None:
        exported.save(path)
    return exported


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    module = torch.nn.Module()
    module.forward = function
    return module


def _results(program: ExportedProgram) -> list[tuple[str, Any]]:
    outputs, updates = [], []
    values = program.graph.output_node().args[0]
    for spec, value in zip(program.graph_signature.output_specs, values, strict=True):
        if spec.kind == OutputKind.TOKEN:
            raise CompileError("ops with side effects are not supported")
        if spec.kind == OutputKind.BUFFER_MUTATION:
            # `--grad` sums all results, and running statistics are no part of a loss.
            updates.append((spec.target, detached(value, program.graph.output_node())))
        elif spec.kind != OutputKind.USER_OUTPUT:
            updates.append((spec.target, value))
        elif value is not None:
            outputs.append(("", value))
    return outputs + updates


def _add_arguments(function: Function, program: ExportedProgram) -> dict[str, torch.Tensor]:
    """Returns the weights among them."""
    stored = program.state_dict | program.constants
    # An input and a buffer may have one name.
    changed = [s for s in program.graph_signature.output_specs if s.kind != OutputKind.USER_OUTPUT]
    updates, donations = dict[str, int](), dict[str, int]()
    for i, update in enumerate(changed, len(function.results) - len(changed)):
        is_input = update.kind == OutputKind.USER_INPUT_MUTATION
        (donations if is_input else updates)[update.target] = i
    inputs, weights, parameters = [], dict[Any, Argument](), {}
    nodes = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, nodes, strict=True):
        if isinstance(spec.arg, ConstantArgument):
            function.fixed[node] = spec.arg.value
        elif spec.kind == InputKind.USER_INPUT:
            inputs.append(Argument(node.name, [node], donated_to=donations.get(node.name)))
        elif spec.kind not in _WEIGHT_KINDS:
            raise CompileError(f"the input '{node.name}' is a {spec.kind.name}, not a tensor")
        elif node.users or spec.target in updates:
            tensor = stored[spec.target].detach()
            weight = weights.setdefault(identity(tensor), Argument(spec.target, []))
            weight.nodes.append(node)
            parameters[weight.name] = tensor
            if spec.target in updates:
                weight.donated_to, weight.is_state = updates[spec.target], True
                parameters[weight.name] = tensor.clone()  # The model may go on being called.
    for argument in inputs:
        while argument.name in parameters:
            argument.name += "_"
    function.arguments = inputs + list(weights.values())
    return parameters


def _add_random_state(function: Function, parameters: dict[str, torch.Tensor]) -> None:
    """If the model draws random numbers. The seed comes from PyTorch's generator."""
    graphs = [m.graph for m in function.module.modules() if isinstance(m, torch.fx.GraphModule)]
    if any(graph.find_nodes(op="call_function", target=RANDOM_BITS) for graph in graphs):
        name = "random_state"
        while any(argument.name == name for argument in function.arguments):
            name += "_"
        function.random_state = name
        parameters[name] = torch.tensor([int(torch.randint(2**63 - 1, ())), 0], device="cpu")


def identity(tensor: torch.Tensor) -> Any:
    """Equal for tied weights."""
    if tensor.layout != torch.strided or tensor.is_meta:
        raise CompileError(f"a {tensor.layout} weight on {tensor.device} is not supported")
    view = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), view

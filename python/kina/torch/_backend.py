"""The back end of `torch.compile`."""

import ctypes
import functools
import operator
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

import kina
from kina._device import with_cuda_defaults
from kina.torch._decompose import for_autograd
from kina.torch._layout import inverse
from kina.torch._refusals import find_refused
from kina.torch._resizing import settle_traced_factors
from kina.torch._segment import Segment
from kina.torch._stages import Stages
from kina.torch._tracing import add_missing_examples, true_result_types

_OPTIONS = ("freeze", "target", "gpu", "precision", "quantize", "device", "cpu", "threads", "flags")


def backend(
    module: GraphModule,
    examples: list[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """What `torch.compile(model, backend="kina", options=...)` calls.

    The options are `target`, `gpu`, `precision`, `quantize`, `device`, `cpu`, `threads` and `flags`
    as in `kina.compile`, and `freeze`, which packs the weights once when no gradient is wanted. For
    tensors on a CUDA device, the default target is that device. Kina has only one `mode`.
    """
    options = dict(options or {})
    if unknown := sorted(options.keys() - _OPTIONS):
        raise ValueError(f"unknown option '{unknown[0]}': Kina has {', '.join(_OPTIONS)}")
    freezes = bool(options.pop("freeze", False))
    if options.get("quantize") and not freezes:
        raise ValueError("the option 'quantize' needs 'freeze', which makes the weights constants")
    settle_traced_factors(module)
    compile_graph = functools.partial(_compile_graph, options=options)
    compile_module = aot_autograd(
        fw_compiler=compile_graph,
        bw_compiler=compile_graph,
        inference_compiler=functools.partial(compile_graph, freezes=freezes),
        decompositions=for_autograd(),
        partition_fn=min_cut_rematerialization_partition,
    )
    with true_result_types():
        return compile_module(module, examples)


def _compile_graph(
    module: GraphModule, examples: list[Any], options: dict[str, Any], freezes: bool = False
) -> Callable[[list[Any]], Any]:
    add_missing_examples(module)
    device = _choose_device(module, options.get("target"))
    if device.type == "cuda":
        capability = ".".join(map(str, torch.cuda.get_device_capability(device)))
        options = with_cuda_defaults(options, device.index, capability)
    # Seeing whether a weight on a GPU has changed would mean waiting for the GPU in each call.
    frozen = _weights(module) if freezes and device.type == "cpu" else set()
    refused: set[Node] = set()
    while True:
        stages = Stages(module, device, refused)
        try:
            forward = _link_stages(stages, frozen, options, device.type == "cuda")
            break
        except _RefusedStage as stage:
            found = find_refused(stages, stage.args[0], options)
            if refused.issuperset(found):
                raise stage.args[1] from None
            refused.update(found)
    if stages.lacking:
        _warn_of(", ".join(sorted(stages.lacking)))

    def run(arguments: list[Any]) -> Any:
        nonlocal forward
        try:
            return forward(*arguments)
        except _FailedCall as call:
            failure = call.args[0]
        # On a GPU, a bad index would end PyTorch's use of the device.
        if device.type == "cuda":
            raise failure
        results = _run_instead(module, arguments, failure)
        _warn_of(f"a graph that failed in Kina ({failure})")
        forward = module.forward
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


class _RefusedStage(Exception):
    """Holds the stage's members, and Kina's exception."""


class _FailedCall(Exception):
    """Holds Kina's exception."""


def _warn_of(lacking: str) -> None:
    message = f"Kina cannot compile these, so PyTorch runs them: {lacking}"
    warnings.warn(message, kina.CompileWarning, stacklevel=2)


def _run_instead(module: GraphModule, arguments: list[Any], failure: Exception) -> Any:
    """PyTorch has the last word on a call that failed. Its exception is of Kina's class too."""
    try:
        return module.forward(*arguments)
    except (RuntimeError, LookupError, ValueError) as error:
        if isinstance(error, kina.Error):
            raise
        both = type(type(error).__name__, (kina.RunError, type(error)), {})
        raise both(f"{failure}\nPyTorch says: {error}") from None


def _link_stages(
    stages: Stages, frozen: Collection[Node], options: dict[str, Any], on_device: bool
) -> Any:
    """Returns the graph with a call in place of each of Kina's stages."""
    module, needed = stages.module, _values_that_cross(stages)
    outer, copies = Graph(), dict[Node, Node]()

    def copy_of(node: Node) -> Node:
        if node not in copies:
            copies[node] = outer.node_copy(node, copy_of)
        return copies[node]

    def permuted(node: Node, order: list[int] | None) -> Node:
        if not order:
            return node
        # Autograd would refuse a later change in place to a result that it took for a view.
        return outer.call_method("detach", (outer.call_method("permute", (node, order)),))

    for stage, members in stages.members():
        if stage % 2 == 0:
            for node in members:
                copy_of(node)
            continue
        try:
            segment = Segment(stages, members, needed, frozen)
            compiled = _compile_segment(segment, options, on_device)
        except kina.CompileError as error:
            raise _RefusedStage(members, error) from None
        arguments = [permuted(copy_of(node), order) for node, order in segment.arguments]
        call = outer.call_function(compiled, tuple(arguments))
        for index, (node, order) in enumerate(segment.results):
            result = outer.call_function(operator.getitem, (call, index))
            if not isinstance(node.meta["val"], torch.Tensor):
                result = outer.call_method("item", (result,))
            copies[node] = permuted(result, order and inverse(order))
    outer.output(map_arg(module.graph.output_node().args[0], copy_of))
    return GraphModule(module, outer).forward


def _choose_device(module: GraphModule, target: str | None) -> torch.device:
    """Where the tensors are that Kina takes: the graph's first CUDA device, else the CPU."""
    examples = tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    gpus = [x.device for x in examples if isinstance(x, torch.Tensor) and x.device.type == "cuda"]
    is_wanted = target in (None, "cuda") and not torch.version.hip
    return gpus[0] if gpus and is_wanted else torch.device("cpu")


def _weights(module: GraphModule) -> set[Node]:
    """The parameters and buffers that the graph does not change, and its own constants."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    placeholders = module.graph.find_nodes(op="placeholder")
    positions = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    return {placeholders[i] for i in positions} | set(module.graph.find_nodes(op="get_attr"))


def _values_that_cross(stages: Stages) -> set[Node]:
    """The nodes that are read outside their own stage, at once or through free nodes."""
    readers: dict[Node, set[int]] = {}
    for node in reversed(stages.module.graph.nodes):
        own = {-1 if node.op == "output" else stages.of[node]}
        for source in node.all_input_nodes:
            readers.setdefault(source, set()).update(
                readers.get(node, ()) if node in stages.free else own
            )
    return {node for node, found in readers.items() if found - {stages.of[node]}}


def _compile_segment(
    segment: Segment, options: dict[str, Any], on_device: bool
) -> Callable[..., list[Any]]:
    shares_threads = options.get("threads") is None
    threads: dict[str, Any] = {"threads": _most_threads()} if shares_threads else {}
    function = kina.compile(segment.text, **options | threads)
    function._adapter.has_frozen_tensors = True  # It has no other constants.
    # PyTorch's threads spin for milliseconds after each op, and would take Kina's cores.
    if shares_threads and (parallel := _openmp()):
        function._use_openmp(parallel)

    def call_kina(*arguments: Any) -> list[Any]:
        try:
            return function._call_flat(list(arguments), None, torch.Tensor, on_device)
        except (kina.RunError, TypeError, ValueError) as error:
            raise _FailedCall(error) from None

    return call_kina


def _most_threads() -> int:
    """OpenMP may have bound this thread to one core, so the cores that it may use say little. With
    OpenMP's threads, the count is only a limit, and leaves room for a later `set_num_threads`."""
    count = torch.get_num_threads()
    return max(count, len(os.sched_getaffinity(0))) if _openmp() else count


@functools.cache
def _openmp() -> int | None:
    """The address of `GOMP_parallel`, if PyTorch was built with OpenMP."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return None if parallel is None else ctypes.cast(parallel, ctypes.c_void_p).value

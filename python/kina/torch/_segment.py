"""One of Kina's stages of a graph, as a function of its own."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from kina.torch._graph import Argument, Dimension, Function, write_function
from kina.torch._layout import inverse, stored_order
from kina.torch._spelling import known
from kina.torch._stages import Stages

aten = torch.ops.aten


class Segment:
    """Tensors cross in the order of their memory, so a transposed or channels-last argument needs
    no copy, and a result has the strides that the rest of the graph was traced for.
    """

    def __init__(
        self,
        stages: Stages,
        members: list[Node],
        needed: Collection[Node],
        frozen: Collection[Node],
    ) -> None:
        # Nodes of the whole graph, each with the permutation from its own order to the stored one.
        self.arguments: list[tuple[Node, list[int] | None]] = []
        self.results: list[tuple[Node, list[int] | None]] = []
        self._graph, self._copies = Graph(), dict[Node, Node]()
        self._arguments: list[Argument] = []
        self._fixed: dict[Node, Any] = {}

        inside, sources = _closure(stages, members)
        dimensions: dict[Any, Dimension] = {}
        # Tensors first: a size that one of them has needs no argument, and Kina sees the relation.
        for node in sorted(sources, key=lambda node: not _is_tensor(node)):
            self._add_source(stages.module, node, node in frozen, dimensions)
        for node in inside:
            self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
        outputs = [self._add_result(node) for node in members if node in needed]
        self._graph.output(outputs)
        module = GraphModule(stages.module, self._graph)
        results = [("", output) for output in outputs]
        self.text = write_function(Function(module, self._arguments, results, self._fixed))

    def _add_source(
        self, module: GraphModule, node: Node, is_frozen: bool, dimensions: dict[Any, Dimension]
    ) -> None:
        example = _example(module, node)
        placeholder = self._copies[node] = self._graph.placeholder(node.name)
        placeholder.meta["val"] = example
        if not isinstance(example, torch.Tensor):
            source = known(example)
            if source is None:
                source = dimensions.get(example.node.expr)
            if source is not None:
                self._fixed[placeholder] = source
                return
        # A frozen weight is known by its identity, which a permuted view would not keep.
        order = None if is_frozen else stored_order(example)
        self.arguments.append((node, order))
        self._arguments.append(Argument(node.name, [placeholder], is_frozen))
        if order:
            placeholder.meta["val"] = example.permute(order)
            self._copies[node] = self._permute(placeholder, inverse(order))
        for index, size in enumerate(getattr(placeholder.meta["val"], "shape", ())):
            if known(size) is None:
                dimensions.setdefault(size.node.expr, Dimension(placeholder, index))

    def _add_result(self, node: Node) -> Node:
        order = stored_order(node.meta["val"])
        self.results.append((node, order))
        return self._permute(self._copies[node], order) if order else self._copies[node]

    def _permute(self, node: Node, order: list[int]) -> Node:
        permuted = self._graph.call_function(aten.permute.default, (node, order))
        permuted.meta["val"] = node.meta["val"].permute(order)
        return permuted


def _is_tensor(node: Node) -> bool:
    return node.op == "get_attr" or isinstance(node.meta["val"], torch.Tensor)


def _example(module: GraphModule, node: Node) -> Any:
    if node.op == "get_attr" and "val" not in node.meta:
        return operator.attrgetter(node.target)(module)
    return node.meta["val"]


def _closure(stages: Stages, members: list[Node]) -> tuple[list[Node], list[Node]]:
    """The members with the free nodes that they use, and what all of those read from elsewhere."""
    inside, sources, pending = set(members), set(), list(members)
    while pending:
        for node in pending.pop().all_input_nodes:
            if node in stages.free and node not in inside:
                inside.add(node)
                pending.append(node)
            elif node not in inside:
                sources.add(node)
    return sorted(inside), sorted(sources)

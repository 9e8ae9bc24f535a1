"""The race's workloads as a GPU runs them, and the large matmul that its aim is set on."""

import dataclasses
from collections.abc import Callable
from functools import partial

import workloads
from workloads import Workload

# GPT-2's own table of tokens is larger than the 128 MiB that lavapipe can bind.
SMALL_LAYERS, SMALL_VOCABULARY = 2, 8192

WORKLOADS: dict[str, Callable[[], Workload]] = {
    **workloads.WORKLOADS,
    "matmul_4096": partial(workloads.matmul, 4096, 4096, 4096),
}


def make(name: str, small: bool) -> Workload:
    """With `small`, GPT-2 has fewer layers and tokens."""
    work = WORKLOADS[name]()
    if not small or not name.startswith("gpt2"):
        return work
    weights = work.weights | {
        "tokens": work.weights["tokens"][:SMALL_VOCABULARY],
        "blocks": work.weights["blocks"][:SMALL_LAYERS],
    }
    tokens, *rest = work.inputs
    rest = [each[:SMALL_LAYERS] if isinstance(each, list) else each for each in rest]
    return dataclasses.replace(work, weights=weights, inputs=(tokens % SMALL_VOCABULARY, *rest))

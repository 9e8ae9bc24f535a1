"""Layers around other layers: residuals, loops, and choices from stacks of weights and state."""

from .model import Array, Layer, Model, Stack, chain, integers
from .products import project
from .runs import Run

DEEPEST = 2


def block(m: Model, stack: Stack | None = None) -> Layer:
    """Keeps the width."""
    width = m.width
    with m.nested(stack):
        layers = [m.layer() for _ in range(m.rng.randint(1, 2))]
        if m.width != width:
            layers.append(project(m, m.width, width))
    m.width = width
    return chain(*layers)


def residual(m: Model) -> Layer | None:
    if m.depth == DEEPEST:
        return None
    inner = block(m)
    return lambda run, x: (x + inner(run, x)) * 0.7


def loop(m: Model) -> Layer | None:
    """Of up to two steps, which the call chooses."""
    if m.depth == DEEPEST or m.gradient:
        return None
    inner, count = block(m), m.input((), integers(0, 2))
    return lambda run, x: run.repeat(run[count], lambda _, x: inner(run, x), x)


def stacked(m: Model) -> Layer | None:
    """Goes through a stack of layers, or takes the expert that the call names."""
    if m.depth == DEEPEST or m.stack:
        return None
    stack = Stack(m.rng.randint(2, 3))
    inner = block(m, stack)
    expert = m.chance(0.4) and m.input((), integers(0, stack.height - 1))

    def layer(run: Run, x: Array) -> Array:
        def apply(index: Array, x: Array) -> Array:
            run.chosen[stack] = index
            return inner(run, x)

        return apply(run[expert], x) if expert else run.repeat(stack.height, apply, x)

    return layer


STEPS = {residual: 3, loop: 3, stacked: 5}

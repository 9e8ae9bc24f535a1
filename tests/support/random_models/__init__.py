"""Seeded random models of realistic sizes, with state, attention and quantised weights.

A model is a chain of layers on activations of batch x length x width. Each layer is written once,
against NumPy's interface. NumPy runs it in f64 for the expected values, and JAX traces it for Kina:

    def gain(m):                                   # chooses, and declares arguments
        w = m.weight((m.width,), normal())
        return lambda run, x: x * run.read(w)      # computes

No layer has a jump, so rounding cannot change a result by much.
"""

import random
import re

import jax
import numpy as np

from . import attention, control, ordinary, products, state
from .model import CALLS, Argument, Array, Model, chain, normal
from .runs import Reference, Run, Traced

STEPS = products.STEPS | attention.STEPS | state.STEPS | ordinary.STEPS | control.STEPS


def step_seeds(seed: int) -> list[int]:
    """One seed for each top-level layer. Dropping some gives a smaller model of the same kind."""
    rng = random.Random(seed)
    return [rng.getrandbits(32) for _ in range(rng.randint(2, 5))]


class Program:
    """Takes the model's arguments. Gives its new state, its results, and then any gradients."""

    def __init__(self, seed: int, steps: list[int]):
        self.seed, self.model = seed, Model(seed, STEPS)
        m, layers = self.model, []
        for step in steps:
            m.rng.seed(step)
            layers.append(m.layer())
        if m.gradient:
            # Without this the gradient of a sum would often be zero, as it is for a softmax.
            weights = m.input(("batch", "length", m.width), normal())
            layers.append(lambda run, x: x * run.read(weights))
        self.layers = chain(*layers)
        self.states = [a for a in m.arguments if a.role == "state"]
        self.first = self.values(0)
        self.varied = [
            a for a, value in self.first.items()
            if m.gradient and a.role == "input" and value.dtype == np.float32
        ]  # fmt: skip

    def __str__(self) -> str:
        m = self.model
        return "\n".join([f"{m.sizes} x {m.x.shape[-1]}, gradient by {m.gradient}", *m.names])

    def position(self, argument: Argument) -> int:
        return self.model.arguments.index(argument)

    def values(self, call: int) -> dict[Argument, Array]:
        """The first call's has every argument, and a later one's only the inputs."""
        rng, sizes = np.random.default_rng([self.seed, call]), self.model.sizes
        return {
            a: np.asarray(a.fill(rng, shape_of(a, {name: sizes[name][call] for name in sizes})))
            for a in self.model.arguments
            if call == 0 or a.role == "input"
        }

    def evaluate(self, run: Run) -> list[Array]:
        y = self.layers(run, run.read(self.model.x))
        return [*map(run.values.get, self.states), y, *run.results]

    def expected(self, values: dict[Argument, Array]) -> list[Array]:
        return self.evaluate(Reference(values))

    def traced(self, *arrays: Array) -> list[Array]:
        values = dict(zip(self.model.arguments, arrays, strict=True))
        if self.model.gradient != "jax":
            return self.evaluate(Traced(values))

        def evaluate(*varied: Array) -> list[Array]:
            return self.evaluate(Traced(values | dict(zip(self.varied, varied, strict=True))))

        results, pull_back = jax.vjp(evaluate, *map(values.get, self.varied))
        return [*results, *pull_back([jax.numpy.ones_like(result) for result in results])]

    def text(self) -> str:
        m = self.model
        dynamic = [name for name, each in m.sizes.items() if len({*each}) > 1]
        scope = jax.export.SymbolicScope([f"{name} <= {m.most(name)}" for name in dynamic])
        sizes = {name: m.most(name) for name in m.sizes}
        sizes |= {name: jax.export.symbolic_shape(name, scope=scope)[0] for name in dynamic}
        types = [jax.ShapeDtypeStruct(shape_of(a, sizes), v.dtype) for a, v in self.first.items()]
        text = jax.export.export(jax.jit(self.traced, keep_unused=True))(*types).mlir_module()
        before, main, after = text.partition("func.func public @main")
        for i, argument in enumerate(m.arguments):
            marks = f'kina.name = "{i}"'
            if argument.role == "state":
                marks += f", kina.state, kina.donated_to = {self.states.index(argument)}"
            after = re.sub(rf"%arg{i}: tensor<[^>]*>", rf"\g<0> {{{marks}}}", after, count=1)
        return before + main + after


def shape_of(argument: Argument, sizes: dict[str, Array]) -> tuple[Array, ...]:
    shape = [sizes[n] if isinstance(n, str) else n for n in argument.shape]
    return (argument.stack.height, *shape) if argument.stack else tuple(shape)


__all__ = ["CALLS", "Program", "step_seeds"]

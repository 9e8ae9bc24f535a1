"""The model under construction: its sizes, its arguments, and the layers that read them."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from .runs import Run

# NumPy's, or a tracer of JAX's.
Array = Any
# From activations of batch x length x width to others, perhaps of another width.
Layer = Callable[["Run", Array], Array]
# A size, or "batch" or "length".
Shape = Sequence[int | str]
Fill = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
Role = Literal["input", "weight", "state"]

CALLS = 4
# Of an element's size plus that of a typical one. f32 gives a tenth of the first, and one wrong
# term in a sum of 10,000 gives fifty times it.
EXACT, COARSE = 2e-4, 0.2
MOST_WEIGHTS, MOST_MULTIPLICATIONS = 2_500_000, 200_000_000

# Batches, lengths and widths that go together: decoding, a few tokens, a prompt, and small items.
REGIMES = [
    ([1, 1, 2, 3], [1, 1, 1, 2, 3, 5, 8, 9], [96, 256, 515, 768, 1024, 1031, 2080, 4096, 8224]),
    ([1, 2, 3], [1, 4, 7, 13, 24, 33, 64, 97], [33, 64, 128, 160, 257, 512, 1024, 1100, 2048]),
    ([1, 1, 2], [1, 96, 129, 193, 257, 300, 513, 700], [16, 31, 64, 96, 128, 200, 256, 288]),
    ([1, 5, 16, 67], [1, 2, 3, 8, 17, 40], [3, 4, 8, 12, 17, 32, 48, 64]),
]


@dataclass(eq=False, frozen=True)
class Argument:
    role: Role
    shape: Shape
    fill: Fill
    # If set, the argument has a further first axis, and this chooses along it.
    stack: "Stack | None" = None


@dataclass(eq=False, frozen=True)
class Stack:
    height: int


def normal(scale: float = 1, dtype: Any = np.float32) -> Fill:
    return lambda rng, shape: (rng.standard_normal(shape, np.float32) * scale).astype(dtype)


def uniform(low: float, high: float, dtype: Any = np.float32) -> Fill:
    return lambda rng, shape: rng.uniform(low, high, shape).astype(dtype)


def integers(low: int, high: int, dtype: Any = np.int32) -> Fill:
    return lambda rng, shape: rng.integers(low, high + 1, shape, np.int32).astype(dtype)


class Model:
    def __init__(self, seed: int, steps: dict[Callable[["Model"], Layer | None], int]):
        self.rng, self.steps = random.Random(seed), steps
        batches, lengths, self.widths = self.rng.choice(REGIMES)
        # For each call.
        self.sizes = {
            "batch": self.sizes_from(batches, changes=self.chance(0.3)),
            "length": self.sizes_from(lengths, changes=self.chance(0.5)),
        }
        self.width = self.rng.choice(self.widths)
        # Whose derivative is taken. Such a model is smooth, and has no state.
        self.gradient = self.rng.choice([None] * 6 + ["jax", "kina"])
        self.may_round = not self.gradient and self.chance(0.2)
        self.tolerance = EXACT
        self.arguments: list[Argument] = []
        self.stack: Stack | None = None
        self.depth = 0
        self.names: list[str] = []
        self.x = self.input(("batch", "length", self.width), normal())

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def sizes_from(self, sizes: list[int], *, changes: bool) -> list[int]:
        return self.rng.choices(sizes, k=CALLS) if changes else [self.rng.choice(sizes)] * CALLS

    def most(self, size: str) -> int:
        return max(self.sizes[size])

    def elements(self) -> int:
        return self.most("batch") * self.most("length") * self.width

    def fits(self, weights: int) -> bool:
        rows = self.most("batch") * self.most("length")
        return weights <= MOST_WEIGHTS and rows * weights <= MOST_MULTIPLICATIONS

    def other_width(self) -> int:
        """One to which a product may take the present width."""
        return self.rng.choice([n for n in self.widths if self.fits(n * self.width)] or [40])

    def divisor(self, size: int, choices: Sequence[int]) -> int:
        return self.rng.choice([n for n in choices if size % n == 0] or [size])

    def input(self, shape: Shape, fill: Fill) -> Argument:
        """Has new values in each call."""
        return self.add(Argument("input", shape, fill))

    def weight(self, shape: Shape, fill: Fill) -> Argument:
        return self.add(Argument("weight", shape, fill, self.stack))

    def state(self, shape: Shape, fill: Fill) -> Argument:
        return self.add(Argument("state", shape, fill, self.stack))

    def add(self, argument: Argument) -> Argument:
        self.arguments.append(argument)
        return argument

    @contextmanager
    def nested(self, stack: Stack | None = None) -> Iterator[None]:
        outer, self.stack = self.stack, stack or self.stack
        self.depth += 1
        yield
        self.depth -= 1
        self.stack = outer

    def layer(self) -> Layer:
        """A step gives None, and changes nothing, where it does not apply."""
        while True:
            (step,) = self.rng.choices(list(self.steps), list(self.steps.values()))
            place = len(self.names)
            if layer := step(self):
                self.names.insert(place, f"{'  ' * self.depth}{step.__name__} to {self.width}")
                return layer


def chain(*layers: Layer) -> Layer:
    def apply(run: "Run", x: Array) -> Array:
        for layer in layers:
            x = layer(run, x)
        return x

    return apply

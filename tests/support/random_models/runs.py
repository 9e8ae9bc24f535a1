"""The two ways to run a model's layers: in NumPy's f64, and traced by JAX for Kina."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .model import Argument, Array, Stack

Body = Callable[[Array, Array], Array]


class Run(ABC):
    xp: Any
    real: Any

    def __init__(self, values: dict[Argument, Array]):
        self.values = dict(values)
        self.chosen: dict[Stack, Array] = {}
        self.results: list[Array] = []

    def __getitem__(self, argument: Argument) -> Array:
        value = self.values[argument]
        return value[self.chosen[argument.stack]] if argument.stack else value

    def __setitem__(self, state: Argument, value: Array) -> None:
        whole = self.values[state]
        value = value.astype(whole.dtype)
        self.values[state] = (
            self.put(whole, self.chosen[state.stack], value) if state.stack else value
        )

    def read(self, argument: Argument) -> Array:
        return self[argument].astype(self.real)

    @abstractmethod
    def narrow(self, x: Array, dtype: Any) -> Array:
        """Rounds, so that what follows computes in a narrow type. The reference does not."""

    @abstractmethod
    def dot(self, x: Array, y: Array, dtype: Any) -> Array:
        """A product with sums of a wider type."""

    @abstractmethod
    def put(self, x: Array, index: Any, new: Array) -> Array: ...

    @abstractmethod
    def add_at(self, x: Array, index: Any, new: Array) -> Array: ...

    @abstractmethod
    def update(self, x: Array, new: Array, *starts: Array) -> Array: ...

    @abstractmethod
    def convolve(self, x: Array, filters: Array) -> Array:
        """NHWC by HWIO, to the same size. Filters of one input channel are depthwise."""

    @abstractmethod
    def without_gradient(self, x: Array) -> Array: ...

    @abstractmethod
    def repeat(self, count: Array, body: Body, x: Array) -> Array:
        """`body` takes the step's number and `x`, and may change state."""

    @abstractmethod
    def scan(self, body: Body, h: Array, xs: Array) -> Array:
        """Each value of `h = body(h, x)`."""


class Reference(Run):
    xp, real = np, np.float64

    def narrow(self, x: Array, dtype: Any) -> Array:
        return x

    def dot(self, x: Array, y: Array, dtype: Any) -> Array:
        return x.astype(self.real) @ y.astype(self.real)

    def put(self, x: Array, index: Any, new: Array) -> Array:
        x = x.copy()
        x[index] = new
        return x

    def add_at(self, x: Array, index: Any, new: Array) -> Array:
        x = x.copy()
        np.add.at(x, index, new)
        return x

    def update(self, x: Array, new: Array, *starts: Array) -> Array:
        box = tuple(slice(int(at), int(at) + n) for at, n in zip(starts, new.shape, strict=True))
        return self.put(x, box, new)

    def convolve(self, x: Array, filters: Array) -> Array:
        (_, height, width, _), (rows, columns, depth, _) = x.shape, filters.shape
        x = np.pad(x, [(0, 0), (rows // 2,) * 2, (columns // 2,) * 2, (0, 0)])
        apply = np.multiply if depth == 1 else np.matmul
        return sum(
            apply(x[:, i : i + height, j : j + width], filters[i, j])
            for i, j in np.ndindex(rows, columns)
        )

    def without_gradient(self, x: Array) -> Array:
        return x

    def repeat(self, count: Array, body: Body, x: Array) -> Array:
        for i in range(count):
            x = body(i, x)
        return x

    def scan(self, body: Body, h: Array, xs: Array) -> Array:
        return np.stack([h := body(h, x) for x in xs])


class Traced(Run):
    xp, real = jnp, np.float32

    def narrow(self, x: Array, dtype: Any) -> Array:
        return x.astype(dtype)

    def dot(self, x: Array, y: Array, dtype: Any) -> Array:
        return jnp.matmul(x, y, preferred_element_type=dtype)

    def put(self, x: Array, index: Any, new: Array) -> Array:
        return x.at[index].set(new.astype(x.dtype))

    def add_at(self, x: Array, index: Any, new: Array) -> Array:
        return x.at[index].add(new)

    def update(self, x: Array, new: Array, *starts: Array) -> Array:
        return lax.dynamic_update_slice(x, new.astype(x.dtype), starts)

    def convolve(self, x: Array, filters: Array) -> Array:
        return lax.conv_general_dilated(
            x,
            filters,
            (1, 1),
            [(n // 2, n // 2) for n in filters.shape[:2]],
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[-1] // filters.shape[2],
        )

    def without_gradient(self, x: Array) -> Array:
        return lax.stop_gradient(x)

    def repeat(self, count: Array, body: Body, x: Array) -> Array:
        states = [argument for argument in self.values if argument.role == "state"]

        def step(i: Array, carried: list[Array]) -> list[Array]:
            self.values.update(zip(states, carried[1:], strict=True))
            return [body(i, carried[0]), *map(self.values.get, states)]

        x, *new = lax.fori_loop(0, count, step, [x, *map(self.values.get, states)])
        self.values.update(zip(states, new, strict=True))
        return x

    def scan(self, body: Body, h: Array, xs: Array) -> Array:
        return jax.lax.scan(lambda h, x: (body(h, x),) * 2, h, xs)[1]

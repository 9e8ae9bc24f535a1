"""Layers without products: maps, norms, movement, sorts, scatters, transforms and solves."""

import numpy as np

from .attention import softmax
from .model import Array, Layer, Model, integers, normal
from .runs import Run

# Without memory reuse, each step of a loop copies all that the loop carries.
MOST_COPIED = 10_000_000


def activation(m: Model) -> Layer:
    smooth: list[Layer] = [
        lambda run, x: run.xp.tanh(x),
        lambda run, x: x / (1 + run.xp.exp(-x)),
        lambda run, x: x * 0.5 + run.xp.sin(x),
    ]
    kinked: list[Layer] = [lambda run, x: run.xp.maximum(x, 0), lambda run, x: x.clip(-1, 2)]
    return m.rng.choice(smooth if m.gradient else smooth + kinked)


def norm(m: Model) -> Layer:
    axis = m.rng.choice([-1, -1, -1, 1, (0, 1), (1, 2)])
    gain, centres = m.weight((m.width,), normal()), axis == -1 and m.chance(0.5)

    def layer(run: Run, x: Array) -> Array:
        x = x - x.mean(axis, keepdims=True) if centres else x
        return x / run.xp.sqrt((x * x).mean(axis, keepdims=True) + 0.1) * run.read(gain)

    return layer


def weigh(m: Model) -> Layer:
    axis = m.rng.choice([1, 2])
    return lambda run, x: x * (1 + softmax(run, x, axis)) * 0.7


def move(m: Model) -> Layer:
    axis, cut = m.rng.randrange(3), m.rng.randrange(1, m.width)
    moves: list[Layer] = [
        lambda run, x: run.xp.flip(x, axis),
        lambda run, x: run.xp.concatenate([x[..., cut:], -x[..., :cut]], -1),
        lambda run, x: x - run.xp.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1] / 2,
        lambda run, x: x.mT.reshape(x.shape),
        lambda run, x: x + x[:, -1:] / 2,
    ]
    return m.rng.choice(moves)


def running_sum(m: Model) -> Layer | None:
    """Along the width, since JAX has none along a dynamic size."""
    width = m.width
    if width * m.elements() > MOST_COPIED:
        return None
    return lambda run, x: x + run.xp.cumsum(run.xp.sin(3 * x), -1) / width


def sort(m: Model) -> Layer | None:
    axis = m.rng.choice([1, 2, 2])
    return None if m.gradient else lambda run, x: (run.xp.sort(x, axis) + x) * 0.7


def segments(m: Model) -> Layer:
    """Scatters the rows into sums, and gathers those."""
    count, width = m.rng.choice([1, 3, 40, 300]), m.width
    into, back = (m.input(("batch", "length"), integers(0, count - 1)) for _ in range(2))
    scale = (1 + m.most("batch") * m.most("length") / count) ** -1

    def layer(run: Run, x: Array) -> Array:
        sums = run.add_at(run.xp.zeros((count, width), run.real), run[into], x)
        return x + sums[run[back]] * scale

    return layer


def fourier_filter(m: Model) -> Layer:
    gains, width = m.weight((m.width // 2 + 1,), normal()), m.width
    return lambda run, x: run.xp.fft.irfft(run.xp.fft.rfft(x) * run.read(gains), width)


def small_solves(m: Model) -> Layer | None:
    order = m.divisor(m.width, [2, 3, 4, 8])
    if order > 8 or m.elements() ** 2 > MOST_COPIED:
        return None
    items = m.width // order

    def layer(run: Run, x: Array) -> Array:
        b = x.reshape(*x.shape[:2], items, order, 1)
        a = np.eye(order, dtype=np.float32) + run.xp.tanh(b * run.xp.cos(b.mT)) / (2 * order)
        return run.xp.linalg.solve(a, b).reshape(x.shape)

    return layer


def extra_result(m: Model) -> Layer | None:
    def layer(run: Run, x: Array) -> Array:
        run.results.append(x)
        return x

    return None if m.depth else layer


STEPS = {
    activation: 5,
    norm: 6,
    weigh: 2,
    move: 4,
    running_sum: 1,
    sort: 1,
    segments: 2,
    fourier_filter: 1,
    small_solves: 1,
    extra_result: 2,
}

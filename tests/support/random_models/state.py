"""Layers that keep something from call to call, other than attention's cache."""

import numpy as np

from .model import Array, Layer, Model, normal
from .products import project
from .runs import Run


def running_mean(m: Model) -> Layer | None:
    if m.gradient:
        return None
    mean, reads_old = m.state((m.width,), normal()), m.chance(0.5)

    def layer(run: Run, x: Array) -> Array:
        old = run.read(mean)
        run[mean] = old / 2 + x.mean((0, 1))
        return x - (old if reads_old else run.read(mean))

    return layer


def delay(m: Model) -> Layer | None:
    """Moves the rows later, with the last call's last ones before them."""
    if m.gradient:
        return None
    rows = m.rng.choice([1, 3, 20])
    recent = m.state((m.most("batch"), rows, m.width), normal())

    def layer(run: Run, x: Array) -> Array:
        batch, length, _ = x.shape
        joined = run.xp.concatenate([run.read(recent)[:batch], x], 1)
        run[recent] = run.update(run[recent], joined[:, length:], 0, 0, 0)
        return (joined[:, :length] + x) * 0.7

    return layer


def fast_weights(m: Model) -> Layer | None:
    """A matrix that a product reads, and that another changes. It may swap with a second."""
    width = m.width
    if m.gradient or not m.fits(2 * width * width):
        return None
    one, other = (m.state((width, width), normal(width**-0.5)) for _ in range(2))
    swaps, transposes = m.chance(0.5), m.chance(0.5)

    def layer(run: Run, x: Array) -> Array:
        w, rows = run.read(one), run.xp.tanh(x).reshape(-1, width)
        change = rows.T @ rows / (width * m.most("batch") * m.most("length"))
        run[one] = (run.read(other) if swaps else w.T if transposes else w) + change
        run[other] = w
        return x @ w

    return layer


def recurrence(m: Model) -> Layer | None:
    width = m.width
    if not m.fits(4 * width * width):
        return None
    inward, around = project(m, width, width), project(m, width, width)
    first = (m.input if m.gradient else m.state)((m.most("batch"), width), normal())

    def layer(run: Run, x: Array) -> Array:
        def step(h: Array, row: Array) -> Array:
            return run.xp.tanh(inward(run, row) + around(run, h) / 2)

        hs = run.scan(step, run.read(first)[: x.shape[0]], np.swapaxes(x, 0, 1))
        if not m.gradient:
            run[first] = run.update(run[first], hs[-1], 0, 0)
        return np.swapaxes(hs, 0, 1)

    return layer


STEPS = {running_mean: 2, delay: 3, fast_weights: 2, recurrence: 2}

"""Layers that multiply by weights: plain, narrow or quantised."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from .model import COARSE, Array, Layer, Model, integers, normal, uniform
from .runs import Run

Matrix = Callable[[Run], Array]
HALVES = [ml_dtypes.bfloat16, np.float16]


def quantized(m: Model, rows: int, depth: int) -> Matrix:
    """`(q - zero) * scale + offset`, in groups along the depth."""
    group = m.divisor(depth, [8, 16, 32, 32, 32, 64, 128, 256, depth])
    kind = m.rng.choice(["int4", "int8", "uint8", "shifted", "nibbles"][: 5 - group % 2])
    shift = m.rng.choice([2, 3]) if kind == "shifted" else 0
    low, high, dtype = {
        "int4": (-8, 7, ml_dtypes.int4),
        "uint8": (0, 255, np.uint8),
        "nibbles": (0, 255, np.uint8),
    }.get(kind, (-128, 127, np.int8))
    stored = group // 2 if kind == "nibbles" else group
    q = m.weight((rows, depth // group, stored), integers(low, high, dtype))
    levels = 16 if kind in ("int4", "nibbles") else 256 >> shift
    step, each = 3.5 / levels / depth**0.5, (rows, depth // group, 1)
    scale = m.weight(each, uniform(-1.5 * step, 1.5 * step, m.rng.choice([np.float32, *HALVES])))
    middle = levels // 2 if low == 0 else 0
    zero = m.chance(0.4) and m.weight(each, integers(middle - 2, middle + 2, dtype=np.int16))
    offset = m.chance(0.25) and m.weight(each, normal(0.1 / depth**0.5))
    axis = m.rng.choice([-1, -2])

    def matrix(run: Run) -> Array:
        w = run[q] >> shift if shift else run[q]
        if kind == "nibbles":
            w = run.xp.stack([w & 15, w >> 4], axis).reshape(rows, -1, group)
        w = w.astype(run.real)
        if zero or middle:
            w = w - (run.read(zero) if zero else middle)
        w = w * run.read(scale)
        return (w + run.read(offset) if offset else w).reshape(rows, depth)

    return matrix


def matrix(m: Model, rows: int, depth: int) -> Matrix:
    """Keeps the size of the values that it multiplies."""
    if m.chance(0.5):
        return quantized(m, rows, depth)
    fill = normal(depth**-0.5, m.rng.choice([np.float32] * 3 + HALVES))
    declare = m.input if m.chance(0.25) else m.weight
    if m.chance(0.5):
        transposed = declare((depth, rows), fill)
        return lambda run: run.read(transposed).T
    w = declare((rows, depth), fill)
    return lambda run: run.read(w)


def project(m: Model, depth: int, width: int) -> Layer:
    w = matrix(m, width, depth)
    bias = m.chance(0.4) and m.weight((width,), normal(0.3))
    return lambda run, x: x @ w(run).T + run.read(bias) if bias else x @ w(run).T


def linear(m: Model) -> Layer:
    depth, m.width = m.width, m.other_width()
    return project(m, depth, m.width)


def gated(m: Model) -> Layer:
    hidden = m.other_width()
    gate, up = project(m, m.width, hidden), project(m, m.width, hidden)
    down = project(m, hidden, m.width)
    return lambda run, x: x + down(run, run.xp.tanh(gate(run, x)) * up(run, x))


def tied_embedding(m: Model) -> Layer:
    """One table is gathered from, and multiplied by."""
    depth, m.width = m.width, m.other_width()
    table = matrix(m, m.width, depth)
    tokens = m.input(("batch", "length"), integers(0, m.width - 1))
    return lambda run, x: (x + table(run)[run[tokens]] * depth**0.5) @ table(run).T * 0.7


def half_product(m: Model) -> Layer | None:
    if not m.may_round:
        return None
    depth, m.width, m.tolerance = m.width, m.other_width(), COARSE
    w, dtype = matrix(m, m.width, depth), m.rng.choice(HALVES)
    return lambda run, x: run.dot(run.narrow(x, dtype), run.narrow(w(run), dtype).T, np.float32)


def byte_product(m: Model) -> Layer:
    """Adds a product of bytes, which multiplies the integers or what they stand for."""
    depth = m.other_width()
    (a, a_zero), (b, b_zero) = (m.rng.choice([(np.int8, 0), (np.uint8, 128)]) for _ in range(2))
    rows = m.input(("batch", "length", depth), integers(a_zero - 128, a_zero + 127, a))
    w = m.weight((depth, m.width), integers(b_zero - 128, b_zero + 127, b))
    scale = m.weight((m.width,), uniform(0, 3e-4 / depth**0.5))
    is_dequantized = m.chance(0.5)

    def layer(run: Run, x: Array) -> Array:
        if is_dequantized:
            return x + ((run.read(rows) - a_zero) * 0.5) @ (
                (run.read(w) - b_zero) * run.read(scale)
            )
        left, right = run[rows].astype(np.int32) - a_zero, run[w].astype(np.int32) - b_zero
        return x + run.dot(left, right, np.int32).astype(run.real) * run.read(scale)

    return layer


def convolution(m: Model) -> Layer | None:
    """Sees the length as an image's height, and the width as its width and channels."""
    channels = m.divisor(m.width, [3, 8, 16, 32, 64, 128])
    taps, depth = (
        m.rng.choice([(3, 3), (3, 3), (5, 1), (1, 3)]),
        m.rng.choice([1, channels, channels]),
    )
    if not m.fits(9 * depth * m.width):
        return None
    filters = m.weight((*taps, depth, channels), normal((taps[0] * taps[1] * depth) ** -0.5))
    columns = m.width // channels

    def layer(run: Run, x: Array) -> Array:
        image = x.reshape(*x.shape[:2], columns, channels)
        return run.convolve(image, run.read(filters)).reshape(x.shape)

    return layer


def gram(m: Model) -> Layer | None:
    """Multiplies along the length, which may be dynamic."""
    width = m.width
    if not m.fits(m.most("batch") * width * width):
        return None
    return lambda run, x: x @ run.xp.tanh(x.mT @ x / 8) * width**-0.5


STEPS = {
    linear: 10,
    gated: 4,
    tied_embedding: 2,
    half_product: 6,
    byte_product: 2,
    convolution: 3,
    gram: 1,
}

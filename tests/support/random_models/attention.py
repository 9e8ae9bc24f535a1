"""Attention with grouped heads and each kind of mask, over its own keys or a cache of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .model import COARSE, Array, Layer, Model, integers, normal
from .products import HALVES, project
from .runs import Run

# From the places of the queries, as a column, and of the keys, to what each query sees.
Mask = Callable[[Run, Array, Array], Array]
# Writes rows from a place on, and gives all the rows.
Store = Callable[[Run, Array, Array], Array]
# From new keys and values to all of them, and the place of the first query.
Cache = Callable[[Run, Array, Array], tuple[Array, Array, Array]]


def softmax(run: Run, x: Array, axis: int = -1) -> Array:
    powers = run.xp.exp(x - run.without_gradient(x.max(axis, keepdims=True)))
    return powers / powers.sum(axis, keepdims=True)


def random_mask(m: Model, keys: int | str) -> Mask | None:
    """Each query sees some key."""
    reach = m.rng.choice([1, 5, 40, 100, 600])
    match m.rng.choice(["none", "causal", "causal", "window", "band", "padding", "tensor"]):
        case "causal":
            return lambda run, query, key: key <= query
        case "window":
            return lambda run, query, key: (key <= query) & (key > query - reach)
        case "band":
            return lambda run, query, key: abs(key - query) < reach
        case "padding":
            ends = m.input(("batch", 1, 1, 1), integers(1, 2 * reach))
            return lambda run, query, key: key < run[ends]
        case "tensor":
            shows = m.input(("length", keys), lambda rng, shape: rng.random(shape) < 1 / reach)
            return lambda run, query, key: run[shows] | (key == query)
    return None


def random_type(m: Model) -> Any:
    dtype = m.rng.choice([np.float32, *HALVES]) if m.may_round else np.float32
    if dtype != np.float32:
        m.tolerance = COARSE
    return dtype


def random_store(m: Model, sizes: tuple[int, ...]) -> Store:
    """For keys or values: batch x groups x slots x features, in any order, and perhaps as bytes."""
    order = m.rng.choice([(0, 1, 2, 3), (0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2), (2, 0, 1, 3)])
    scatters, is_quantized = m.chance(0.5), m.may_round and m.chance(0.4)
    fill = integers(-64, 64, np.int8) if is_quantized else normal(1, random_type(m))
    state = m.state([sizes[axis] for axis in order], fill)
    if is_quantized:
        m.tolerance = COARSE

    def store(run: Run, new: Array, at: Array) -> Array:
        batch, _, length, _ = new.shape
        new = (run.xp.round(new * 32).clip(-127, 127) if is_quantized else new).transpose(order)
        if scatters:
            places = np.s_[:batch, :, at + run.xp.arange(length), :]
            run[state] = run.put(run[state], tuple(places[axis] for axis in order), new)
        else:
            run[state] = run.update(run[state], new, *(at if axis == 2 else 0 for axis in order))
        stored = run.read(state).transpose(np.argsort(order))[:batch]
        return stored / 32 if is_quantized else stored

    return store


def random_cache(m: Model, slots: int, groups: int, depths: tuple[int, int]) -> Cache:
    store_keys, store_values = (
        random_store(m, (m.most("batch"), groups, slots, n)) for n in depths
    )
    last, counts = slots - m.most("length"), m.chance(0.5)
    position = (m.state if counts else m.input)((), integers(0, last))

    def cache(run: Run, keys: Array, values: Array) -> tuple[Array, Array, Array]:
        at = run[position]
        if counts:
            run[position] = (at + keys.shape[2]) % (last + 1)
        return store_keys(run, keys, at), store_values(run, values, at), at

    return cache


def rotate(run: Run, x: Array) -> Array:
    half = x.shape[-1] // 2
    angles = run.xp.arange(x.shape[-2])[:, None] * (np.arange(half, dtype=np.float32) / 1024)
    a, b, cos, sin = x[..., :half], x[..., half:], run.xp.cos(angles), run.xp.sin(angles)
    return run.xp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def attention(m: Model, slots: int = 0) -> Layer | None:
    groups, sharers = m.rng.choice([1, 1, 2, 3, 4]), m.rng.choice([1, 1, 2, 3, 8])
    depth = m.rng.choice([4, 8, 17, 32, 64, 64, 80, 128, 256])
    features = depth if m.chance(0.7) else m.rng.choice([1, 5, 24, 64, 100])
    heads, span = groups * sharers, slots or m.most("length")
    if not m.fits(heads * max(depth, features, 32) * max(m.width, 2 * span)):
        return None
    splits = [(heads, depth), (groups, depth), (groups, features)]
    projections = [project(m, m.width, count * size) for count, size in splits]
    output = project(m, heads * features, m.width)
    cache = slots and random_cache(m, slots, groups, (depth, features))
    mask = random_mask(m, slots or "length")
    hidden, adds_mask = m.rng.choice([-np.inf, -np.inf, -1e30, -1e4]), m.chance(0.3)
    rotates, cap = depth % 2 == 0 and m.chance(0.3), m.rng.choice([0, 0, 0, 3])
    bias = m.chance(0.15) and m.input((heads, "length", slots or "length"), normal())
    dtype, slope, repeats = random_type(m), m.rng.choice([0, 0, 0, 1 / 16]), m.chance(0.5)

    def product(run: Run, x: Array, y: Array) -> Array:
        """The heads of a group read copies of `y`, or are more rows for it."""
        x, y = run.narrow(x, dtype), run.narrow(y, dtype)
        if repeats:
            return run.dot(x, run.xp.repeat(y, sharers, 1), np.float32)
        batch, _, length, inner = x.shape
        rows = x.reshape(batch, groups, sharers * length, inner)
        return run.dot(rows, y, np.float32).reshape(batch, heads, length, y.shape[-1])

    def layer(run: Run, x: Array) -> Array:
        xp, (batch, length, _), first = run.xp, x.shape, 0
        q, k, v = (
            projection(run, xp.tanh(x)).reshape(batch, length, *split).transpose(0, 2, 1, 3)
            for projection, split in zip(projections, splits, strict=True)
        )
        if rotates:
            q, k = rotate(run, q), rotate(run, k)
        if cache:
            k, v, first = cache(run, k, v)
        scores = product(run, q, k.mT) * (2 * depth**-0.5)
        places = first + xp.arange(length)[:, None], xp.arange(k.shape[2])
        if slope:
            scores = scores - slope * abs(places[0] - places[1])
        if cap:
            scores = cap * xp.tanh(scores / cap)
        if bias:
            scores = scores + run.read(bias)
        if mask:
            shows = mask(run, *places)
            scores = (
                scores + xp.where(shows, 0, hidden)
                if adds_mask
                else xp.where(shows, scores, hidden)
            )
        mixed = product(run, softmax(run, scores), v)
        return x + output(run, mixed.transpose(0, 2, 1, 3).reshape(batch, length, heads * features))

    return layer


def cached_attention(m: Model) -> Layer | None:
    spare = m.rng.choice([0, 7, 31, 95, 250, 600, 1500])
    return None if m.gradient else attention(m, m.most("length") + spare)


STEPS = {attention: 9, cached_attention: 12}

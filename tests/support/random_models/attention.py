"""Attention with grouped heads and each kind of mask, over its own keys or a cache of them."""

from collections.abc import Callable

import numpy as np

from .model import COARSE, Array, Layer, Model, integers, normal
from .products import HALVES, project
from .runs import Run

# From the places of the queries, as a column, and of the keys, to what each query sees.
Mask = Callable[[Run, Array, Array], Array]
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


def random_cache(m: Model, slots: int, groups: int, depths: tuple[int, int]) -> Cache:
    dtype = m.rng.choice([np.float32, *HALVES]) if m.may_round else np.float32
    if dtype != np.float32:
        m.tolerance = COARSE
    caches = [m.state((m.most("batch"), groups, slots, n), normal(1, dtype)) for n in depths]
    last = slots - m.most("length")
    counts, scatters = m.chance(0.5), m.chance(0.5)
    position = (m.state if counts else m.input)((), integers(0, last))

    def cache(run: Run, *new: Array) -> tuple[Array, Array, Array]:
        (batch, _, length, _), at = new[0].shape, run[position]
        for state, rows in zip(caches, new, strict=True):
            if scatters:
                places = np.s_[:batch, :, at + run.xp.arange(length)]
                run[state] = run.put(run[state], places, rows)
            else:
                run[state] = run.update(run[state], rows, 0, 0, at, 0)
        if counts:
            run[position] = (at + length) % (last + 1)
        keys, values = (run.read(state)[:batch] for state in caches)
        return keys, values, at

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
    dtype = m.rng.choice([np.float32, *HALVES]) if m.may_round else np.float32
    if dtype != np.float32:
        m.tolerance = COARSE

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
        k, v = (run.narrow(xp.repeat(part, sharers, 1), dtype) for part in (k, v))
        scores = run.dot(run.narrow(q, dtype), k.mT, np.float32) * (2 * depth**-0.5)
        if cap:
            scores = cap * xp.tanh(scores / cap)
        if bias:
            scores = scores + run.read(bias)
        if mask:
            shows = mask(run, first + xp.arange(length)[:, None], xp.arange(k.shape[2]))
            scores = (
                scores + xp.where(shows, 0, hidden)
                if adds_mask
                else xp.where(shows, scores, hidden)
            )
        mixed = (run.narrow(softmax(run, scores), dtype) @ v).astype(run.real)
        return x + output(run, mixed.transpose(0, 2, 1, 3).reshape(batch, length, heads * features))

    return layer


def cached_attention(m: Model) -> Layer | None:
    spare = m.rng.choice([0, 7, 31, 95, 250, 600, 1500])
    return None if m.gradient else attention(m, m.most("length") + spare)


STEPS = {attention: 9, cached_attention: 12}

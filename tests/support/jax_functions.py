"""Calls of JAX's public functions, whose arguments are found from their signatures.

A parameter whose name is in `SETTINGS` gets that value. Any other required one gets an array, and
each kind of array in `KINDS` that JAX accepts makes one call. `SPELLED` adds the calls that cannot
be guessed in this way.
"""

import functools
import importlib
import inspect
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax_calls import AT_POLES, NOT_COMPUTATIONS, SETTINGS, SPELLED

MODULES = [
    *["numpy", "numpy.fft", "numpy.linalg", "lax", "lax.linalg", "nn", "nn.initializers"],
    *["random", "image", "scipy.cluster.vq", "scipy.fft", "scipy.integrate", "scipy.linalg"],
    *["scipy.ndimage", "scipy.optimize", "scipy.signal", "scipy.sparse.linalg", "scipy.special"],
    "scipy.stats",
]
KINDS = ("real", "unit", "integer", "complex")


class Call(NamedTuple):
    name: str
    function: Callable  # Of `arrays()`.


@functools.cache
def arrays() -> dict[str, list]:
    """Of each kind, several that differ. The matrices are well conditioned."""
    rng = np.random.default_rng(0)

    def matrix():
        return (rng.uniform(-1, 1, (4, 4)) + 3 * np.eye(4)).astype(np.float32)

    def positive():
        root = matrix()
        return root @ root.T / 9

    makers = {
        "real": matrix,
        "unit": lambda: np.sort(rng.uniform(0.05, 0.95, 4)).astype(np.float32),
        "integer": lambda: rng.permutation(4).astype(np.int32),
        "complex": lambda: matrix() / 2 + 1j * rng.uniform(-1, 1, (4, 4)).astype(np.float32),
        "positive": positive,
        "image": lambda: rng.standard_normal((2, 4, 6, 6), np.float32),
        "signal": lambda: rng.standard_normal(32, np.float32),
        "key": lambda: jax.random.key(rng.integers(1000)),
    }
    return {kind: [make() for _ in range(6)] for kind, make in makers.items()}


def public_functions() -> dict[str, Callable]:
    found, modules = {}, list(MODULES)
    for path in modules:
        module = importlib.import_module(f"jax.{path}")
        for name, value in sorted(vars(module).items()):
            full = f"{path}.{name}"
            if name.startswith("_") or re.fullmatch(NOT_COMPUTATIONS, full):
                continue
            if inspect.ismodule(value) and path == "scipy.stats":
                modules.append(full)
            elif callable(value) and not inspect.isclass(value):
                found[full] = value
    return found


def _guess(name: str, function: Callable, kind: str, given: dict) -> object:
    supply, arguments, keywords = iter(given[kind] * 2), [], {}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind == parameter.VAR_POSITIONAL:
            arguments += [next(supply), next(supply)][len(arguments) :]
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD:
            if parameter.name == "key":
                value = given["key"][0]
            else:
                value = SETTINGS[parameter.name] if parameter.name in SETTINGS else next(supply)
            if parameter.kind == parameter.KEYWORD_ONLY:
                keywords[parameter.name] = value
            else:
                arguments.append(value)
        elif parameter.name == "size":
            keywords["size"] = 5
    result = function(*arguments, **keywords)
    return result(given["key"][0], (4, 4)) if name.startswith("nn.initializers") else result


def _spell(function: Callable, text: str, given: dict) -> object:
    """In `text`, `f` is the function, and `real`, `real1`, `real2` and so on are the arrays."""
    names = {f"{kind}{i or ''}": x for kind, own in given.items() for i, x in enumerate(own)}
    return eval(text, {"f": function, "jax": jax, "jnp": jnp, "lax": lax, **names})


def calls_of(name: str, function: Callable) -> list[Call]:
    """Those that this JAX accepts, and that give arrays."""
    texts = [text for pattern, text in SPELLED if re.fullmatch(pattern, name)]
    candidates = [
        *(Call(f"{name}: {text}", functools.partial(_spell, function, text)) for text in texts),
        *(Call(f"{name}: {k}", functools.partial(_guess, name, function, k)) for k in KINDS),
    ]
    return [call for call in candidates if call.name not in AT_POLES and _is_accepted(call)]


def _is_accepted(call: Call) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(jax.tree.leaves(jax.jit(call.function).lower(arrays()).out_info))
    except Exception:
        return False

"""From a JAX function to StableHLO text and weights."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir
from numpy.typing import NDArray

from kina import _safetensors
from kina._command import SOURCE_LOCATIONS
from kina.jax._program import is_weight, lower, with_weights_as_arguments
from kina.jax._rules import keep_rules


@dataclass(frozen=True, repr=False)
class Exported:
    """A function `main` in StableHLO, and the weights that it takes by name."""

    text: str
    parameters: dict[str, NDArray[Any]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the text to `path`, and the weights beside it with the suffix `.safetensors`."""
        _safetensors.save_beside(Path(path), self.text, self.parameters)


def export(
    function: Callable[..., Any],
    /,
    *args: Any,
    path: str | os.PathLike[str] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    constant_argnames: str | Iterable[str] = (),
    order: int = 2,
) -> Exported:
    """Traces a function, and saves the result if `path` is given.

    `main` takes every leaf of the arguments, then the large arrays that the function closes over.
    An argument may be a `jax.ShapeDtypeStruct`, with sizes from `jax.export.symbolic_shape`. For
    static or donated arguments, pass the `jax.jit` of the function.

    Args:
        constant_argnames: Arguments whose values join the closed-over arrays in `parameters`.
        order: The highest order of derivative for which custom rules are kept.
    """
    kwargs = dict(kwargs or {})
    jitted = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    traced = jitted.trace(*args, **kwargs)
    closed = traced.jaxpr
    names = list(closed.jaxpr.debug_info.arg_names)
    constant = [constant_argnames] if isinstance(constant_argnames, str) else constant_argnames
    parameters: dict[str, Any] = {}
    for name in constant:
        parameters |= _leaves_of_argument(function, args, kwargs, name, names)
    weights = {i: value for i, value in enumerate(closed.consts) if is_weight(value)}
    paths = {id(v): jax.tree_util.keystr(k) for k, v in jax.tree.leaves_with_path(function)}
    for number, value in enumerate(weights.values()):
        names.append("closure" + paths.get(id(value), f"[{number}]"))
        parameters[names[-1]] = value

    donated = [i for i, info in enumerate(jax.tree.leaves(traced.args_info)) if info.donated]
    text = _lower(keep_rules(closed, order), weights, donated)
    text = _annotate(text, names, closed.jaxpr.debug_info.result_paths)
    exported = Exported(text, {name: _to_numpy(value) for name, value in parameters.items()})
    if path is not None:
        exported.save(path)
    return exported


def _leaves_of_argument(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    name: str,
    leaf_names: Sequence[str],
) -> dict[str, Any]:
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    leaves = jax.tree.leaves(given.get(name))
    names = [leaf for leaf in leaf_names if re.split(r"[.\[]", leaf)[0] == name]
    if not names or any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
        raise ValueError(f"argument {name!r} is to be constant, but no arrays are given for it")
    return dict(zip(names, leaves, strict=True))


def _to_numpy(value: Any) -> NDArray[Any]:
    """A copy, in the type that the text has for it."""
    dtype = jax.typeof(value).dtype
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return np.array(jax.random.key_data(value))
    return np.array(value, dtype)


def _lower(closed: Any, weights: dict[int, Any], donated: list[int]) -> str:
    main, examples = with_weights_as_arguments(closed, weights)
    # Only symbolic sizes need `jax.export`, which refuses callbacks.
    if not any(jax.export.is_symbolic_dim(size) for type in examples for size in type.shape):
        return lower(closed, weights, donated)
    jitted = jax.jit(main, keep_unused=True, donate_argnums=donated)
    return str(jax.export.export(jitted, platforms=["cpu"])(*examples).mlir_module())


def _annotate(text: str, argument_names: Sequence[str], result_names: Sequence[str]) -> str:
    """Gives `main` the function's own names, and says that the text has kept its rules."""
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        module.operation.attributes["kina.keeps_gradient_rules"] = ir.UnitAttr.get()
        main = ir.SymbolTable(module.operation)["main"]
        for key, names in (("arg_attrs", argument_names), ("res_attrs", result_names)):
            old = main.attributes[key] if key in main.attributes else [()] * len(names)
            main.attributes[key] = ir.ArrayAttr.get(list(map(_with_name, old, names)))
        module.operation.attributes[SOURCE_LOCATIONS] = ir.UnitAttr.get()
        return str(module.operation.get_asm(enable_debug_info=True))


def _with_name(attributes: Any, name: str) -> Any:
    kept = {attributes[i].name: attributes[i].attr for i in range(len(attributes))}
    return ir.DictAttr.get(kept | {"kina.name": ir.StringAttr.get(name)})

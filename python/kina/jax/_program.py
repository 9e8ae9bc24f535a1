"""A JAX function, compiled for one set of argument types."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
import numpy as np
from jax.interpreters import mlir

from kina._command import SOURCE_LOCATIONS
from kina._compile import compile
from kina._device import DeviceArray, to_kind
from kina._jax_arrays import reclaim, remember_memory, to_jax, with_weakness
from kina.jax import _callbacks

# Larger arrays that the function closes over become weights. As text they would compile slowly.
_MOST_INLINE_BYTES = 4096
_NUMPY_TYPES = (np.ndarray, np.generic)


class Unsuited(Exception):
    """A function has effects or callbacks, or closes over a transformation that is under way."""


class Traced(NamedTuple):
    jaxpr: Any
    result_structure: Any


def trace(function: Callable[..., Any], types: Sequence[Any]) -> Traced:
    examples = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*examples)
    if jaxpr.effects or any(isinstance(value, jax.core.Tracer) for value in jaxpr.consts):
        raise Unsuited
    return Traced(jaxpr, jax.tree.structure(results))


def _is_key(type: Any) -> bool:
    return bool(jax.dtypes.issubdtype(type.dtype, jax.dtypes.prng_key))


def _is_void(type: Any) -> bool:
    """Such as the gradient for an integer."""
    return bool(type.dtype == jax.dtypes.float0)


def is_weight(closed_over: Any) -> bool:
    is_large = getattr(closed_over, "nbytes", 0) > _MOST_INLINE_BYTES
    return is_large and not _is_key(jax.typeof(closed_over))


class Program:
    """The library takes the leaves of the arguments, and then the weights from the closure."""

    def __init__(
        self,
        traced: Traced,
        constant: list[int],
        donated: list[int],
        options: dict[str, Any],
        on_device: bool = False,
    ) -> None:
        closed = traced.jaxpr
        self._argument_types, self._result_types = closed.in_avals, closed.out_avals
        self._structure, self._donated = traced.result_structure, donated
        self._on_device = on_device
        weights = {
            i: value if isinstance(value, jax.Array) else np.asarray(value)
            for i, value in enumerate(closed.consts)
            if is_weight(value)
        }
        first = len(self._argument_types)
        text = lower(closed, weights, donated)
        if any(f"@{target}(" in text for target in _callbacks.TARGETS):
            raise Unsuited
        self._function = compile(
            text,
            parameters={str(first + i): value for i, value in enumerate(weights.values())},
            constant=constant,
            **options,
        )
        # As in JAX, an array that the function closes over has the value that it had when traced.
        self._function._forget_parameters()
        self._reusing = {
            i: argument.donated_to
            for i, argument in enumerate(self._function.arguments)
            if argument.donated_to is not None
            and not _is_key(self._argument_types[i])
            and not on_device
        }
        self._special_arguments = {
            i for i, type in enumerate(self._argument_types) if _is_key(type) or _is_void(type)
        }
        wrap = _to_jax_on_device if on_device else to_jax
        self._result_makers = [_result_maker(type, wrap) for type in self._result_types]

    def __call__(self, leaves: list[Any]) -> Any:
        arguments = list(map(_to_physical, leaves, self._function.arguments))
        for i in self._special_arguments:
            if _is_key(self._argument_types[i]):
                arguments[i] = jax.random.key_data(leaves[i])
        out = self._reuse_donated(arguments) if self._reusing else None
        kind = DeviceArray if self._on_device else np.ndarray
        arrays = self._function._call_flat(arguments, out, kind, self._on_device)
        results = [make(array) for make, array in zip(self._result_makers, arrays, strict=True)]
        for i in self._reusing.values():
            remember_memory(results[i], arrays[i])
        for i in self._donated:
            if isinstance(leaves[i], jax.Array) and not leaves[i].is_deleted():
                leaves[i].delete()
        return self._structure.unflatten(results)

    def rebind(self) -> None:
        self._function.rebind()

    def _reuse_donated(self, arguments: list[Any]) -> list[Any]:
        """Only memory from an earlier call is overwritten. Any other may be a NumPy array's too."""
        out: list[Any] = [None] * len(self._result_types)
        uses = collections.Counter(map(id, arguments))
        for position, result in self._reusing.items():
            if uses[id(arguments[position])] == 1 and (taken := reclaim(arguments[position])):
                arguments[position], is_unshared = taken
                out[result] = arguments[position] if is_unshared else None
        return out


def _to_jax_on_device(array: DeviceArray, type: Any = None) -> Any:
    return with_weakness(to_kind(array, jax.Array), type)


def _to_physical(leaf: Any, parameter: Any) -> Any:
    """Narrows NumPy's 64-bit types as JAX does."""
    if isinstance(leaf, _NUMPY_TYPES) and leaf.dtype != parameter.dtype:
        if leaf.dtype == jax.dtypes.float0:
            return np.zeros(leaf.shape, parameter.dtype)
        return leaf.astype(parameter.dtype)
    return leaf


def _key_implementation(type: Any) -> Any:
    found = []
    jax.eval_shape(lambda key: found.append(jax.random.key_impl(key)), type)
    return found[0]


def _result_maker(type: Any, wrap: Callable[..., Any]) -> Callable[[Any], Any]:
    if _is_key(type):
        implementation = _key_implementation(type)
        return lambda array: jax.random.wrap_key_data(wrap(array), impl=implementation)
    if _is_void(type):
        return lambda _: np.zeros(type.shape, jax.dtypes.float0)
    return lambda array: wrap(array, type)


def with_weights_as_arguments(closed: Any, weights: dict[int, Any]) -> tuple[Any, list[Any]]:
    """A function that takes these of a jaxpr's constants last, and the types of its arguments."""
    count = len(closed.in_avals)

    def main(*arguments: Any) -> Any:
        given = dict(zip(weights, arguments[count:], strict=True))
        constants = [given.get(i, value) for i, value in enumerate(closed.consts)]
        jaxpr = jax.extend.core.ClosedJaxpr(closed.jaxpr, constants)
        return jax.extend.core.jaxpr_as_fun(jaxpr)(*arguments[:count])

    types = [*closed.in_avals, *map(jax.typeof, weights.values())]
    return main, [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]


def lower(closed: Any, weights: dict[int, Any], donated: list[int]) -> str:
    """StableHLO. Keys and void values cross the interface as JAX stores them."""
    main, examples = with_weights_as_arguments(closed, weights)
    with warnings.catch_warnings():
        # The warning would name a function that the user has never seen.
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        traced = jax.jit(main, keep_unused=True, donate_argnums=donated).trace(*examples)
        # JAX 0.12 would turn the arrays that an inner `jit` closes over into more arguments.
        inline = mlir.LoweringParameters(hoist_constants_as_args=False)
        lowered = traced.lower(lowering_platforms=("cpu",), _private_parameters=inline)
        module = lowered.compiler_ir()
        module.operation.attributes[SOURCE_LOCATIONS] = mlir.ir.UnitAttr.get(module.context)
        return str(module.operation.get_asm(enable_debug_info=True))

"""Results as JAX arrays, with no copy, and their memory back when they are donated."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import primitives
from numpy.typing import NDArray

from kina import _native


def with_weakness(array: Any, type: Any) -> Any:
    """Makes it weakly typed if its abstract value is, so that it promotes as JAX's result would."""
    if type is None or not type.weak_type:
        return array
    convert = primitives.convert_element_type_p
    return convert.bind(array, new_dtype=array.dtype, weak_type=True, sharding=None)


def _put_publicly(array: NDArray[Any], type: Any) -> Any:
    # Otherwise JAX would narrow a 64-bit result without a word.
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        return with_weakness(jax.device_put(array), type)


@functools.cache
def _best_put() -> Callable[[NDArray[Any], Any], Any]:
    """jaxlib's own function takes a tenth of the time, but may change."""
    try:
        from jaxlib import xla_client

        devices = jax.devices("cpu")[:1]
        sharding = jax.device_put(0, devices[0]).sharding

        def put(array: NDArray[Any], type: Any) -> Any:
            return xla_client.batched_device_put(
                type, sharding, [array], devices, committed=False, enable_x64=True
            )

        probe = np.array([2**40])
        if put(probe, jax.core.ShapedArray(probe.shape, probe.dtype)).tolist() == probe.tolist():
            return put
    except (ImportError, AttributeError, TypeError):
        pass
    return _put_publicly


def to_jax(array: NDArray[Any], type: Any = None) -> Any:
    """`type` is its abstract value."""
    return _best_put()(array, _type_of(array.shape, array.dtype) if type is None else type)


@functools.lru_cache(maxsize=1024)
def _type_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return jax.core.ShapedArray(shape, dtype)


# By the id of a JAX array: a weak reference to it, and the memory under it.
_memories: dict[int, tuple[Any, _native.Memory]] = {}


def remember_memory(array: Any, source: NDArray[Any]) -> None:
    """Notes that `array` was made from `source`, which is a result of a call."""
    if isinstance(source.base, _native.Memory):
        key, forget = id(array), _memories.pop
        _memories[key] = weakref.ref(array, lambda _: forget(key, None)), source.base


def reclaim(array: Any) -> tuple[NDArray[Any], bool] | None:
    """Deletes an array whose memory was remembered, and returns its elements.

    The flag says that nothing else sees them, so that they may be overwritten.
    """
    if id(array) not in _memories or array.is_deleted():
        return None
    shape, dtype = array.shape, array.dtype
    memory = _memories.pop(id(array))[1]
    array.delete()
    _release_garbage()
    unshared = object()
    is_unshared = sys.getrefcount(memory) == sys.getrefcount(unshared)
    return np.ndarray(shape, dtype, memory), is_unshared  # type: ignore[arg-type]


# JAX lets go of Python's objects late, when it next has the GIL for this.
_release_garbage = getattr(sys.modules.get("jaxlib._jax"), "collect_garbage", lambda: None)

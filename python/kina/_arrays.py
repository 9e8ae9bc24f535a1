"""What the extension leaves to Python: arguments that need a copy, and those that are wrong."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kina._elements import BY_DTYPE, PACKED, spell_type

_DLPACK_CPU = 1


@dataclass(frozen=True)
class Parameter:
    """An argument or result of a compiled function."""

    __module__ = "kina"

    name: str
    shape: tuple[int | None, ...]  # None where the call decides.
    dtype: np.dtype[Any]
    is_constant: bool = False
    donated_to: int | None = None  # The result that may share this argument's memory.

    def __str__(self) -> str:
        name = "" if self.name.isdigit() or not self.name else f"{self.name}: "
        return name + "constant " * self.is_constant + spell_type(self.shape, self.dtype)


def to_numpy(value: Any) -> NDArray[Any]:
    """An array of any library that is on the CPU. Shares its memory if it can."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _torch_to_numpy(torch, value)
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if hasattr(value, "__dlpack_device__") and not _is_on_cpu(value):
        raise TypeError("an array that is not on the CPU")
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        raise TypeError(f"a value of type {type(value).__name__}") from None


def _is_on_cpu(value: Any) -> bool:
    if hasattr(value, "devices"):  # DLPack has no word for JAX's arrays on several devices.
        return all(device.platform == "cpu" for device in value.devices())
    return bool(value.__dlpack_device__()[0] == _DLPACK_CPU)


def _torch_to_numpy(torch: Any, tensor: Any) -> NDArray[Any]:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise TypeError(f"a {tensor.layout} tensor on {tensor.device}")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor._is_zerotensor():
        tensor = tensor.clone()
    if narrow := getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None):
        bits = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32}[tensor.element_size()]
        return np.asarray(tensor.view(bits).numpy()).view(narrow)
    return np.asarray(tensor.numpy())


def _kind_of(dtype: np.dtype[Any]) -> int:
    """Each of bool, integer, float and complex can stand for those after it."""
    if dtype in PACKED:
        return 1
    if dtype in BY_DTYPE and dtype.isbuiltin != 1:
        return 2
    return {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}.get(dtype.kind, 4)


def _from_numbers(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's numbers have no width, so they take the parameter's."""
    array = np.asarray(value)
    if array.size > 0 and _kind_of(array.dtype) > _kind_of(dtype):
        return array
    converted = array.astype(dtype)
    if _kind_of(dtype) == 1 and converted.tolist() != array.tolist():
        raise TypeError("a number that is out of its range")
    return converted


class Adapter:
    """The slow paths of one function. The extension calls these by name."""

    def __init__(
        self, name: str, arguments: Sequence[Parameter], results: Sequence[Parameter]
    ) -> None:
        self.name, self.arguments, self.results = name, arguments, results

    def convert(self, position: int, value: Any) -> tuple[NDArray[np.uint8], tuple[int, ...]]:
        """An argument's bytes and sizes. Makes a copy only to change the layout."""
        parameter = self.arguments[position]
        name = f" ({parameter.name})" if parameter.name != str(position) else ""
        complaint = (
            f"argument {position}{name} of @{self.name} is "
            f"{spell_type(parameter.shape, parameter.dtype)}, but was given "
        )
        try:
            if isinstance(value, int | float | complex | list | tuple) and not isinstance(
                value, np.generic
            ):
                array = _from_numbers(value, parameter.dtype)
            else:
                array = to_numpy(value)
        except TypeError as error:
            raise TypeError(complaint + str(error)) from None
        if array.dtype.newbyteorder("=") != parameter.dtype:
            raise TypeError(complaint + spell_type(array.shape, array.dtype))
        if array.ndim != len(parameter.shape) or any(
            wanted not in (None, size)
            for wanted, size in zip(parameter.shape, array.shape, strict=True)
        ):
            raise ValueError(complaint + spell_type(array.shape, array.dtype))

        dense = np.asarray(array, parameter.dtype, order="C").reshape(-1)
        if dense.ctypes.data % dense.itemsize != 0:
            dense = dense.copy()
        data = np.frombuffer(dense.view(np.uint8), np.uint8) if dense.size else np.empty(0, "u1")
        if parameter.dtype in PACKED:
            nibbles = np.pad(data & 15, (0, data.size % 2))
            data = nibbles[::2] | nibbles[1::2] << 4
        return data, array.shape

    def unpack(self, index: int, data: NDArray[np.uint8], shape: tuple[int, ...]) -> NDArray[Any]:
        nibbles = np.stack([data & 15, data >> 4], axis=1).reshape(-1)[: math.prod(shape)]
        return nibbles.view(self.results[index].dtype).reshape(shape)

    def finish(self, results: list[Any], kind: type, out: Sequence[Any] | None) -> None:
        """Turns the new NumPy arrays among `results` into JAX's, if `kind` is JAX's."""
        jax = sys.modules.get("jax")
        if jax and issubclass(kind, jax.Array):
            from kina._jax_arrays import to_jax

            for i, result in enumerate(results):
                if out is None or out[i] is None:
                    results[i] = to_jax(result)

    def reject_count(self, noun: str, wanted: int, given: int) -> NoReturn:
        raise TypeError(
            f"@{self.name} takes {wanted} {noun}{'s' * (wanted != 1)}, but was given {given}"
        )

    def reject_out(self, index: int, shape: tuple[int, ...]) -> NoReturn:
        dtype, subject = self.results[index].dtype, f"result {index} of @{self.name}"
        if dtype in PACKED or min(shape, default=0) < 0:
            cause = "has 4-bit elements" if dtype in PACKED else "has sizes that depend on data"
            raise ValueError(f"{subject} {cause}, so its `out` must be None")
        raise ValueError(
            f"`out` for {subject} must be a writable, contiguous and aligned "
            f"{spell_type(shape, dtype)} on the CPU"
        )

    def reject_overlap(self, index: int, noun: str, other: int) -> NoReturn:
        raise ValueError(f"`out` for result {index} of @{self.name} overlaps {noun} {other}")

"""What the extension leaves to Python: arguments that need a copy, and those that are wrong."""

import contextlib
import mmap
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kina import _device
from kina._elements import BY_DTYPE, PACKED, from_bytes, spell_type, to_bytes
from kina._errors import Error

_DLPACK_CPU = 1
_MOST_NAMES = 12
_SHORTEST_ROW = 64  # Bytes. To watch shorter ones would cost more than to read the whole array.
# The bytes of a run of elements, and the size and stride of each axis that repeats it.
_Runs = tuple[int, list[tuple[int, int]]]


@dataclass(frozen=True)
class Parameter:
    """An argument or result of a compiled function."""

    __module__ = "kina"

    name: str
    shape: tuple[int | None, ...]  # None where the call decides.
    dtype: np.dtype[Any]
    is_constant: bool = False
    donated_to: int | None = None  # The result that may share this argument's memory.
    is_state: bool = False  # Whether the function keeps it, if `parameters` has its first value.
    is_zeroed: bool = False  # Whether it keeps it otherwise too, starting from zeros.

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


def is_immutable(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return isinstance(value, int | float | complex) or bool(jax and isinstance(value, jax.Array))


def copy_to_pages(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy that is aligned for any vector, and whose memory the system gets back at once."""
    bytes = array.size * dtype.itemsize
    pages = mmap.mmap(-1, bytes or 1, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(OSError):  # Not every kernel has huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    copy = np.frombuffer(pages, np.uint8, bytes).view(dtype).reshape(array.shape)
    copy[...] = array
    return copy


def to_torch(array: NDArray[Any]) -> Any:
    """Shares its memory."""
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))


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


def _to_host_array(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    is_plain = isinstance(value, int | float | complex | list | tuple)
    if is_plain and not isinstance(value, np.generic):
        return _from_numbers(value, dtype)
    return to_numpy(value)


def _dtype_of(array: Any) -> np.dtype[Any]:
    """NumPy knows every library's types by their names, once ml_dtypes is imported."""
    if not hasattr(array, "dtype") or not hasattr(array, "shape"):
        raise TypeError("an array on the GPU that is not of that type, or not contiguous")
    return np.dtype(str(array.dtype).removeprefix("torch."))


def _find_rows(shape: Sequence[int], strides: Sequence[int], width: int) -> tuple[int, int]:
    """The bytes that a row spans in memory, and those from one row to the next."""
    length = width
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride >= max(length, _SHORTEST_ROW):
            return length, stride
        length += max(size - 1, 0) * stride
    return length, length


def _find_runs(shape: Sequence[int], strides: Sequence[int], width: int) -> _Runs:
    """A run goes on over short gaps, and ends at one that is worth skipping."""
    length, axes = width, list[tuple[int, int]]()
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if not axes and stride < length + _SHORTEST_ROW:
            length += max(size - 1, 0) * stride
        elif size > 1:
            axes.insert(0, (size, stride))
    return length, axes


def _is_read_only(array: Any) -> bool:
    """With all that it is a view of."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    try:
        return memoryview(array).readonly
    except (TypeError, ValueError):  # It has no buffer, or one of a type from ml_dtypes.
        return array is None


class Adapter:
    """The slow paths of one function. The extension calls these by name."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[Parameter],
        results: Sequence[Parameter],
        device_type: int,
    ) -> None:
        """`device_type` is DLPack's for the GPU whose arrays the function takes, or 0."""
        self.name, self.arguments, self.results = name, arguments, results
        self.device_type = device_type
        self.has_frozen_tensors = False  # As the option `freeze` promises.
        self.unsupplied: list[str] = []  # The arguments that `parameters` lacks, if it was given.

    def _subject(self, position: int) -> str:
        name = self.arguments[position].name
        return f"argument {position}{f' ({name})' * (name != str(position))} of @{self.name}"

    def convert(self, position: int, value: Any) -> Any:
        """An argument's bytes and sizes, or a dense array on the device. Makes a copy only to
        change the layout."""
        parameter = self.arguments[position]
        wanted = spell_type(parameter.shape, parameter.dtype)
        complaint = f"{self._subject(position)} is {wanted}, but was given "
        device = _device.device_of(value)
        try:
            if device and device[0] == self.device_type:
                array, dtype = _device.make_dense(value), _dtype_of(value)
            elif device and (self.device_type or isinstance(value, _device.DeviceArray)):
                raise TypeError(f"an array on {_device.spell_device(*device)}, which it cannot use")
            else:
                array = _to_host_array(value, parameter.dtype)
                dtype = array.dtype
        except TypeError as error:
            raise TypeError(complaint + str(error)) from None
        shape = tuple(array.shape)
        if dtype.newbyteorder("=") != parameter.dtype:
            raise TypeError(complaint + spell_type(shape, dtype))
        if len(shape) != len(parameter.shape) or any(
            wanted not in (None, size) for wanted, size in zip(parameter.shape, shape, strict=True)
        ):
            raise ValueError(complaint + spell_type(shape, dtype))
        return array if device else (to_bytes(array, parameter.dtype), shape)

    def copy_to_host(self, position: int, value: Any) -> NDArray[Any]:
        """A checked copy of an argument, wherever that is."""
        if _device.device_of(value):
            value = value.cpu() if hasattr(value, "cpu") else np.asarray(value)
        data, shape = self.convert(position, value)
        dtype = self.arguments[position].dtype
        return copy_to_pages(from_bytes(data, dtype, shape), dtype)

    def find_memory(self, value: Any) -> tuple[Any, int, int, tuple[int, int] | None, _Runs] | None:
        """An owner of an array's memory, its first address and its end, if the array is on the host
        and can change. Then the length and stride of its rows, if samples of those will do. Last
        come its runs."""
        if is_immutable(value) or isinstance(value, list | tuple) or _device.device_of(value):
            return None
        if hasattr(value, "data_ptr"):  # A NumPy view would stop PyTorch from ever resizing it.
            steps = zip(value.shape, value.stride(), strict=True)
            count = value.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
            start, width = value.data_ptr(), value.element_size()
            layout = value.shape, tuple(width * each for each in value.stride()), width
            rows = _find_rows(*layout) if self.has_frozen_tensors else None
            end = start + (start and count * width)
            return value.detach(), start, end, rows, _find_runs(*layout)
        array = to_numpy(value)
        layout = array.shape, array.strides, array.itemsize
        rows = _find_rows(*layout) if _is_read_only(array) else None
        return array, *np.lib.array_utils.byte_bounds(array), rows, _find_runs(*layout)

    def unpack(self, index: int, data: NDArray[np.uint8], shape: tuple[int, ...]) -> NDArray[Any]:
        return from_bytes(data, self.results[index].dtype, shape)

    def fill_out(self, index: int, out: Any, value: Any) -> Any:
        """Copies a result that was computed elsewhere."""
        target = None if _device.device_of(out) else to_numpy(out)
        if target is None or (target.shape, target.dtype) != (value.shape, value.dtype):
            wanted = spell_type(value.shape, value.dtype)
            raise ValueError(
                f"`out` for result {index} of @{self.name} must be a {wanted} on the CPU"
            )
        target[...] = np.asarray(value)
        return out

    def allocators(self, kind: type, device: int) -> list[Any]:
        return [_device.allocator(kind, result.dtype, device) for result in self.results]

    def finish(self, results: list[Any], kind: type, out: Sequence[Any] | None) -> None:
        """Turns the new arrays among `results` into those of `kind`, where the extension cannot."""
        jax = sys.modules.get("jax")
        for i, result in enumerate(results):
            if out is not None and out[i] is not None:
                continue
            if isinstance(result, _device.DeviceArray):
                results[i] = _device.to_kind(result, kind)
            elif jax and issubclass(kind, jax.Array):
                from kina._jax_arrays import to_jax

                results[i] = to_jax(result)

    def reject_layout(self, position: int) -> NoReturn:
        raise ValueError(
            f"{self._subject(position)} is on the GPU, so it must be contiguous and aligned, and "
            "its library must be willing to share it by DLPack"
        )

    def reject_device(self, noun: str, index: int, given: int, own: int) -> NoReturn:
        theirs, ours = (_device.spell_device(self.device_type, number) for number in (given, own))
        raise ValueError(
            f"{noun} {index} of @{self.name} is on {theirs}, but the function runs on {ours}; "
            "`device` chooses that"
        )

    def reject_no_device(self, uses_gpu: bool) -> NoReturn:
        cause = "an older Kina compiled it" if uses_gpu else "it does not run on one"
        raise Error(f"@{self.name} cannot keep arrays on a GPU, as {cause}")

    def reject_count(self, noun: str, wanted: int, given: int) -> NoReturn:
        message = f"@{self.name} takes {wanted} {noun}{'s' * (wanted != 1)}, but was given {given}"
        if noun == "argument" and given < wanted and len(self.unsupplied) > 1:
            names = ", ".join(map(repr, self.unsupplied[:_MOST_NAMES]))
            message += f"; `parameters` lacks {names}" + ", ..." * (wanted > _MOST_NAMES)
        raise TypeError(message)

    def reject_out(self, index: int, shape: tuple[int, ...]) -> NoReturn:
        dtype, subject = self.results[index].dtype, f"result {index} of @{self.name}"
        if dtype in PACKED or min(shape, default=0) < 0:
            cause = "has 4-bit elements" if dtype in PACKED else "has sizes that depend on data"
            raise ValueError(f"{subject} {cause}, so its `out` must be None")
        places = "the CPU or the function's GPU" if self.device_type else "the CPU"
        raise ValueError(
            f"`out` for {subject} must be a writable, contiguous and aligned "
            f"{spell_type(shape, dtype)} on {places}"
        )

    def reject_overlap(self, index: int, noun: str, other: int) -> NoReturn:
        raise ValueError(f"`out` for result {index} of @{self.name} overlaps {noun} {other}")

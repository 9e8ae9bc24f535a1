"""Weights in safetensors files."""

import json
import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kina._elements import BY_DTYPE, ELEMENTS
from kina._errors import Error

_DTYPES = {element.safetensors_name: element.dtype for element in ELEMENTS}
_ALIGNMENT = 64


def load(path: Path) -> dict[str, NDArray[Any]]:
    """Maps the file. Leaves out tensors of a type that Kina lacks, which no function can take."""
    with path.open("rb") as file:
        try:
            contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            start = 8 + int.from_bytes(contents[:8], "little")
            if start > len(contents):
                raise ValueError("the header does not fit")
            data = np.frombuffer(contents, np.uint8)[start:]
            return {
                name: data[slice(*entry["data_offsets"])]
                .view(_DTYPES[entry["dtype"]])
                .reshape(entry["shape"])
                for name, entry in json.loads(contents[8:start]).items()
                if name != "__metadata__" and entry["dtype"] in _DTYPES
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Error(f"'{path}' is not a safetensors file, or is cut short") from error


def encode(arrays: Mapping[str, NDArray[Any]]) -> Iterator[bytes | memoryview]:
    """The contents of a file, piece by piece."""
    # The format allows no gaps. With the widest elements first, each is still aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    entries, offset = {}, 0
    for name, array in ordered:
        if not (dtype := BY_DTYPE[array.dtype].safetensors_name):
            raise Error(f"safetensors cannot hold '{name}', which is {array.dtype}")
        offsets = [offset, offset := offset + array.nbytes]
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    yield len(header).to_bytes(8, "little") + header
    for _, array in ordered:
        yield array.ravel().view(np.uint8).data

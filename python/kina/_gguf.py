"""Weights in GGUF files."""

import math
import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kina import _native, _safetensors
from kina._elements import ELEMENTS
from kina._errors import Error


@dataclass(frozen=True)
class Tensor:
    """Calling it gives its values. Those of a quantised one are f32."""

    path: Path
    contents: mmap.mmap
    index: _native.Gguf
    name: bytes

    def __call__(self) -> NDArray[Any]:
        stored = self.stored()  # Dropping it gives the file's pages back.
        return self.index.widen(self.name) if self.block_format() else stored

    def block_format(self) -> str:
        """Empty unless it is quantised in a way that Kina knows."""
        try:
            return self.index.describe(self.name)[3]
        except Error:
            return ""

    def stored(self) -> NDArray[Any]:
        """A view of the file. A quantised tensor is bytes, of the shape `[..., blocks, bytes]`."""
        try:
            element, shape, offset, _ = self.index.describe(self.name)
        except Error as error:
            raise Error(f"cannot read '{self.path}': {error}") from None
        array = np.frombuffer(self.contents, ELEMENTS[element].dtype, math.prod(shape), offset)
        return _safetensors.lend(array.reshape(shape), self.contents, offset)


class File(dict[str, Tensor]):
    """Its tensors by name."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            self.index = _native.Gguf(np.frombuffer(contents, np.uint8))
        except Error as error:
            raise Error(f"cannot read '{path}': {error}") from None
        for name in self.index.names():
            self[name.decode(errors="surrogateescape")] = Tensor(path, contents, self.index, name)

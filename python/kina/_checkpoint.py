"""Weights by name, in any number of safetensors, GGUF and npz files."""

import functools
import json
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kina import _gguf, _native, _safetensors
from kina._arrays import copy_to_pages
from kina._errors import Error

_INDEX_NAME = "model.safetensors.index.json"
_WIDENED = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
Reader = Callable[[], NDArray[Any]]


class Checkpoint(Mapping[str, NDArray[Any]]):
    """Reads a tensor when it is asked for. Its arrays may be views of the files."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self._readers: dict[str, tuple[Path, Reader]] = {}
        self._files = [(file, _open(file)) for path in paths for file in _files_of(Path(path))]
        for file, readers in self._files:
            for name, reader in readers.items():
                if name in self._readers:
                    raise Error(f"'{name}' is in both '{self._readers[name][0]}' and '{file}'")
                self._readers[name] = file, reader

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._readers[name][1]()

    def read_as(self, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        """With narrow floats widened, if `dtype` is f32."""
        if dtype != np.float32:
            return self._stored(name)
        array = _as_bfloat16(self[name])
        return copy_to_pages(array, dtype) if array.dtype in _WIDENED else array

    def stored_type(self, name: str) -> str:
        """A block format's name, or else NumPy's. Empty if it cannot be read."""
        reader = self._readers[name][1]
        if isinstance(reader, _gguf.Tensor) and (blocks := reader.block_format()):
            return blocks
        try:
            return str(self._stored(name).dtype)
        except Error:
            return ""

    def check(self, expectations: bytes, taken: Collection[str]) -> None:
        """Raises unless it is what a library expects, which has arguments for `taken`."""
        for path, readers in self._files:
            try:
                check_weights(readers, expectations, taken)
            except Error as error:
                raise Error(f"cannot use '{path}': {error}") from None

    def _stored(self, name: str) -> NDArray[Any]:
        reader = self._readers[name][1]
        return reader.stored() if isinstance(reader, _gguf.Tensor) else _as_bfloat16(reader())


def check_weights(weights: Mapping[str, Any], expectations: bytes, taken: Collection[str]) -> None:
    """As `Checkpoint.check`, for one file or a mapping."""
    if isinstance(weights, _gguf.File):
        weights.index.check_keys(expectations)
    unread = _encoded(name for name in weights if name not in taken)
    _native.check_unread(expectations, unread, isinstance(weights, _gguf.File), _encoded(taken))


def _encoded(names: Iterable[str]) -> list[bytes]:
    return sorted(str(name).encode(errors="surrogateescape") for name in names)


def _as_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """Opaque pairs of bytes are how npy holds those."""
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.dtype("V2") else array


def _files_of(path: Path) -> list[Path]:
    if path.is_dir() and not (path / _INDEX_NAME).exists():
        if files := sorted(path.glob("[!.]*.safetensors")):
            return files
        raise Error(f"cannot read '{path}': it is a directory with no safetensors file")
    index = path / _INDEX_NAME if path.is_dir() else path
    if index.suffix != ".json":
        return [path]
    try:
        names = sorted(set(map(Path, json.loads(index.read_bytes())["weight_map"].values())))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Error(f"cannot read '{index}': it is no index of safetensors files") from None
    for name in names:
        # By its spelling alone, since Hugging Face's cache links each file to another folder.
        if name.is_absolute() or ".." in name.parts:
            raise Error(f"cannot read '{index}': its part '{name}' is not in its folder")
    return [index.parent / name for name in names]


def _open(path: Path) -> Mapping[str, Reader]:
    with path.open("rb") as file:
        magic = file.read(4)
        is_archive = magic == b"PK\3\4" and zipfile.is_zipfile(file)
    if magic == b"GGUF" or (magic and path.suffix == ".gguf"):
        return _gguf.File(path)
    if is_archive:
        archive = np.load(path)
        if all(member.endswith(".npy") for member in archive.zip.namelist()):
            return {name: functools.partial(_read_member, path, archive, name) for name in archive}
    return _safetensors.open_tensors(path)


def _read_member(path: Path, archive: Any, name: str) -> NDArray[Any]:
    try:
        return np.asarray(archive[name])
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"cannot read '{name}' in '{path}': {error}") from None

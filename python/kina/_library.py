"""Loads a compiled library."""

import itertools
import struct

from kina import _files, _native
from kina._errors import Error

_loads = itertools.count()


def open_library(image: bytes, name: str) -> _native.Library:
    """Loads a library from memory, so that nothing done to its file afterwards matters."""
    try:
        _check_image(image)
        with _files.in_memory("kina-library", [image]) as descriptor:
            # The loader returns the old library for a path that it has seen, and descriptors are
            # reused. Spelling a counter in slashes and dots makes each path new.
            padding = f"{next(_loads):b}".replace("0", "/").replace("1", "./")
            return _native.Library(f"/proc/self/fd/{padding}{descriptor}")
    except Error as error:
        raise Error(f"cannot load {name}: {error}") from None


def _check_image(image: bytes) -> None:
    """The loader maps a file that is cut short without complaint, and then crashes."""
    if not image.startswith(b"\x7fELF\x02\x01"):
        raise Error("it is not a shared library")
    try:
        table, size, count = struct.unpack_from("<32xQ14xHH", image)
        segments = (struct.unpack_from("<8xQ16xQ", image, table + i * size) for i in range(count))
        is_whole = all(start + length <= len(image) for start, length in segments)
    except (struct.error, OverflowError):
        is_whole = False
    if not is_whole:
        raise Error("it is cut short")

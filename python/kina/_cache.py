"""Entries in the command's cache, by the rules of src/driver/Cache.cpp, which also prunes them."""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

_CHECKSUM_BYTES = 32


def is_on() -> bool:
    return os.environ.get("KINA_CACHE") != "off"


def read(key: str) -> bytes | None:
    path = _path(key)
    with contextlib.suppress(OSError):
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_own(status, path.parent.stat())):
                return None
            checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
            with contextlib.suppress(OSError):  # Pruning goes by the time of last use.
                os.utime(file.fileno())
        if checksum == hashlib.sha256(contents).digest():
            return contents
    return None


def write(key: str, contents: bytes) -> None:
    """Does nothing if the cache cannot be used. The command warns of that."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_own(path.parent.stat()):
            with tempfile.NamedTemporaryFile(
                prefix=path.name, dir=path.parent, delete=False
            ) as new:
                new.write(hashlib.sha256(contents).digest() + contents)
            os.replace(new.name, path)


def _path(key: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("KINA_CACHE") or Path(home, "kina"), f"llvmcache-kina-{key}")


def _is_own(*statuses: os.stat_result) -> bool:
    others_write = stat.S_IWGRP | stat.S_IWOTH
    return all(each.st_uid == os.geteuid() and not each.st_mode & others_write for each in statuses)

"""The `kina` executable. The compiler never runs in Python's process."""

import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from kina._errors import CompileError, CompileWarning, Error

_PACKAGE = Path(__file__).resolve().parent
# Where the executable and the extension are, if the package is imported from a checkout.
CHECKOUT_BUILD = _PACKAGE.parents[1] / "build" if (_PACKAGE.parent / "native").is_dir() else None

# As the first line of MLIR, this makes errors name the places in its `loc`s.
PREFER_SOURCE_LOCATIONS = "// kina: prefer source locations\n"


def executable() -> Path:
    """The package's own. In a checkout, the one that $KINA names or else the one in build/."""
    path = _PACKAGE / "bin" / "kina"
    if CHECKOUT_BUILD:
        path = Path(os.environ.get("KINA") or CHECKOUT_BUILD / "bin" / "kina").absolute()
    if not path.is_file():
        remedy = "run `make`" if CHECKOUT_BUILD else "install kina-compiler again"
        raise Error(f"'{path}' is missing: {remedy}")
    return path


def run(arguments: Sequence[str], text: bytes = b"", stacklevel: int = 1) -> bytes:
    """Runs the command with `text` as its input, and returns its output."""
    done = subprocess.run([executable(), *arguments], input=text, capture_output=True, check=False)
    message = done.stderr.decode(errors="replace").rstrip()
    if done.returncode < 0:
        cause = signal.strsignal(-done.returncode)
        raise CompileError(f"the compiler was ended by a signal: {cause}\n{message}".rstrip())
    if done.returncode != 0:
        raise CompileError(message)
    if message:
        warnings.warn(message, CompileWarning, stacklevel=stacklevel + 1)
    return done.stdout


def main() -> NoReturn:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    path = str(executable())
    os.execv(path, [path, *sys.argv[1:]])

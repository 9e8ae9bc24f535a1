"""The `kina` executable. The compiler never runs in Python's process."""

import os
from pathlib import Path

from kina._errors import Error

PACKAGE = Path(__file__).resolve().parent
# Where the executable and the extension are when the package is imported from a checkout.
CHECKOUT_BUILD = PACKAGE.parent.parent / "build"


def executable() -> Path:
    """The one that $KINA names, else the package's own, else the checkout's."""
    if chosen := os.environ.get("KINA"):
        return Path(chosen)
    for folder in (PACKAGE, CHECKOUT_BUILD):
        if (path := folder / "bin" / "kina").is_file():
            return path
    raise Error("the kina executable is missing: run `make`, or install the package again")

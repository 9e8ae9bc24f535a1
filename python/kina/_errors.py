"""The package's exceptions."""


class Error(RuntimeError):
    """The base of Kina's own exceptions."""

    __module__ = "kina"


class CompileError(Error):
    """A program was not compiled. The message is the compiler's."""

    __module__ = "kina"

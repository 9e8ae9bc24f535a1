"""The package's exceptions."""


class Error(RuntimeError):
    """The base of Kina's own exceptions."""

    __module__ = "kina"


class CompileError(Error):
    """A program was not compiled. The message is the compiler's."""

    __module__ = "kina"


class RunError(Error):
    """A call failed: in one of the program's own checks, or for want of a file or a device."""

    __module__ = "kina"


class CompileWarning(UserWarning):
    """A warning from the compiler, or word that something runs outside Kina."""

    __module__ = "kina"

"""Kina, a tensor language and ML compiler."""

from kina._errors import CompileError, Error

__all__ = ["CompileError", "Error"]

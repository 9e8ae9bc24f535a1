"""A process chooses JAX's platform once, so comparing two in turns takes a process for each."""

import functools
import io
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax

from bench.support.timing import Call, Timer, settle, time_round

# What the process has prepared, by name.
_calls: dict[str, Call] = {}


class Platform(ProcessPoolExecutor):
    """A new process on one platform, with Kina's cache off."""

    def __init__(self, name: str) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (name,))

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.submit(function, *arguments).result()

    def timer(self, name: str) -> Timer:
        """Of the call that the process has passed to `keep`, in milliseconds."""
        return functools.partial(self.run, _time, name)


def keep(name: str, call: Call) -> None:
    _calls[name] = call


def kept(name: str) -> Call:
    return _calls[name]


def is_run_by_kina(executable: Any) -> bool:
    return '"kina"' in executable.hlo_modules()[0].to_string()


def _start(platform: str) -> None:
    os.environ["KINA_CACHE"] = "off"
    sys.stderr = io.StringIO()  # Progress bars would bury the table. Exceptions reach the parent.
    jax.config.update("jax_platforms", platform)
    jax.numpy.zeros(1).block_until_ready()


def _time(name: str) -> float:
    milliseconds = time_round(_calls[name])
    settle()
    return milliseconds

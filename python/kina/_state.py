"""The arrays that a function keeps between calls, and updates in place."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kina import _device
from kina._arrays import Adapter, to_torch
from kina._errors import RunError

_all_states: "weakref.WeakValueDictionary[int, State]" = weakref.WeakValueDictionary()
_forking = threading.local()


class Variable:
    """One argument that is state. `array` is on the GPU, if the function has one."""

    def __init__(
        self, name: str, position: int, first: NDArray[Any], put: Callable[[Any], Any]
    ) -> None:
        self.name, self.position, self._put = name, position, put
        self.is_lost = False
        self._shape, self._dtype = first.shape, first.dtype
        # A cache starts as zeros, which need no memory.
        self._first = first.copy() if first.reshape(-1).view(np.uint8).any() else None
        self.array = put(first)
        self._views: dict[type, Any] = {}

    def current(self) -> Any:
        if self.is_lost:
            raise RunError(
                f"a failed call left the state '{self.name}' half changed; "
                "call `state.reset()`, or assign to it"
            )
        return self.array

    def assign(self, value: NDArray[Any]) -> None:
        if isinstance(self.array, np.ndarray):
            self.array[...] = value
        else:
            self.array, self._views = self._put(value), {}
        self.is_lost = False

    def reset(self) -> None:
        self.assign(np.zeros(self._shape, self._dtype) if self._first is None else self._first)

    def result(self, kind: type, is_on_device: bool) -> Any:
        """What a call returns as its new value. That is a copy only for JAX, whose arrays cannot
        change."""
        if (view := self._views.get(kind)) is not None and not is_on_device:
            return view
        jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
        is_jax = jax is not None and issubclass(kind, jax.Array)
        if not isinstance(self.array, np.ndarray):
            shared = _device.to_kind(self.array, kind) if is_on_device else self.array
            return shared.copy().block_until_ready() if is_jax and is_on_device else shared
        if is_jax:
            from kina._jax_arrays import to_jax

            return to_jax(self.array.copy())
        is_torch = torch is not None and issubclass(kind, torch.Tensor)
        return self._views.setdefault(kind, to_torch(self.array) if is_torch else self.array)


class State(Mapping[str, NDArray[Any]]):
    """A function's state by name. Reading gives a copy on the host, and assigning takes one."""

    def __init__(
        self, adapter: Adapter, first: Mapping[int, Any], put: Callable[[Any], Any]
    ) -> None:
        self._adapter = adapter
        self.variables = [
            Variable(adapter.arguments[i].name, i, adapter.copy_to_host(i, first[i]), put)
            for i in first
        ]
        self._named = {each.name: each for each in self.variables}
        self.turn = threading.RLock()
        _all_states[id(self)] = self

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)

    def __contains__(self, name: object) -> bool:
        return name in self._named

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self.turn:
            array = self._named[name].current()
            return array.copy() if isinstance(array, np.ndarray) else np.asarray(array)

    def __setitem__(self, name: str, value: Any) -> None:
        variable = self._named[name]
        checked = self._adapter.copy_to_host(variable.position, value)
        with self.turn:
            variable.assign(checked)

    def reset(self) -> None:
        """Returns to the values that the function started from."""
        with self.turn:
            for variable in self.variables:
                variable.reset()

    def lose(self) -> None:
        for variable in self.variables:
            variable.is_lost = True


def _take_turns() -> None:
    """A fork waits for calls in other threads, or the child would get half of an update."""
    _forking.turns = []
    for reference in _all_states.valuerefs():
        if state := reference():
            state.turn.acquire()
            _forking.turns.append(state.turn)


def _end_turns() -> None:
    while _forking.turns:
        _forking.turns.pop().release()


def _free_turns() -> None:
    """No other thread exists in a forked child."""
    for state in _all_states.values():
        state.turn = threading.RLock()


os.register_at_fork(before=_take_turns, after_in_parent=_end_turns, after_in_child=_free_turns)

"""A compiled function."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from kina import _native, _weights
from kina._arrays import Adapter, Parameter, to_numpy
from kina._checkpoint import Checkpoint, check_weights
from kina._device import DeviceArray, device_of
from kina._elements import BY_DTYPE, ELEMENTS, to_bytes
from kina._state import State


class Kernel(NamedTuple):
    """A row of a profile. `flops` and `bytes` are those of one run, and `seconds` of all."""

    description: str
    location: str
    flops: int
    bytes: int
    runs: int
    seconds: float


class Function(_native.Function):
    """An entry point of a compiled library. `kina.compile` and `kina.load` make these.

    Call it with an array for each of `arguments`. It returns None, an array or a tuple of them,
    from the library that the first array argument is from. With `out`, an array or a tuple that
    has an array or None for each result, it writes into those instead. If an argument is on the
    GPU, so are the results, unless `place` is "host"; "device" leaves them there in any case. Any
    number of threads may call it at once.
    """

    __module__ = "kina"

    name: str
    arguments: tuple[Parameter, ...]  # Without those that `parameters` supplied.
    results: tuple[Parameter, ...]
    state: State  # What it keeps between calls, by name.

    def __init__(
        self,
        library: _native.Library,
        index: int,
        adapter: Adapter,
        parameters: Mapping[str, Any],
        keys: Mapping[int, str],
        threads: int,
        device: int,
    ) -> None:
        """`keys` has the name in `parameters` of each argument that is there."""
        declared = adapter.arguments
        self.name, self.results = adapter.name, tuple(adapter.results)
        self.arguments = tuple(a for i, a in enumerate(declared) if i not in keys)
        self._adapter, self._keys = adapter, {i: keys[i] for i in keys if not declared[i].is_state}
        # A binding that a call may have to repeat needs all the constants again.
        lasting = self._keys if library.owns_weights() else ()
        self._borrows = any(a.is_constant and i not in lasting for i, a in enumerate(declared))
        super().__init__(library, index, adapter, list(self._keys), self._borrows, threads, device)
        first = {
            i: _weights.read(parameters, keys[i], declared[i]) for i in keys if declared[i].is_state
        }
        self.state = State(adapter, first, _putter(self) if adapter.device_type else np.asarray)
        if self._keys:
            self._bind(parameters)
        self._arrays = None if isinstance(parameters, Checkpoint) else dict(parameters)

    def _bind(self, parameters: Mapping[str, Any]) -> None:
        self._rebind({i: self._prepare(i, parameters) for i in self._keys})

    def _prepare(self, position: int, parameters: Mapping[str, Any]) -> Any:
        argument = self._adapter.arguments[position]
        value = _weights.read(parameters, self._keys[position], argument)
        if argument.is_constant and not self._borrows:
            return value
        kept = _weights.snapshot(self._adapter, position, value)
        return self.put(kept) if kept is not value and device_of(value) else kept

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Calls it with its arguments by name, and gives its results by name."""
        names = [argument.name for argument in self.arguments]
        if set(inputs) != set(names):
            raise TypeError(f"@{self.name} takes {names}, but was given {list(inputs)}")
        returned = self(*(inputs[name] for name in names))
        results = (returned,) if len(self.results) == 1 else returned or ()
        return {each.name: result for each, result in zip(self.results, results, strict=True)}

    def rebind(self) -> None:
        """Reads the constant arguments again, and the arrays in `parameters`, after a change."""
        if self._arrays is not None:
            for i, key in self._keys.items():  # A wrong one is refused while the old ones last.
                self._adapter.convert(i, self._arrays[key])
            self._bind(self._arrays)
        elif self._borrows:
            self._rebind({})

    def _forget_parameters(self) -> None:
        """Leaves their snapshot as the only copy that it holds."""
        self._arrays = None

    def put(self, array: Any) -> DeviceArray:
        """Copies an array from the host to this function's GPU."""
        try:
            source = to_numpy(array)
        except TypeError as error:
            raise TypeError(f"`put` takes an array on the CPU, but was given {error}") from None
        if (dtype := source.dtype.newbyteorder("=")) not in BY_DTYPE:
            raise TypeError(f"`put` was given an array of {source.dtype}, which Kina does not have")
        return self._put(to_bytes(source, dtype), ELEMENTS.index(BY_DTYPE[dtype]), source.shape)

    def profile(self) -> list[Kernel]:
        """Each kernel's share of the calls so far, if it was compiled with the flag `--profile`."""
        return [
            Kernel._make((*rows[0][:4], sum(r[4] for r in rows), sum(r[5] for r in rows) / 1e9))
            for rows in zip(*self._profiles(), strict=True)
        ]

    def __repr__(self) -> str:
        arguments, results = (", ".join(map(str, ps)) for ps in (self.arguments, self.results))
        return f"<kina.Function @{self.name}: ({arguments}) -> ({results})>"


class _StatefulFunction(Function):
    """Donates its state to each call. That is Python's memory, so that results can be views."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        declared = self._adapter.arguments
        passed = [i for i in range(len(declared)) if i not in self._keys]
        # Each variable, with its places among what the extension is passed and returns.
        self._places: list[tuple[Any, int, Any]] = [
            (each, passed.index(each.position), declared[each.position].donated_to)
            for each in self.state.variables
        ]

    def __call__(
        self, *arguments: Any, out: Any = None, place: Literal["host", "device"] | None = None
    ) -> Any:
        if len(arguments) != len(self.arguments):
            self._adapter.reject_count("argument", len(self.arguments), len(arguments))
        if out is None:
            out = [None] * len(self.results)
        elif not isinstance(out, tuple | list):
            out = [out]
        if len(out) != len(self.results):
            self._adapter.reject_count("`out` array", len(self.results), len(out))
        on_device = [a for a in arguments if device_of(a)] if self._adapter.device_type else []
        place = place or ("device" if on_device else "host")
        arrays = on_device or (a for a in arguments if not isinstance(a, int | float | complex))
        kind = type(next(iter(arrays), None))
        passed, targets = list(arguments), list(out)
        with self.state.turn:
            for variable, argument, result in self._places:
                passed.insert(argument, variable.current())
                targets[result] = variable.array
            try:
                returned = super().__call__(*passed, out=targets, place=place)
            finally:
                if self._take_loss_of_state():
                    self.state.lose()
            results = list(returned) if len(targets) > 1 else [returned]
            for variable, _, result in self._places:
                results[result] = variable.result(kind, place == "device" and bool(on_device))
                if out[result] is not None:
                    results[result] = self._adapter.fill_out(result, out[result], variable.array)
        return tuple(results) if len(results) > 1 else results[0]


def create_function(
    library: _native.Library,
    name: str | None,
    parameters: Mapping[str, Any] | None,
    threads: int | None,
    device: int | None,
) -> Function:
    settings = threads_option(threads), device_option(device)
    entries = library.entries()
    index = _choose_entry([entry[0] for entry in entries], name)
    name, *described = entries[index]
    arguments, results = ([_parameter(*p) for p in ps] for ps in described)
    adapter = Adapter(name, arguments, results, library.device_type())
    keys = _weights.match(parameters, arguments, name) if parameters else {}
    names = (argument[0] for entry in entries for argument in entry[1])
    taken = {*keys.values(), *(name for name in names if name in (parameters or ()))}
    if isinstance(parameters, Checkpoint):
        parameters.check(library.expectations(), taken)
    else:
        check_weights(parameters or {}, library.expectations(), taken)
    keys = {i: a.name for i, a in enumerate(arguments) if a.is_zeroed} | keys
    adapter.unsupplied = [a.name for i, a in enumerate(arguments) if keys and i not in keys]
    kind = _StatefulFunction if any(arguments[i].is_state for i in keys) else Function
    return kind(library, index, adapter, parameters or {}, keys, *settings)


def threads_option(threads: int | None) -> int:
    """As `kina_options` has it."""
    if threads is not None and threads < 1:
        raise ValueError(f"`threads` is {threads}, but must be at least 1")
    return threads or 0


def device_option(device: int | None) -> int:
    """As `kina_options` has it."""
    if device is not None and device < 0:
        raise ValueError(f"`device` is {device}, but must be a number from `kina devices`")
    return 0 if device is None else device + 1


def _putter(function: Function) -> Callable[[Any], DeviceArray]:
    """`put`, with no cycle that would keep a dropped function's memory until a collection."""
    weak = weakref.proxy(function)
    return lambda array: weak.put(array)


def _parameter(
    name: str,
    sizes: tuple[int, ...],
    element: int,
    is_constant: bool,
    donated_to: int,
    is_state: bool,
    is_zeroed: bool,
) -> Parameter:
    shape = tuple(None if size < 0 else size for size in sizes)
    donated = None if donated_to < 0 else donated_to
    dtype = ELEMENTS[element].dtype
    return Parameter(name, shape, dtype, is_constant, donated, is_state, is_zeroed)


def _choose_entry(names: list[str], wanted: str | None) -> int:
    if (wanted or "main") in names:
        return names.index(wanted or "main")
    if not wanted and len(names) == 1:
        return 0
    raise ValueError(
        f"there is no function @{wanted or 'main'}; `function` may be one of: {', '.join(names)}"
    )

"""JAX's reverse derivative of one equation."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import partial_eval


def is_inexact(type: Any) -> bool:
    return isinstance(type, jax.core.ShapedArray) and jnp.issubdtype(type.dtype, jnp.inexact)


def trace_pullback(
    call: Any, values: Sequence[Any], seeded: Sequence[bool]
) -> tuple[Any, dict[int, str]]:
    """A jaxpr from `values`, which are the inputs and the cotangents, to a gradient for each float
    or complex input. Those for which JAX has none get zeros, and are listed with its reasons.

    The cotangents of results that are not `seeded` are left out, as in JAX: a zero would turn an
    infinite slope into NaN.
    """
    (equation,) = call.eqns
    closed_over = equation.invars[: equation.params.get("num_consts", 0)]
    positions = [i for i, type in enumerate(call.in_avals) if is_inexact(type)]
    reasons = {
        i: "it closes over a value that is being differentiated; pass that as an argument"
        for i in positions
        if "call_jaxpr" in equation.params and any(call.jaxpr.invars[i] is v for v in closed_over)
    }
    positions = [i for i in positions if i not in reasons]
    traced = _try_to_trace(call, values, seeded, positions)
    if not isinstance(traced, str):
        return traced, reasons
    tries = {i: _try_to_trace(call, values, seeded, [i]) for i in positions}
    reasons |= {i: reason for i, reason in tries.items() if isinstance(reason, str)}
    return _trace(call, values, seeded, [i for i in positions if i not in reasons]), reasons


def trace_results(call: Any, inputs: Sequence[Any], refused: Container[int]) -> Any:
    """A jaxpr for the results as JAX computes them under a derivative, which is by their rule.

    Those need not be the function's own: `eigh` reads one triangle, but its rule reads both.
    """

    def forward(*inputs: Any) -> Any:
        given = dict(enumerate(inputs))
        varied = {i: x for i, x in given.items() if is_inexact(jax.typeof(x)) and i not in refused}
        return jax.vjp(lambda v: core.jaxpr_as_fun(call)(*(given | v).values()), varied)[0]

    return _to_jaxpr(forward, call, inputs)


def find_foreign_call(jaxpr: Any) -> str | None:
    """The name of a primitive in it that an export could not run."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        sizes = [size for x in equation.invars for size in getattr(x.aval, "shape", ())]
        is_dynamic = any(map(jax.export.is_symbolic_dim, sizes))
        if name == "ffi_call" or (name.endswith(("_callback", "debug_print")) and is_dynamic):
            return str(name)
        for inner in core.jaxprs_in_params(equation.params):
            if found := find_foreign_call(inner):
                return found
    return None


def _try_to_trace(
    call: Any, values: Sequence[Any], seeded: Sequence[bool], positions: list[int]
) -> Any:
    """A rule that fails must not keep the function from being exported and run."""
    try:
        return _trace(call, values, seeded, positions)
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]


def _trace(call: Any, values: Sequence[Any], seeded: Sequence[bool], positions: list[int]) -> Any:
    count = len(call.in_avals)
    types = filter(is_inexact, [*call.in_avals, *call.out_avals])
    axes = frozenset().union(*map(_varying_axes, types))
    outputs = [i for i, type in enumerate(call.out_avals) if is_inexact(type)]

    def pullback(*values: Any) -> list[Any]:
        inputs = dict(enumerate(values[:count]))

        def forward(varied: dict[int, Any]) -> list[Any]:
            results = core.jaxpr_as_fun(call)(*(inputs | varied).values())
            return [results[i] for i in outputs if seeded[i]]

        gradients = {}
        if positions:
            _, backward = jax.vjp(forward, {i: inputs[i] for i in positions})
            parts = zip(outputs, values[count:], strict=True)
            (gradients,) = backward([_total(part, axes) for i, part in parts if seeded[i]])
        return [
            _share(gradients[i], axes) if i in gradients else jnp.zeros_like(value)
            for i, value in inputs.items()
            if is_inexact(jax.typeof(value))
        ]

    return _to_jaxpr(pullback, call, values)


def _to_jaxpr(function: Callable[..., Any], call: Any, values: Sequence[Any]) -> Any:
    closed = _rebind_closures(jax.make_jaxpr(function)(*values), call, values)
    used, _ = partial_eval.dce_jaxpr(closed.jaxpr, True, instantiate=True)
    return core.ClosedJaxpr(used, closed.consts)


def _rebind_closures(closed: Any, call: Any, values: Sequence[Any]) -> Any:
    """A rule that closes over a value of the exported function holds a tracer of a trace that has
    ended. If its own function closes over that value too, the call has it as an input."""
    stale = {i: c for i, c in enumerate(closed.consts) if isinstance(c, jax.core.Tracer)}
    if not stale:
        return closed
    positions = {id(variable): i for i, variable in enumerate(call.jaxpr.invars)}
    sources = {
        i: positions.get(id(getattr(tracer, "val", None)), -1) for i, tracer in stale.items()
    }
    if -1 in sources.values():
        raise ValueError("its rule closes over a traced value; pass that as an argument")

    def rebound(*values: Any) -> Any:
        constants = [values[sources[i]] if i in stale else c for i, c in enumerate(closed.consts)]
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *values)

    return jax.make_jaxpr(rebound)(*values)


# In a `shard_map`, a value may be the same on all ranks along an axis. JAX then gives each of them
# its whole cotangent, where Kina gives each a share.


def _varying_axes(type: Any) -> frozenset[Any]:
    return frozenset(type.manual_axis_type.varying)


def _total(share: Any, axes: frozenset[Any]) -> Any:
    shared = tuple(axes - _varying_axes(jax.typeof(share)))
    return jax.lax.psum(jax.lax.pcast(share, shared, to="varying"), shared) if shared else share


def _share(total: Any, axes: frozenset[Any]) -> Any:
    shared = axes - _varying_axes(jax.typeof(total))
    return total / math.prod(map(jax.lax.axis_size, shared)) if shared else total

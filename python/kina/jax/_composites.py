"""Primitives that lower to the composites of src/import/stablehlo/JaxGradients.cpp.

The parameter `call` of each is a jaxpr of the one equation that it stands for.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

from kina.jax._pullback import find_foreign_call, is_inexact, trace_pullback, trace_results


def _outline(
    context: Any, name: str, function: Callable[..., Any], types: Sequence[Any], like: Sequence[Any]
) -> Any:
    """A private function of the symbolic sizes, and of arguments with the IR types of `like`."""
    count = len(context.dim_var_values)
    inputs = [value.type for value in (*context.dim_var_values, *like)]
    module = context.module_context
    op = func.FuncOp(name, (inputs, []), visibility="private", ip=module.ip)
    module.symbol_table.insert(op)
    block = op.add_entry_block()
    arguments = list(block.arguments)
    inner = context.replace(
        avals_in=types, dim_var_values=arguments[:count], const_lowering={}, tokens_out=None
    )
    with ir.InsertionPoint(block):
        results = mlir.lower_fun(function)(inner, *arguments[count:])
        func.ReturnOp(results)
    signature = ir.FunctionType.get(inputs, [result.type for result in results])
    op.attributes["function_type"] = ir.TypeAttr.get(signature)
    return op


def _code_of(function: Any) -> str:
    """Its text, after the line that has its name."""
    return str(function.get_asm(use_local_scope=True).partition("\n")[2])


def _composite(
    context: Any, name: str, body: Any, operands: Sequence[Any], **attributes: Any
) -> Any:
    return stablehlo.CompositeOp(
        body.type.results,
        [*context.dim_var_values, *operands],
        name=name,
        decomposition=body.name.value,
        composite_attributes=ir.DictAttr.get(attributes),
    ).results


def _refuse(context: Any, body: Any, operands: Sequence[Any], reason: str) -> Any:
    return _composite(context, "kina.no_gradient", body, operands, reason=ir.StringAttr.get(reason))


def _name_of(call: Any) -> str:
    (equation,) = call.eqns
    wrapped = equation.params.get("call_jaxpr")
    return str(wrapped.jaxpr.debug_info.func_name if wrapped else equation.primitive.name)


def _outline_call(context: Any, call: Any, operands: Sequence[Any]) -> Any:
    return _outline(context, _name_of(call), core.jaxpr_as_fun(call), context.avals_in, operands)


def _lower_stop_gradient(context: Any, *operands: Any, call: Any) -> Any:
    body = _outline_call(context, call, operands)
    return _composite(context, "kina.stop_gradient", body, operands)


def _lower_custom_gradient(
    context: Any,
    *operands: Any,
    call: Any,
    seeded: Sequence[bool],
    order: int,
    rewrite: Callable[[Any, int], Any],
) -> Any:
    name, body = _name_of(call), _outline_call(context, call, operands)
    if order < 1:
        reason = f"the export has no rule of this order for `{name}`; export with a higher `order`"
        return _refuse(context, body, operands, reason)
    reasons = {}
    varied = [i for i, type in enumerate(context.avals_in) if is_inexact(type)]

    def refuses(traced: Any) -> bool:
        """Code that only training needs must not stop inference."""
        if foreign := find_foreign_call(traced.jaxpr):
            reasons.update(dict.fromkeys(varied, f"an export cannot run its rule's `{foreign}`"))
        return bool(foreign)

    def pull_back(*values: Any) -> Any:
        pullback, found = trace_pullback(call, values, seeded)
        reasons.update(found)
        if refuses(pullback):
            return [values[i] for i in varied]  # Any gradients will do, since none is used.
        return core.jaxpr_as_fun(rewrite(pullback, order - 1))(*values)

    outputs = [i for i, type in enumerate(call.out_avals) if is_inexact(type)]
    types = [*context.avals_in, *(call.out_avals[i] for i in outputs)]
    results = body.entry_block.operations[-1].operands
    like = [*operands, *(results[i] for i in outputs)]
    rule = _outline(context, f"{name}_gradient", pull_back, types, like)

    def under_derivative(*inputs: Any) -> Any:
        traced = trace_results(call, inputs, reasons)
        return core.jaxpr_as_fun(call if refuses(traced) else traced)(*inputs)

    symbols = {"rule": ir.FlatSymbolRefAttr.get(rule.name.value)}
    value = _outline(context, f"{name}_value", under_derivative, context.avals_in, operands)
    if _code_of(value) == _code_of(body):
        context.module_context.symbol_table.erase(value)
    else:
        symbols["value"] = ir.FlatSymbolRefAttr.get(value.name.value)
    guarded = list(operands)
    for i, reason in reasons.items():
        identity = _outline(context, "identity", lambda x: [x], [types[i]], [operands[i]])
        reason = f"JAX cannot differentiate `{name}`: {reason}"
        (guarded[i],) = _refuse(context, identity, [operands[i]], reason)
    return _composite(context, "kina.custom_gradient", body, guarded, **symbols)


def _define(name: str, lower: Callable[..., Any]) -> Any:
    primitive = core.Primitive(name)
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(lambda *_, call, **__: (call.out_avals, call.effects))
    mlir.register_lowering(primitive, lower)
    return primitive


stop_gradient_p = _define("kina_stop_gradient", _lower_stop_gradient)
custom_gradient_p = _define("kina_custom_gradient", _lower_custom_gradient)

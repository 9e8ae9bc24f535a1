"""Finds what a trace forgets of a model's derivative, so that `--grad` can refuse its export.

Each loss is the middle of that error, after "cannot differentiate".
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses import FakeTensor
from torch.amp import _enter_autocast, _exit_autocast
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn.modules import module as modules
from torch.utils._pytree import tree_leaves

# Nothing in one tells whether its model had either.
OF_PROGRAM = (
    "the export of an ExportedProgram, which has lost any custom backward and may have lost "
    "torch.no_grad; export the module itself"
)
_OF_NO_GRAD = (
    "an export that has lost the model's own torch.no_grad; export it with gradients enabled"
)
_OF_AUTOCAST = (
    "an export that has lost a torch.no_grad inside torch.autocast; use detach, or put the "
    "torch.no_grad outside"
)
_OF_GRAD_FN = "an export of a model that uses a tensor's grad_fn; use torch.compile"
OF_WRITE = (
    "an export that writes to a tensor under torch.no_grad or through detach; write it as "
    "y + (new - y).detach()"
)
_OF_BRANCH = (
    "an export of a model that asks for requires_grad, and was told no; export it with gradients "
    "enabled, and with inputs that require them"
)
_OF_HOOK = "an export that has lost the model's backward hooks; use torch.compile"
_OF_INFERENCE_MODE = "an export that has lost the model's torch.inference_mode; use torch.no_grad"


@contextlib.contextmanager
def lost_gradients(module: torch.nn.Module, inputs: Any) -> Iterator[list[str]]:
    """Collects the losses while `module` is traced."""
    losses = [loss for part in module.modules() for loss in _losses_of(part)]
    if modules._global_backward_hooks or modules._global_backward_pre_hooks:
        losses.append(_OF_HOOK)
    had_gradients = torch.is_grad_enabled()
    floats = [x for x in tree_leaves(inputs) if torch.is_tensor(x) and x.is_floating_point()]
    is_as_in_training = had_gradients and all(x.requires_grad for x in floats)
    flag: Any = torch.Tensor.requires_grad
    maker: Any = torch.Tensor.grad_fn
    # Even an `apply` that was looked up long ago goes on to this class's.
    base: Any = torch.autograd.Function.__base__

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        # PyTorch's own, such as a checkpoint's, have the derivative of their forward.
        if not cls.__module__.startswith("torch."):
            losses.append(
                f"an export that has lost the backward of {cls.__qualname__}; use torch.compile, "
                "or write that function with detach"
            )
        return super(base, cls).apply(*args, **kwargs)

    def look_for_no_grad(*_: Any) -> None:  # In the trace as it is before PyTorch drops them.
        mode: Any = get_proxy_mode()
        autocasts = 0
        for node in mode.tracer.graph.nodes if mode else ():
            autocasts += (node.target is _enter_autocast) - (node.target is _exit_autocast)
            is_switch = node.target is torch._C._set_grad_enabled
            if is_switch and (not had_gradients or (autocasts and not node.args[0])):
                losses.append(_OF_AUTOCAST if had_gradients else _OF_NO_GRAD)

    def look_at_call(called: torch.nn.Module, _: Any) -> None:  # A function may call any module.
        if not torch.compiler.is_dynamo_compiling():
            losses.extend(_losses_of(called))

    def requires_grad(tensor: torch.Tensor) -> Any:
        answer = flag.__get__(tensor)
        if not (answer or is_as_in_training) and _is_asked_by_model():
            losses.append(_OF_BRANCH)
        return answer

    def grad_fn(tensor: torch.Tensor) -> Any:
        if _is_asked_by_model():
            losses.append(_OF_GRAD_FN)
        return maker.__get__(tensor)

    def noting(owner: type, method: str, loss: str) -> Any:
        original = getattr(owner, method)

        def note(*args: Any, **kwargs: Any) -> Any:
            if get_proxy_mode():  # Otherwise it is PyTorch's own preparation.
                losses.append(loss)
            return original(*args, **kwargs)

        return mock.patch.object(owner, method, note)

    with (
        noting(torch.Tensor, "register_hook", _OF_HOOK),
        noting(torch.inference_mode, "__enter__", _OF_INFERENCE_MODE),
        mock.patch.object(base, "apply", classmethod(apply), create=True),
        mock.patch.object(FakeTensor, "requires_grad", property(requires_grad, flag.__set__)),
        mock.patch.object(FakeTensor, "grad_fn", property(grad_fn)),
        modules.register_module_forward_pre_hook(look_at_call),
        module.register_forward_hook(look_for_no_grad),
    ):
        yield losses


def _is_asked_by_model() -> bool:
    """Whether the property that calls this was read by code other than PyTorch's and Kina's."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("torch.", "kina."))


def _losses_of(module: torch.nn.Module) -> Iterator[str]:
    # What `ExportedProgram.module` and `torch.export.unflatten` give.
    if "range_constraints" in vars(module):
        yield OF_PROGRAM
    parts = [module, *module.parameters(recurse=False)]
    if any(x._backward_hooks or getattr(x, "_backward_pre_hooks", None) for x in parts):
        yield _OF_HOOK

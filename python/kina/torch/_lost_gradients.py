"""Finds what a trace forgets of a model's derivative, so that `--grad` can refuse its export.

Each loss is the middle of that error, after "cannot differentiate".
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

# Nothing in one tells whether its model had either.
OF_PROGRAM = (
    "the export of an ExportedProgram, which has lost any custom backward and may have lost "
    "torch.no_grad; export the module itself"
)
_OF_NO_GRAD = (
    "an export that has lost the model's own torch.no_grad; export it with gradients enabled"
)
_OF_HOOK = "an export that has lost the model's backward hooks; use torch.compile"
_OF_INFERENCE_MODE = "an export that has lost the model's torch.inference_mode; use torch.no_grad"


@contextlib.contextmanager
def lost_gradients(module: torch.nn.Module) -> Iterator[list[str]]:
    """Collects the losses while `module` is traced."""
    losses = [_OF_HOOK] if _has_backward_hooks(module) else []
    had_gradients = torch.is_grad_enabled()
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

    def look_for_no_grad(*_: Any) -> None:  # PyTorch then drops those that changed nothing.
        mode: Any = get_proxy_mode()
        switch = torch._C._set_grad_enabled
        if not had_gradients and mode and any(n.target is switch for n in mode.tracer.graph.nodes):
            losses.append(_OF_NO_GRAD)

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
        module.register_forward_hook(look_for_no_grad),
    ):
        yield losses


def _has_backward_hooks(module: torch.nn.Module) -> bool:
    parts = [*module.modules(), *module.parameters()]
    return any(x._backward_hooks or getattr(x, "_backward_pre_hooks", None) for x in parts)

"""`--grad` of an export stops where autograd does, or refuses if the trace has lost that."""

import contextlib

import kina
import pytest
import torch
from test_package_torch import fresh_start  # noqa: F401
from torch import nn
from torch.testing import assert_close


def test_no_gradient_passes_through_no_grad():
    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            with torch.no_grad():
                target, (largest, _) = x * 2, x.max(0)
                self.total += x
            return (x * target * largest).sum()

    model, x = Loss(), torch.randn(3)
    program = kina.torch.export(model, (x,))
    _, total, gradient = kina.compile(program.text, parameters=program.parameters, grad=[0])(x)
    assert_close((total, gradient), (x, torch.func.grad(lambda x: Loss()(x))(x)))


@pytest.mark.parametrize(
    "alias",
    [
        lambda y: y.float(),
        lambda y: y.to(y.device).type_as(y),
        lambda y: y.contiguous().flatten(),
        lambda y: nn.functional.dropout(y, training=False),
        lambda y: torch.autocast("cpu", enabled=False)(torch.Tensor.float)(y),
        lambda y: torch.broadcast_tensors(y.sum(), y)[1],
        lambda y: y.view(3),
        lambda y: y.to(torch.float32, copy=True),
        lambda y: y.double(),
    ],
)
def test_a_tensor_that_no_grad_hands_back_keeps_its_gradient(alias):
    def model(x):
        y = x * 2
        with torch.no_grad():
            same = alias(y)
            scale = same.abs().max()
        return (y / scale + same * x).sum()

    x = torch.randn(3)
    expected = torch.autograd.grad(model(leaf := x.clone().requires_grad_()), leaf)[0]
    assert_close(kina.compile(kina.torch.export(model, (x,)).text, grad=[0])(x)[1], expected)


def test_detach_in_place_stops_a_gradient():
    def model(x):
        y = x * 2
        before = y.sin()
        y.detach_()
        return (y * x + before).sum()

    x = torch.randn(3)
    gradient = kina.compile(kina.torch.export(model, (x,)).text, grad=[0])(x)[1]
    assert_close(gradient, 2 * x + 2 * (2 * x).cos())


def truncated_history(h, x):
    h.detach_().add_(x)


def running_mean(h, x):
    h.mul_(0.9)
    with torch.no_grad():
        h.add_(x)


@pytest.mark.parametrize(
    "update", [truncated_history, running_mean, lambda h, x: h.detach().add_(x.detach())]
)
def test_a_written_buffer_has_autograds_gradient(update):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("h", torch.ones(3))

        def forward(self, x):
            update(self.h, x)
            return (self.h * x).sum()

    x = torch.randn(3)
    program = kina.torch.export(Model(), (x,))
    gradient = kina.compile(program.text, parameters=program.parameters, grad=[0])(x)[-1]
    assert_close(gradient, torch.autograd.grad(Model()(x.requires_grad_()), x)[0])


def test_products_under_autocast_are_exported():
    layers, x = nn.Sequential(*(nn.Conv1d(4, 4, 1) for _ in range(2))), torch.randn(1, 4, 5)
    layers.forward = torch.autocast("cpu", dtype=torch.bfloat16)(layers.forward)
    program = kina.torch.export(layers, (x,))
    result = kina.compile(program.text, parameters=program.parameters)(x)
    assert_close(result, layers(x), atol=2e-2, rtol=2e-2)


@pytest.mark.parametrize(
    "cause", ["inside torch.autocast", "grad_fn", "writes to a tensor", "through detach"]
)
def test_stops_that_a_trace_hides_refuse_a_gradient(cause):
    class Model(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            if cause == "grad_fn":
                y.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
            elif cause == "writes to a tensor":
                y = self.total.add_(y)
                with torch.no_grad():
                    self.total.mul_(2)
            elif cause == "through detach":
                y = self.total.detach().add_(y)
            else:
                with torch.autocast("cpu", enabled=False), torch.no_grad():
                    y = y * 2
            return x * y

    model = Model(3, 3)
    model.register_buffer("total", torch.ones(3))
    text = kina.torch.export(model, (torch.randn(3),)).text
    with pytest.raises(kina.CompileError, match=cause):
        kina.compile(text, grad=[0])


def test_a_lost_backward_refuses_a_gradient():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * x

        @staticmethod
        def backward(_, gradient):
            return 2 * gradient

    square, x = Doubled.apply, torch.randn(3)
    text = kina.torch.export(lambda x: square(x).sum(), (x,)).text
    assert_close(kina.compile(text)(x), (x * x).sum())
    with pytest.raises(kina.CompileError, match="lost the backward of .*Doubled.*grad-as-written"):
        kina.compile(text, grad=[0])
    assert_close(kina.compile(text, grad=[0], flags=["--grad-as-written"])(x)[1], 2 * x)
    assert "apply" not in vars(torch.autograd.Function.__base__)


def test_a_lost_no_grad_refuses_a_gradient():
    def stopped(x):
        with torch.no_grad():
            target = x * 2
        return (x * target).sum()

    x = torch.randn(3)
    with torch.no_grad():
        lost, plain = (kina.torch.export(f, (x,)).text for f in (stopped, nn.Tanh()))
    with pytest.raises(kina.CompileError, match="torch.no_grad; export it with gradients enabled"):
        kina.compile(lost, grad=[0])
    assert_close(kina.compile(plain, grad=[0])(x)[1], 1 - x.tanh() ** 2)


@pytest.mark.parametrize("kind", ["module hook", "tensor hook", "inference_mode"])
def test_other_lost_steps_refuse_a_gradient(kind):
    class Model(nn.Linear):
        def forward(self, x):
            with torch.inference_mode() if kind == "inference_mode" else contextlib.nullcontext():
                y = super().forward(x)
            if kind == "tensor hook":
                y.register_hook(torch.neg)
            return x + y

    model = Model(3, 3)
    if kind == "module hook":
        model.register_full_backward_pre_hook(lambda _, gradients: (-gradients[0],))
    text = kina.torch.export(model, (torch.randn(3),)).text
    with pytest.raises(kina.CompileError, match=f"has lost the model's .*{kind.split()[-1]}"):
        kina.compile(text, grad=[0])


@pytest.mark.filterwarnings("ignore:For backward hooks")
def test_hooks_outside_the_model_refuse_a_gradient():
    x, hooked = torch.randn(3), nn.Tanh()
    hooked.register_full_backward_hook(lambda *_: None)
    texts = [kina.torch.export(lambda x: hooked(x), (x,)).text]
    with nn.modules.module.register_module_full_backward_pre_hook(lambda *_: None):
        texts.append(kina.torch.export(nn.Tanh(), (x,)).text)
    for text in texts:
        with pytest.raises(kina.CompileError, match="backward hooks"):
            kina.compile(text, grad=[0])


@pytest.mark.parametrize(("required", "cause"), [(False, "requires_grad"), (True, "hooks")])
def test_a_guarded_hook_refuses_a_gradient(required, cause):
    def model(x):
        y = x * 2
        if y.requires_grad:
            y.register_hook(torch.neg)
        return y

    text = kina.torch.export(model, (torch.randn(3, requires_grad=required),)).text
    with pytest.raises(kina.CompileError, match=cause):
        kina.compile(text, grad=[0])


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_write_that_autograd_misses_refuses_a_gradient(is_detached):
    def model(x):
        y = x * 2
        with torch.set_grad_enabled(is_detached):
            (y.detach() if is_detached else y)[1:].round_()
        return y * 3

    x = torch.randn(3)
    text = kina.torch.export(model, (x,)).text
    assert_close(kina.compile(text)(x), model(x))
    with pytest.raises(kina.CompileError, match="writes to a tensor under torch.no_grad"):
        kina.compile(text, grad=[0])


def test_no_grad_may_write_to_buffers_and_its_own_tensors():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))

        def forward(self, x):
            with torch.no_grad():
                self.total.add_(x)
                scale = (x * 2).add_(1)
            return x * scale * self.total

    x = torch.randn(3)
    program = kina.torch.export(Model(), (x,))
    gradient = kina.compile(program.text, parameters=program.parameters, grad=[0])(x)[-1]
    assert_close(gradient, (2 * x + 1) * (x + 1))


@pytest.mark.parametrize("form", [lambda x: x, torch.export.ExportedProgram.module])
def test_an_exported_program_refuses_a_gradient(form):
    x = torch.randn(3)
    text = kina.torch.export(form(torch.export.export(nn.Tanh(), (x,))), (x,)).text
    assert_close(kina.compile(text)(x), x.tanh())
    with pytest.raises(kina.CompileError, match="ExportedProgram.*export the module itself"):
        kina.compile(text, grad=[0])

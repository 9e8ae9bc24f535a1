"""Exports of models that need more than a table of ops: random numbers, loops, experts."""

import kina
import numpy as np
import pytest
import torch
from scipy import stats
from test_package_torch import fresh_start  # noqa: F401
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

COUNT = 4000


def exported(model, *arguments, **options):
    program = kina.torch.export(model, arguments, **options)
    return kina.compile(program.text, parameters=program.parameters)


def assert_drawn_from(numbers, distribution) -> None:
    """The seed is fixed, so this does not fail by chance."""
    assert stats.kstest(np.asarray(numbers, np.float64).ravel(), distribution.cdf).pvalue > 1e-4


def assert_frequencies(numbers, shares) -> None:
    counts = np.bincount(np.asarray(numbers, np.int64).ravel(), minlength=len(shares))
    assert stats.chisquare(counts, counts.sum() * np.array(shares)).pvalue > 1e-4


def test_continuous_distributions():
    draws = [
        (lambda x: torch.rand(COUNT), stats.uniform()),
        (lambda x: torch.rand_like(x, dtype=torch.float64), stats.uniform()),
        (lambda x: x.clone().uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda x: torch.randn(COUNT // 4, 4), stats.norm()),
        (lambda x: torch.randn_like(x, dtype=torch.bfloat16).float(), stats.norm()),
        (lambda x: torch.randn(COUNT, dtype=torch.complex64).imag, stats.norm(0, 0.5**0.5)),
        (lambda x: torch.normal(x + 2, 3.0), stats.norm(2, 3)),
        (lambda x: torch.normal(1.0, 2.0, (COUNT,)), stats.norm(1, 2)),
        (lambda x: x.clone().normal_(-1, 0.5), stats.norm(-1, 0.5)),
        (lambda x: x.clone().exponential_(4), stats.expon(0, 0.25)),
        (lambda x: x.clone().cauchy_(1, 2), stats.cauchy(1, 2)),
        (lambda x: x.clone().log_normal_(0, 0.5), stats.lognorm(0.5)),
        (lambda x: -functional.rrelu(x - 1, 0.1, 0.3, training=True), stats.uniform(0.1, 0.2)),
    ]
    x = torch.zeros(COUNT)
    *results, _ = exported(lambda x: [draw(x) for draw, _ in draws], x)(x)
    for result, (_, distribution) in zip(results, draws, strict=True):
        assert_drawn_from(result, distribution)
    correlations = np.corrcoef([stats.rankdata(result.flatten()) for result in results])
    assert np.abs(correlations - np.eye(len(draws))).max() < 5 / COUNT**0.5


def test_discrete_distributions():
    weights = torch.tensor([1.0, 5.0, 2.0])
    draws = [
        (lambda x: torch.randint(-2, 2, (COUNT,)) + 2, [0.25] * 4),
        (lambda x: torch.randint_like(x, 5), [0.2] * 5),
        (lambda x: x.long().random_(3), [1 / 3] * 3),
        (lambda x: torch.bernoulli(x + 0.3), [0.7, 0.3]),
        (lambda x: x.clone().bernoulli_(0.9), [0.1, 0.9]),
        (lambda x: x.clone().geometric_(0.5).clamp(max=3) - 1, [0.5, 0.25, 0.25]),
        (lambda x: torch.multinomial(weights, COUNT, replacement=True), [1 / 8, 5 / 8, 2 / 8]),
        (lambda x: torch.multinomial(x[:, None] + weights, 2)[:, 0], [1 / 8, 5 / 8, 2 / 8]),
    ]
    x = torch.zeros(COUNT)
    run = exported(lambda x: [torch.randperm(99), *(draw(x) for draw, _ in draws)], x)
    order, *results, _ = run(x)
    assert sorted(order.tolist()) == list(range(99)) != order.tolist()
    for result, (draw, shares) in zip(results, draws, strict=True):
        assert result.dtype == draw(x).dtype
        assert_frequencies(result, shares)


def test_dropout_draws_from_its_state():
    x, sizes = torch.ones(COUNT), ({0: torch.export.Dim("size")},)
    run = exported(nn.Dropout(0.25), x, dynamic_shapes=sizes)
    first, second = run(x)[0], run(x)[0]
    assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    assert_frequencies((first > 0) * 2 + (second > 0), [1 / 16, 3 / 16, 3 / 16, 9 / 16])
    run.state.reset()
    assert_close(run(x[:100])[0], first[:100])
    run.state["random_state"] = np.array([5, 0])
    assert not run(x)[0].equal(first)


def test_a_gradient_passes_where_dropout_does():
    x = torch.ones(100)
    program = kina.torch.export(nn.Dropout(0.5), (x,))
    y, _, gradient = kina.compile(program.text, parameters=program.parameters, grad=[0])(x)
    assert 0 < y.count_nonzero() < 100
    assert_close(gradient, y)


def test_each_step_of_a_loop_draws_anew():
    def step(count, total):
        more = torch.cond(count >= 0, torch.randn_like, torch.zeros_like, (total,))
        return count + 1, total + more

    def function(x):
        start = torch.zeros((), dtype=torch.int64), x
        return torch.while_loop(lambda count, _: count < 8, step, start)[1] + torch.randn_like(x)

    x = torch.zeros(COUNT)
    assert_drawn_from(exported(function, x)(x)[0], stats.norm(0, 3))


def test_dropout_inside_attention():
    def attend(x):
        return functional.scaled_dot_product_attention(x * 0, x, x + 1, dropout_p=0.5)

    # Each result is the mean of two ones, each doubled or dropped.
    x = torch.zeros(COUNT // 2, 1, 2, 1)
    assert_frequencies(exported(attend, x)(x)[0], [0.25, 0.5, 0.25])


def test_dropout_between_recurrent_layers():
    x, model = torch.randn(5, 2, 3), nn.LSTM(3, 4, 2, dropout=1.0, bidirectional=True)
    outputs, (hidden, memory) = model(x)
    assert_close(exported(model, x)(x)[:3], (outputs, hidden, memory))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4),
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, batch_first=True),
        lambda: nn.RNN(3, 4),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_recurrent_layer_takes_any_length(make):
    model, sizes = make().eval(), ({0: torch.export.Dim("rows"), 1: torch.export.Dim("columns")},)
    run = exported(model, torch.randn(5, 2, 3), dynamic_shapes=sizes)
    for x in (torch.randn(9, 3, 3), torch.randn(1, 6, 3)):
        assert_close(list(run(x)), torch.utils._pytree.tree_leaves(model(x)))


def test_factorisations_give_back_their_matrix():
    def function(x):
        u, s, vh = torch.linalg.svd(x, full_matrices=False)
        values, vectors = torch.linalg.eigh(x @ x.mT)
        return u * s.unsqueeze(-2) @ vh, vectors * values.unsqueeze(-2) @ vectors.mT

    x = torch.randn(2, 4, 3, dtype=torch.float64)
    assert_close(exported(function, x)(x), (x, x @ x.mT))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_eigenvectors_of_a_general_matrix(dtype):
    x = torch.randn(3, 5, 5, dtype=dtype)
    values, vectors = exported(lambda x: torch.linalg.eig(x), x)(x)
    assert_close(x.to(vectors.dtype) @ vectors, vectors * values.unsqueeze(-2))
    assert_close(values.prod(-1), x.det().to(values.dtype))


@torch.no_grad()
def test_a_stock_mixture_of_experts():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 4}
    config = transformers.MixtralConfig(**sizes, **heads, use_cache=False)
    model = transformers.MixtralForCausalLM(config).eval()
    length = ({1: torch.export.Dim.DYNAMIC},)
    run = exported(model, torch.randint(50, (1, 6)), dynamic_shapes=length)
    for tokens in (torch.randint(50, (1, 9)), torch.randint(50, (1, 2))):
        assert_close(run(tokens), model(tokens).logits)


class Keeper(nn.Module):
    """Returns twice what it keeps, after one `update` of it."""

    def __init__(self, start, update):
        super().__init__()
        self.h, self.update = start, update

    def forward(self, x):
        self.h = self.update(self.h, x)
        return 2 * x * torch.utils._pytree.tree_leaves(self.h)[0]


@pytest.mark.parametrize(
    ("start", "update"),
    [
        (torch.ones(3), lambda h, x: h + x),
        (torch.ones(3), lambda h, x: h * 2),
        ((torch.ones(3), torch.ones(3)), lambda h, x: (h[1], x)),
        (torch.ones(0), lambda h, x: torch.cat([h, x])[:3]),
        (None, lambda h, x: x if h is None else h + x),
        (0, lambda h, x: h + x),
        ((), lambda h, x: (*h, x)),
    ],
)
@pytest.mark.parametrize("wrap", [nn.Sequential, lambda m: m.forward, lambda m: lambda x: m(x)])
@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_state_in_a_plain_attribute_is_refused(start, update, wrap):
    model = Keeper(start, update)
    with pytest.raises(kina.CompileError, match=r"Keeper .* 'self\.h'.* register_buffer"):
        kina.torch.export(wrap(model), (torch.ones(3),))
    assert model.h is start


@pytest.mark.parametrize(
    ("start", "update"),
    [
        (torch.ones(3), lambda h, x: x + 1),
        (None, lambda h, x: x + 1),
        (None, lambda h, x: torch.arange(3) if h is None else h),
        (torch.ones(3), lambda h, x: h.to(x.device)),
        (torch.arange(3), lambda h, x: h.type_as(x).detach()),
    ],
)
@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_an_assigned_attribute_need_not_be_state(start, update):
    model = Keeper(start, update)
    run = exported(model, torch.ones(3))
    for x in torch.randn(2, 3):
        assert_close(run(x), model(x))


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_state_in_an_exported_program_is_refused():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.full([3], 2.0)

        def forward(self, x):
            if len(x) > 3:
                self.scale = torch.full([len(x)], 2.0)
            self.scale = self.scale.to(x)
            return x * self.scale

    x = torch.randn(3)
    program = torch.export.export(nn.Sequential(Keeper(torch.ones(3), torch.add)), (x,))
    with pytest.raises(kina.CompileError, match=r"Keeper .* 'self\.h'.* register_buffer"):
        kina.torch.export(program)
    program = kina.torch.export(torch.export.export(Scaled(), (x,)))
    assert_close(kina.compile(program.text, parameters=program.parameters)(x), 2 * x)


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_an_exported_program_tells_whose_attribute_is_assigned():
    class Reads(nn.Module):
        def __init__(self, h):
            super().__init__()
            self.h = h

        def forward(self, x):
            return x * self.h

    class InList(Reads):
        def forward(self, x):
            self.h[0] = self.h[0] + x
            return self.h[0] * 2

    class InBranch(Reads):
        def forward(self, x):
            y = x - self.h
            if self.training:
                self.h = x
            return y

    class InMethod(Reads):
        def step(self, x):
            self.h = self.h + x

        def forward(self, x):
            self.step(x)
            return self.h * 2

    class Number(Reads):
        def forward(self, x):
            self.h = len(x) / 2
            return x * self.h

    x, h = torch.randn(3), torch.randn(3)
    for model in (InList([h]), InBranch(h), InMethod(h)):
        with pytest.raises(kina.CompileError, match=rf"{type(model).__name__} .* 'self\.h'"):
            kina.torch.export(torch.export.export(model, (x,)))
    program = torch.export.export(nn.Sequential(Reads(h), Number(1)), (x,))
    assert_close(exported(program)(x), x * h * 1.5)


def test_an_export_takes_its_own_models_weights_and_no_deeper_ones():
    layer, x = nn.Linear(3, 3), torch.randn(3)
    tied, deeper = nn.Sequential(layer, layer), nn.Sequential(layer, layer, layer)
    text = kina.torch.export(tied, (x,)).text
    assert_close(kina.compile(text, parameters=tied.state_dict())(x), tied(x))
    with pytest.raises(kina.Error, match=r"does not use its tensor '2\.bias'"):
        kina.compile(text, parameters=deeper.state_dict())


def test_running_statistics_add_nothing_to_a_gradient():
    model, x = nn.Sequential(nn.BatchNorm1d(2), nn.Tanh()), torch.randn(5, 2)
    program = kina.torch.export(model, (x,))
    *_, gradient = kina.compile(program.text, parameters=program.parameters, grad=[0])(x)
    assert_close((gradient,), torch.autograd.grad(model(x.requires_grad_()).sum(), x))


@pytest.mark.parametrize("replaces", [False, True])
def test_multinomial_refuses_the_weights_that_eager_does(replaces):
    run = exported(lambda x: torch.multinomial(x, 1, replaces), torch.ones(2))
    for weights in ([1.0, np.nan], [1.0, np.inf], [2.0, -1.0], [0.0, 0.0]):
        with pytest.raises(kina.RunError, match="multinomial"):
            run(torch.tensor(weights))

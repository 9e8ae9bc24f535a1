"""PyTorch programs go out to TOSA, pass upstream's validation, and run from that file."""

import re
from collections import Counter

import ml_dtypes
import pytest
import torch
from harness import assert_close, kina, run_file, run_process
from kina.torch import export
from torch import nn
from torch.nn import functional as F

BASE = "profiles=pro_int,pro_fp"
EXTENDED = f"{BASE} extensions=bf16,controlflow,int16,int64 specification_version=1.1.draft"
NAN, INF = float("nan"), float("inf")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def emit(folder, model, inputs, profile=EXTENDED):
    export(model, inputs, folder / "model.mlir")
    path = folder / "tosa.mlir"
    weights = f"--parameters={folder}/model.safetensors"
    kina("compile", folder / "model.mlir", "--emit=tosa", weights, "--verify-each", "-o", path)
    passes = [f"--tosa-attach-target={profile}", "--tosa-validate=strict-op-spec-alignment"]
    run_process(["mlir-opt-22", path, *passes, "-o", "/dev/null"])
    return path


def check(folder, model, *inputs, target="ref", profile=EXTENDED, **tolerances):
    """`model` gives a tensor, or a dictionary of named cases. Returns how often each op is used."""
    path = emit(folder, model, inputs, profile)
    with torch.no_grad():
        expected = model(*inputs)
    expected = expected if isinstance(expected, dict) else {"result": expected}
    actual = run_file(path, [to_numpy(x) for x in inputs], len(expected), target=target)
    failures = []
    for got, (name, want) in zip(actual, expected.items(), strict=True):
        try:
            assert_close(got, to_numpy(want), **tolerances)
        except AssertionError as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)
    return Counter(re.findall(r'= "?tosa\.(\w+)', path.read_text()))


def test_functions_of_floats(tmp_path):
    names = (
        "abs neg relu sigmoid exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos atan "
        "sinh cosh tanh asinh acosh atanh erf floor ceil round trunc reciprocal sign"
    )
    edges = [
        0,
        -0.0,
        1,
        -1,
        0.5,
        1.5,
        -2.5,
        1e-6,
        -1e-12,
        1.001,
        0.999,
        30,
        -80,
        1e30,
        INF,
        -INF,
        NAN,
    ]
    x = torch.cat([torch.randn(40), torch.tensor(edges)])

    def cases(x):
        results = {name: getattr(torch, name)(x) for name in names.split()}
        return results | {"atan2": torch.atan2(x[:, None], x), "times zero": x * 0}

    check(tmp_path, cases, x, profile=BASE, rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_float_arithmetic(tmp_path, dtype):
    def cases(x, y):
        return {
            "add": torch.add(x, y, alpha=2),
            "sub": 1 - x,
            "div": x / y,
            "fmod": torch.fmod(x, y),
            "exact fmod": torch.fmod((x * 4).round() * 41, 41),
            "powers": torch.stack([x**2, x**3, x**-2, x.abs() ** 0.5, x.abs() ** 1.7, x**0]),
            "signed power": x ** (y * 2).round(),
            "extrema": torch.maximum(x, y) + torch.minimum(x, y),
            "comparisons": torch.stack([x < y, x <= y, x > y, x >= y, x == y, x != y]),
            "where": torch.where(x > 0, y, x),
            "clamp": x.clamp(-0.5, 1),
            "erfc": torch.erfc(x / 2),
            "sum": x.sum((0, 2)),
            "softmax": x.softmax(-1),
            "matmul": x @ y.T,
        }

    check(tmp_path, cases, torch.randn(3, 1, 9).to(dtype), torch.randn(4, 9).to(dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64])
def test_integer_arithmetic(tmp_path, dtype):
    def cases(x, y):
        return {
            "wrapping": x * x - y + x,
            "division": torch.stack(
                [x // y, x % y, torch.fmod(x, y), x.div(y, rounding_mode="trunc")]
            ),
            "bits": torch.stack(
                [x & y, x | y, x ^ y, ~x, x.bitwise_left_shift(y & 7), x.bitwise_right_shift(y)]
            ),
            "comparisons": torch.stack([x < y, x == y]),
            "logic": ((x > 3) & (y > 3)) | ~(x < y) ^ (y > 9),
            "others": torch.stack([x.abs(), -x, x.relu(), x**3, torch.maximum(x, y)]),
            "sum": x.sum(1),
            "product": (x % 4).prod(0),
            "cumsum": x.cumsum(1),
            "max": x.max(1).values,
            "argmin": (x // 64).argmin(1),
            "any": (x > 90).any(1),
            "sort": (x // 16).sort(dim=1, stable=True).indices,
            "sorted": x.sort(0).values,
            "gather": x.gather(1, y.long() & 3),
            "matmul": x @ y.T,
            "mean": x.float().mean(),
        }

    x, y = torch.randint(-120, 120, (5, 7)), torch.randint(-20, 20, (5, 7)) | 1
    check(tmp_path, cases, x.to(dtype), y.to(dtype))


def test_steps_see_exact_quotients(tmp_path):
    def cases(x, y):
        return {
            "floor": (x / y).floor(),
            "trunc": x.div(y, rounding_mode="trunc"),
            "floor_divide": x // y,
            "cast": (x / y + 1).int(),
            "comparison": x / y >= 7,
            "fmod": torch.fmod(x * 1e9, y),
            "sum": (y / y)[:, None].expand(-1, 3).sum(1).floor(),
            "quotient": y * 41 / y,
            "root": (y * y).sqrt(),
            "power": (y * y * 49) ** 0.5,
            "remainder": x % (y / 8),
        }

    y = torch.arange(1.0, 201)
    x = y * torch.tensor([[1.0], [7], [-3], [0], [1001]])
    x = torch.cat([x, x.nextafter(torch.tensor(0.0)), torch.randn(5, 200) * 1000])
    for target in ("ref", "cpu"):
        check(tmp_path, cases, x, y, target=target, rtol=0, atol=0)


def test_fmod_is_exact_for_any_finite_quotient(tmp_path):
    bits = torch.randint(-(2**31), 2**31, (2, 20_000), generator=torch.Generator().manual_seed(0))
    edges = torch.tensor([0, 1e-45, 1e-38, 1, 3, 2.0**64, 2e19, 1e35, 3.4028234e38, INF, NAN])
    x, y = torch.cat([bits.int().view(torch.float32), torch.cartesian_prod(edges, edges).T], 1)
    kept = ~(x / y).isinf() | x.isinf() | (y == 0)
    for target in ("ref", "cpu"):
        check(tmp_path, lambda x, y: x.fmod(y), x[kept], y[kept], target=target, rtol=0, atol=0)


@pytest.mark.parametrize(("base", "exponents"), [(2, range(-149, 128)), (10, range(-37, 39))])
def test_logarithms_of_whole_powers_are_exact(tmp_path, base, exponents):
    def cases(x, above, below):
        log = getattr(torch, f"log{base}")
        return {"at": log(x), "above": log(above).floor(), "below": log(below).ceil()}

    x = torch.tensor([float(base) ** n for n in exponents])
    for target in ("ref", "cpu"):
        check(tmp_path, cases, x, x * 1.0000002, x * 0.9999999, target=target, rtol=0, atol=0)


def test_a_subnormal_is_no_power_of_ten(tmp_path):
    x = torch.tensor([0, 1e-45, 1e-44, 1e-43, 1e-42])
    check(tmp_path, lambda x: x.log10(), x, rtol=2e-6, atol=0)


def test_erfc_keeps_its_tail(tmp_path):
    x = torch.cat([torch.linspace(-6, 9, 2001), torch.tensor([0, 12, 1e30, INF, -INF, NAN])])
    check(tmp_path, lambda x: x.erfc(), x, target="cpu", profile=BASE, rtol=2e-6, atol=1e-45)


@pytest.mark.parametrize(
    ("model", "bad"),
    [
        (lambda x, i: F.embedding(i, x), 3),
        (lambda x, i: F.embedding(i, x), 2**32),
        (lambda x, i: x[i * 0, i], 4),
        (lambda x, i: x.scatter(0, i[None], x), 3),
        (lambda x, i: x.index_put((i,), x[0], accumulate=True), -4),
        (lambda x, i: 7 // i, 0),
    ],
)
def test_what_pytorch_refuses_is_refused(tmp_path, model, bad):
    x = torch.randn(3, 4)
    with pytest.raises((IndexError, RuntimeError)):
        model(x, torch.tensor([1, bad]))
    path = emit(tmp_path, model, (x, torch.tensor([1, 2])))
    inputs = ["--input=3x4xf32=1", f"--input=2xi64=1 {bad}"]
    errors = kina("run", path, "--target=ref", *inputs, status=1).stderr
    assert re.search("is outside a dimension|divide an integer by zero", errors)


def test_casts(tmp_path):
    def cases(real, large, whole):
        results = {
            f"f32 to {t}": real.to(t) for t in (torch.bool, torch.int8, torch.int32, torch.half)
        }
        results |= {
            f"i64 to {t}": whole.to(t) for t in (torch.bool, torch.uint8, torch.int32, torch.float)
        }
        results |= {f"i1 to {t}": (real > 0).to(t) for t in (torch.int64, torch.bfloat16)}
        return results | {"f32 to i64": large.long(), "f16 to bf16": real.half().bfloat16()}

    real = torch.tensor([0, 0.5, 1.5, -1.9, 100.7, -0.2])
    large = torch.tensor([-1.5, 2.0**31, -(2.0**31), 4e9, -3e12, 9e18])
    whole = torch.tensor([0, -1, 2**31, 2**32, -(2**40) - 12345, 2**63 - 1, 300])
    check(tmp_path, cases, real, large, whole)


def test_a_boolean_buffer_keeps_its_values(tmp_path):
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.ones(4, 4, dtype=torch.bool).tril())

        def forward(self, x):
            return x.where(self.mask, 0)

    check(tmp_path, Masked(), torch.randn(4, 4))


def test_positions_need_no_int64(tmp_path):
    def cases(x):
        at = torch.arange(6)
        is_near = (at[:, None] >= at) & ~(at[:, None] - 2 > at) | (at * 2 == 4)
        return {"mask": x.where(is_near, 0), "ramp": x * (at - 3) + is_near, "rows": x[5 - at]}

    check(tmp_path, cases, torch.randn(6, 6), profile=BASE)


def test_reductions(tmp_path):
    def cases(x, ties):
        return {
            "amax": x.amax((0, 2), keepdim=True),
            "amin": x.amin(1),
            "prod": x.prod(2),
            "var": x.var(1),
            "logsumexp": x.logsumexp(0),
            "cumsum": x.cumsum(1),
            "cumprod": x.cumprod(2),
            "max": ties.max(1).values,
            "argmax": ties.argmax(1),
            "argmin": ties.min(0, keepdim=True).indices,
            "sorted": ties.sort(dim=0).values,
            "order": ties.sort(dim=1, descending=True, stable=True).indices,
            "topk": x.topk(2, 1).values,
            "all": (x > -1).all(2),
        }

    ties = torch.tensor([[1, 3, 3, 0], [-INF] * 4, [1, NAN, 5, NAN]])
    check(tmp_path, cases, torch.randn(3, 11, 4), ties)


def test_movement(tmp_path):
    def cases(x):
        return {
            "view": x.permute(2, 0, 1).reshape(-1, 6),
            "expand": x[:, :1].expand(2, 3, 4, 6),
            "repeat": x.repeat(2, 1, 2),
            "steps": x[1:, ::3, 1::2],
            "select": x[:, -2],
            "cat": torch.cat([x, x[:, :0], x.flip(1, 2)], 1),
            "many": torch.cat([x[:1, :1]] * 70),
            "pad": F.pad(x, (2, -1, -2, 3), value=1.5),
            "reflect": F.pad(x, (2, 1), mode="reflect"),
            "slice_scatter": x.slice_scatter(-x[:, :2], 1, 1, 3),
            "strided slice_scatter": x.slice_scatter(-x[..., :2], 2, 1, 6, 3),
            "select_scatter": x.select_scatter(-x[0], 0, 2),
            "constants": torch.full((2, 6), 2.5) + torch.arange(6),
            "triu": x.triu(1),
            "roll": x.roll(2, 2),
        }

    check(tmp_path, cases, torch.randn(3, 4, 6))


def test_indexing(tmp_path):
    def cases(x, rows, places):
        updates = x[:3, :4] * 2
        results = {
            "embedding": F.embedding(places, x),
            "index_select": x.index_select(1, places[0]),
            "gather": x.gather(0, places),
            "gather of booleans": (x > 0).gather(1, places),
            "index": x[rows, places[:, :1]],
            "inner index": x[:, rows],
            "index_put": x.index_put((rows,), x[0]),
            "accumulate": x.index_put((places,), x[1], accumulate=True),
            "scatter": x.scatter(1, places, updates),
            "scatter_add": x.scatter_add(0, places, updates),
        }
        for kind in ("prod", "amax", "amin"):
            for own in (False, True):
                results[f"{kind} {own}"] = x.scatter_reduce(
                    0, places, updates, kind, include_self=own
                )
        return results

    check(tmp_path, cases, torch.randn(5, 6), torch.tensor([-1, 0, 2]), torch.randint(0, 5, (3, 4)))


def test_products(tmp_path):
    def cases(x, w, bias):
        line, volume, cube = x[:, :, 0], x.view(2, 4, 3, 3, 8), w[..., None].expand(4, 4, 3, 2, 2)
        return {
            "batches": x[:, :1] @ x[0].mT,
            "vector": x @ x[0, 0, 0],
            "strided": F.conv2d(x, w, bias, stride=(2, 3), padding=(1, 0)),
            "unreached rows": F.conv2d(x, w[..., :1, :1], stride=(3, 2)),
            "dilated": F.conv2d(x, w, padding=2, dilation=(2, 3)),
            "groups": F.conv2d(x, w[:, :2], bias, groups=2),
            "depthwise": F.conv2d(x, w.view(16, 1, 3, 2), stride=2, groups=4),
            "1-d": F.conv1d(line, w[..., 0], bias, stride=2, padding=1),
            "3-d": F.conv3d(volume, cube, bias, stride=(1, 2, 2), padding=1),
            "transposed": F.conv_transpose2d(
                x, w, bias, stride=(2, 3), padding=1, output_padding=(1, 0)
            ),
            "transposed groups": F.conv_transpose2d(
                x, w, stride=2, dilation=2, padding=3, groups=2
            ),
            "transposed 1-d": F.conv_transpose1d(line, w[..., 0], stride=3),
            "transposed 3-d": F.conv_transpose3d(volume, cube, stride=2),
        }

    check(
        tmp_path,
        cases,
        torch.randn(2, 4, 9, 8),
        torch.randn(4, 4, 3, 2),
        torch.randn(4),
        profile=BASE,
        atol=1e-5,
    )


def test_pools(tmp_path):
    def cases(x):
        volume = x.view(2, 3, 3, 3, 8)
        return {
            "max": F.max_pool2d(x, 3, 2, 1),
            "max ceil": F.max_pool2d(x, (2, 3), 3, 1, ceil_mode=True),
            "max dilated": F.max_pool2d(x, 2, 2, 1, dilation=3),
            "max 3-d": F.max_pool3d(volume, 2, 2, 1),
            "places": F.max_pool2d(x.round(), 3, 2, 1, return_indices=True)[1],
            "average": F.avg_pool2d(x, 2),
            "with padding": F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            "without padding": F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            "padded first": F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 1),
            "max padded first": F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 1),
            "divisor": F.avg_pool2d(x, 3, 1, 1, divisor_override=2),
            "average 3-d": F.avg_pool3d(volume, 2, 2, 1, count_include_pad=False),
            "adaptive": F.adaptive_avg_pool2d(x, (3, 5)),
            "nearest": F.interpolate(x, scale_factor=2),
            "bilinear": F.interpolate(x, size=(12, 5), mode="bilinear"),
        }

    check(tmp_path, cases, torch.randn(2, 3, 9, 8))


def test_control_flow(tmp_path):
    def cases(x, y):
        def step(count, total):
            return count + 1, total * y + 1

        start = torch.zeros((), dtype=torch.int32), x
        return {
            "then": torch.cond(y.sum() > 0, lambda x: x * y + 2, torch.cos, (x,)),
            "else": torch.cond(y.sum() < 0, lambda x: x * y + 2, torch.cos, (x,)),
            "while": torch.while_loop(lambda count, _: count < 5, step, start)[1],
        }

    ops = check(tmp_path, cases, torch.randn(4), torch.rand(4))
    assert (ops["cond_if"], ops["while_loop"]) == (2, 1)


def normalized(channels_in, channels_out, size, stride):
    norm = nn.BatchNorm2d(channels_out)
    for statistic in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
        statistic.uniform_(0.5, 1.5)
    return nn.Sequential(
        nn.Conv2d(channels_in, channels_out, size, stride, size // 2, bias=False), norm
    )


class Residual(nn.Module):
    def __init__(self, width, stride):
        super().__init__()
        wider = width * stride
        self.main = nn.Sequential(
            normalized(width, wider, 3, stride), nn.ReLU(), normalized(wider, wider, 3, 1)
        )
        self.shortcut = normalized(width, wider, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.main(x) + self.shortcut(x)).relu()


def test_resnet(tmp_path):
    stem = [normalized(3, 8, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    blocks = [Residual(*block) for block in [(8, 1), (8, 2), (16, 1), (16, 2)]]
    model = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    ops = check(tmp_path, model.eval(), torch.randn(2, 3, 64, 64), target="cpu", profile=BASE)
    # The layout changes once, and the weights and statistics are constants where they are used.
    assert (ops["conv2d"], ops["transpose"], ops["rsqrt"]) == (11, 1, 0)


def test_gradients_of_tosa(tmp_path):
    layers = [nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.AvgPool2d(3, 1, 1)]
    model = nn.Sequential(*layers, nn.ConvTranspose2d(4, 2, 2, 2), nn.Sigmoid())
    x = torch.randn(1, 2, 12, 12)
    _, gradient = run_file(
        emit(tmp_path, model, (x,)), [x.numpy()], 2, target="ref", flags=["--grad=0"]
    )
    model(x.requires_grad_()).sum().backward()
    assert_close(gradient, x.grad.numpy(), atol=1e-7)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(50, 16), nn.LayerNorm(16)
        self.project = nn.Linear(16, 48)
        self.mix = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16), nn.SiLU())

    def forward(self, ids, mask):
        x = self.tokens(ids)
        q, k, v = self.project(self.norm(x)).view(2, 7, 3, 4, 4).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        heads = heads + F.scaled_dot_product_attention(q, k, v, mask[:, None, None] > 0)
        return self.mix(x + heads.transpose(1, 2).flatten(2)).log_softmax(-1)


def test_transformer(tmp_path):
    mask = torch.tensor([[1] * 5 + [0] * 2, [0] * 7])
    check(tmp_path, Transformer().eval(), torch.randint(0, 50, (2, 7)), mask, target="cpu")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)[0]


def test_a_recurrent_layer_is_unrolled(tmp_path):
    assert "while_loop" not in check(tmp_path, Recurrent(), torch.randn(5, 2, 3), profile=BASE)


def test_a_parameter_of_another_type_is_refused(tmp_path):
    export(nn.Linear(2, 3), (torch.zeros(1, 2),), tmp_path / "model.mlir")
    export(nn.Linear(2, 4), (torch.zeros(1, 2),), tmp_path / "other.mlir")
    weights = f"--parameters={tmp_path}/other.safetensors"
    done = kina("compile", tmp_path / "model.mlir", "--emit=tosa", weights, status=1)
    assert "the parameter 'weight' is 4x2xf32, but its argument is" in done.stderr

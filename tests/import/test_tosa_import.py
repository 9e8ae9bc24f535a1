"""TOSA's ops against NumPy transcriptions of its specification."""

import math

import ml_dtypes
import numpy as np
import pytest
from harness import kina, run_process
from tosa_graphs import Graph, array

f16, f32, i8, i16, i32, i64 = np.float16, np.float32, np.int8, np.int16, np.int32, np.int64
IGNORE = "nan_mode = #tosa.nan_mode<IGNORE>"


@pytest.fixture
def draw():
    generator = np.random.default_rng(0)

    def draw(dtype, *shape, limit=None):
        if np.issubdtype(dtype, np.integer):
            low, high = (-limit, limit) if limit else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            return generator.integers(low, high, shape, dtype, endpoint=True)
        return generator.standard_normal(shape).astype(dtype)

    return draw


def zeros(g, dtype):
    return [g.const(0, dtype), g.const(0, dtype)]


def test_elementwise(target, draw):
    g = Graph()
    x, y = draw(f32, 3, 1, 9), draw(f32, 1, 4, 9)
    for name, function in {
        "add": np.add,
        "sub": np.subtract,
        "maximum": np.maximum,
        "equal": np.equal,
        "greater": np.greater,
        "greater_equal": np.greater_equal,
    }.items():
        g.expect(name, [x, y], function(x, y))
    for name in ("abs", "ceil", "cos", "exp", "floor", "log", "reciprocal", "sin", "tanh"):
        g.expect(name, [np.abs(x)], getattr(np, name)(np.abs(x)))
    g.expect("erf", [x], np.vectorize(math.erf)(x).astype(f32))
    g.expect("sigmoid", [x], 1 / (1 + np.exp(-x)))
    g.expect("rsqrt", [x * x], 1 / np.abs(x))
    g.expect("pow", [np.abs(x), y], np.abs(x) ** y)
    g.expect("mul", [x, y, g.const(0, i8)], x * y)
    g.expect("negate", [x, *zeros(g, f32)], -x)
    g.expect("select", [x > 0, y, x], np.where(x > 0, y, x))
    g.expect("logical_xor", [x > 0, y > 0], (x > 0) ^ (y > 0))
    g.expect("add", [x.astype(f16), y.astype(f16)], x.astype(f16) + y.astype(f16))
    a, b = f32([np.nan, 1, np.nan, -3]), f32([2, np.nan, np.nan, 5])
    g.expect("minimum", [a, b], np.minimum(a, b))
    g.expect("minimum", [a, b], np.fmin(a, b), attributes=IGNORE)
    bounds = "min_val = -1.0 : f32, max_val = 0.5 : f32"
    g.expect("clamp", [a], f32([np.nan, 0.5, np.nan, -1]), attributes=bounds)
    g.expect("clamp", [a], f32([-1, 0.5, -1, -1]), attributes=f"{bounds}, {IGNORE}")
    g.check(target)


def test_casts(target):
    g = Graph()
    x = f32([0.5, 1.5, -2.5, 300, -1e10, np.inf, np.nan, 0])
    g.expect("cast", [x], i8([0, 2, -2, 127, -128, 127, 0, 0]))
    g.expect("cast", [x], i32([0, 2, -2, 300, -(2**31), 2**31 - 1, 0, 0]))
    g.expect("cast", [x], x != 0)
    g.expect("cast", [x[:4].astype(f16)], x[:4].astype(ml_dtypes.bfloat16))
    g.expect("cast", [x[:3]], x[:3].astype(ml_dtypes.float8_e4m3fn))
    g.expect("cast", [np.uint8([200, 3])], i32([200, 3]))
    g.expect("cast", [i32([200, -129])], i8([-56, 127]))
    g.expect("cast", [np.array([True, False])], f32([1, 0]))
    g.check(target)


def test_what_tosa_leaves_undefined(target):
    g = Graph()
    g.expect("intdiv", [i32([-(2**31), -7]), i32([-1, 2])], i32([-(2**31), -3]))
    x, amounts = i32([-8, -8, -8, 5]), i32([32, -1, 2, 1])
    g.expect("logical_left_shift", [x, amounts], i32([0, 0, -32, 10]))
    g.expect("logical_right_shift", [x, amounts], i32([0, 0, 2**30 - 2, 2]))
    g.expect(
        "arithmetic_right_shift", [x, amounts], i32([-1, -1, -2, 2]), attributes="round = false"
    )
    g.check(target)


@pytest.mark.parametrize("index", [-1, 3, 2**31 - 1])
def test_an_index_must_be_in_range(index):
    rows, indices = f32([[[1], [2], [3]]]), i32([[0, 1, index]])
    for name, operands in {"gather": [rows, indices], "scatter": [rows, indices, rows]}.items():
        g = Graph()
        g.expect(name, operands, rows)
        with pytest.raises(AssertionError, match=f"index {index} is outside a dimension of size 3"):
            g.check("cpu")


def test_reductions(target, draw):
    g = Graph()
    x, n = draw(f32, 3, 21, 5), draw(i8, 4, 300)
    for axis in range(3):
        at = f"axis = {axis} : i32"
        for name, function in {
            "sum": np.sum,
            "product": np.prod,
            "max": np.max,
            "min": np.min,
        }.items():
            g.expect(f"reduce_{name}", [x], function(x, axis, keepdims=True), attributes=at)
        g.expect("argmax", [x], x.argmax(axis).astype(i32), attributes=at)
    at = "axis = 1 : i32"
    g.expect("reduce_all", [x > -2], (x > -2).all(1, keepdims=True), attributes=at)
    g.expect("reduce_any", [x > 2], (x > 2).any(1, keepdims=True), attributes=at)
    g.expect("argmax", [n // 64], (n // 64).argmax(1), attributes=at)
    g.expect("reduce_sum", [np.ones((1, 5000), f16)], f16([[5000]]), attributes=at)
    odd = f32([[-np.inf] * 3, [1, np.nan, 2], [np.nan] * 3])
    g.expect("reduce_max", [odd], f32([[-np.inf], [np.nan], [np.nan]]), attributes=at)
    g.expect("reduce_max", [odd], f32([[-np.inf], [2], [np.nan]]), attributes=f"{at}, {IGNORE}")
    g.expect("argmax", [odd], i32([0, 1, 0]), attributes=at)
    g.expect("argmax", [odd], i32([0, 2, 0]), attributes=f"{at}, {IGNORE}")
    a, b = draw(f32, 2, 7, 19), draw(f32, 2, 19, 5)
    g.expect("matmul", [a, b, *zeros(g, f32)], a @ b)
    p, q = draw(i8, 2, 7, 19), draw(i8, 2, 19, 5)
    g.expect("matmul", [p, q, g.const(-128, i8), g.const(3, i8)], (i32(p) + 128) @ (i32(q) - 3))
    g.check(target)


def test_movement(target, draw):
    g = Graph()
    x = draw(f32, 2, 3, 4)
    g.expect("concat", [x, x[:, :1]], np.concatenate([x, x[:, :1]], 1), attributes="axis = 1 : i32")
    padded = np.pad(x, [(0, 1), (2, 0), (1, 1)], constant_values=7)
    g.expect("pad", [x, [0, 1, 2, 0, 1, 1], g.const(7, f32)], padded)
    g.expect("reshape", [x, [4, -1]], x.reshape(4, 6))
    g.expect("reshape", [x[:1, :1, :1], []], x[0, 0, 0])
    g.expect("reverse", [x], x[:, ::-1], attributes="axis = 1 : i32")
    g.expect("slice", [x, [1, 0, 1], [1, -1, 2]], x[1:, :, 1:3])
    g.expect("tile", [x[:, :1], [2, 3, 1]], np.tile(x[:, :1], (2, 3, 1)))
    g.expect("transpose", [x], x.transpose(2, 0, 1), attributes="perms = array<i32: 2, 0, 1>")
    g.expect("identity", [x], x)
    indices = i32([[2, 0], [1, 2]])
    g.expect("gather", [x, indices], np.take_along_axis(x, indices[..., None], 1))
    updated, updates = x.copy(), draw(f32, 2, 2, 4)
    np.put_along_axis(updated, indices[..., None], updates, 1)
    g.expect("scatter", [x, indices, updates], updated)
    g.check(target)


def test_fourier_transforms(target, draw):
    g = Graph()
    x, y = draw(f32, 2, 4, 8), draw(f32, 2, 4, 8)
    forward, inverse = np.fft.fft2(x + 1j * y), np.fft.ifft2(x + 1j * y) * 32
    g.expect("fft2d", [x, y], f32(forward.real), f32(forward.imag), attributes="inverse = false")
    g.expect("fft2d", [x, y], f32(inverse.real), f32(inverse.imag), attributes="inverse = true")
    g.expect("rfft2d", [x], f32(np.fft.rfft2(x).real), f32(np.fft.rfft2(x).imag))
    g.check(target)


def windows(x, kernel, stride, pad, dilation=None, fill=0):
    """Gives [batch, positions..., channel, taps...]."""
    count = len(kernel)
    dilation = dilation or [1] * count
    x = np.pad(x, [(0, 0), *np.reshape(pad, (-1, 2)), (0, 0)], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, reach, range(1, count + 1))
    return view[tuple(slice(None, None, step) for step in (1, *stride, 1, *dilation))]


def convolve(x, w, stride, pad, dilation):
    taps = windows(x, w.shape[1:-1], stride, pad, dilation)
    return np.tensordot(taps, np.moveaxis(w, -1, 0).transpose(0, *range(2, w.ndim), 1), w.ndim - 1)


def lists(**values):
    return ", ".join(f"{key} = {array(*value)}" for key, value in values.items())


def window_attributes(stride, pad, dilation, acc):
    return f"{lists(stride=stride, pad=pad, dilation=dilation)}, acc_type = {acc}"


@pytest.mark.parametrize("dtype", [f32, i8])
def test_convolutions(target, draw, dtype):
    g = Graph()
    wide, acc, (x_zero, w_zero) = (f32, "f32", (0, 0)) if dtype == f32 else (i32, "i32", (-128, 5))
    zero_points = [g.const(x_zero, dtype), g.const(w_zero, dtype)]
    x, w, bias = draw(dtype, 2, 8, 9, 3), draw(dtype, 6, 3, 2, 3), draw(wide, 6, limit=999)
    centered = wide(x) - x_zero
    window = (2, 1), (1, 0, 2, 1), (1, 2)
    attributes = window_attributes(*window, acc)
    sums = convolve(centered, wide(w) - w_zero, *window)
    g.expect("conv2d", [x, w, bias, *zero_points], sums + bias, attributes=attributes)
    g.expect("conv2d", [x, w, bias[:1], *zero_points], sums + bias[0], attributes=attributes)

    depth = draw(dtype, 3, 2, 3, 2)
    sums = np.einsum("nyxchw,hwcm->nyxcm", windows(centered, (3, 2), *window), wide(depth) - w_zero)
    sums = sums.reshape(*sums.shape[:3], 6)
    g.expect("depthwise_conv2d", [x, depth, bias, *zero_points], sums + bias, attributes=attributes)

    whole = np.zeros((2, 7 * 2 + 3, 8 * 3 + 2, 6), wide)
    for row, column in np.ndindex(3, 2):
        whole[:, row : row + 15 : 2, column : column + 25 : 3] += (
            centered @ (wide(w[:, row, column]) - w_zero).T
        )
    cropped = np.pad(whole, [(0, 0), (0, 1), (2, 0), (0, 0)])[:, 1:, :-1]
    attributes = f"stride = {array(2, 3)}, out_pad = {array(-1, 1, 2, -1)}, acc_type = {acc}"
    g.expect("transpose_conv2d", [x, w, bias, *zero_points], cropped + bias, attributes=attributes)

    x, w = draw(dtype, 1, 4, 5, 4, 2), draw(dtype, 6, 2, 3, 1, 2)
    window = (1, 2, 1), (0, 1, 1, 1, 0, 0), (2, 1, 1)
    sums = convolve(wide(x) - x_zero, wide(w) - w_zero, *window)
    g.expect(
        "conv3d",
        [x, w, bias, *zero_points],
        sums + bias,
        attributes=window_attributes(*window, acc),
    )
    g.check(target)


def scale(value, multiplier, shift, rounds_twice=False):
    value, shift = i64(value), i64(shift)
    nudge = np.where(value >= 0, 1 << 30, -(1 << 30)) * (shift > 31) * rounds_twice
    return (value * multiplier + (1 << (shift - 1)) + nudge) >> shift


def clip(values, dtype):
    return np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def test_pools(target, draw):
    g = Graph()
    window = (3, 2), (2, 1), (1, 2, 0, 1)
    attributes = lists(kernel=window[0], stride=window[1], pad=window[2])
    x, n = draw(f32, 2, 8, 5, 3), draw(i8, 2, 8, 5, 3)
    counts = windows(np.ones_like(n, i64), *window).sum((4, 5))
    means = f32(windows(x, *window).sum((4, 5)) / counts)
    g.expect("avg_pool2d", [x, *zeros(g, f32)], means, attributes=f"{attributes}, acc_type = f32")
    bits = np.ceil(np.log2(counts)).astype(i64)
    means = scale(
        windows(i64(n) - 9, *window).sum((4, 5)), ((2**30 + 1) << bits) // counts, 30 + bits
    )
    operands = [n, g.const(9, i8), g.const(-70, i8)]
    g.expect(
        "avg_pool2d", operands, clip(means - 70, i8), attributes=f"{attributes}, acc_type = i32"
    )
    g.expect("max_pool2d", [n], windows(n, *window, fill=-128).max((4, 5)), attributes=attributes)
    x = x.copy()
    x[0], x[1, 2, 2] = -np.inf, np.nan
    taps = windows(x, *window, fill=-np.inf)
    g.expect("max_pool2d", [x], taps.max((4, 5)), attributes=attributes)
    g.expect("max_pool2d", [x], np.nanmax(taps, (4, 5)), attributes=f"{attributes}, {IGNORE}")
    g.check(target)


def rescale_attributes(*, scale32=True, twice=False, per_channel=False, unsigned=(False, False)):
    mode = "DOUBLE_ROUND" if twice else "SINGLE_ROUND"
    flags = {
        "scale32": scale32,
        "per_channel": per_channel,
        "input_unsigned": unsigned[0],
        "output_unsigned": unsigned[1],
    }
    return ", ".join(
        [f"rounding_mode = #tosa.rounding_mode<{mode}>"]
        + [f"{key} = {str(value).lower()}" for key, value in flags.items()]
    )


def fixed_point_graph(draw):
    g = Graph()
    x, small = draw(i32, 400, 3, limit=3000), draw(i8, 64, 4)
    multipliers, shifts = i32([2**30, 1518500250, 2**31 - 1]), i8([32, 35, 31])
    for twice in (False, True):
        operands = [
            x,
            g.const(multipliers, i32),
            g.const(shifts, i8),
            g.const(0, i32),
            g.const(-7, i8),
        ]
        expected = clip(scale(x, multipliers, shifts, twice) - 7, i8)
        g.expect(
            "rescale",
            operands,
            expected,
            attributes=rescale_attributes(twice=twice, per_channel=True),
        )
    operands = [small, g.const(20000, i16), g.const(9, i8), g.const(-3, i8), g.const(0, i16)]
    expected = clip(scale(i64(small) + 3, 20000, 9), i16)
    g.expect("rescale", operands, expected, attributes=rescale_attributes(scale32=False))
    operands = [small, g.const(2**30, i32), g.const(30, i8), g.const(-128, i8), g.const(0, i8)]
    g.expect(
        "rescale", operands, small ^ -128, attributes=rescale_attributes(unsigned=(True, False))
    )
    operands[3:] = operands[:2:-1]
    g.expect(
        "rescale", operands, small ^ -128, attributes=rescale_attributes(unsigned=(False, True))
    )
    g.expect("mul", [x, x[::-1], g.const(5, i8)], i32(scale(x, x[::-1], 5)))
    g.expect("mul", [small, small[:1], g.const(0, i8)], i32(small) * small[:1])
    g.expect("negate", [small, g.const(100, i8), g.const(-9, i8)], clip(91 - i32(small), i8))
    table = draw(i8, 256)
    g.expect("table", [small, table], table[i32(small) + 128])
    table, wide = draw(i16, 513, limit=16000), i16([-32768, -1, 0, 77, 12345, 32767])
    index, fraction = (i32(wide) + 32768) >> 7, i32(wide) & 127
    g.expect(
        "table", [wide, table], i32(table[index]) * (128 - fraction) + table[index + 1] * fraction
    )
    return g


def test_fixed_point(target, draw):
    fixed_point_graph(draw).check(target)


def test_upstream_agrees_on_fixed_point(draw):
    g = fixed_point_graph(draw)
    lowering = "tosa-to-linalg,tosa-to-arith{include-apply-rescale},canonicalize"
    passes = f"builtin.module(func.func({lowering}))"
    g.check(
        "ref",
        run_process(["mlir-opt-22", f"--pass-pipeline={passes}"], input=g.text()).stdout,
    )


def resize(x, ratios, offsets, borders, mode):
    for axis in (1, 2):
        (n, d), offset, size = ratios[2 * axis - 2 : 2 * axis], offsets[axis - 1], x.shape[axis]
        count = ((size - 1) * n - offset + borders[axis - 1]) // d + 1
        index, fraction = np.divmod(np.arange(count) * d + offset, n)
        before, after = (x.take(np.clip(index + i, 0, size - 1), axis) for i in (0, 1))
        fraction = fraction.reshape(-1, *[1] * (3 - axis))
        if mode == "NEAREST_NEIGHBOR":
            x = np.where(2 * fraction >= n, after, before)
        else:
            x = before * (n - fraction) + after * fraction
            x = x / n if x.dtype.kind == "f" else x
    return x


def test_resize(target, draw):
    g = Graph()
    x, n = draw(f32, 2, 4, 5, 3), draw(i8, 1, 4, 5, 2)
    for shapes in ([4, 2, 6, 2], [-1, -2], [1, 2]), ([2, 3, 1, 2], [0, 0], [0, 0]):
        for mode, integer in ("NEAREST_NEIGHBOR", i8), ("BILINEAR", i32):
            attributes = f"mode = #tosa.resize_mode<{mode}>"
            g.expect("resize", [x, *shapes], f32(resize(x, *shapes, mode)), attributes=attributes)
            g.expect(
                "resize", [n, *shapes], integer(resize(n, *shapes, mode)), attributes=attributes
            )
    g.check(target)


def test_dynamic_sizes(target, draw):
    g = Graph()
    x, row = draw(f32, 3, 6, 5, 2), draw(f32, 1, 6, 1, 2)
    image, dims = g.input(x, (0, 1, 2)), (0, 1, 2)
    g.expect("sub", [image, g.input(row, dims)], x - row, dynamic=dims)
    g.expect("sub", [g.input(row, dims), x], row - x)
    w, window = draw(f32, 4, 3, 3, 2), ((1, 2), (1, 1, 1, 1), (1, 1))
    operands = [image, w, g.const(0, f32), *zeros(g, f32)]
    g.expect(
        "conv2d",
        operands,
        convolve(x, w, *window),
        attributes=window_attributes(*window, "f32"),
        dynamic=dims,
    )
    g.expect(
        "reduce_sum", [image], x.sum(3, keepdims=True), attributes="axis = 3 : i32", dynamic=dims
    )
    g.expect("reshape", [image, [-1, 2]], x.reshape(-1, 2), dynamic=(0,))
    one = "!tosa.shape<1>"
    batch, height = (g.emit("dim", [image], f"axis = {axis} : i32", one)[0] for axis in (0, 1))
    rows = g.emit("mul_shape", [batch, height], "", one)
    columns = g.emit("div_ceil_shape", [g.emit("exp2_shape", [batch], "", one)[0], [3]], "", one)
    start = g.emit(
        "concat_shape",
        [[0, 0], *g.emit("log2_floor_shape", [height], "", one), [0]],
        "",
        "!tosa.shape<4>",
    )
    size = g.emit("concat_shape", [batch, height, *columns, [2]], "", "!tosa.shape<4>")
    g.expect("slice", [image, *start, *size], x[:, :, 2:5], dynamic=dims)
    g.expect(
        "reshape",
        [image, *g.emit("concat_shape", [*rows, [10]], "", "!tosa.shape<2>")],
        x.reshape(18, 10),
        dynamic=(0,),
    )
    g.check(target)


def test_sizes_that_disagree_are_an_error(target, tmp_path):
    g = Graph()
    g.expect("add", [g.input(f32([1]), (0,)), g.input(f32([1]), (0,))], f32([2]), dynamic=(0,))
    (tmp_path / "m.mlir").write_text(g.text())
    done = kina(
        "run",
        tmp_path / "m.mlir",
        f"--target={target}",
        "--input=2xf32=1",
        "--input=3xf32=1",
        status=1,
    )
    assert "m.mlir:2" in done.stderr
    assert "tosa.add: an operand's size must be 1 or the result's" in done.stderr


def test_old_spellings(target, draw):
    g = Graph()
    x, n, half = draw(f32, 2, 6, 6, 3), draw(i8, 2, 6, 6, 3), np.array(0.5, f32)
    g.expect("reduce_sum", [x], x.sum(1, keepdims=True), attributes="axis = 1 : i64")
    g.expect("reduce_prod", [x], x.prod(0, keepdims=True), attributes="axis = 0 : i32")
    g.expect("mul", [x, half], x * half, attributes="shift = 0 : i32")
    g.expect("add", [x[0, 0], x], x[0, 0] + x)
    g.expect("div", [i32([7, -9]), i32([2, 4])], i32([3, -2]))
    g.expect("reshape", [x], x.reshape(2, 108), attributes="new_shape = [2, -1]")
    g.expect(
        "slice",
        [x],
        x[1:, :2],
        attributes=f"start = {array(1, 0, 0, 0)}, size = {array(1, 2, 6, 3)}",
    )
    g.expect("tile", [x], np.tile(x, 2), attributes="multiples = [1, 1, 1, 2]")
    g.expect("transpose", [x, g.const([0, 3, 1, 2], i64, "value")], x.transpose(0, 3, 1, 2))
    padding = [[0, 0], [1, 2], [0, 0], [0, 1]]
    amounts = g.const(padding, i32, "value")
    g.expect("pad", [x, amounts, half], np.pad(x, padding, constant_values=half))
    g.expect(
        "pad",
        [n, amounts],
        np.pad(n, padding, constant_values=-3),
        attributes="quantization_info = #tosa.pad_quant<input_zp = -3>",
    )
    bounds = (
        "min_fp = 0.0 : f32, max_fp = 1.0 : f32, min_int = -5 : i64, max_int = 2147483647 : i64"
    )
    g.expect("clamp", [x], x.clip(0, 1), attributes=bounds)
    g.expect("clamp", [n], n.clip(-5, 127), attributes=bounds)
    g.expect("reluN", [x], x.clip(0, 1), attributes="max_fp = 1.0 : f32, max_int = 1 : i64")
    g.expect("negate", [x], -x)
    g.expect("maximum", [f32([np.nan]), f32([1])], f32([1]), attributes='nan_mode = "IGNORE"')
    g.expect("matmul", [x[0], x[1].transpose(0, 2, 1)], x[0] @ x[1].transpose(0, 2, 1))
    rows, w, bias = draw(i8, 3, 10), draw(i8, 4, 10), draw(i32, 4, limit=99)
    zero_points = "quantization_info = {input_zp = 1 : i32, weight_zp = -2 : i32}"
    g.expect(
        "fully_connected",
        [rows, w, bias],
        (i32(rows) - 1) @ (i32(w) + 2).T + bias,
        attributes=zero_points,
    )
    # These windows do not end with their inputs.
    w = draw(f32, 4, 3, 3, 3)
    attributes = "stride = [2, 2], pad = [1, 1, 0, 0], dilation = [1, 1]"
    g.expect(
        "conv2d",
        [x, w, np.zeros(4, f32)],
        convolve(x, w, (2, 2), (1, 1, 0, 0), (1, 1)),
        attributes=attributes,
    )
    taps, attributes = (
        windows(x, (3, 3), (2, 2), (0, 0, 0, 0)),
        "kernel = [3, 3], stride = [2, 2], pad = [0, 0, 0, 0]",
    )
    g.expect("max_pool2d", [x], taps.max((4, 5)), attributes=attributes)
    g.expect("avg_pool2d", [x], taps.mean((4, 5)), attributes=attributes)
    attributes = (
        'mode = "NEAREST_NEIGHBOR", scale = [4, 2, 4, 2], offset = [-1, -1], border = [1, 1]'
    )
    g.expect("resize", [x], x.repeat(2, 1).repeat(2, 2), attributes=attributes)
    g.check(target)


RESHAPE = """
  %s = tosa.const_shape {{values = dense<{0}> : tensor<{1}xindex>}} : () -> !tosa.shape<{1}>
  %0 = tosa.reshape %x, %s : (tensor<4xi8>, !tosa.shape<{1}>) -> tensor<?x?xi8>"""
NEGATE = """
  %zero = "tosa.const"() {values = dense_resource<gone> : tensor<1xi8>} : () -> tensor<1xi8>
  %0 = tosa.negate %x, %zero, %zero : (tensor<4xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<4xi8>"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (RESHAPE.format([0, -1], 2), "3:8: error: 'tosa.reshape' op has the size 0"),
        (RESHAPE.format([2**32, 2**32, -1], 3), "3:8: error: 'tosa.reshape' op has too many"),
        (RESHAPE.format(1, 2 * 10**9), "2:8: error: 'tosa.const_shape' op has a shape of more"),
        (NEGATE, "2:11: error: 'tosa.const' op has a resource that is missing"),
    ],
)
@pytest.mark.parametrize("command", ["check", "opt", "opt --pass-pipeline=builtin.module(cse)"])
def test_what_crashes_upstream_is_refused(body, message, command):
    text = f"func.func @main(%x: tensor<4xi8>) {{{body}\n  return\n}}"
    assert message in kina(*command.split(), "-", input=text, status=1).stderr

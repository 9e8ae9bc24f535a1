"""ONNX's ops, against the standard's node cases and against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import kina, normal, run_file
from onnx_cases import all_cases, run_case
from onnx_models import assert_matches_peer, core_of, save
from onnx_table import PAGE, page_with_current_ops

SAMPLES, STRIDE = 4, 48


def integers(dtype, *shape: int) -> np.ndarray:
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max + 1, shape).astype(dtype)


@pytest.mark.parametrize("sample", range(SAMPLES))
def test_a_fixed_sample_of_the_node_cases(sample):
    """`.ci/conformance.sh` runs them all."""
    cases = sorted(all_cases(), key=lambda case: case.name)[sample * STRIDE // SAMPLES :: STRIDE]
    outcomes = {case.name: run_case(case, "cpu") for case in cases}
    assert not {name: each for name, each in outcomes.items() if each[0] in ("wrong", "crashed")}
    assert sum(each[0] in ("passed", "bound") for each in outcomes.values()) >= 0.8 * len(cases)


def test_the_docs_list_every_op():
    assert PAGE.read_text() == page_with_current_ops(), "run tests/support/onnx_table.py"


def test_sizes_stay_symbolic(tmp_path, target):
    path = save(
        tmp_path,
        """(float[b, s, 8] x, float[b, s] mask) => (float[] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] rest = {2, -1},
         int64[2] open = {-1, -1}, int64[2] axes = {2, 3}> {
          shape = Shape(x)
          outer = Slice(shape, zero, two)
          length = Gather(shape, one)
          rows = Slice(positions, zero, length)
          placed = Add(x, rows)
          sizes = Concat<axis = 0>(outer, rest)
          heads = Reshape(placed, sizes)
          isOpen = Equal(outer, open)
          wanted = Where(isOpen, one, outer)
          wide = Expand(mask, wanted)
          spread = Unsqueeze(wide, axes)
          y = Mul(heads, spread)
        }""",
        positions=normal(16, 8),
    )
    assert_matches_peer(path, normal(2, 5, 8), normal(2, 5), target=target)
    core = core_of(path)
    assert "tensor<?x?x2x4xf32>" in core
    assert "must be 1 or" not in core


@pytest.mark.parametrize("sizes", [(3, 3), (1, 3), (3, 1)])
def test_a_dynamic_size_of_one_is_stretched(tmp_path, target, sizes):
    path = save(tmp_path, "(float[n, 2] x, float[m, 2] y) => (float[] z) { z = Add(x, y) }")
    assert_matches_peer(path, normal(sizes[0], 2), normal(sizes[1], 2, seed=1), target=target)


def test_sizes_that_depend_on_data(tmp_path, target):
    path = save(
        tmp_path,
        """(float[n, 3] x, int64[2] shape) => (float[] kept, float[] folded) <float zero = {0}> {
          isKept = Greater(x, zero)
          found = NonZero(isKept)
          places = Transpose(found)
          kept = GatherND(x, places)
          folded = Reshape(x, shape)
        }""",
    )
    for shape in ([0, -1], [-1, 2]):
        assert_matches_peer(path, normal(4, 3), np.array(shape), target=target)


@pytest.mark.parametrize(("start", "end"), [(-9, -20), (3, 2**63 - 1), (9, 1)])
def test_slices_backwards_from_outside(tmp_path, start, end):
    text = "(float[5] x) => (float[] y) { y = Slice(x, start, end, axis, step) }"
    bounds = {"start": start, "end": end, "axis": 0, "step": -1}
    assert_matches_peer(save(tmp_path, text, **{k: [v] for k, v in bounds.items()}), normal(5))


def test_the_first_resize_rounds_up_when_it_shrinks(tmp_path):
    text = "(float[1, 1, 7, 5] x) => (float[] y) { y = Resize(x, scales) }"
    model = onnx.load(path := save(tmp_path, text, scales=np.float32([1, 1, 0.6, 1.5])))
    model.opset_import[0].version = 10
    onnx.save(model, path)
    assert_matches_peer(path, normal(1, 1, 7, 5))


WINDOWS = [
    'Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)',
    "Conv<pads = [0, 1, 2, 0], dilations = [2, 1]>(x, w)",
    "ConvTranspose<pads = [0, 1, 2, 0], strides = [2, 3], output_padding = [1, 0]>(x, w)",
    'MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 2]>(x)',
    "AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 0, 1], ceil_mode = 1>(x)",
    'Resize<mode = "linear">(x, , scales)',
]


@pytest.mark.parametrize("node", WINDOWS)
def test_windows_over_dynamic_images(tmp_path, node):
    text = f"(float[n, 2, h, v] x) => (float[] y) {{ y = {node} }}"
    path = save(tmp_path, text, w=normal(2, 2, 3, 3), scales=np.float32([1, 1, 1.5, 2]))
    assert_matches_peer(path, normal(2, 2, 7, 8))


@pytest.mark.parametrize("size", ["5", "n"])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_never_lengthens_a_transposed_convolution(tmp_path, mode, size):
    node = f'ConvTranspose<auto_pad = "{mode}", strides = [4, 2]>(x, w)'
    text = f"(float[1, 2, {size}, 3] x) => (float[] y) {{ y = {node} }}"
    assert_matches_peer(save(tmp_path, text, w=normal(2, 3, 2, 3)), normal(1, 2, 5, 3))


@pytest.mark.parametrize("is_static", [True, False])
def test_a_dilated_average_is_refused_only_where_runtimes_disagree(tmp_path, is_static):
    def pool(length: int):
        return save(
            tmp_path,
            f"""(float[1, 2, {length if is_static else "n"}] x) => (float[] y) {{
              y = AveragePool<kernel_shape = [3], strides = [2], dilations = [2], pads = [1, 1],
                              ceil_mode = 1, count_include_pad = 1>(x) }}""",
        )

    assert_matches_peer(pool(9), normal(1, 2, 9))
    assert "runtimes disagree" in kina("run", pool(8), "--input=1x2x8xf32=1", status=1).stderr


@pytest.mark.parametrize(("count", "last"), [("count", 1), ("count", 7), ("", 4)])
def test_a_loop_without_a_first_condition_obeys_its_body(tmp_path, count, last):
    text = f"""(float[2] x, int64 last) => (float[] y) <int64 count = {{3}}> {{
      y = Loop("{count}", "", x) <body = turn (int64 i, bool on, float[] v)
          => (bool c, float[] w) {{
        c = Less(i, last)
        w = Add(v, v)
      }}>
    }}"""
    assert_matches_peer(save(tmp_path, text), np.float32([1, 2]), np.int64(last))


@pytest.mark.parametrize("limit", [0.5, 9.0, 1e9])
def test_control_flow(tmp_path, target, limit):
    path = save(
        tmp_path,
        """(float[n] x, float limit) => (float[] grown, float[] totals, float[] sums)
        <int64 most = {3}, bool yes = {1}> {
          grown, totals = Loop(most, yes, x) <body = turn (int64 i, bool on, float[] v)
              => (bool goesOn, float[] longer, float total) {
            sizes = Abs(v)
            total = ReduceSum<keepdims = 0>(sizes)
            goesOn = Less(total, limit)
            longer = If(goesOn) <then_branch = a () => (float[] t) { t = Concat<axis = 0>(v, x) },
                                 else_branch = b () => (float[] e) { e = Neg(v) }>
          }>
          last, sums = Scan(x, totals) <num_scan_inputs = 1, body = step (float[] s, float item)
              => (float[] next, float[] shown) { next = Add(s, item) shown = Mul(next, x) }>
        }""",
    )
    assert_matches_peer(path, np.float32([1, -2, 3]), np.float32(limit), target=target)


def test_a_models_own_functions(tmp_path):
    path = save(
        tmp_path,
        """(float[3] x) => (float[] y) { y = local.Twice<slope = 0.5>(x) }
        <domain: "local", opset_import: ["": 21]>
        Twice <slope> (a) => (c) {
          b = LeakyRelu<alpha: float = @slope>(a)
          c = LeakyRelu<alpha: float = @slope>(b)
        }""",
    )
    assert_matches_peer(path, np.float32([-4, 0, 4]))


def test_recurrent_layers_with_lengths(tmp_path):
    path = save(
        tmp_path,
        """(float[t, b, 3] x, int32[b] lengths) => (float[] y, float[] h, float[] c) {
          y, h, c = LSTM<direction = "bidirectional", hidden_size = 2>(x, w, r, bias, lengths)
        }""",
        w=normal(2, 8, 3),
        r=normal(2, 8, 2),
        bias=normal(2, 16),
    )
    assert_matches_peer(path, normal(4, 3, 3), np.int32([4, 2, 0]))


def hann(length: int) -> np.ndarray:
    return np.hanning(length + 1)[:-1].astype(np.float32)


@pytest.mark.parametrize(("length", "is_one_sided"), [(20, 1), (64, 0), (65, 1)])
def test_short_time_transforms(tmp_path, length, is_one_sided):
    node = f"STFT<onesided = {is_one_sided}>(x, step, window)"
    text = f"(float[2, n, 1] x) => (float[] y) {{ y = {node} }}"
    path = save(tmp_path, text, step=np.int64(5), window=hann(length))
    assert_matches_peer(path, normal(2, 83, 1), atol=1e-4)


def test_a_constant_signal_has_phases(tmp_path):
    """As Kokoro takes them. Most bins are only rounding noise, but none may be 0 / 0."""
    text = """(float[b, n, 1] x) => (float[] phases) {
      spectra = STFT(x, step, window)
      real, imaginary = Split<axis = 3, num_outputs = 2>(spectra)
      slopes = Div(imaginary, real)
      phases = Atan(slopes)
    }"""
    path = save(tmp_path, text, step=np.int64(5), window=hann(20))
    assert np.isfinite(run_file(path, [np.tile(normal(50, 1, 1), (1, 30, 1))], 1)[0]).all()


QUANTIZED = {
    "MatMulInteger": "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, m, z, zeros)",
    "ConvInteger": """q, s, z = DynamicQuantizeLinear(x)
        y = ConvInteger<pads = [1, 2], group = 2>(q, k, z, zero)""",
    "QDQ product": """q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear<axis = 1>(m, scales, zeros) y = MatMul(d, w)""",
    "QDQ convolution": """q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear<axis = 0>(k, scales, zeros)
        y = Conv<pads = [1, 1], group = 2>(d, w)""",
    "DynamicQuantizeMatMul": "y = com.microsoft.DynamicQuantizeMatMul(x, m, scales, zeros)",
    "MatMulNBits": """y = com.microsoft.MatMulNBits<K = 32, N = 6, bits = 4, block_size = 16>
        (x, fields, blockScales, blockZeros)""",
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_products(tmp_path, target, name):
    kind = "int32" if "Integer" in name else "float"
    path = save(
        tmp_path,
        f"(float[n, 4, 32] x) => ({kind}[] y) {{ {QUANTIZED[name]} }}",
        m=integers(np.uint8, 32, 6),
        k=integers(np.uint8, 6, 2, 3),
        zeros=integers(np.uint8, 6),
        zero=np.uint8(100),
        scale=np.float32(0.03),
        scales=np.abs(normal(6)) / 100,
        fields=integers(np.uint8, 6, 2, 8),
        blockScales=normal(12) / 10,
        blockZeros=integers(np.uint8, 6),
    )
    assert_matches_peer(path, normal(2, 4, 32), target=target, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "is_reduced"),
    [("int8", -64, 64, 1), ("int8", -65, 64, 0), ("uint8", 0, 127, 1), ("uint8", 0, 128, 0)],
)
def test_weights_of_seven_bits_never_saturate(tmp_path, dtype, low, high, is_reduced):
    x = np.concatenate([np.uint8([[255] * 64, [0] * 64]), integers(np.uint8, 7, 64)])
    w = np.random.default_rng(0).integers(low, high + 1, (64, 20)).astype(dtype)
    w[:, :2] = low, high
    text = "(uint8[n, 64] x) => (int32[] y) { y = MatMulInteger(x, w) }"
    path = save(tmp_path, text, w=w)
    assert (run_file(path, [x], 1)[0] == x.astype(int) @ w).all()
    for_avx2 = kina(
        "compile", path, "--emit=optimized", "--cpu=haswell", "--triple=x86_64-linux-gnu"
    )
    assert ("vpmaddubsw" in for_avx2.stdout) == is_reduced
    if is_reduced:
        w[5, 5] = high + 1
        np.savez(other := tmp_path / "other.npz", w=w)
        refused = kina("run", path, "--input=1x64xui8=1", f"--parameters={other}", status=1)
        assert f"needs the weight 'w' to stay from {low} to {high}" in refused.stderr


def test_attention_that_zeroes_nan_weights_is_fused(tmp_path, target):
    """As PyTorch exports `scaled_dot_product_attention`."""
    path = save(
        tmp_path,
        """(float[2, 20, 16] q, float[2, 16, 24] k, float[2, 24, 16] v, float[20, 24] mask)
        => (float[] y) <float zero = {0}> {
          products = MatMul(q, k)
          scores = Add(products, mask)
          weights = Softmax(scores)
          isNaN = IsNaN(weights)
          safe = Where(isNaN, zero, weights)
          y = MatMul(safe, v)
        }""",
    )
    q, k, v, mask = normal(2, 20, 16), normal(2, 16, 24), normal(2, 24, 16), normal(20, 24)
    mask[1], mask[2, 5], mask[3, 6], mask[4, :9] = -np.inf, np.nan, np.inf, -np.inf
    v[0, 20, 3], v[1, 21, 4] = np.nan, np.inf
    assert_matches_peer(path, q, k, v, mask, target=target)
    assert "fused: attention" in kina("compile", path, "--emit=optimized", "--explain").stderr


MICROSOFT = [
    "BiasGelu(x, g)",
    "FastGelu(x, g)",
    "QuickGelu(x)",
    "SkipLayerNormalization(x, x, g, g, g)",
    "SkipSimplifiedLayerNormalization(x, x, g)",
    "FusedMatMul<transB = 1, alpha = 0.5>(x, x)",
    "Attention<num_heads = 2>(x, w, b, lengths)",
    "Attention<num_heads = 2, unidirectional = 1>(x, w, b)",
    "MultiHeadAttention<num_heads = 4>(x, x, x, b, lengths)",
    "RotaryEmbedding<interleaved = 1>(x, positions, c, s)",
]


@pytest.mark.parametrize("node", MICROSOFT)
def test_microsofts_ops(tmp_path, node):
    path = save(
        tmp_path,
        f"(float[n, t, 16] x) => (float[] y) {{ y = com.microsoft.{node} }}",
        g=normal(16),
        w=normal(16, 48) / 4,
        b=normal(48),
        lengths=np.int32([3, 2]),
        positions=np.int64([[0, 1, 2], [4, 5, 6]]),
        c=normal(8, 4),
        s=normal(8, 4, seed=1),
    )
    assert_matches_peer(path, normal(2, 3, 16))


@pytest.mark.parametrize(("past", "new"), [(0, 5), (4, 1), (3, 2)])
def test_grouped_attention_with_a_cache(tmp_path, past, new):
    path = save(
        tmp_path,
        """(float[1, s, 128] x, float[1, 2, p, d] keys, float[1, 2, p, d] values, int32[1] last,
            int32 total) => (float[] y, float[] k, float[] v) {
          y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2,
              do_rotary = 1, local_window_size = 3>(x, , , keys, values, last, total, c, z)
        }""",
        c=np.cos(normal(8, 8)),
        z=np.sin(normal(8, 8)),
    )
    caches = normal(1, 2, past, 16), normal(1, 2, past, 16, seed=1)
    lengths = np.int32([past + new - 1]), np.int32(past + new)
    assert_matches_peer(path, normal(1, new, 128), *caches, *lengths)

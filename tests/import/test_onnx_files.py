"""What users do with an ONNX file: weights, names, sizes, gradients, and its faults."""

import kina as package
import numpy as np
import onnx
import pytest
from harness import KINA, ROOT, assert_close, kina, normal, run_file, run_process
from onnx_models import save

LAYER = """(float[batch, 4] x, float[batch, 1] shift) => (float[] y, float[] z) {
  y = Gemm<transB = 1>(x, w, b)
  z = Add(y, shift)
}"""
W, B, X, SHIFT = normal(3, 4), normal(3), normal(2, 4), normal(2, 1)


@pytest.fixture
def layer(tmp_path):
    return save(tmp_path, LAYER, w=W, b=B)


@pytest.fixture
def external(layer):
    onnx.save(
        onnx.load(layer), layer, save_as_external_data=True, location="data", size_threshold=0
    )
    return layer


def test_python_takes_a_path_or_bytes(layer):
    for source in (str(layer), layer.read_bytes()):
        results = package.compile(source).run({"shift": SHIFT, "x": X})
        assert_close(results["z"], X @ W.T + B + SHIFT)


def test_weights_may_be_replaced(layer):
    assert_close(package.read_weights(layer)["w"], W)
    assert_close(package.compile(layer, parameters={"b": 2 * B})(X, SHIFT)[0], X @ W.T + 2 * B)
    with pytest.raises(ValueError, match="no weight or input 'bias'"):
        package.compile(layer, parameters={"bias": B})
    np.savez(misspelt := layer.with_suffix(".npz"), w=W, c=B)
    errors = kina("bench", layer, f"--parameters={misspelt}", status=1).stderr
    assert "does not use its tensor 'c'" in errors


def test_a_weight_that_gives_a_shape_may_not_change(tmp_path):
    text = "(float[1, 1, 2] x) => (float[] y) { y = Resize(x, , scales) }"
    path, x = save(tmp_path, text, scales=np.float32([1, 1, 2])), np.float32([[[3, 4]]])
    assert package.compile(path)(x).tolist() == [[[3, 3, 4, 4]]]
    with pytest.raises(package.Error, match="'scales', which must keep its value"):
        package.compile(path, parameters={"scales": np.float32([1, 1, 3])})(x)


def test_inputs_and_outputs_go_by_name(layer, tmp_path):
    np.save(tmp_path / "x.npy", X)
    flags = "--input=shift=2x1xf32=1", "--input=x=@x.npy", "--output=z=@z.npy"
    kina("run", layer, *flags, cwd=tmp_path)
    assert_close(np.load(tmp_path / "z.npy"), X @ W.T + B + 1)
    assert (
        "(x) of @main is given twice"
        in kina("run", layer, *flags, flags[1], cwd=tmp_path, status=1).stderr
    )


def test_named_dimensions(layer):
    assert "x: 7x4xf32, shift: 7x1xf32" in kina("check", layer, "--dim=batch=7").stdout
    assert "dimensions are batch" in kina("check", layer, "--dim=n=7", status=1).stderr
    errors = kina("run", layer, "--input=2x4xf32=0", "--input=3x1xf32=0", status=1).stderr
    assert "'x' and 'shift' must agree in batch" in errors


def test_gradients_of_the_weights(layer):
    results = package.compile(layer, grad="weights").run({"x": X, "shift": SHIFT})
    assert_close(results["grad.w"], 2 * np.tile(X.sum(0), (3, 1)))
    assert_close(results["grad.b"], np.full(3, 4, np.float32))


def test_a_library_has_its_weights_beside_it(layer, tmp_path):
    (own := tmp_path / "model.safetensors").write_text("the user's")
    kina("compile", layer, "-o", tmp_path / "model.so")
    weights = f"--parameters={tmp_path}/model.weights.safetensors"
    assert_close(run_file(tmp_path / "model.so", [X, SHIFT], 2, flags=[weights])[0], X @ W.T + B)
    assert own.read_text() == "the user's"


def test_the_c_example(tmp_path):
    """On a stand-in with the inputs and the output of the model that it names."""
    table = normal(30000, 384)
    save(
        tmp_path,
        """(int64[b, s] input_ids, int64[b, s] attention_mask, int64[b, s] token_type_ids)
        => (float[] last_hidden_state) { last_hidden_state = Gather(table, input_ids) }""",
        table=table,
    )
    command = ["make", "-f", ROOT / "examples/onnx/Makefile", "MODEL=model.onnx", "CC=clang-22"]
    run_process([*command, f"KINA={KINA}"], cwd=tmp_path)
    printed = run_process(["./embed", "101", "7592", "102"], cwd=tmp_path).stdout.split()
    mean = table[[101, 7592, 102]].mean(0)
    assert_close(np.float32(printed), mean / np.linalg.norm(mean), atol=1e-5)


def test_external_data(external):
    assert_close(run_file(external, [X, SHIFT], 2)[0], X @ W.T + B)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../data", "not in the model's folder"),
        ("location", "{outside}/data", "not in the model's folder"),
        ("location", "link", "a link out of the model's folder"),
        ("location", "missing", "No such file"),
        ("offset", "40", "lies outside 'data'"),
        ("offset", str(2**64 - 1), "lies outside 'data'"),
        ("length", "4", "does not suit its shape"),
    ],
)
def test_external_data_stays_in_its_folder_and_file(external, tmp_path, key, value, cause):
    (inner := tmp_path / "inner").mkdir()
    (inner / "data").write_bytes((tmp_path / "data").read_bytes())
    (inner / "link").symlink_to(tmp_path / "data")
    model = onnx.load(external, load_external_data=False)
    entry = next(each for each in model.graph.initializer[0].external_data if each.key == key)
    entry.value = value.format(outside=tmp_path)
    (inner / "m.onnx").write_bytes(model.SerializeToString())
    assert cause in kina("compile", inner / "m.onnx", "-o", inner / "m.so", status=1).stderr
    assert not (inner / "m.so").exists()


def test_unsupported_ops_are_listed_together(tmp_path):
    text = """(float[1] x) => (float[] z) {
      [first] y = Nothing(x) w = Nothing(y) [last] z = com.microsoft.Other(w) }"""
    errors = kina("check", save(tmp_path, text), status=1).stderr
    assert "Nothing (domain ai.onnx, opset 21), in node 'first' and 1 more" in errors
    assert "Other (domain com.microsoft, opset 1), in node 'last'" in errors


def test_an_opset_from_the_future_is_refused(tmp_path):
    path = save(tmp_path, "(float[1] x) => (float[] y) { y = Relu(x) }")
    model = onnx.load(path)
    for version, status in [(29, 0), (30, 1)]:
        model.opset_import[0].version = version
        onnx.save(model, path)
        errors = kina("check", path, status=status).stderr
    assert "it has opset 30, and Kina reads up to 29" in errors


def test_an_error_names_its_node(tmp_path):
    path = save(tmp_path, "(float[1] x) => (float[] y) { [act] y = Relu<leak = 1>(x) }")
    errors = kina("check", path, status=1).stderr
    assert "model.onnx(act): error: 'onnx.Relu' op does not support the attribute 'leak'" in errors
    path = save(tmp_path, "(int64[1] i) => (float[] y) { [find] y = Gather(b, i) }", b=B)
    errors = kina("run", path, "--input=1xi64=3", status=1).stderr
    assert "model.onnx(find): onnx.Gather: index 3 is outside" in errors


def test_a_file_that_is_cut_short(layer):
    layer.write_bytes(layer.read_bytes()[:100])
    assert "cut short" in kina("check", layer, status=1).stderr


def test_random_numbers_follow_from_a_seed(tmp_path):
    text = """(float[n] x) => (float[] a, float[] b) {
      a = RandomNormalLike<mean = 3.0, scale = 2.0>(x) b = RandomUniformLike(x) }"""
    path, x = save(tmp_path, text), np.zeros(20000, np.float32)
    f = package.compile(path, parameters={"kina_seed": np.array(1)})
    (a, b, _), (second, *_) = f(x), f(x)
    f.state["kina_seed"] = np.array(2)
    correlations = np.corrcoef([a, b, second, f(x)[0]])[np.triu_indices(4, 1)]
    np.testing.assert_allclose([a.mean(), a.std(), b.mean()], [3, 2, 0.5], atol=0.05)
    np.testing.assert_allclose(correlations, 0, atol=0.05)
    f.state.reset()
    assert_close(f(x)[0], a)
    assert_close(run_file(path, [x], 3, target="ref")[0], package.compile(path)(x)[0])

"""A checkpoint of another model is refused, however it reaches the program."""

import gguf
import kina as package
import numpy as np
import pytest
from c_programs import SOURCES, build, run_model
from gguf_files import write_gguf
from harness import kina
from tensor_files import write_safetensors

W = np.arange(4, dtype=np.float32)
TENSOR = W, gguf.GGMLQuantizationType.F32
EXPECT = """let _ = expectCheckpoint({general: {architecture: "test"}, test: {
  layers: 2, shift: -3, epsilon: 1e-5, base: (500.0, 100), scaling: {type: "none"}, length: ()
}}) in """
TAKES = "fn(w: tensor<F32, [4]>) { w + 1.0 }"
LOADS = 'load<{w: tensor<F32, [4]>}>("w.gguf").w + 1.0'
KEYS = {"test.layers": 2, "test.shift": -3, "test.epsilon": 1e-5, "test.base": 500.0}
OTHERS = {
    "its tensor 'blk.2.w'": {"tensors": {"blk.2.w": TENSOR}},
    '\'general.architecture\' is "qwen2", but the program is written for "test"': {
        "architecture": "qwen2"
    },
    "'test.layers' is 3, but the program is written for 2": {"keys": {"test.layers": 3}},
    "'test.layers' is an array": {"keys": {"test.layers": [2, 2]}},
    "'test.layers' is \"2\"": {"keys": {"test.layers": "2"}},
    "'test.epsilon' is 1e-06, but the program is written for 1e-05": {
        "keys": {"test.epsilon": 1e-6}
    },
    "leaves the key 'test.base' to its default": {"keys": {"test.base": None}},
    "'test.scaling.type' is \"yarn\"": {"keys": {"test.scaling.type": "yarn"}},
    "'test.window' is 8, and the program takes no account": {"keys": {"test.window": 8}},
}


def write(folder, tensors=(), keys=(), architecture="test"):
    given = {name: value for name, value in (KEYS | dict(keys)).items() if value is not None}
    tensors = {"w": TENSOR, **dict(tensors)}
    return write_gguf(folder / "w.gguf", tensors, keys=given, architecture=architecture)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Libraries that were compiled for the right file, and a C program that uses one."""
    folder = tmp_path_factory.mktemp("expectations")
    write(folder)
    kina("compile", "-", "--parameters=w.gguf", "-o", "model.so", input=EXPECT + TAKES, cwd=folder)
    kina("compile", "-", "-o", "loads.so", input=EXPECT + LOADS, cwd=folder)
    build(folder, SOURCES / "run_model.c", "model.so")
    return folder


def test_the_right_model_runs(built):
    path = write(built, keys={"test.length": [1], "test.shift": None, "testing.other": 1})
    np.testing.assert_array_equal(run_model(built, ["./program", path], [None], [W])[0], W + 1)
    np.testing.assert_array_equal(package.load(built / "model.so", parameters=path)(), W + 1)
    assert "4xf32=1 2 3 4" in kina("run", "loads.so", cwd=built).stdout


@pytest.mark.parametrize("cause", OTHERS)
def test_another_model_is_refused(cause, built):
    path = write(built, **OTHERS[cause])
    for arguments, text in [
        (["compile", "-", "--parameters=w.gguf", "-o", "no.so"], TAKES),
        (["run", "model.so", "--parameters=w.gguf"], ""),
        (["run", "-", "--target=ref"], LOADS),
        (["run", "loads.so"], ""),
    ]:
        errors = kina(*arguments, input=EXPECT + text, cwd=built, status=1).stderr
        assert cause in errors and "w.gguf" in errors
    with pytest.raises(AssertionError, match=cause):
        run_model(built, ["./program", path], [None], [W])
    with pytest.raises(package.Error, match=cause):
        package.load(built / "model.so", parameters=path)


def test_any_program_takes_all_of_a_gguf_file_or_says_what_not(tmp_path):
    path = write(tmp_path, {"blk.0.w": TENSOR, "v": TENSOR}, {"test.layers": 9})
    some, every = ["--ignore-tensors=blk.*"], ["--ignore-tensors=blk.*", "--ignore-tensors=v"]
    for text, flags in [(TAKES, ["--parameters=w.gguf"]), (LOADS, [])]:
        options = {"input": text, "cwd": tmp_path, "env": {"KINA_CACHE": str(tmp_path / "cache")}}
        assert "4xf32=1 2 3 4" in kina("run", "-", *flags, *every, **options).stdout
        assert "its tensor 'v'" in kina("run", "-", *flags, *some, **options, status=1).stderr
    np.testing.assert_array_equal(package.compile(TAKES, parameters=path, flags=every)(), W + 1)
    with pytest.raises(package.Error, match="its tensor 'v'"):
        package.compile(TAKES, parameters=path, flags=some)


def test_loads_may_share_a_file(target, tmp_path):
    write(tmp_path, {"v": TENSOR})
    text = f'{LOADS} + load<{{v: tensor<F32, [4]>}}>("w.gguf").v'
    printed = kina("run", "-", f"--target={target}", input=text, cwd=tmp_path).stdout
    assert "4xf32=1 3 5 7" in printed


def test_other_formats_may_hold_more_unless_the_program_expects_all(built):
    write_safetensors(path := built / "more.safetensors", weights := {"w": W, "v": W})
    for parameters in (path, weights):
        np.testing.assert_array_equal(package.compile(TAKES, parameters=parameters)(), W + 1)
        with pytest.raises(package.Error, match="its tensor 'v'"):
            package.load(built / "model.so", parameters=parameters)
    with pytest.raises(AssertionError, match="its tensor 'v'"):
        run_model(built, ["./program", path], [None], [W])


V = "tensor<F32, [4]>"
LAYER = f"{{q: {{weight: {V}}}}}"
NETWORK = f"{{layers: ({LAYER}; 2)}}"
SUM = "p.layers.0.q.weight + p.layers.1.q.weight"
TAKES_LAYERS = f"fn(p: {NETWORK}) {{ {SUM} }}"
LOADS_LAYERS = f'let {{p}} = load<{{p: {NETWORK}}}>("w.safetensors") in {SUM}'
HARMLESS = [
    "p.pooler.weight",
    "p.pooler.bias",
    "p.position_ids",
    "p.layers.1.q.num_batches_tracked",
    "p.layers.1.bias",  # As GPT-2 calls its mask.
    "optimizer.p.layers.2.q.weight",
]


def write_layers(folder, *extras):
    tensors = dict.fromkeys(["p.layers.0.q.weight", "p.layers.1.q.weight", *HARMLESS, *extras], W)
    write_safetensors(folder / "w.safetensors", tensors)
    np.savez(folder / "w.npz", **tensors)
    return tensors


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    kina("compile", "-", "--constant=0,1", "-o", "model.so", input=TAKES_LAYERS, cwd=folder)
    kina("compile", "-", "-o", "loads.so", input=LOADS_LAYERS, cwd=folder)
    build(folder, SOURCES / "run_model.c", "model.so")
    return folder


def test_a_checkpoint_may_hold_what_is_no_part_of_the_network(layered):
    for parameters in (write_layers(layered), layered / "w.npz"):
        assert (package.load(layered / "model.so", parameters=parameters)() == 2 * W).all()
    assert (run_model(layered, ["./program", "w.safetensors"], [None] * 2, [W])[0] == 2 * W).all()
    for arguments in (["loads.so"], ["model.so", "--parameters=w.safetensors"]):
        assert "4xf32=0 2 4 6" in kina("run", *arguments, cwd=layered).stdout


@pytest.mark.parametrize(
    "extra",
    ["p.layers.2.q.weight", "p.layers.10.q.weight", "p.layers.1.q.bias", "p.layers.0.norm.weight"],
)
def test_a_larger_network_is_refused(extra, layered):
    tensors, cause = write_layers(layered, extra), f"its tensor '{extra}', though it uses 'p.layers"
    for arguments, text in [
        (["compile", "-", "--parameters=w.safetensors", "-o", "no.so"], TAKES_LAYERS),
        (["run", "model.so", "--parameters=w.npz"], ""),
        (["run", "-", "--target=ref"], LOADS_LAYERS),
        (["run", "loads.so"], ""),
    ]:
        assert cause in kina(*arguments, input=text, cwd=layered, status=1).stderr
    with pytest.raises(AssertionError, match=cause):
        run_model(layered, ["./program", "w.safetensors"], [None] * 2, [W])
    for parameters in (tensors, layered / "w.npz", layered / "w.safetensors"):
        with pytest.raises(package.Error, match=cause):
            package.load(layered / "model.so", parameters=parameters)


@pytest.mark.parametrize(
    ("taken", "extra", "harmless"),
    [
        ("weight_ih_l0", "bias_ih_l0", "bias_hh_l0"),
        ("rnn.weight_l0", "rnn.weight_l0_reverse", "rnn.weight_l0_mean"),
        ("0.q.weight", "0.q_norm.weight", "1.head.weight"),
        ("l.w", "l.b", "m.b"),
        ("W1", "b1", "blob1"),
        ("l.W", "l.B", "l.C"),
        ("l.weights", "l.biases", "m.biases"),
        ("attn.wq", "attn.bq", "attn.box"),
    ],
)
def test_other_spellings_of_a_larger_network(taken, extra, harmless):
    text = f"""func.func @main(%w: tensor<4xf32> {{kina.name = "{taken}"}}) -> tensor<4xf32> {{
      return %w : tensor<4xf32>
    }}"""
    assert (package.compile(text, parameters={taken: W, harmless: W})() == W).all()
    with pytest.raises(package.Error, match=f"its tensor '{extra}', though it uses '{taken}'"):
        package.compile(text, parameters={taken: W, extra: W})


def test_a_program_may_take_part_of_a_network(tmp_path):
    tensors, flag = write_layers(tmp_path, "p.layers.2.q.weight"), "--ignore-tensors=*.2.*"
    last = f"{{layers: ((), (), {LAYER})}}"
    loads_last = f'load<{{p: {last}}}>("w.safetensors")'
    for text, flags in [
        (TAKES_LAYERS, ["--parameters=w.safetensors", flag]),
        (LOADS_LAYERS, [flag]),
        (f"{{main: {TAKES_LAYERS}, rest: fn(p: {last}) {{ 1 }}}}", ["--parameters=w.npz"]),
        (f"{{main: fn() {{ {LOADS_LAYERS} }}, rest: fn() {{ {loads_last} }}}}", []),
    ]:
        assert "4xf32=0 2 4 6" in kina("run", "-", *flags, input=text, cwd=tmp_path).stdout
    assert (package.compile(TAKES_LAYERS, parameters=tensors, flags=[flag])() == 2 * W).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("1", "the keys must be a record"),
        ("{a: {b: iota<2>()}}", "the key `a.b` must be a constant"),
    ],
)
def test_keys_are_constants(keys, message):
    assert message in kina("check", "-", input=f"expectCheckpoint({keys})", status=1).stderr

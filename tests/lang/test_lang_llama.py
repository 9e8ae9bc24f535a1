"""What a decoder needs of the language, and the Llama of examples/llama against one in NumPy."""

import shutil

import kina as package
import numpy as np
import pytest
from c_programs import build, execute
from gguf_files import random_tensor, values_of, write_gguf
from harness import ROOT, assert_close, kina, normal
from kina_programs import assert_gives, output_of
from targets import on_every_target

COUNTER = """fn(x: F32, state seen: {count: I32, total: F32}, state last: tensor<F32, [2]>) {
  let total = seen.total + x in
  (total / cast<F32>(seen.count + 1), {total, count: seen.count + 1}, stack((last[1], x)))
}"""


def test_state_starts_as_zeros(target):
    lines = output_of(COUNTER, "--input=f32=3", target=target)
    assert lines == ["f32=3", "i32=1", "f32=3", "2xf32=0 3"]


def test_state_lasts_between_calls():
    function = package.compile(COUNTER)
    assert [float(function(x)[0]) for x in (1.0, 3.0, 8.0)] == [1, 2, 4]
    assert function.state["last"].tolist() == [3, 8] and function.state["seen.count"] == 3
    function.state.reset()
    assert function(5.0)[0] == 5
    assert package.compile(COUNTER, parameters={"seen.total": np.float32(9)})(1.0)[0] == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fn(state s: F32) { s }", "a tuple of its result and 1 new state, not `F32`"),
        ("fn(state s: F32) { ((), cast<I32>(s)) }", "the new `s` must be `F32`"),
        ("fn<n>(state s: tensor<F32, [n]>) { ((), s) }", "state needs static sizes"),
        ("updateSlice(iota<4>(), 2, iota<3>())", "a slice of 3 does not fit there on axis 0"),
        ("updateSlice(iota<4>(), -1, iota<1>())", "a slice of 1 does not fit there on axis 0"),
        ("updateSlice(iota<4>(), iota<2>(), 1)", "a slice starts at one integer"),
        ("updateSlice(1, 0, iota<2>())", "too many indices"),
        ("foldItems(iota<2>(), 0, fn(i, a, x) { a })", "`foldItems` runs over a tuple"),
        ('require(true, "half is", 0.5)', "a message is strings and integers"),
        ('save("a.gguf", {w: 1})', "a GGUF file can only be loaded"),
    ],
)
def test_errors(text, message):
    assert message in kina("check", "-", input=text, status=1).stderr


def test_checks_end_the_run(target):
    text = """fn<n>(x: tensor<I32, [n]>, at: I32) {
      let _ = require(at != 1, "not at", at, "with", n) in updateSlice(iota<4>(), at, x)
    }"""

    def run(at, **options):
        flags = ["--input=2xi32=7 8", f"--input=i32={at}", f"--target={target}"]
        return kina("run", "-", *flags, input=text, **options)

    assert "4xi32=0 1 7 8" in run(2).stdout
    assert "not at 1 with 2" in run(1, status=1).stderr
    for at in (3, -1):
        assert f"a slice of 2 does not fit at {at} on axis 0" in run(at, status=1).stderr


def rope(x, positions, base):
    half = x.shape[-1] // 2
    turns = np.exp(1j * positions[:, None, None] * base ** (-np.arange(half) / half))
    return (np.ascontiguousarray(x, np.float64).view(complex) * turns).view(float)


def attend(q, keys, values, is_visible):
    keys, values = (np.repeat(x, q.shape[1] // len(x), 0) for x in (keys, values))
    scores = np.where(is_visible, np.einsum("nhd,htd->hnt", q, keys) / q.shape[2] ** 0.5, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("hnt,htd->nhd", weights / weights.sum(-1, keepdims=True), values)


@on_every_target
def test_functions(target):
    q, k, v, at = normal(3, 6, 8), normal(2, 5, 8), normal(2, 5, 8, seed=1), np.int32(2)
    changed, part = k.copy(), np.zeros_like(q[0, :2])
    changed[1, 2:4], part[:] = q[0, :2], 2
    mask, positions = np.arange(5) <= np.arange(2, 5)[:, None], np.arange(2, 5)
    slope = "(handle fn(p) { 2.0 * updateSlice(k, (1, at), p) }(q[0, :2]) with reverseMode).1"
    cases = [
        ("updateSlice(k, (1, at), q[0, :2])", changed),
        (slope, part),
        ("foldItems((at, q, 1.5), 0.0, fn(i, a, x) { a + i * cast<F32>(sum(x)) })", q.sum() + 3),
        ("rope(q, ropeAngles<8>(at + iota<3>(), 100.0))", np.float32(rope(q, positions, 100))),
        ("groupedAttention(q, k, v, mask)", np.float32(attend(q, k, v, mask))),
        ("handle sample(q, 0.0) with seeded(1)", q.argmax(-1).astype(np.int32)),
    ]
    assert_gives(cases, {"q": q, "k": k, "v": v, "at": at, "mask": mask}, target)


def test_samples_follow_the_softmax():
    text = """fn(logits: tensor<F32, [4]>) {
      handle sample(broadcastTo<[40000, 4]>(logits), 0.5) with seeded(3)
    }"""
    shares = np.array([0.5, 0.3, 0.2, 0])
    with np.errstate(divide="ignore"):
        counts = np.bincount(package.compile(text)(np.float32(np.log(shares) / 2)), minlength=4)
    np.testing.assert_allclose(counts / 40000, shares, atol=0.01)


SIZES = "layers: 2, width: 256, hidden: 512, heads: 4, keyHeads: 2, vocabulary: 300"
MATRICES = {
    "attn_q": ("Q4_K", 256, 256),
    "attn_k": ("Q5_0", 128, 256),
    "attn_v": ("Q6_K", 128, 256),
    "attn_output": ("Q4_0", 256, 256),
    "ffn_gate": ("Q5_K", 512, 256),
    "ffn_up": ("BF16", 512, 256),
    "ffn_down": ("Q4_1", 256, 512),
}
KEYS = {
    "llama.block_count": 2,
    "llama.context_length": 2048,
    "llama.attention.head_count": 4,
    "llama.attention.head_count_kv": 2,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "llama.rope.freq_base": 1000.0,
}
PROMPT = np.array([5, 299, 17, 0, 42, 42, 133], np.int32)


def tiny_llama(folder, form: str, keys=()) -> dict:
    """Writes model.kina and model.gguf, and gives the weights' values."""
    tensors = {"token_embd": random_tensor("Q8_0", 300, 256)}
    tensors |= {"output": random_tensor("Q6_K", 300, 256)} if form == "untied" else {}
    norms = ["output_norm"]
    for i in range(2):
        tensors |= {f"blk.{i}.{k}": random_tensor(*v, seed=i) for k, v in MATRICES.items()}
        norms += [f"blk.{i}.attn_norm", f"blk.{i}.ffn_norm"]
    for seed, name in enumerate(norms):
        gains, kind = random_tensor("F32", 256, seed=seed)
        tensors[name] = gains / 64, kind
    named = {f"{name}.weight": each for name, each in tensors.items()}
    write_gguf(folder / "model.gguf", named, keys=KEYS | dict(keys), architecture="llama")
    shutil.copy(ROOT / "examples/llama/llama.kina", folder)
    text = f'(import "llama.kina").{form}<F32>({{{SIZES}, ropeBase: 1000.0, context: 12}})'
    (folder / "model.kina").write_text(text)
    return {name: values_of(each).astype(np.float64) for name, each in tensors.items()}


def logits_of(weights: dict, tokens) -> np.ndarray:
    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * weights[name]

    x, positions = weights["token_embd"][tokens], np.arange(len(tokens))
    for i in range(2):
        w = {name: weights[f"blk.{i}.{name}"].T for name in MATRICES}
        h = norm(x, f"blk.{i}.attn_norm")
        q, k, v = ((h @ w[f"attn_{name}"]).reshape(len(x), -1, 64) for name in "qkv")
        q, k = rope(q, positions, 1000), rope(k, positions, 1000)
        attended = attend(q, k.swapaxes(0, 1), v.swapaxes(0, 1), positions <= positions[:, None])
        x = x + attended.reshape(x.shape) @ w["attn_output"]
        h = norm(x, f"blk.{i}.ffn_norm")
        gate = h @ w["ffn_gate"]
        x = x + (gate / (1 + np.exp(-gate)) * (h @ w["ffn_up"])) @ w["ffn_down"]
    return np.float32(norm(x, "output_norm") @ weights.get("output", weights["token_embd"]).T)


def test_llama_reads_a_prompt_in_any_parts(tmp_path):
    expected = logits_of(tiny_llama(tmp_path, "untied"), PROMPT)
    model = tmp_path / "model.kina"
    function = package.compile(model, function="each", parameters=model.with_suffix(".gguf"))
    for start, end in [(0, 7), (0, 1), (1, 5), (5, 6), (6, 7)]:
        chosen, logits, *_ = function(PROMPT[start:end], start, 0.0, 0)
        assert_close(logits, expected[start:end], rtol=1e-3)
        np.testing.assert_array_equal(chosen, expected[start:end].argmax(-1))
    with pytest.raises(package.Error, match="the cache holds 12 tokens, but 13 were given"):
        function(PROMPT, 6, 0.0, 0)
    for token in (-1, 300):
        with pytest.raises(package.Error, match="a token must be from 0 to 299"):
            function(np.array([1, token], np.int32), 0, 0.0, 0)
    # No failure has changed the cache, and going back forgets what followed.
    assert_close(function(PROMPT[3:4], 3, 0.0, 0)[1], expected[3:4], rtol=1e-3)
    for start in (5, -1):
        with pytest.raises(package.Error, match=f"is {start} but only 4 tokens have been read"):
            function(PROMPT[5:6], start, 0.0, 0)


@pytest.mark.parametrize(
    ("form", "keys", "cause"),
    [
        ("untied", {}, "its tensor 'output.weight'"),
        ("tied", {"llama.block_count": 3}, "'llama.block_count' is 3"),
        ("tied", {"llama.attention.head_count": 8}, "'llama.attention.head_count' is 8"),
        ("tied", {"llama.attention.layer_norm_rms_epsilon": 1e-6}, "epsilon' is 1e-06"),
        ("tied", {"llama.rope.freq_base": 5e5}, "is 500000, but the program is written for 1000"),
        ("tied", {"llama.rope.scaling.factor": 4.0}, "'llama.rope.scaling.factor' is 4"),
        ("tied", {"llama.attention.sliding_window": 4}, "takes no account of that key"),
    ],
)
def test_llama_refuses_another_model(form, keys, cause, tmp_path):
    tiny_llama(tmp_path, form, keys)
    text = (tmp_path / "model.kina").read_text().replace("untied", "tied")
    flags = ["--parameters=model.gguf", "-o", "llama.a"]
    assert cause in kina("compile", "-", *flags, input=text, cwd=tmp_path, status=1).stderr


def test_llama_generates_from_c(tmp_path):
    weights, tokens = tiny_llama(tmp_path, "tied"), PROMPT.tolist()
    kina("compile", "model.kina", "--parameters=model.gguf", "-o", "llama.a", cwd=tmp_path)
    build(tmp_path, ROOT / "examples/llama/generate.c", "llama.a")
    for _ in range(6):
        tokens.append(logits_of(weights, tokens)[-1].argmax())
    printed = execute(tmp_path, "./program", "model.gguf", 6, *PROMPT).stdout
    assert list(map(int, printed.split())) == tokens[7:]
    errors = execute(tmp_path, "./program", "model.gguf", 1, *tokens, status=1).stderr
    assert "the cache holds 12 tokens, but 13 were given" in errors

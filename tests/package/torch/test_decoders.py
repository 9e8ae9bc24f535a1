"""Hugging Face decoders with a cache, against the same models reading a whole text at once."""

import os
import subprocess
import sys
from unittest import mock

import kina
import kina.torch
import numpy as np
import pytest
import torch
import transformers
from kina.torch._support import importer_version

SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
FAMILIES = {
    "Llama": {},
    "Qwen3": {"head_dim": 32},
    "Gemma2": {
        "head_dim": 16,
        "sliding_window": 5,
        "num_hidden_layers": 2,
        "attn_logit_softcapping": 0.5,
        "attn_implementation": "eager",
    },
    "Phi3": {},
    "Mistral": {"sliding_window": 6},
    "Mixtral": {"num_local_experts": 20},
}


def make(family, dtype=torch.float32):
    torch.manual_seed(0)
    settings = SIZES | HEADS | {"initializer_range": 0.2} | FAMILIES[family]
    config = getattr(transformers, f"{family}Config")(**settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def error_of(actual, expected):
    return float((torch.as_tensor(actual) - expected).norm() / expected.norm())


@torch.no_grad()
def check(step, model, limit):
    tokens = torch.randint(1, 64, (1, 24))
    expected = model(tokens).logits.float()
    # A prompt, single tokens, more prompt up to the cache's end, and a return to the middle.
    for start, end in [(0, 9), (9, 10), (10, 11), (11, 24), (3, 4)]:
        logits, *_ = step(tokens[:, start:end], torch.tensor(start))
        assert error_of(logits, expected[:, end - 1]) < limit


@pytest.mark.parametrize("family", ["Qwen3", "Gemma2", "Phi3", "Mistral", "Mixtral"])
def test_families(family):
    model = make(family)
    check(kina.torch.compile_decoder(model, context=24), model, 1e-5)


def test_a_bf16_mixture():
    model = make("Mixtral", torch.bfloat16)
    check(kina.torch.compile_decoder(model, context=24), model, 0.1)


def test_a_kept_library_with_a_cache_of_bytes(tmp_path):
    model = make("Llama")
    kina.torch.compile_decoder(model, context=24, cache_dtype=torch.int8, output=tmp_path / "m.so")
    step = kina.load(tmp_path / "m.so", parameters=tmp_path / "m.safetensors")
    check(step, model, 0.03)
    before = dict(step.state)
    assert np.dtype(np.int8) in {each.dtype for each in before.values()}
    with pytest.raises(kina.RunError, match="do not fit in the cache, which holds 24"):
        step(torch.ones(1, 5, dtype=torch.int64), torch.tensor(20))
    with pytest.raises(kina.RunError, match="past the tokens that are in the cache"):
        step(torch.ones(1, 1, dtype=torch.int64), torch.tensor(5))
    with pytest.raises(kina.RunError, match="there are no tokens"):
        step(torch.ones(1, 0, dtype=torch.int64), torch.tensor(2))
    with pytest.raises(kina.RunError, match="a token must be from 0 to 63"):
        step(torch.tensor([[1, 64]]), torch.tensor(2))
    np.testing.assert_equal(dict(step.state), before)


@torch.no_grad()
def test_a_padded_batch():
    model = make("Llama")
    options = {"context": 16, "batch": 2, "cache_dtype": torch.float16, "every_token": True}
    step = kina.torch.compile_decoder(model, **options)
    tokens, padding = torch.randint(1, 64, (2, 10)), torch.tensor([0, 4])
    first, *_ = step(tokens[:, :9], torch.tensor(0), padding)
    second, *_ = step(tokens[:, 9:], torch.tensor(9), padding)
    for logits, own, skipped in zip(torch.cat([first, second], 1), tokens, padding, strict=True):
        assert error_of(logits[skipped:], model(own[None, skipped:]).logits[0]) < 3e-3


@pytest.mark.filterwarnings("ignore:While compiling")
def test_the_export_of_transformers():
    from transformers.integrations.executorch import convert_and_export_with_cache

    model = make("Llama")
    model.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 24},
    )
    length = torch.export.Dim.DYNAMIC
    program = convert_and_export_with_cache(
        model,
        torch.ones(1, 2, dtype=torch.int64),
        torch.arange(2),
        dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
    )
    exported = kina.torch.export(program)
    function = kina.compile(exported.text, parameters=exported.parameters)

    def step(tokens, start):
        return [function(tokens, start + torch.arange(tokens.shape[1]))[0][:, -1]]

    check(step, model, 1e-5)


def test_an_export_is_kept_until_the_model_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("KINA_CACHE", str(tmp_path))
    trace = mock.Mock(wraps=torch.export.export)
    monkeypatch.setattr(torch.export, "export", trace)

    def traces(change):
        model = make("Llama")
        with torch.no_grad():
            change(model)
        trace.reset_mock()
        step = kina.torch.compile_decoder(model, context=24)
        assert not any(each.any() for each in step.state.values())
        check(step, model, 1e-5)
        return trace.called

    assert traces(lambda model: None)
    assert not traces(lambda model: model.lm_head.weight.normal_())
    assert traces(lambda model: setattr(model.model.norm, "variance_epsilon", 0.5))
    for _ in range(2):
        assert traces(lambda model: model.lm_head.register_forward_hook(lambda _, __, y: y * 2))
    for entry in tmp_path.glob("llvmcache-*"):
        entry.write_bytes(entry.read_bytes().replace(b"aten.silu", b"aten.tanh"))
    assert traces(lambda model: None)


def test_processes_agree_on_the_key():
    script = "from kina.torch._support import *; print(importer_version())"
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    theirs = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert theirs.strip() == importer_version()

"""Each contender reads tokens at a place in its cache, and gives the logits that follow."""

import ctypes
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bench.llm.models import EXAMPLE, Model
from bench.support import kina_command  # noqa: F401  It lets `import kina` find this checkout.
from bench.support.artefacts import kept

LONGEST = 2048
CAPACITY = LONGEST + 256
BATCH = 512  # llama.cpp's default.


class Contender(Protocol):
    def fill(self, tokens: np.ndarray) -> None:
        """Leaves the cache as long as `tokens`. What it then holds need not come from them."""

    def read(self, tokens: np.ndarray, start: int) -> np.ndarray:
        """Forgets what the cache holds from `start` on."""


def kina_source(config: dict[str, Any], cached: str = "F16") -> str:
    form = "tied" if config["tie_word_embeddings"] else "untied"
    return f"""(import "{EXAMPLE}/llama.kina").{form}<{cached}>({{
      layers: {config["num_hidden_layers"]}, width: {config["hidden_size"]},
      hidden: {config["intermediate_size"]}, heads: {config["num_attention_heads"]},
      keyHeads: {config["num_key_value_heads"]}, vocabulary: {config["vocab_size"]},
      ropeBase: {float(config["rope_theta"])}, context: {CAPACITY}
    }})"""


def fill_state(state: Any, length: int) -> None:
    """Its one scalar is the cache's length."""
    for name, old in state.items():
        values = np.random.default_rng(0).standard_normal(old.shape[-2:]) if old.ndim else length
        state[name] = np.broadcast_to(np.asarray(values, old.dtype), old.shape)


class Kina:
    """llama.cpp rounds what meets its weights, to bf16 or to 8 bits, and so does this."""

    def __init__(self, model: Model, kind: str, threads: int, *, is_for_each: bool = False) -> None:
        import kina

        self.function = kina.compile(
            kina_source(model.config),
            function="each" if is_for_each else "main",
            parameters=model.gguf_file(kind),
            precision="bf16" if kind == "BF16" else "int8",
            threads=threads,
        )

    def fill(self, tokens: np.ndarray) -> None:
        fill_state(self.function.state, len(tokens))

    def read(self, tokens: np.ndarray, start: int) -> np.ndarray:
        return self.function(tokens, np.int32(start), np.float32(0), np.int64(0))[1]


class Decoder:
    """The stock model of `transformers`, which Kina quantises itself."""

    def __init__(self, model: Model, kind: str, threads: int) -> None:
        import kina.torch
        import torch
        from transformers import AutoModelForCausalLM

        self.function = kina.torch.compile_decoder(
            AutoModelForCausalLM.from_pretrained(model.hugging_face_folder(), dtype=torch.float32),
            context=CAPACITY,
            cache_dtype=torch.float16,
            precision="bf16" if kind == "BF16" else "int8",
            quantize={"BF16": None, "Q8_0": "int8", "Q4_0": "int4"}[kind],
            threads=threads,
        )

    def fill(self, tokens: np.ndarray) -> None:
        fill_state(self.function.state, len(tokens))

    def read(self, tokens: np.ndarray, start: int) -> np.ndarray:
        return self.function(tokens[None].astype(np.int64), np.int64(start))[0][0]


class LlamaCpp:
    def __init__(
        self, model: Model, kind: str, threads: int, *, is_flash: bool, is_for_each: bool = False
    ) -> None:
        import llama_cpp

        self.api, self.model, self.is_flash = llama_cpp, model, is_flash
        self.is_for_each = is_for_each
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
        self.weights = llama_cpp.llama_model_load_from_file(
            bytes(model.gguf_file(kind)), llama_cpp.llama_model_default_params()
        )
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = CAPACITY, CAPACITY, BATCH
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(is_flash)
        self.context = llama_cpp.llama_init_from_model(self.weights, options)
        self.batch = llama_cpp.llama_batch_init(CAPACITY, 0, 1)
        self.vocabulary = model.config["vocab_size"]
        for i in range(CAPACITY):
            self.batch.n_seq_id[i], self.batch.seq_id[i][0] = 1, 0

    def __del__(self) -> None:
        self.api.llama_batch_free(self.batch)
        self.api.llama_free(self.context)
        self.api.llama_model_free(self.weights)

    def fill(self, tokens: np.ndarray) -> None:
        """One saved cache serves all of a model's formats."""

        def save(folder: Path) -> None:
            self.read(tokens, 0)
            state = (ctypes.c_uint8 * self.api.llama_state_seq_get_size(self.context, 0))()
            self.api.llama_state_seq_get_data(self.context, state, len(state), 0)
            (folder / "state").write_bytes(state)

        place = self.model.cache / self.model.name / f"llama.cpp-{self.is_flash}-{len(tokens)}"
        saved = (kept(place, [self.api.__version__], save) / "state").read_bytes()
        state = (ctypes.c_uint8 * len(saved)).from_buffer_copy(saved)
        if not self.api.llama_state_seq_set_data(self.context, state, len(state), 0):
            raise RuntimeError("llama.cpp cannot restore its cache")

    def read(self, tokens: np.ndarray, start: int) -> np.ndarray:
        count, batch = len(tokens), self.batch
        rows = count if self.is_for_each else 1
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, start, -1)
        batch.n_tokens = count
        np.ctypeslib.as_array(batch.token, (count,))[:] = tokens
        np.ctypeslib.as_array(batch.pos, (count,))[:] = np.arange(start, start + count)
        np.ctypeslib.as_array(batch.logits, (count,))[:] = np.arange(count) >= count - rows
        if status := self.api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        logits = self.api.llama_get_logits(self.context)
        return np.ctypeslib.as_array(logits, (rows, self.vocabulary)).squeeze()


class OnnxRuntime:
    """Its builder quantises the model itself, in groups of 32. Its CPU kernels have no bf16."""

    @staticmethod
    def build(model: Model, kind: str) -> Path:
        precision = "int8" if kind == "Q8_0" else "int4"
        options = ["block_size=32", "accuracy_level=4", "prune_lm_head=true"]

        def fill(folder: Path) -> None:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
            places = ["-i", model.hugging_face_folder(), "-o", folder, "-c", folder / "scratch"]
            command = [*builder, *places, "-p", precision, "--extra_options", *options]
            with (folder / "log").open("w") as log:
                subprocess.run(list(map(str, command)), check=True, stdout=log, stderr=log)

        sources = [model.config, options, importlib.metadata.version("onnxruntime-genai")]
        return kept(model.cache / model.name / f"ort-{precision}", sources, fill)

    def __init__(self, model: Model, kind: str, threads: int) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(self.build(model, kind)))
        session = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": session}}))
        self.model = genai.Model(config)
        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(max_length=CAPACITY)
        self.generator, self.length = genai.Generator(self.model, parameters), 0

    def fill(self, tokens: np.ndarray) -> None:
        for start in range(self.length, len(tokens), BATCH):
            self.read(tokens[start : start + BATCH], start)

    def read(self, tokens: np.ndarray, start: int) -> np.ndarray:
        if start != self.length:
            self.generator.rewind_to(start)
        self.generator.append_tokens(tokens)
        self.length = start + len(tokens)
        return self.generator.get_logits().reshape(-1)

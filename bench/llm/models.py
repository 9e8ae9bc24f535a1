"""The models of the race, and their files in each format."""

import ctypes
import functools
import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy

from bench.support.artefacts import kept

EXAMPLE = Path(__file__).parents[2] / "examples/llama"
sys.path.insert(0, str(EXAMPLE))
import convert  # noqa: E402

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The shapes of TinyLlama.
BILLION = {
    "num_hidden_layers": 22,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "tie_word_embeddings": False,
}
# K formats need rows that are multiples of 256, which SmolLM2's are not.
FORMATS = {"smollm2": ("BF16", "Q8_0", "Q4_0"), "billion": ("BF16", "Q8_0", "Q4_0", "Q4_K")}
RUN = 256  # Random matrices are made of runs of this many weights, drawn from a pool.


@functools.cache
def smollm2_folder() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOLLM2, allow_patterns=["*.safetensors", "*.json"]))


@dataclass
class Model:
    name: str
    cache: Path

    @property
    def config(self) -> dict[str, Any]:
        config = json.loads((smollm2_folder() / "config.json").read_text())
        return config | (BILLION if self.name == "billion" else {})

    def gguf_file(self, kind: str) -> Path:
        def fill(folder: Path) -> None:
            if self.name == "smollm2":
                return convert.convert(str(smollm2_folder()), str(folder / "model.gguf"), kind)
            return convert.write(folder / "model.gguf", self.config, self._random_tensors(kind))

        return kept(self.cache / self.name / kind, [self.config], fill) / "model.gguf"

    def bytes_for_a_token(self, kind: str) -> int:
        """Of the weights. An embedding that is not the output's matrix too gives only one row."""
        unread = "" if self.config["tie_word_embeddings"] else "token_embd.weight"
        tensors = gguf.GGUFReader(self.gguf_file(kind)).tensors
        return sum(int(each.n_bytes) for each in tensors if each.name != unread)

    def hugging_face_folder(self) -> Path:
        def fill(folder: Path) -> None:
            for path in smollm2_folder().glob("*.json"):
                shutil.copyfile(path, folder / path.name)
            (folder / "config.json").write_text(json.dumps(self.config))
            tensors = self._random_tensors("BF16", with_gguf_names=False)
            arrays = {
                name: data.view(ml_dtypes.bfloat16) if data.ndim == 2 else data
                for name, data, _ in tensors
            }
            safetensors.numpy.save_file(arrays, folder / "model.safetensors", {"format": "pt"})

        if self.name == "smollm2":
            return smollm2_folder()
        return kept(self.cache / self.name / "hugging_face", [self.config], fill)

    def _shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        config = self.config
        width, hidden = config["hidden_size"], config["intermediate_size"]
        keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
        yield "model.embed_tokens", (config["vocab_size"], width)
        yield "lm_head", (config["vocab_size"], width)
        yield "model.norm", (width,)
        layer = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (hidden, width),
            "mlp.up_proj": (hidden, width),
            "mlp.down_proj": (width, hidden),
        }
        for i in range(config["num_hidden_layers"]):
            yield from ((f"model.layers.{i}.{name}", shape) for name, shape in layer.items())

    def _random_tensors(self, kind: str, with_gguf_names: bool = True) -> Iterator[convert.Tensor]:
        """Only the pool is quantised, which saves minutes. No two matrices are alike."""
        rng = np.random.default_rng(0)
        pool = rng.standard_normal((4096, RUN), np.float32) * np.float32(0.02)
        # llama.cpp's choice for the output's matrix.
        kinds = {kind: kind, "lm_head": "Q6_K" if kind.startswith("Q4") else kind}
        pools = {each: encode(pool, gguf.GGMLQuantizationType[each]) for each in kinds.values()}
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.config["num_hidden_layers"])
        for name, shape in self._shapes():
            full = f"{names.get_name(name) if with_gguf_names else name}.weight"
            if len(shape) == 1:
                yield full, np.ones(shape, np.float32), gguf.GGMLQuantizationType.F32
                continue
            own = kinds.get(name, kind)
            runs = pools[own][rng.integers(len(pool), size=(shape[0], shape[1] // RUN))]
            yield full, runs.reshape(shape[0], -1), gguf.GGMLQuantizationType[own]


def encode(rows: np.ndarray, stored: gguf.GGMLQuantizationType) -> np.ndarray:
    """By ggml's own quantiser, since the `gguf` package cannot write K formats."""
    from llama_cpp import llama_cpp

    encoded = np.empty(gguf.quant_shape_to_byte_shape(rows.shape, stored), np.uint8)
    quantize = llama_cpp._lib.ggml_quantize_chunk
    quantize.argtypes = [
        ctypes.c_int,
        *[ctypes.c_void_p] * 2,
        *[ctypes.c_int64] * 3,
        ctypes.c_void_p,
    ]
    quantize(stored, rows.ctypes.data, encoded.ctypes.data, 0, *rows.shape, None)
    return encoded

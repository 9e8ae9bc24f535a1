"""Writes a Hugging Face Llama as a GGUF file: convert.py MODEL OUTPUT.gguf [TYPE].

MODEL is a folder or a name on the hub. TYPE is F32, F16, BF16, Q8_0 (the default), Q5_0 or Q4_0.
The file has no tokenizer. This needs the packages gguf, huggingface_hub, ml_dtypes and safetensors.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  It lets NumPy read bf16.
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Config = dict[str, Any]
Tensor = tuple[str, NDArray[Any], gguf.GGMLQuantizationType]


def read_weights(folder: Path, config: Config) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """With GGUF's names, and its order of the rows of Q and K."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "numpy") as file:
            for name in file.keys():  # noqa: SIM118
                if name.endswith(".inv_freq"):  # Old files keep what follows from RoPE's base.
                    continue
                weight = file.get_tensor(name).astype(np.float32)
                # Hugging Face turns the two halves of a head together, and GGUF its neighbours.
                if count := heads.get(name.split(".")[-2]):
                    halves = weight.reshape(count, 2, -1, weight.shape[1])
                    weight = halves.swapaxes(1, 2).reshape(weight.shape)
                yield names.get_name(name, try_suffixes=[".weight"]) or name, weight


def quantize(name: str, weight: NDArray[np.float32], config: Config, kind: str) -> Tensor:
    """As llama.cpp does, it leaves the norms f32, and gives the output's matrix more bits."""
    output = "token_embd.weight" if config["tie_word_embeddings"] else "output.weight"
    own = "F32" if weight.ndim == 1 else "Q8_0" if name == output and kind[0] == "Q" else kind
    stored = gguf.GGMLQuantizationType[own]
    return name, gguf.quantize(weight, stored), stored


def write(path: Path, config: Config, tensors: Iterable[Tensor]) -> None:
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    for name, data, stored in tensors:
        writer.add_tensor(name, data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def find_model(model: str) -> Path:
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["*.safetensors", "config.json"]))


def convert(model: str, output: str, kind: str = "Q8_0") -> None:
    folder = find_model(model)
    config = json.loads((folder / "config.json").read_text())
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    is_scaled = rope.get("rope_type", rope.get("type", "default")) != "default"
    has_biases = config.get("attention_bias") or config.get("mlp_bias")
    usual = {"model_type": "llama", "hidden_act": "silu", "rms_norm_eps": 1e-5}
    if is_scaled or has_biases or any(config.get(key) != usual[key] for key in usual):
        sys.exit(f"{model} is not what llama.kina computes; docs/gguf.md says what that is")
    weights = read_weights(folder, config)
    write(Path(output), config, (quantize(*each, config, kind) for each in weights))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    convert(*sys.argv[1:])

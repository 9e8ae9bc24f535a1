"""GGUF files, written by the `gguf` package."""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

BLOCK_FORMATS = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K")
FORMATS = ("F32", "F16", "BF16", *BLOCK_FORMATS)
# Where a block's f16 factors lie, if not only at its start.
HALVES = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,)}


def random_tensor(kind: str, *shape: int, seed: int = 0) -> tuple[np.ndarray, Type]:
    """All of a block's bits are random, but for the exponents of its factors."""
    rng = np.random.default_rng([seed, *shape])
    if "Q" not in kind:
        return gguf.quantize(rng.standard_normal(shape, np.float32), Type[kind]), Type[kind]
    weights, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = rng.integers(0, 256, (np.prod(shape) // weights, size), np.uint8)
    for at in HALVES.get(kind, (0,)):
        factors = rng.standard_normal((len(blocks), 1)) / (256 if "K" in kind else 8)
        blocks[:, at : at + 2] = factors.astype(np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1), Type[kind]


def values_of(tensor: tuple[np.ndarray, Type]) -> np.ndarray:
    return gguf.dequantize(*tensor)


def write_gguf(
    path: Path, tensors: dict, alignment: int | None = None, keys=(), architecture="test"
) -> Path:
    """Its header has values of each kind too."""
    writer = gguf.GGUFWriter(path, architecture)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_array("words", ["a", "", "été"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_float64("number", 0.5)
    writer.add_bool("flag", True)
    for name, value in dict(keys).items():
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

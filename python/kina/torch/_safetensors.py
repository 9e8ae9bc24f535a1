"""Writes weights as a safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch

from kina._errors import Error
from kina.torch._spelling import tensor_bytes

_NAMES = {
    torch.bool: "BOOL",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.uint8: "U8",
    torch.uint16: "U16",
    torch.uint32: "U32",
    torch.uint64: "U64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.complex64: "C64",
}
_ALIGNMENT = 64


def save(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    # The format allows no gaps. With the widest elements first, each is still aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    entries, offset = {}, 0
    for name, tensor in ordered:
        if tensor.dtype not in _NAMES:
            raise Error(f"safetensors cannot hold '{name}', which is {tensor.dtype}")
        end = offset + tensor.numel() * tensor.element_size()
        entries[name] = {
            "dtype": _NAMES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [offset, end],
        }
        offset = end
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _, tensor in ordered:
            file.write(tensor_bytes(tensor))

"""How the Torch dialect spells types, literals and places."""

import math
import re
import struct
from pathlib import Path
from typing import Any

import torch

from kina._arrays import to_numpy
from kina._errors import CompileError

# An element type's name, and its number in c10::ScalarType.
DTYPES = {
    torch.uint8: ("ui8", 0),
    torch.int8: ("si8", 1),
    torch.int16: ("si16", 2),
    torch.int32: ("si32", 3),
    torch.int64: ("si64", 4),
    torch.float16: ("f16", 5),
    torch.float32: ("f32", 6),
    torch.float64: ("f64", 7),
    torch.complex64: ("complex<f32>", 9),
    torch.complex128: ("complex<f64>", 10),
    torch.bool: ("i1", 11),
    torch.bfloat16: ("bf16", 15),
    torch.float8_e5m2: ("f8E5M2", 23),
    torch.float8_e4m3fn: ("f8E4M3FN", 24),
    torch.uint16: ("ui16", 27),
    torch.uint32: ("ui32", 28),
    torch.uint64: ("ui64", 29),
}
# Layouts and memory formats, by their numbers in c10.
ENUMERATORS = {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}
BOOL, INT, FLOAT, NONE = "!torch.bool", "!torch.int", "!torch.float", "!torch.none"

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_GENERATED_FILES = ("<eval_with_key>", "torch/")
_LIBRARY_FOLDERS = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent) + "/")


def known(number: Any) -> Any:
    """A possibly symbolic number's value if it has only one, else None. Adds no guard."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    expression = number.node.expr
    return None if expression.free_symbols else number.node.pytype(expression)


def dtype_entry(dtype: torch.dtype) -> tuple[str, int]:
    if dtype not in DTYPES:
        raise CompileError(f"{dtype} is not supported")
    return DTYPES[dtype]


def type_of(example: Any) -> str:
    """The type of a value that tracing saw."""
    match example:
        case torch.Tensor():
            if example.layout != torch.strided:
                raise CompileError(f"a tensor with the layout {example.layout} is not supported")
            sizes = ",".join("?" if known(n) is None else str(known(n)) for n in example.shape)
            return f"!torch.vtensor<[{sizes}],{dtype_entry(example.dtype)[0]}>"
        case bool() | torch.SymBool():
            return BOOL
        case int() | torch.SymInt():
            return INT
        case float() | torch.SymFloat():
            return FLOAT
        case None:
            return NONE
    raise CompileError(f"a value of type {type(example).__name__} is not supported")


def float_literal(value: float) -> str:
    if not math.isfinite(value):
        return "0x" + struct.pack(">d", value).hex().upper()
    short = f"{value:e}"
    return short if float(short) == value else f"{value:.16e}"


def string_literal(text: str) -> str:
    def spell(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"

    return '"' + "".join(map(spell, text.encode(errors="backslashreplace"))) + '"'


def tensor_literal(tensor: torch.Tensor) -> str:
    """A dense attribute, with its type."""
    if tensor.numel() == 0:
        elements = ""
    elif tensor.dtype == torch.bool:
        elements = str(tensor.tolist()).lower()
    else:
        elements = f'"0x{to_numpy(tensor.cpu()).tobytes().hex().upper()}"'
    sizes = "".join(f"{size}x" for size in tensor.shape)
    return f"dense<{elements}> : tensor<{sizes}{dtype_entry(tensor.dtype)[0]}>"


def place_of(node: torch.fx.Node) -> tuple[str, int] | None:
    """The file and line that made a node: the innermost outside PyTorch, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_GENERATED_FILES)]
    frames = [frame for frame in frames if not frame[0].startswith(_LIBRARY_FOLDERS)] or frames
    return (frames[-1][0], int(frames[-1][1])) if frames else None

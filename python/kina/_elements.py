"""Element types: NumPy's, and their names in MLIR and in safetensors."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class Element(NamedTuple):
    dtype: np.dtype[Any]
    name: str
    safetensors_name: str | None


# In the order of kina_element_type.
ELEMENTS = [
    Element(np.dtype(type), name, safetensors_name)
    for type, name, safetensors_name in [
        (np.bool_, "i1", "BOOL"),
        (ml_dtypes.int4, "i4", None),
        (np.int8, "i8", "I8"),
        (np.int16, "i16", "I16"),
        (np.int32, "i32", "I32"),
        (np.int64, "i64", "I64"),
        (ml_dtypes.uint4, "ui4", None),
        (np.uint8, "ui8", "U8"),
        (np.uint16, "ui16", "U16"),
        (np.uint32, "ui32", "U32"),
        (np.uint64, "ui64", "U64"),
        (ml_dtypes.float8_e4m3fn, "f8E4M3FN", "F8_E4M3"),
        (ml_dtypes.float8_e5m2, "f8E5M2", "F8_E5M2"),
        (np.float16, "f16", "F16"),
        (ml_dtypes.bfloat16, "bf16", "BF16"),
        (np.float32, "f32", "F32"),
        (np.float64, "f64", "F64"),
        (np.complex64, "complex<f32>", "C64"),
        (np.complex128, "complex<f64>", None),
    ]
]
BY_DTYPE = {element.dtype: element for element in ELEMENTS}
# The library keeps two of these in a byte, and NumPy one.
PACKED = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))


def spell_type(shape: tuple[int | None, ...], dtype: np.dtype[Any]) -> str:
    """Such as 2x?xf32."""
    name = BY_DTYPE[dtype].name if dtype in BY_DTYPE else str(dtype)
    return "".join("?x" if size is None else f"{size}x" for size in shape) + name

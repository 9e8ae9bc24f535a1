"""Runs each function of LLVM's test of named ops, and compares the targets.

named_ops.py KINA generalize_named_ops.mlir
"""

import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

DTYPES = {"i1": "bool", "i8": "int8", "i32": "int32", "f32": "float32", "complex<f32>": "complex64"}


def arguments_of(text: str) -> list[tuple[list[int], str]]:
    """Shapes and element types. A dynamic size is 3, or 2 in a window and its output."""
    signature = re.split(r"func\.func @\w+\(", text)[1].split(")")[0]
    found = re.findall(r": *(?:\w+<((?:[\d?]+x)+))?(complex<f32>|\w+)", signature)
    shapes = [
        [3 if size == "?" else int(size) for size in dims.split("x")[:-1]] for dims, _ in found
    ]
    if convolution := re.search(r"linalg\.conv_\dd_[a-z]+_([a-z]+)", text):
        shapes[1] = [2 if letter in "hw" else 3 for letter in convolution[1]]
        layout = convolution[0].split("_")[2]
        shapes[-1] = [2 if letter in "hw" else 3 for letter in layout]
    return list(zip(shapes, [element for _, element in found], strict=True))


def check(kina: str, text: str, folder: Path) -> None:
    random = np.random.default_rng(0)
    inputs = []
    for i, (shape, element) in enumerate(arguments_of(text)):
        values = random.uniform(1, 9, math.prod(shape))
        (values > 5 if element == "i1" else values).astype(DTYPES[element]).tofile(
            folder / f"{i}.bin"
        )
        inputs.append(f"--input={'x'.join([*map(str, shape), element])}=@{folder}/{i}.bin")
    source = folder / "function.mlir"
    source.write_text(text)
    printed = []
    for target in ("cpu", "ref"):
        command = [kina, "run", str(source), f"--target={target}", *inputs]
        results = subprocess.check_output(command, text=True).splitlines()[1:]
        printed.append(
            [float(x) for x in re.findall(r"-?\d+(?:\.\d+)?(?:E[-+]\d+)?", " ".join(results))]
        )
    assert printed[0], "it has no results"
    np.testing.assert_allclose(printed[0], printed[1], rtol=2e-5, err_msg=text)


def main() -> None:
    kina, path = sys.argv[1:]
    functions = Path(path).read_text().split("// -----")
    with tempfile.TemporaryDirectory() as folder:
        for text in functions:
            check(kina, re.sub(r"//.*", "", text), Path(folder))
    print(f"{len(functions)} functions of {Path(path).name} agree on cpu and ref")


if __name__ == "__main__":
    main()

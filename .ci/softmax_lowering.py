"""Runs every listing of the softmax reference, and Kina's own lowering of it, against NumPy."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SOFTMAX_OPS = ["reduce_max", "sub", "exp", "reduce_sum", "reciprocal", "mul"]


def run(*command: str, text: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed on\n{text}\n{done.stderr}")
    return done


def listings(text: str) -> list[str]:
    found = re.findall(r"^(?:module|func\.func) .*?^}", text, re.MULTILINE | re.DOTALL)
    assert len(found) == text.count("func.func"), "a listing was not found"
    return found


def lower(kina: str, torch_text: str) -> list[str]:
    """Checks the result of the two commands, and returns it after each of their steps."""
    decomposed = run(kina, "opt", "--torch-decompose-complex-ops", text=torch_text).stdout
    flags = ["--torch-backend-to-tosa-backend-pipeline", "--mlir-print-ir-after-all"]
    done = run(kina, "opt", *flags, text=decomposed)
    assert re.findall(r"\btosa\.(\w+)", done.stdout) == ["const", *SOFTMAX_OPS], done.stdout
    validation = ["--tosa-attach-target=profiles=pro_fp", "--tosa-validate"]
    run("mlir-opt-22", *validation, text=done.stdout)
    return [decomposed, *listings(done.stderr), done.stdout]


def main(kina: str, references: str) -> None:
    theirs = [Path(references, "softmax_decomposed.mlir").read_text()]
    theirs += listings(Path(references, "softmax_lowering.txt").read_text())
    # The first has value tensors and the second has not.
    ours = lower(kina, theirs[0]) + lower(kina, theirs[1])
    x = np.array([[1, 2, 3], [-50, 100, 99.5]], np.float32)
    powers = np.exp(x - x.max(1, keepdims=True))
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", x)
        for text in dict.fromkeys(theirs + ours):
            for target in ("cpu", "ref"):
                files = [f"--input=@{folder}/x.npy", f"--output=@{folder}/y.npy"]
                run(kina, "run", "-", f"--target={target}", *files, text=text)
                expected = powers / powers.sum(1, keepdims=True)
                np.testing.assert_allclose(np.load(f"{folder}/y.npy"), expected, 1e-6, 1e-30)
    print(f"the {len(theirs)} softmax listings, and Kina's lowering of them, agree on cpu and ref")


if __name__ == "__main__":
    main(*sys.argv[1:])

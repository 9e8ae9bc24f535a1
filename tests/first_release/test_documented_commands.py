"""The programs, commands and flags that the first release's pages show.

What CHANGELOG.md gives an upgrade step for is left out.
"""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, kina

EXAMPLES = (Path(__file__).parent / "Inputs/examples.md").read_text()
PRODUCT = """
func.func @main(%x: tensor<2x3xf32>, %w: tensor<3x2xf32>) -> tensor<2x2xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x3xf32>, tensor<3x2xf32>)
                     outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}"""
X = np.float32([[1, 2, 3], [4, 5, 6]])
W = np.float32([[1, 0], [0, 1], [2, 2]])
RUN = "run model.mlir --input=@x.npy --input=@w.npy"
PRINTED = "EXEC @main\n2x2xf32=[7 8][16 17]\n"


@pytest.fixture
def command(tmp_path):
    """Runs a command line in a folder that has the product and its operands."""
    (tmp_path / "model.mlir").write_text(PRODUCT)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "w.npy", W)
    W.tofile(tmp_path / "w.bin")
    return lambda line, **options: kina(*shlex.split(line), cwd=tmp_path, **options)


@pytest.mark.parametrize("page", EXAMPLES.split("\n## ")[1:], ids=lambda text: text.split()[0])
def test_programs_print_what_they_did(command, tmp_path, page):
    """An error's wording may improve, but not its place."""
    shown = re.findall(r"```\w+\n(.*?)```\n\n```console\n\$ kina (.*?)\n(.*?)```", page, re.DOTALL)
    assert len(shown) == page.count("```console") > 0
    for program, line, printed in shown:
        (tmp_path / line.split()[1]).write_text(program)
        errors = re.findall(r"(?m)^\S+: error:", printed)
        done = command(line, status=int(bool(errors)))
        assert re.findall(r"(?m)^\S+: error:", done.stderr) == errors
        assert errors or done.stdout == printed


@pytest.mark.parametrize(
    "flags",
    [
        "--function=main --threads=1 --constant=1 --verify --no-memory-reuse --verify-each",
        "-function main -target ref",
        "--target=cpu --time-phases --time-passes --print-ir-after-all",
        "--output=- --output_max_element_count=4",
        "-export-all=false -iree-hal-target-backends=llvm-cpu",
        "-iree-hal-target-backends=vmla",
        "-iree-hal-target-backends=vmvx",
    ],
)
def test_flags_of_run(command, flags):
    assert command(f"{RUN} {flags}").stdout == PRINTED


def test_values_and_files(command, tmp_path):
    inline = "run - '-input-value=2x3xf32=[1,2,3][4 5 6]' --input=3x2xf32=@w.bin"
    assert command(inline, input=PRODUCT).stdout == PRINTED
    assert command(f"{RUN} --output=@y.npy").stdout == "EXEC @main\n2x2xf32=@y.npy\n"
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), X @ W)
    command(f"{RUN} --output=@y.raw")
    assert (tmp_path / "y.raw").read_bytes() == (X @ W).tobytes()
    command(f"{RUN} --output=")
    command(f"{RUN} --expected_output=@y.npy")
    command(f"{RUN} --expected_output=2x2xf32=7", status=1)
    command(f"{RUN} --no-such-flag", status=2)
    assert command(f"{RUN} --grad=0,1").stdout == (
        f"{PRINTED}2x3xf32=[1 1 4][1 1 4]\n3x2xf32=[5 5][7 7][9 9]\n"
    )


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("check model.mlir", "@main"),
        ("run --help", "--input"),
        ("compile model.mlir --grad=0,1 --emit=core -o -", "func.func @main"),
        ("compile model.mlir --emit=optimized", "func.func @main"),
        ("compile model.mlir --emit=llvm --triple=x86_64-linux-gnu --cpu=znver4", "x86_64"),
        ("compile model.mlir --emit=asm --triple=aarch64-linux-gnu --cpu=neoverse-n1", ".xword"),
        ("compile model.mlir --emit=spirv --target=vulkan", "spirv."),
        ("opt --list-torch-ops", "addmm"),
        ("opt model.mlir --kina-import --kina-lift-contractions --kina-expand-vectors", "matmul"),
        ("opt model.mlir --kina-import --kina-differentiate", "func.func @main"),
        (
            "opt model.mlir --kina-import --kina-lower-to-generics --kina-drop-unit-dims"
            " --kina-absorb-casts --kina-set-encoding",
            "linalg.generic",
        ),
        ("opt model.mlir --kina-import --kina-optimize --kina-print-plan -o /dev/null", "main"),
    ],
)
def test_commands_that_print(command, line, printed):
    done = command(line)
    assert printed in done.stdout + done.stderr


def test_libraries(command, tmp_path):
    command("compile model.mlir --constant=1-1 --name=net --profile -o model.so")
    assert "net_main_bind(" in (tmp_path / "model.h").read_text()
    assert command(RUN.replace(".mlir", ".so")).stdout == PRINTED
    figures = json.loads(command("bench model.so --input=@x.npy --profile --json").stdout)
    fields = "compile_ms median_ms min_ms runs peak_bytes kernels arena_bytes scratch_bytes"
    assert set(fields.split()) <= figures.keys()
    command("compile model.mlir --constant=1 --target=vulkan -o model.a")


def test_the_readmes_command():
    rows = "4x4xf32=[5 5 5 5][5 5 5 5][5 5 5 5][5 5 5 5]\n"
    printed = kina("run", "examples/gradient.kina", cwd=ROOT).stdout
    assert printed == f"EXEC @main\n{rows}{rows.replace('5', '4')}"


def test_every_built_in_function_still_takes_its_arguments():
    kina("run", Path(__file__).parent / "Inputs/functions.kina", "--target=ref")

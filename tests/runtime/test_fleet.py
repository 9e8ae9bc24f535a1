"""One library for several processors, on emulated ones of each age."""

import kina as package
import numpy as np
import pytest
from c_programs import build, compile_library, execute
from harness import kina
from test_c_library import LAYER, on_x86

pytestmark = on_x86

DOUBLE = """
func.func @main(%x: tensor<99xf32>) -> tensor<99xf32> {
  %y = stablehlo.add %x, %x : tensor<99xf32>
  return %y : tensor<99xf32>
}"""
PROGRAM = """
#include "one.h"
#include "other.h"
#include <stdio.h>
int main(void) {
  kina_context *context;
  float x[99] = {[98] = 21}, y[99];
  if (one_create(NULL, &context) != KINA_OK || one_main(context, x, y) != KINA_OK)
    return puts(one_error_message(context)) < 0;
  return printf("%s %s %g\\n", one_library()->processor, other_library()->processor, y[98]) < 0;
}"""


@pytest.mark.parametrize("kind", ["so", "a"])
def test_each_machine_gets_the_best_code_that_it_can_run(tmp_path, kind):
    compile_library(tmp_path / f"one.{kind}", DOUBLE, "--cpu=x86-64-v3,znver4,x86-64-v2")
    compile_library(tmp_path / f"other.{kind}", DOUBLE, "--cpu=x86-64,haswell,x86-64-v3")
    (tmp_path / "main.c").write_text(PROGRAM)
    build(tmp_path, "main.c", f"one.{kind}", f"other.{kind}")

    def on(processor):
        return execute(tmp_path, "qemu-x86_64", "-cpu", processor, "./program").stdout.strip()

    assert on("Haswell") == "x86-64-v3 haswell 42"
    assert on("Nehalem") == "x86-64-v2 x86-64 42"
    assert on("core2duo") == "code for x86-64-v2 cannot run on this machine, which lacks sse4.1"


def test_weights_are_packed_for_the_chosen_code(tmp_path):
    compile_library(tmp_path / "layer.so", LAYER, "--cpu=znver4,x86-64,x86-64-v3")
    w, x = np.random.default_rng(0).integers(-9, 9, (2, 96, 96)).astype(np.float32)
    layer = package.load(tmp_path / "layer.so", parameters={"0": w}, threads=2)
    assert np.array_equal(layer(x), x @ w)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cpu=x86-64,pentagon", "-o", "m.so"], "unknown processor 'pentagon'"),
        (["--cpu=x86-64,", "-o", "m.so"], "has an empty name"),
        (["--cpu=x86-64,znver4", "--emit=asm", "-o", "m.s"], "for one processor"),
    ],
)
def test_bad_lists(tmp_path, flags, message):
    (tmp_path / "m.mlir").write_text(DOUBLE)
    assert message in kina("compile", "m.mlir", *flags, cwd=tmp_path, status=1).stderr

"""Inputs on which a fuzzer found a crash or an internal error, with what must happen instead."""

import pytest
from harness import KINA, kina


def main(arguments: str, op: str, result: str) -> str:
    return f"func.func @main({arguments}) -> {result} {{\n%0 = {op}\nreturn %0 : {result}\n}}"


V, B = "tensor<4xf32>", "tensor<4xi1>"
M, LEAST = "tensor<2x2xf32>", -(2**63)
PADDING = "{ ^bb0(%i: index): tensor.yield %s : f32 }"
TILES = f"inner_dims_pos = [0] inner_tiles = [{LEAST}]"

BUFFER = "memref<4xf32>"
CRASH = "error: cannot read '<stdin>': it may be damaged or malformed"


def calling(body: str) -> str:
    """Calls with memrefs are inlined before the import."""
    caller = main(f"%x: {BUFFER}", f"call @f(%x) : ({BUFFER}) -> {BUFFER}", BUFFER)
    return f"{caller}\nfunc.func private @f(%x: {BUFFER}) -> {BUFFER} {{\n{body}\n}}"


REFUSED = {
    "a result's number": (
        main(f"%x: {V}", f"stablehlo.abs %x#2147483647 : {V}", V),
        "2:22: error: no op has that many results",
    ),
    "an array of index": (
        main(f"%x: {V}", f"stablehlo.abs %x {{a = array<index: 2>}} : {V}", V),
        CRASH,
    ),
    **{
        f"an iterator type of {item}": (
            main(f"%x: {V}", f'linalg.generic {{iterator_types = ["parallel", {item}]}}', V),
            CRASH,
        )
        for item in ("0", "#linalg.iterator_type<parallel>")
    },
    "an iterator type in an alias": (
        "#traits = {iterator_types = [0]}\n" + main(f"%x: {V}", "linalg.generic #traits", V),
        CRASH,
    ),
    **{
        f"{key} of {value}": (
            main(f"%x: {V}", f"linalg.{op} ins(%x : {V}) outs(%x : {V})\n{key} = {value}", V),
            "error: ",
        )
        for op, key in {"transpose": "permutation", "broadcast": "dimensions"}.items()
        for value in ("0", "[0,]", [2**64])
    },
    "a negative dimension": (
        main(f"%x: {V}", f"tensor.concat dim(-1) %x : ({V}) -> {V}", V),
        "2:6: error: 'tensor.concat' op has a negative dim",
    ),
    **{
        f"the least size in {op.split()[0]}": (
            main(f"%x: {V}, %m: {M}, %s: f32", op, result),
            f"op has the size {LEAST}",
        )
        for op, result in {
            f"tensor.pad %x low[0] high[{LEAST}] {PADDING} : {V} to {V}": V,
            f"tensor.expand_shape %x [[0, 1]] output_shape [2, {LEAST}] : {V} into {M}": M,
            f"linalg.pack %x {TILES} into %m : {V} -> {M}": M,
            f"linalg.unpack %m {TILES} into %x : {M} -> {V}": V,
        }.items()
    },
    "an empty group": (
        main(f"%x: {V}", f"tensor.expand_shape %x [[]] output_shape [2, 2] : {V} into {M}", M),
        "2:6: error: 'tensor.expand_shape' op has an empty group of dimensions",
    ),
    "a function with no return": (
        calling(f'%0 = "mhlo.add"(%x, %x) : ({BUFFER}, {BUFFER}) -> {BUFFER}'),
        "6:6: error: 'mhlo.add' op cannot end the body of a func.func",
    ),
    "a return of too much": (
        calling(f'"stablehlo.return"(%x, %x) : ({BUFFER}, {BUFFER}) -> ()'),
        "6:1: error: 'stablehlo.return' op does not give the results of @f",
    ),
    "a silent parser": (
        main(f"%x: {V}", f"tosa.max_pool2d %x {{%x}} : ({V}) -> {V}", V),
        "error: an op is malformed",
    ),
    "a rounding shift of booleans": (
        main(
            f"%x: {B}",
            f"tosa.arithmetic_right_shift %x, %x {{round = true}} : ({B}, {B}) -> {B}",
            B,
        ),
        "2:6: error: 'tosa.arithmetic_right_shift' op",
    ),
}
ONLY_BY_THE_IMPORTER = {
    "a rounding shift of booleans",
    "a function with no return",
    "a return of too much",
}


def scatter_from(start: int) -> str:
    return f"""func.func @main(%x: {V}, %u: tensor<?xf32>) -> {V} {{
      %i = stablehlo.constant dense<{start}> : tensor<1xi64>
      %0 = "stablehlo.scatter"(%x, %i, %u) ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        stablehlo.return %b : tensor<f32>
      }}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 0>}}
        : ({V}, tensor<1xi64>, tensor<?xf32>) -> {V}
      return %0 : {V}
    }}"""


# Each is a program, its inputs, and what it prints.
ACCEPTED = {
    "the largest of no rows": (
        main(
            "%x: tensor<0x3xf32>",
            "chlo.top_k(%x, k = 2) : tensor<0x3xf32> -> (tensor<0x2xf32>, tensor<0x2xi32>)",
            "tensor<0x2xf32>",
        ).replace("%0 =", "%0, %1 ="),
        ["0x3xf32="],
        "0x2xf32=",
    ),
    **{
        f"a window of dynamic size at {start}": (
            scatter_from(start),
            ["4xf32=1 2 3 4", "2xf32=8 9"],
            f"4xf32={result}",
        )
        for start, result in (dict.fromkeys([LEAST, -1, 3, 5], "1 2 3 4") | {2: "1 2 8 9"}).items()
    },
}


def assert_refused(verb: str, name: str) -> None:
    text, message = REFUSED[name]
    if message == CRASH and "sanitize" in str(KINA):
        pytest.skip("ASan stops at the fault in MLIR's reader, before the command can report it")
    assert message in kina(verb, "-", input=text, status=1).stderr


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    assert_refused("check", name)


@pytest.mark.parametrize("name", [name for name in REFUSED if name not in ONLY_BY_THE_IMPORTER])
def test_refused_by_opt(name):
    assert_refused("opt", name)


@pytest.mark.parametrize(("start", "size"), [(1, "4"), (5, "?")])
def test_a_slice_that_no_limit_can_fit_fails_when_run(start, size, target):
    index, result = "tensor<1xi64>", f"tensor<{size}xf32>"
    text = f"""func.func @main(%x: {V}, %limit: {index}) -> {result} {{
      %start = stablehlo.constant dense<{start}> : {index}
      %one = stablehlo.constant dense<1> : {index}
      %0 = stablehlo.real_dynamic_slice %x, %start, %limit, %one
        : ({V}, {index}, {index}, {index}) -> {result}
      return %0 : {result}
    }}"""
    flags = [f"--target={target}", "--verify-each", "--input=4xf32=1", "--input=1xi64=5"]
    assert "a limit must not pass" in kina("run", "-", *flags, input=text, status=1).stderr


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted(name, target):
    text, inputs, printed = ACCEPTED[name]
    flags = [f"--target={target}", "--verify-each", *(f"--input={value}" for value in inputs)]
    assert kina("run", "-", *flags, input=text).stdout.splitlines()[1:] == printed.splitlines()

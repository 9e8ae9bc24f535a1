"""Programs of any size, each stretched along one direction: its length, its width or its data."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

VECTOR = "tensor<F32, [64]>"
MATRIX = "tensor<F32, [64, 64]>"
HLO_VECTOR = "tensor<64xf32>"
HLO_MATRIX = "tensor<64x64xf32>"
TORCH_MATRIX = "!torch.vtensor<[64,64],f32>"


class Shape(NamedTuple):
    write: Callable[[int], str | bytes]
    usual_size: int
    suffix: str
    flags: tuple[str, ...] = ()
    # It also gets the source as its standard input.
    command: tuple[str, ...] = ("compile", "{source}", "--threads=1", "-o", "{source}.so")
    write_parameters: Callable[[int, Path], None] | None = None


def lines(parts: Iterable[str]) -> str:
    return "".join(part + "\n" for part in parts)


def chain(n: int) -> str:
    steps = ("let y = y * 0.5 in", "let y = y + x in", "let y = tanh(y) in")
    return f"fn(x: {VECTOR}) {{ let y = x in\n{lines(steps[i % 3] for i in range(n))}y }}"


def layers(n: int) -> str:
    body = lines(["let x = relu(x @ w + 0.5) in"] * n)
    return f"fn(x: {MATRIX}, w: {MATRIX}) {{\n{body}x }}"


def fan(n: int) -> str:
    """Every value is alive at once."""
    made = lines(f"let y{i} = sin(x * {i}.5) @ w in" for i in range(n))
    forth, back = (" + ".join(f"y{i}" for i in order) for order in (range(n), reversed(range(n))))
    return f"fn(x: {MATRIX}, w: {MATRIX}) {{\n{made}(({forth}) @ w) * ({back}) }}"


def functions(n: int) -> str:
    defined = lines(f"let f{i + 1} = fn(x) {{ tanh(f{i}(x)) }} in" for i in range(n))
    return f"let f0 = fn(x) {{ x }} in\n{defined}fn(x: {VECTOR}) {{ f{n}(x) }}"


def fields(n: int) -> str:
    """A step of an optimiser: as many arguments and results as the record has fields."""
    record = ", ".join(f"w{i}: {VECTOR}" for i in range(n))
    return f"type P = {{{record}}} in\nfn(p: P, g: P) {{ sgd(p, g, 0.1) }}"


def loops(n: int) -> str:
    body = lines(["let y = fold(20, y, fn(i, a) { tanh(a * x) }) in"] * n)
    return f"fn(x: {VECTOR}) {{ let y = x in\n{body}y }}"


def literal(n: int) -> str:
    numbers = ", ".join(f"{i % 997}.5" for i in range(n))
    return f"fn(x: F32) {{ x * tensor<F32, [{n}]> {{ {numbers} }} }}"


def hlo_function(name: str, arguments: Iterable[str], kind: str, body: str, result: str) -> str:
    declared = ", ".join(f"%{argument}: {kind}" for argument in arguments)
    return f"func.func {name}({declared}) -> {kind} {{\n{body}return %{result} : {kind}\n}}\n"


def hlo_chain(n: int) -> str:
    steps = ("multiply %y{0}, %y0", "add %y{0}, %y0", "tanh %y{0}")
    body = lines(f"%y{i + 1} = stablehlo.{steps[i % 3].format(i)} : {HLO_VECTOR}" for i in range(n))
    return hlo_function("@main", ["y0"], HLO_VECTOR, body, f"y{n}")


def hlo_weights(n: int) -> str:
    """On one line, with a `loc` for each op."""
    product = f"({HLO_MATRIX}, {HLO_MATRIX}) -> {HLO_MATRIX}"
    body = "".join(
        f"%p{i} = stablehlo.dot_general %y{i}, %w{i}, contracting_dims = [1] x [0] : {product} "
        f'loc("layer{i}") %y{i + 1} = stablehlo.tanh %p{i} : {HLO_MATRIX} '
        for i in range(n)
    )
    return hlo_function("@main", ["y0", *(f"w{i}" for i in range(n))], HLO_MATRIX, body, f"y{n}")


def hlo_functions(n: int) -> str:
    step = f"%y = stablehlo.tanh %x : {HLO_VECTOR}\n"
    callees = (hlo_function(f"private @f{i}", ["x"], HLO_VECTOR, step, "y") for i in range(n))
    body = lines(
        f"%y{i + 1} = call @f{i}(%y{i}) : ({HLO_VECTOR}) -> {HLO_VECTOR}" for i in range(n)
    )
    return "".join(callees) + hlo_function("@main", ["y0"], HLO_VECTOR, body, f"y{n}")


def hlo_dynamic(n: int) -> str:
    rows = "tensor<?x64xf32>"
    body = lines(
        f"%p{i} = stablehlo.dot_general %y{i}, %w, contracting_dims = [1] x [0] : "
        f"({rows}, {HLO_MATRIX}) -> {rows}\n%y{i + 1} = stablehlo.add %p{i}, %y{i} : {rows}"
        for i in range(n)
    )
    return (
        f"func.func @main(%y0: {rows}, %w: {HLO_MATRIX}) -> {rows} {{\n"
        f"{body}return %y{n} : {rows}\n}}\n"
    )


def torch_layers(n: int) -> str:
    kind = TORCH_MATRIX
    body = "%last = torch.constant.int -1\n%none = torch.constant.none\n" + lines(
        f"%p{i} = torch.aten.matmul %y{i}, %w : {kind}, {kind} -> {kind}\n"
        f"%y{i + 1} = torch.aten.softmax.int %p{i}, %last, %none : "
        f"{kind}, !torch.int, !torch.none -> {kind}"
        for i in range(n)
    )
    return hlo_function("@main", ["y0", "w"], kind, body, f"y{n}")


SHAPES = {
    "chain": Shape(chain, 2000, ".kina"),
    "chain, gradient": Shape(chain, 1000, ".kina", ("--grad=0",)),
    "layers": Shape(layers, 300, ".kina"),
    "layers, gradient": Shape(layers, 100, ".kina", ("--grad=0,1",)),
    "fan": Shape(fan, 100, ".kina"),
    "functions": Shape(functions, 1000, ".kina"),
    "fields": Shape(fields, 500, ".kina"),
    "loops": Shape(loops, 100, ".kina"),
    "loops, gradient": Shape(loops, 50, ".kina", ("--grad=0",)),
    "literal": Shape(literal, 100_000, ".kina"),
    "StableHLO chain": Shape(hlo_chain, 2000, ".mlir"),
    "StableHLO weights": Shape(hlo_weights, 300, ".mlir"),
    "StableHLO functions": Shape(hlo_functions, 1000, ".mlir"),
    "StableHLO dynamic": Shape(hlo_dynamic, 200, ".mlir"),
    "Torch layers": Shape(torch_layers, 200, ".mlir"),
}

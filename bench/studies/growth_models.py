"""More programs for `growth.py`: model files, the parts of language models, and numerical steps."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import jax
import jax.numpy as jnp
import numpy as np
import onnx

from bench.studies.growth_programs import MATRIX, VECTOR, Shape, functions, layers, lines, literal

WIDTH = 64
RNG = np.random.default_rng(0)


def onnx_model(rows: int | str, nodes: str, result: str, weights: dict[str, np.ndarray]) -> bytes:
    kind = f"float[{rows}, {WIDTH}]"
    graph = f"main ({kind} y0) => ({kind} {result}) {{{nodes}}}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model.SerializeToString()


def onnx_nodes(n: int) -> bytes:
    steps = ("Mul(y{}, y0)", "Add(y{}, y0)", "Tanh(y{})")
    return onnx_model(
        1, lines(f"y{i + 1} = {steps[i % 3].format(i)}" for i in range(n)), f"y{n}", {}
    )


def onnx_initializers(n: int) -> bytes:
    nodes = lines(f"p{i} = MatMul(y{i}, w{i}) y{i + 1} = Relu(p{i})" for i in range(n))
    weights = {f"w{i}": RNG.random((WIDTH, WIDTH), np.float32) for i in range(n)}
    return onnx_model(WIDTH, nodes, f"y{n}", weights)


def onnx_shapes(n: int) -> bytes:
    """Reshapes by sizes that the graph computes, as an export with a dynamic batch does."""
    nodes = lines(
        f"s{i} = Shape(y{i}) r{i} = Gather(s{i}, first) t{i} = Concat<axis = 0>(r{i}, heads) "
        f"h{i} = Reshape(y{i}, t{i}) p{i} = Softmax(h{i}) y{i + 1} = Reshape(p{i}, s{i})"
        for i in range(n)
    )
    return onnx_model("rows", nodes, f"y{n}", {"first": np.array([0]), "heads": np.array([4, -1])})


def weighted_layers(n: int) -> str:
    body = "foldItems(w, x, fn(i, x, w) { tanh(x @ transpose(w)) })"
    return f"fn(x: tensor<F32, [4, {WIDTH}]>, w: ({MATRIX}; {n})) {{ {body} }}"


def gguf_tensors(n: int, path: Path) -> None:
    writer, kind = gguf.GGUFWriter(path, "layers"), gguf.GGMLQuantizationType.Q4_0
    for i in range(n):
        blocks = gguf.quantize(RNG.random((WIDTH, WIDTH), np.float32), kind)
        writer.add_tensor(f"w.{i}", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def states(n: int) -> str:
    record = ", ".join(f"s{i}: {VECTOR}" for i in range(n))
    steps = lines(f"let y{i + 1} = tanh(y{i} + old.s{i}) in" for i in range(n))
    new = ", ".join(f"s{i}: y{i}" for i in range(n))
    return f"fn(y0: {VECTOR}, state old: {{{record}}}) {{\n{steps}(y{n}, {{{new}}}) }}"


def decoder(n: int) -> str:
    """The layers share one cache, and the number of tokens is dynamic."""
    cache = f"tensor<F32, [{n}, 2, 128, 32]>"
    return f"""
fn<n>(x: tensor<F32, [n, {WIDTH}]>, start: I32, w: ({MATRIX}; {n}), state cache: {cache}) {{
  let isVisible = iota<128>() <= expandDims(start + iota<n>(), 1) in
  foldItems(w, (x, cache), fn(l, (x, cache), w) {{
    let q = reshape<[n, 2, 32]>(x @ w) in
    let cache = updateSlice(cache, (l, 0, start), transpose(q, [1, 0, 2])) in
    (x + reshape<[n, {WIDTH}]>(groupedAttention(q, cache[l], cache[l], isVisible)), cache)
  }})
}}"""


def repeated(step: Callable[[Any, Any], Any], shape: str) -> Callable[[int], str]:
    """StableHLO for `x = step(x, w)`, many times over. `w` is a matrix."""

    def write(n: int) -> str:
        def program(x: Any, w: Any) -> Any:
            for _ in range(n):
                x = once(x, w)
            return x

        once, sizes = jax.jit(step), (jax.export.symbolic_shape(shape), (WIDTH, WIDTH))
        types = (jax.ShapeDtypeStruct(each, np.float32) for each in sizes)
        return jax.export.export(jax.jit(program, keep_unused=True))(*types).mlir_module()

    return write


def attention(x: Any, w: Any) -> Any:
    q = (x @ w).reshape(1, -1, 2, WIDTH // 2)
    return x + jax.nn.dot_product_attention(q, q, q, is_causal=True).reshape(x.shape)


def resizing(x: Any, w: Any) -> Any:
    """Each step's result has a size of its own."""
    return jnp.concatenate([jnp.tanh(x @ w), x[:1]])


def scatter(x: Any, w: Any) -> Any:
    return x.at[w[0].astype(np.int32)].add(w)


def sort(x: Any, w: Any) -> Any:
    return jnp.sort(jnp.sin(x))


def fourier(x: Any, w: Any) -> Any:
    return jnp.fft.irfft(jnp.fft.rfft(x) * w[0, : WIDTH // 2 + 1])


def factorization(x: Any, w: Any) -> Any:
    return jnp.linalg.inv(x) + jnp.linalg.cholesky(x)


def one_line(n: int) -> str:
    return layers(n).replace("\n", " ")


def editing(write: Callable[[int], str]) -> Callable[[int], str]:
    """An editor's messages: it opens the program, and asks one thing of each kind near its end."""

    def messages(n: int) -> str:
        text, document = write(n), {"uri": "file:///program.kina"}
        last = text.rpartition("\n")[2]
        place = {"line": text.count("\n"), "character": last.rindex("x")}
        opened = document | {"languageId": "kina", "version": 1, "text": text}
        asked = {"textDocument": document, "position": place, "options": {}}
        requests = [
            f"textDocument/{r}" for r in ("hover", "definition", "completion", "formatting")
        ]
        sent: list[dict[str, Any]] = [
            {"id": "first", "method": "initialize", "params": {"capabilities": {}}},
            {"method": "textDocument/didOpen", "params": {"textDocument": opened}},
            *({"id": r, "method": r, "params": asked} for r in requests),
            {"id": "last", "method": "shutdown"},
            {"method": "exit"},
        ]
        bodies = (json.dumps({"jsonrpc": "2.0", **message}) for message in sent)
        return "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)

    return messages


RUN = ("run", "{source}", "--threads=1")
FORMAT = ("fmt", "{source}")
ROWS = f"128, {WIDTH}"

SHAPES = {
    "ONNX nodes": Shape(onnx_nodes, 2000, ".onnx"),
    "ONNX initialisers": Shape(onnx_initializers, 200, ".onnx"),
    "ONNX computed shapes": Shape(onnx_shapes, 100, ".onnx"),
    "GGUF 4-bit layers, run": Shape(
        weighted_layers, 100, ".kina", (f"--input=4x{WIDTH}xf32=1",), RUN, gguf_tensors
    ),
    "state variables": Shape(states, 300, ".kina"),
    "decoder layers": Shape(decoder, 8, ".kina"),
    "attention layers": Shape(repeated(attention, ROWS), 20, ".mlir"),
    "attention layers, gradient": Shape(
        repeated(attention, ROWS), 10, ".mlir", ("--grad=0,1", "--grad-as-written")
    ),
    "growing dynamic sizes": Shape(repeated(resizing, f"rows, {WIDTH}"), 30, ".mlir"),
    "scatters": Shape(repeated(scatter, ROWS), 100, ".mlir"),
    "sorts": Shape(repeated(sort, ROWS), 30, ".mlir"),
    "FFTs": Shape(repeated(fourier, ROWS), 10, ".mlir"),
    "small factorisations": Shape(repeated(factorization, "256, 3, 3"), 5, ".mlir"),
    "fmt, lines": Shape(functions, 5000, ".kina", command=FORMAT),
    "fmt, one line": Shape(one_line, 5000, ".kina", command=FORMAT),
    "fmt, literal": Shape(literal, 30_000, ".kina", command=FORMAT),
    "lsp, functions": Shape(editing(functions), 1000, ".json", command=("lsp",)),
    "lsp, one line": Shape(editing(one_line), 1000, ".json", command=("lsp",)),
}

"""Entries, imports and IO in Kina programs, and long programs."""

import jax
import numpy as np
import pytest
from harness import assert_close, kina, run_file
from kina.jax import export
from kina_programs import core_of, output_of

LIBRARY = """
let scale = tensor<F32, [2]> { 2.0, 3.0 } in
{
  apply: fn<n>(p: {w: tensor<F32, [n, 2]>, k: U8}, b: tensor<F32, [n + 1]>) {
    {y: concat(p.w @ scale, b, 0) / n, k: p.k + 1}
  },
  total: fn() { sum(scale) },
  generic: fn(x) { x }
}
"""


def test_a_record_of_functions_has_an_entry_each(target):
    assert kina("check", "-", input=LIBRARY).stdout.splitlines() == [
        "@apply: fn<n>(p: {w: tensor<F32, [n, 2]>, k: U8}, b: tensor<F32, [n + 1]>)"
        " -> {y: tensor<F32, [2 * n + 1]>, k: U8}",
        "@total: fn() -> F32",
    ]
    assert output_of(LIBRARY, "--function=total", target=target) == ["f32=5"]
    inputs = ["--function=apply", "--input=2x2xf32=1 2 3 4", "--input=ui8=200", "--input=3xf32=1"]
    assert output_of(LIBRARY, *inputs, target=target) == ["5xf32=4 9 0.5 0.5 0.5", "ui8=201"]


def test_the_fields_of_a_large_record_are_found_by_name():
    def record(numbers):
        return "{" + ", ".join(f"f{n}: {n}" for n in numbers) + "}"

    program = f"""let r = mapLeaves({record(range(50))}, {record(range(49, -1, -1))}, max) in
    (r.f0, r.f7, r.f49)"""
    assert output_of(program, target="ref") == ["i32=0", "i32=7", "i32=49"]


def test_a_library_without_entries_can_be_checked_but_not_run():
    library = "{double: fn(x) { x * 2 }}"
    assert kina("check", "-", input=library).stdout == ""
    assert "no public function" in kina("run", "-", input=library, status=1).stderr


def test_the_io_outside_an_entry_keeps_its_order_and_conditions(target):
    program = """
    let _ = print("start") in
    let w = fold(2, 1.0, fn(i, w) { let _ = print("step") in w * 3 }) in
    let _ = if w < 0 then print("never") else () in
    let _ = print("end") in
    fn(x: F32) { x * w }"""
    lines = output_of(program, "--input=f32=1", target=target)
    assert lines == ["start", "step", "step", "end", "f32=9"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(x, y)", None),
        ("x[2]", "index 2 is out of range for size 2"),
        ("x[-3]", "index -3 is out of range for size 2"),
        ("x[1:-2]", "the slice `1:-2` does not fit"),
        ("argmax(x[2:])", "`argmax` has no answer for an empty axis"),
    ],
)
def test_the_run_checks_dynamic_sizes(target, body, message):
    program = f"fn<n>(x: tensor<F32, [n]>, y: tensor<F32, [n]>) {{ {body} }}"
    inputs = ["--input=2xf32=1", f"--input={2 if message else 3}xf32=1"]
    errors = kina("run", "-", f"--target={target}", *inputs, input=program, status=1).stderr
    assert (message or "size 0 of `y` is 3, but `n` is 2") in errors


@pytest.mark.parametrize(
    ("body", "good", "result", "bad", "message"),
    [
        ("x[:1] + n", 255, "1xui8=255", 256, "256 does not fit in `U8`"),
        ("x[:1] + where(n < 400, where(n > 200, 200, n), n)", 300, "1xui8=200", 400, "400 does"),
        ("where(n < 400, x[:1], n)", 300, "1xui8=0", 400, "400 does not fit"),
        ("x[0] + (n - 5)", 5, "ui8=0", 4, "-1 does not fit in `U8`"),
        ("cast<I8>(0) + (0 - n)", 128, "i8=-128", 129, "-129 does not fit in `I8`"),
        ("cast<U64>(0) + (n - 5)", 6, "ui64=1", 4, "-1 does not fit in `U64`"),
        ("n * n", 46340, "i32=2147395600", 46341, "2147488281 does not fit in `I32`"),
        ("pad(x[:0], [0], [1], n)", 255, "1xui8=255", 256, "256 does not fit"),
        ("x[0] + (if n > 1 then 100 else 1) * 3", 1, "ui8=3", 2, "300 does not fit"),
        ("x[:1] + (fn(y) { y })(where(x[:1] == 0, n, 1))", 9, "1xui8=9", 300, "300 does not"),
        ("map(x[:1], fn(y) { y + where(y == 0, 2, 1) * n })", 9, "1xui8=18", 128, "256 does not"),
    ],
)
def test_the_run_checks_that_a_constant_fits(body, good, result, bad, message):
    program = f"fn<n>(x: tensor<U8, [n]>) {{ {body} }}"
    assert output_of(program, f"--input={good}xui8=0", target="cpu") == [result]
    assert message in kina("run", "-", f"--input={bad}xui8=0", input=program, status=1).stderr


def test_a_size_that_is_cast_or_unused_need_not_fit():
    program = "fn<n>(x: tensor<U8, [n]>) { let _ = x + n in cast<U8>(n) }"
    assert output_of(program, "--input=300xui8=0", target="ref") == ["ui8=44"]


def test_dynamic_slices_and_loops(target):
    program = """fn<n>(x: tensor<I32, [n]>) {
      (x[1:] - x[:-1], x[-1], x[::-1], fold(n - 1, 0, fn(i, s) { s + x[i] }),
       scan(x, 0, fn(s, y) { (s + y, s) }).1, reshape<[-1, 2]>(stack((x, iota<n>()))))
    }"""
    assert output_of(program, "--input=3xi32=1 4 9", target=target) == [
        "2xi32=3 5",
        "i32=9",
        "3xi32=9 4 1",
        "i32=5",
        "3xi32=0 1 5",
        "3x2xi32=[1 4][9 0][1 2]",
    ]


def test_imports_are_relative_run_once_and_key_the_cache(tmp_path, target):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a.kina").write_text('{double: fn(x) { x * import "b.kina" }}')
    (tmp_path / "main.kina").write_text('(import "lib/a.kina").double(import "lib/b.kina")')
    for factor in (2, 3):
        (tmp_path / "lib/b.kina").write_text(f'let _ = print("b") in {factor}')
        cache = {"KINA_CACHE": str(tmp_path / "cache")}
        done = kina("run", tmp_path / "main.kina", f"--target={target}", env=cache)
        assert sorted(done.stdout.splitlines()) == ["EXEC @main", "b", f"i32={factor * factor}"]


def test_an_imported_jax_model_is_differentiated_and_mapped(tmp_path, target):
    def model(w, x):
        return jax.nn.logsumexp(jax.numpy.tanh(x @ w))

    rng = np.random.default_rng(0)
    w, xs = rng.normal(size=(3, 4)).astype("f"), rng.normal(size=(5, 3)).astype("f")
    (tmp_path / "model.mlir").write_text(export(model, w, xs[0]).text)
    (tmp_path / "main.kina").write_text("""
    let model = (import "model.mlir").main in
    fn(w: tensor<F32, [3, 4]>, xs: tensor<F32, [5, 3]>) {
      map(xs, fn(x) { handle model(w, x) with reverseMode })
    }""")
    expected = jax.vmap(jax.value_and_grad(model, (0, 1)), (None, 0))(w, xs)
    results = run_file(tmp_path / "main.kina", [w, xs], 3, target=target)
    for result, value in zip(results, jax.tree.leaves(expected), strict=True):
        assert_close(result, value)


def test_an_imported_function_may_have_dynamic_sizes(tmp_path, target):
    (tmp_path / "twice.mlir").write_text("""
    func.func @twice(%x: tensor<?xi32>) -> tensor<?xi32> {
      %y = tensor.concat dim(0) %x, %x : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
      return %y : tensor<?xi32>
    }""")
    program = """let twice = fn(x) { (import "twice.mlir").twice(x) } in
    (twice(iota<3>()) + 1, reshape<[2, 2]>(twice(iota<2>())))"""
    assert output_of(program, target=target, cwd=tmp_path) == [
        "6xi32=1 2 3 1 2 3",
        "2x2xi32=[0 1][0 1]",
    ]


def test_files_round_trip(tmp_path, target):
    np.save(tmp_path / "in.npy", np.uint8([1, 200]))
    program = """
    let x = load<tensor<U8, [2]>>("in.npy") in
    let _ = save("p.safetensors", {h: ({w: x}, {w: x + 1}), rate: 0.5}) in
    let p = load<{h: ({w: tensor<U8, [2]>}; 2)}>("p.safetensors") in
    let _ = save("out.npy", p.h.1.w) in
    print("read", p, 1 + 1)
    """
    assert output_of(program, target=target, cwd=tmp_path) == [
        "read {h: ({w: 2xui8=1 200}, {w: 2xui8=2 201})} 2"
    ]
    assert_close(np.load(tmp_path / "out.npy"), np.uint8([2, 201]))
    assert b'"h.1.w"' in (tmp_path / "p.safetensors").read_bytes()


def test_a_handler_can_take_over_io(target):
    counting = "handler IO(n = 0) { print(_) => resume((), n + 1), return(_) => n }"
    assert output_of(f'handle (print("a", 1), print()) with {counting}', target=target) == ["i32=2"]


def test_a_long_chain_of_lets():
    lines = [f"let x{i + 1} = x{i} + 1 in" for i in range(20_000)]
    assert output_of("\n".join(["let x0 = 0 in", *lines, "x20000"]), target="ref") == ["i32=20000"]


def test_nested_calls_are_not_expanded():
    lines = [f"let f{i + 1} = fn(x) {{ f{i}(f{i}(x)) }} in" for i in range(16)]
    program = "\n".join(["let f0 = fn(x) { x * x } in", *lines, "fn(x: F32) { f16(x) }"])
    assert core_of(program).count("func.func") == 18

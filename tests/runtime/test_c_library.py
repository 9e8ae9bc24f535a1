"""Compiled libraries and their headers, as C programs use them."""

import platform
import re

import numpy as np
import pytest
from c_programs import SOURCES, STRICT, build, compile_library, execute, peak_bytes, run_model
from harness import KINA, ROOT, assert_close, kina
from tensor_files import write_safetensors

LAYER = """
func.func @main(%w: tensor<96x96xf32> {kina.constant}, %x: tensor<96x96xf32>) -> tensor<96x96xf32> {
  %y = stablehlo.dot %x, %w : (tensor<96x96xf32>, tensor<96x96xf32>) -> tensor<96x96xf32>
  return %y : tensor<96x96xf32>
}"""
TINY = """
func.func @increment(%x: tensor<f32>) -> tensor<f32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %y = stablehlo.add %x, %one : tensor<f32>
  return %y : tensor<f32>
}
func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.add %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64's processors")


def run_c(folder, body: str, *libraries: str) -> None:
    includes = "".join(f'#include "{name.rsplit(".", 1)[0]}.h"\n' for name in libraries)
    text = f'#include "expect.h"\n#include <string.h>\n{includes}int main(void) {{\n{body}\n}}\n'
    (folder / "main.c").write_text(text)
    build(folder, "main.c", *libraries)
    done = execute(folder, "./program")
    assert done.stdout + done.stderr == ""


@pytest.mark.parametrize("kinds", [("so", "so"), ("a", "a"), ("a", "so")])
def test_two_models_link_into_one_program(tmp_path, kinds):
    (tmp_path / "other").mkdir()
    first, second = f"model.{kinds[0]}", f"other/model.{kinds[1]}"
    compile_library(tmp_path / first, TINY)
    compile_library(tmp_path / second, TINY.replace("1.0", "10.0"), "--name=tens")
    body = """
      kina_context *ones, *tens;
      float x = 5, y, z;
      EXPECT(model_create(NULL, &ones) == KINA_OK && tens_create(NULL, &tens) == KINA_OK);
      EXPECT(model_increment(ones, &x, &y) == KINA_OK && y == 6);
      EXPECT(tens_increment(tens, &y, &z) == KINA_OK && z == 16);
      EXPECT(tens_increment(ones, &y, &z) == KINA_INVALID_ARGUMENT);
      EXPECT(!strcmp(model_error_message(ones), "the context belongs to another library"));
      model_destroy(ones);
      tens_destroy(tens);"""
    run_c(tmp_path, body, first, second)


def test_typed_functions_take_dynamic_sizes(tmp_path):
    compile_library(tmp_path / "tiny.so", TINY)
    body = """
      kina_context *context;
      float x[3] = {1, 2, 3}, room[3], *y = room;
      int64_t size = 0;
      EXPECT(tiny_create(NULL, &context) == KINA_OK);
      EXPECT(tiny_twice_sizes(context, 3, &size) == KINA_OK && size == 3);
      EXPECT(tiny_twice(context, x, 3, &y, sizeof(room), &size) == KINA_OK);
      EXPECT(y == room && room[2] == 6);
      EXPECT(tiny_twice(context, x, 2, &y, 0, &size) == KINA_OK);
      EXPECT(y != room && size == 2 && y[1] == 4);
      tiny_destroy(context);"""
    run_c(tmp_path, body, "tiny.so")


def quoted(name: bytes) -> str:
    """As a string in MLIR."""
    return '"' + "".join(f"\\{byte:02X}" for byte in name) + '"'


def identities(names) -> str:
    body = "(%x: tensor<i8>) -> tensor<i8> { return %x : tensor<i8> }\n"
    return "".join(f"func.func @{quoted(name)}{body}" for name in names)


def test_names_stay_text(tmp_path):
    names = [b"*/ #error", b"/*", b"a\nb\\", b"*\\\n/", b"??/", b"*??/\n/", b"\r", b'"%s${0}']
    names += [b"int", b"class", b"NULL", b"context", b"x.y", b"x_y", b"x_y_2", b"x_y_size0"]
    names += ["é\u202e".encode(), b"\xff\xc3", b"n" * 300, b"create", b"library", b"main_sizes"]
    # The code's own symbols.
    names += [b"memcpy", b"llvm.trap", b"kina_query_library", b"kina_rt_program", b"\x01raw"]
    named = [
        f"%{i}: tensor<?xi32> {{kina.name = {quoted(n)}}}" for i, n in enumerate([*names, b""])
    ]
    text = f"func.func @main({', '.join(named)}) -> tensor<?xi32> {{ return %0 : tensor<?xi32> }}\n"
    compile_library(tmp_path / "3 d*.a", text + identities([*names, b"a\0b"]))
    body = "kina_context *context;\nint8_t x = 7, y = 0;\nmodel_3_d_create(NULL, &context);\n"
    for function in ("create_2", "memcpy", "llvm_trap", "kina_query_library"):
        body += f"EXPECT(model_3_d_{function}(context, &x, &y) == KINA_OK && y == x++);\n"
    for i, name in enumerate([*names, b""]):
        literal = "".join(f"\\{byte:03o}" for byte in name)
        body += (
            f'EXPECT(!strcmp(model_3_d_library()->entries->arguments[{i}].name, "{literal}"));\n'
        )
    run_c(tmp_path, body + "model_3_d_destroy(context);", "3 d*.a")
    execute(tmp_path, "clang++-22", *STRICT, "-fsyntax-only", f"-I{SOURCES}", "-xc++", "main.c")
    assert (tmp_path / "3 d*.h").read_bytes().isascii()


def test_a_library_and_a_function_do_not_spell_a_reserved_name(tmp_path):
    taken = ["static_assert", "INT8_MAX", "ptrdiff_t", "char16_t", "KINA_HEADER_KINA", "KINA_OK"]
    functions = {}
    for prefix, function in (name.split("_", 1) for name in taken):
        functions.setdefault(prefix, []).append(function.encode())
    for prefix, names in functions.items():
        compile_library(tmp_path / f"{prefix}.so", identities(names))
    uses = "".join(f"(void){name}_2;" for name in taken)
    run_c(tmp_path, uses, *(f"{prefix}.so" for prefix in functions))
    execute(tmp_path, "clang++-22", *STRICT, "-fsyntax-only", f"-I{SOURCES}", "-xc++", "main.c")


def test_a_failed_compilation_leaves_the_old_files(tmp_path):
    compile_library(tmp_path / "model.so", TINY)
    (tmp_path / "model.mlir").write_text("func.func @main(")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    kina("compile", tmp_path / "model.mlir", "-o", tmp_path / "model.so", status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_programs_own_header_is_not_overwritten(tmp_path):
    (tmp_path / "model.mlir").write_text(TINY)
    (tmp_path / "model.h").write_text("int mine;")
    done = kina("compile", tmp_path / "model.mlir", "-o", tmp_path / "model.a", status=1)
    assert "model.h' is in the way" in done.stderr
    assert (tmp_path / "model.h").read_text() == "int mine;"


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer")
    compile_library(folder / "model.a", LAYER)
    return folder


def test_calls_do_not_allocate(layer):
    compile_library(layer / "tiny.a", TINY)
    ways = ["malloc", "calloc", "realloc", "aligned_alloc", "mmap"]
    build(layer, SOURCES / "allocations.c", "model.a", "tiny.a", *(f"-Wl,--wrap={w}" for w in ways))
    execute(layer, "./program")


def test_both_halves_of_a_fork_keep_working(layer):
    build(layer, SOURCES / "fork.c", "model.a")
    execute(layer, "./program")


def test_eight_callers_are_clean_under_thread_sanitizer(layer):
    """The runtime and the kernels are both instrumented."""
    code = kina("compile", layer / "model.mlir", "--emit=llvm").stdout
    code = re.sub(r"^(define .*?\))( #\d+)? \{$", r"\1 sanitize_thread\2 {", code, flags=re.M)
    (layer / "model.ll").write_text(code)
    runtime = ROOT / "runtime"
    parts = [
        path for part in ("base", "formats", "library") for path in (runtime / part).glob("*.cpp")
    ]
    parts.remove(runtime / "library/Fleet.cpp")  # Only a library for several processors has it.
    flags = ["-fsanitize=thread", "-O1", "-g", "-w", "-c"]
    execute(layer, "clang-22", *flags, "model.ll")
    flags += ["-std=c++20", "-fno-exceptions", "-fno-rtti", f"-I{runtime}", f"-I{runtime}/include"]
    execute(layer, "clang-22", *flags, *parts)
    flags = ["-fsanitize=thread", "-Dmodel_library=kina_query_library"]
    build(layer, *flags, SOURCES / "callers.c", *layer.glob("*.o"))
    assert execute(layer, "./program").stderr == ""


WEIGHTED = """
func.func @main(%w: tensor<200x96xf32> loc("dense.w"), %b: tensor<4x96xf32>, %x: tensor<4x200xf32>)
    -> tensor<4x96xf32> {
  %y = stablehlo.dot %x, %w : (tensor<4x200xf32>, tensor<200x96xf32>) -> tensor<4x96xf32>
  %z = stablehlo.add %y, %b : tensor<4x96xf32>
  return %z : tensor<4x96xf32>
}"""


def test_weights_come_from_a_file(tmp_path):
    random = np.random.default_rng(0)
    w, b, x = (random.standard_normal(shape, "float32") for shape in [(200, 96), (4, 96), (4, 200)])
    file = tmp_path / "weights"
    compile_library(tmp_path / "model.so", WEIGHTED, "--constant=0,1")
    build(tmp_path, SOURCES / "run_model.c", "model.so")

    def run(inputs):
        return run_model(tmp_path, ["./program", file], inputs, [b])[0]

    def failure():
        return execute(tmp_path, "./program", file, status=1).stderr

    for misalign in (0, 1):
        write_safetensors(file, {"dense.w": w, "1": b, "spare": x}, misalign)
        assert_close(run([None, None, x]), x @ w + b)
    file.write_bytes(file.read_bytes()[:5000])
    assert f"status 4: cannot load '{file}': the file is cut short within 'dense.w'" in failure()
    write_safetensors(file, {"dense.w": x, "1": b})
    assert "expected 200x96xf32, but found 4x200xf32 for 'dense.w'" in failure()
    write_safetensors(file, {"other": w})
    assert "no tensor in it has the name or the position of a constant" in failure()
    write_safetensors(file, {"dense.w": w})
    assert "argument 1 of @main has no data, and is not in the weights file" in failure()
    assert_close(run([None, 2 * b, x]), x @ w + 2 * b)
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "it is not a safetensors file: it begins 'version https://git-lfs." in failure()
    file.unlink()
    assert "No such file" in failure()


@on_x86
def test_an_older_processor_gets_an_error(tmp_path):
    compile_library(tmp_path / "model.so", LAYER, "--cpu=x86-64-v3")
    build(tmp_path, SOURCES / "run_model.c", "model.so")
    done = execute(tmp_path, "qemu-x86_64", "-cpu", "Nehalem", "./program", status=1)
    assert (
        "status 5: code for x86-64-v3 cannot run on this machine, which lacks avx2" in done.stderr
    )


@on_x86
def test_the_example_matches_jax_and_is_clean_under_valgrind(tmp_path):
    # Valgrind has no AVX-512.
    settings = [f"-DKINA={KINA}", "-DKINA_FLAGS=--cpu=x86-64-v3", "-DCMAKE_C_COMPILER=clang-22"]
    execute(tmp_path, "cmake", ROOT / "examples/c", *settings)
    of_jax = re.search("JAX: (.*)", execute(tmp_path, "cmake", "--build", ".").stdout)[1]
    of_c = execute(tmp_path, "./lstm_loop").stdout
    numbers = [np.array(text.split("begins")[1].split(), float) for text in (of_c, of_jax)]
    np.testing.assert_allclose(*numbers, atol=2e-4)
    checks = ["-q", "--error-exitcode=1", "--leak-check=full", "--errors-for-leak-kinds=all"]
    execute(tmp_path, "valgrind", *checks, "./lstm_loop", "lstm.safetensors", 20)

    kina("compile", "lstm.mlir", "--parameters=lstm.safetensors", "-o", "lstm.so", cwd=tmp_path)
    assert (tmp_path / "lstm.so").stat().st_size < 200_000
    listing = execute(tmp_path, "llvm-readelf-22", "--dynamic", "lstm.so").stdout
    assert set(re.findall(r"NEEDED.*\[(.*)\]", listing)) <= {"libc.so.6", "libm.so.6"}


@pytest.mark.parametrize(
    ("way", "use"),
    [("parameters", "dot"), ("inputs", "add"), ("weights", "dot"), ("weights", "add")],
)
def test_weights_are_in_memory_once(tmp_path, way, use):
    """`dot` packs its weights, and `add` reads them as they are. Each has 0.6 MB, which a block of
    its own would round up to a huge page."""
    matrix = "tensor<384x384xf32>"

    def peak_and_weights(count):
        declared = "".join(f"%w{i}: {matrix} {{kina.constant}}, " for i in range(count))
        text = f"func.func @main({declared}%x0: {matrix}) -> {matrix} {{\n"
        for i in range(count):
            text += f"%x{i + 1} = stablehlo.{use} %x{i}, %w{i} : ({matrix}, {matrix}) -> {matrix}\n"
        compile_library(tmp_path / "model.so", text + f"return %x{count} : {matrix} }}")
        w = np.eye(384, dtype=np.float32)
        write_safetensors(tmp_path / "weights", {str(i): w * (i + 1) for i in range(count)})
        for i in range(count + 1):  # Equal weights would be kept once.
            (w * (i + 1)).tofile(tmp_path / f"in{i}.bin")
        inputs = [f"--input=384x384xf32=@in{i}.bin" for i in range(count + 1)]
        if way == "weights":
            build(tmp_path, SOURCES / "run_model.c", "model.so")
            for i in range(count):
                (tmp_path / f"in{i}.bin").unlink()
        command = {
            "parameters": [KINA, "run", "model.so", "--parameters=weights", inputs[-1]],
            "inputs": [KINA, "run", "model.so", *inputs],
            "weights": ["./program", "weights"],
        }[way]
        peak = peak_bytes(tmp_path, *command)
        return np.array([peak, count * w.nbytes])

    memory, weights = peak_and_weights(70) - peak_and_weights(20)
    assert 0.5 < memory / weights < 1.4


@pytest.mark.parametrize("library", ["m.so", "m.a"])
def test_a_library_and_its_header_hold_no_absolute_path(tmp_path, library):
    (tmp_path / "part.kina").write_text('fn(x) { let _ = save("x.npy", x) in allSum(x) }')
    (tmp_path / "main.kina").write_text("""let part = import "part.kina" in
    fn(x: tensor<F32, [3]>, y: tensor<F32, [3]>) { handle part(x + y) with mpi }""")
    kina("compile", tmp_path / "main.kina", "--profile", "-o", tmp_path / library)
    written = (tmp_path / library).read_bytes() + (tmp_path / "m.h").read_bytes()
    assert b"part.kina:1:" in written
    for folder in (tmp_path, ROOT):
        assert bytes(folder) not in written

"""GGUF files as weights, from the command, from Python and from C, against the `gguf` package."""

import math
import platform
import re
import struct

import kina as package
import ml_dtypes
import numpy as np
import pytest
from c_programs import SOURCES, build, run_model
from gguf_files import BLOCK_FORMATS, FORMATS, random_tensor, values_of, write_gguf
from harness import assert_close, kina, normal, run_on
from targets import on_every_target
from tensor_files import write_safetensors

ALL = {kind.lower(): random_tensor(kind, 3, 2, 512) for kind in FORMATS}
FIELDS = ", ".join(f"{name}: tensor<F32, [3, 2, 512]>" for name in ALL)
COPY = f"fn({FIELDS}) {{ stack(({', '.join(ALL)})) }}"
VALUES = np.stack([values_of(tensor) for tensor in ALL.values()])
LINEAR = "fn(w: tensor<F32, [40, 256]>, x: tensor<F32, [256]>) { w @ x }"
X = normal(256)


def saved(folder, *arguments, target="cpu", **options):
    run_on(target, "-", *arguments, "--output=@y.npy", cwd=folder, **options)
    return np.load(folder / "y.npy")


@on_every_target
def test_each_type_as_parameters(target, tmp_path):
    write_gguf(tmp_path / "all.gguf", ALL, alignment=64)
    got = saved(tmp_path, "--parameters=all.gguf", input=COPY, target=target)
    np.testing.assert_array_equal(got, VALUES)


def test_each_type_by_load(target, tmp_path):
    write_gguf(tmp_path / "all.gguf", ALL)
    text = f'let p = load<{{{FIELDS}}}>("all.gguf") in stack(({", ".join(f"p.{n}" for n in ALL)}))'
    np.testing.assert_array_equal(saved(tmp_path, input=text, target=target), VALUES)
    assert "3x2x2x144xi8" in kina("compile", "-", "--emit=core", input=text, cwd=tmp_path).stdout


def test_each_type_stays_narrow_or_is_widened_in_python(tmp_path):
    path = write_gguf(tmp_path / "all.gguf", ALL)
    narrow = package.compile(COPY, parameters=path, output=tmp_path / "narrow.so")
    np.testing.assert_array_equal(narrow(), VALUES)
    signature = kina("check", tmp_path / "narrow.so").stdout
    assert "bf16: constant 3x2x512xbf16" in signature
    assert "q6_k: constant 3x2x2x210xui8" in signature
    package.compile(COPY, output=tmp_path / "wide.so")
    np.testing.assert_array_equal(package.load(tmp_path / "wide.so", parameters=path)(), VALUES)


def test_a_library_widens_or_refuses_another_type(tmp_path):
    tensors = {kind: random_tensor(kind, 40, 256) for kind in ("Q4_0", "Q4_K", "BF16")}
    for kind, tensor in tensors.items():
        write_gguf(tmp_path / f"{kind}.gguf", {"w": tensor})
    np.save(tmp_path / "x.npy", X)
    for flag, taken in [("--constant=0", tensors), ("--parameters=Q4_0.gguf", ["Q4_0"])]:
        kina("compile", "-", flag, "-o", "model.so", input=LINEAR, cwd=tmp_path)
        build(tmp_path, SOURCES / "run_model.c", "model.so")
        for kind in taken:
            expected = values_of(tensors[kind]) @ X
            [got] = run_model(tmp_path, ["./program", f"{kind}.gguf"], [None, X], [expected])
            assert_close(got, expected, rtol=1e-4)
    # Q4_K has exactly as many bytes as Q4_0.
    for kind, name in [("Q4_K", "Q4_K"), ("BF16", "bf16")]:
        remedy = f"compiled for Q4_0, so compile it again for this file's {name}"
        flags = [f"--parameters={kind}.gguf", "--input=@x.npy"]
        assert remedy in kina("run", "model.so", *flags, cwd=tmp_path, status=1).stderr
        with pytest.raises(AssertionError, match=remedy):
            run_model(tmp_path, ["./program", f"{kind}.gguf"], [None, X], [X[:40]])
        with pytest.raises((TypeError, ValueError), match="40x8x18"):
            package.load(tmp_path / "model.so", parameters=tmp_path / f"{kind}.gguf")


@pytest.mark.parametrize("loads", [False, True])
def test_the_cache_knows_a_files_types(loads, tmp_path):
    text = 'let w = load<{w: tensor<F32, [40, 256]>}>("w.gguf").w in fn() { w }'
    (tmp_path / "p.kina").write_text(text if loads else "fn(w: tensor<F32, [40, 256]>) { w }")
    flags = ["--output=@y.npy", *([] if loads else ["--parameters=w.gguf"])]
    for seed, kind in enumerate(["Q8_0", "Q8_0", "Q5_K", "F32"]):
        write_gguf(tmp_path / "w.gguf", {"w": (w := random_tensor(kind, 40, 256, seed=seed))})
        kina("run", "p.kina", *flags, cwd=tmp_path, env={"KINA_CACHE": str(tmp_path / "cache")})
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), values_of(w))


def test_halves_stay_narrow_and_their_gradients_wide(tmp_path):
    w = normal(40, 256, dtype=ml_dtypes.bfloat16)
    write_safetensors(tmp_path / "w.safetensors", {"w": w})
    for parameters in (tmp_path / "w.safetensors", {"w": w}):
        function = package.compile(
            LINEAR, parameters=parameters, grad=[0], output=tmp_path / "a.so"
        )
        y, gradient = function(X)
        assert_close(y, w.astype(np.float32) @ X)
        np.testing.assert_array_equal(gradient, np.tile(X, (40, 1)))
        assert "40x256xbf16" in kina("check", tmp_path / "a.so").stdout


TIED = """fn<n>(w: tensor<F32, [300, 256]>, ids: tensor<I32, [n]>) {
  {rows: w[ids], last: w[ids[-1]], y: w[ids] @ transpose(w)}
}"""
IDS = np.array([299, 0, 33, 33, 131], np.int32)


@pytest.mark.parametrize("kind", [*BLOCK_FORMATS, "F32", "F16", "BF16"])
def test_a_tied_embedding_is_kept_once(kind, tmp_path):
    path = write_gguf(tmp_path / "w.gguf", {"w": (tensor := random_tensor(kind, 300, 256))})
    w, precision = values_of(tensor), "bf16" if kind == "BF16" else "exact"
    rows, last, y = package.compile(TIED, parameters=path, precision=precision)(IDS)
    np.testing.assert_array_equal(rows, w[IDS])
    np.testing.assert_array_equal(last, w[IDS[-1]])
    assert_close(y, w[IDS] @ w.T, rtol=1e-4)
    flags = [f"--parameters={path}", f"--precision={precision}", "--emit=optimized"]
    main = kina("compile", "-", *flags, input=TIED).stdout.split("func.func @main(")[1]
    assert main.split("func.func")[0].count("%arg0") == 1, "calls still read the file's copy"
    assert "tensor<300x256xf32>" not in main.splitlines()[0].split(",", 1)[1]


def test_matrices_are_unpacked_one_at_a_time():
    text = "fn(w: (tensor<F32, [512, 512]>; 6), x: tensor<F32, [512]>) {"
    text += "foldItems(w, x, fn(_, x, w) { w @ x }) }"
    flags = ["--constant=0-5", *(f"--stored-as=w.{i}=Q4_0" for i in range(6))]
    optimized = kina("compile", "-", *flags, "--emit=optimized", input=text).stdout
    plan = kina("opt", "-", "--kina-print-plan", input=optimized)
    assert 0 < max(map(int, re.findall(r"arena (\d+)", plan.stdout + plan.stderr))) < 2 * 512 * 512


@pytest.mark.parametrize("kind", BLOCK_FORMATS)
def test_a_product_packs_as_tightly_as_the_file(kind, tmp_path):
    path = write_gguf(tmp_path / "w.gguf", {"w": (tensor := random_tensor(kind, 64, 768))})
    text = "fn<n>(w: tensor<F32, [64, 768]>, x: tensor<F32, [n, 768]>) { x @ transpose(w) }"
    optimized = kina("compile", "-", f"--parameters={path}", "--emit=optimized", input=text).stdout
    [main] = re.findall(r"func.func @main\(.*", optimized)
    packed = re.findall(r"tensor<(\d+)x(\d+)x[a-z]+(\d+), #kina.panels", main)
    assert 1 <= sum(math.prod(map(int, each)) for each in packed) / 8 / tensor[0].nbytes < 1.03
    # These become bytes exactly, with a scale of 1 in each group.
    x = np.random.default_rng(0).integers(-127, 128, (11, 768)).astype(np.float32)
    x[:, ::16] = 127
    expected = np.float32(x @ values_of(tensor).T.astype(np.float64))
    cpus = [None, "x86-64-v3"] if platform.machine() == "x86_64" else [None]
    for precision, cpu in [("exact", None), *(("int8", cpu) for cpu in cpus)]:
        product = package.compile(text, parameters=path, precision=precision, cpu=cpu)
        for rows in (1, 11):
            assert_close(product(x[:rows]), expected[:rows], rtol=1e-4)


@pytest.mark.parametrize("kind", BLOCK_FORMATS)
def test_a_gather_dequantises_only_its_rows(kind, tmp_path):
    path = write_gguf(tmp_path / "w.gguf", {"w": (tensor := random_tensor(kind, 300, 256))})
    text = TIED.replace(", y: w[ids] @ transpose(w)", "")
    rows, last = package.compile(text, parameters=path)(IDS)
    np.testing.assert_array_equal(rows, values_of(tensor)[IDS])
    np.testing.assert_array_equal(last, rows[-1])
    optimized = kina("compile", "-", f"--parameters={path}", "--emit=optimized", input=text).stdout
    assert "300x256xf32" not in optimized and ".initialize" not in optimized


def header(*tensors: bytes, keys: tuple[bytes, ...] = (), version: int = 3) -> bytes:
    return b"".join(
        [b"GGUF", struct.pack("<IQQ", version, len(tensors), len(keys)), *keys, *tensors]
    )


def named(name: bytes) -> bytes:
    return struct.pack("<Q", len(name)) + name


def described(*sizes: int, kind: int = 0, offset: int = 0, name: bytes = b"w") -> bytes:
    return named(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


DATA = bytes(40 * 256 * 4 + 32)
BAD_FILES = {
    "version 1 of GGUF": header(version=1),
    "big-endian": header(version=3 << 24),
    "not a GGUF file": b"<html>",
    "cut short, within its header": b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0),
    "cut short, within": header(keys=(named(b"k") + struct.pack("<IIQ", 9, 10, 2**61),)) + DATA,
    "value of an unknown type": header(keys=(named(b"k") + struct.pack("<I", 13),)) + DATA,
    "alignment": header(keys=(named(b"general.alignment") + struct.pack("<II", 4, 0),)),
    "'w' lies past its end": header(described(256, 40, offset=2**64 - 32)) + DATA,
    "cut short: 'w'": header(described(256, 41)) + DATA,
    "impossible sizes": header(described(2**40, 2**40)) + DATA,
    "'w' has 9 dimensions": header(described(*[1] * 9)) + DATA,
    "not whole blocks of Q4_K": header(described(128, 80, kind=12)) + DATA,
    "two tensors named 'w'": header(described(1), described(1, offset=32)) + DATA,
    "overlap": header(described(256, 40), described(256, 40, name=b"v")) + DATA,
    "'w' has the type IQ4_NL": header(described(256, 40, kind=20)) + DATA,
    "'w' has the type 77": header(described(256, 40, kind=77)) + DATA,
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused(cause, tmp_path):
    (path := tmp_path / "w.gguf").write_bytes(BAD_FILES[cause])
    flags = [f"--parameters={path}", "--input=256xf32=0", "--target=ref"]
    errors = kina("run", "-", *flags, input=LINEAR, status=1).stderr
    assert cause in errors and "w.gguf" in errors
    with pytest.raises(package.Error, match=cause):
        package.compile(LINEAR, parameters=path)


def test_only_the_tensors_that_are_used_need_known_types(tmp_path):
    path = tmp_path / "w.gguf"
    path.write_bytes(header(described(256, 40), described(32, kind=20, name=b"v")) + DATA)
    assert not package.compile(LINEAR, parameters=path, flags=["--ignore-tensors=v"])(X).any()

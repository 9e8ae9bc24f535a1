"""`kina fmt`: its layout, what it must keep, and the files that it writes."""

import codecs
import random
import re
import subprocess

import pytest
from harness import KINA, ROOT, kina
from kina_programs import core_of
from random_programs import generate

TOKEN = r'//.*|"(?:\\.|[^"\\])*"|\w+<(?!=)|\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+|\w+|->|=>|[=!<>]=|&&|\|\||\.\.|\S'  # noqa: E501
PROJECTS_FILES = [*ROOT.glob("examples/**/*.kina"), *ROOT.glob("src/**/*.kina")]
A, B, C = (letter * 30 for letter in "abc")


def formatted(text: str) -> str:
    return kina("fmt", "-", input=text).stdout


def lines(*rows: str) -> str:
    return "".join(row + "\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("let f=fn < T,..b > ( x:T ,state s :F32)->T!{Log}{-x*!y} in f",
         "let f = fn<T, ..b>(x: T, state s: F32) -> T ! {Log} { -x * !y } in f"),
        ("( a<b>( x ),a <b,a< 1 >(),(c)<d ,- - a,a- -b)",
         "(a<b>(x), a < b, a<1>(), (c) < d, --a, a - -b)"),
        ("(x [ 1 : , : : - 1 ,i+1:n],t . 0 . 1,1 . 0,( a , ),( ))",
         "(x[1:, ::-1, i + 1:n], t.0.1, 1 .0, (a,), ())"),
        ("let x:tensor< F32,[2],@ host>=tensor<F32,[2]>{1,2}in to(x@x,@ device)",
         "let x: tensor<F32, [2], @host> = tensor<F32, [2]> { 1, 2 } in to(x @ x, @device)"),
        ("{ in:r . if,type :1,resume:fn(){2},w }", "{in: r.if, type: 1, resume: fn() { 2 }, w}"),
        ("effect E{a(x:F32)->(F32;2)}in import\"b\"",
         'effect E { a(x: F32) -> (F32; 2) } in import "b"'),
        ("handle perform a(1)with handler E(n=0){a(x)=>resume(x,n),return(v)=>v}",
         "handle perform a(1) with handler E(n = 0) { a(x) => resume(x, n), return(v) => v }"),
        ("x[let i:I32=1 in i:if(a)then(2)else 3]", "x[let i: I32 = 1 in i:if (a) then (2) else 3]"),
        ('print( "a  ,//b" )', 'print("a  ,//b")'),
    ],
)  # fmt: skip
def test_spaces(text, expected):
    assert formatted(text) == expected + "\n"


LAYOUTS = {
    "bodies and bindings": (
        "let f = fn(x) { let a = 1 in let b = 2 in\na + b } in f(1)",
        lines("let f = fn(x) {", "  let a = 1 in", "  let b = 2 in", "  a + b", "} in", "f(1)"),
    ),
    "a break before `in`": (
        "let a = 1\nin let b = (2\n, 3)\nin a",
        lines("let a = 1 in", "let b = (2,", "         3) in", "a"),
    ),
    "brackets": (
        "f(\na,\ng(b,\nc), {x: 1\n})",
        lines("f(", "  a,", "  g(b,", "    c), {", "    x: 1", "  }", ")"),
    ),
    "operators": (
        "let y = a +\nb in\nc\n* d",
        lines("let y = a +", "        b in", "c", "  * d"),
    ),
    "choices": (
        "let y = if a then b\nelse if c then d\nelse e in let z = if a then\nb\nelse\nc in z",
        lines(
            *["let y = if a then b", "        else if c then d", "        else e in"],
            *["let z = if a then", "  b", "else", "  c in", "z"],
        ),
    ),
    "comments and blank lines": (
        "\n\n  // é\n\n\nfn(x) { // a  \n\n// b\nlet yy = x in// c\n\n\nlet z = \"é\" in // d\n"
        "z   // e\n// f\n\n}\n\n\n     // g",
        lines(
            *["// é", "", "fn(x) { // a", "  // b", "  let yy = x in // c", ""],
            *['  let z = "é" in // d', "  z              // e", "  // f", "}", "", "// g"],
        ),
    ),
    "a long body": (
        f"let y = fold(3, {A}, fn(i, x) {{ x + {B} * {C} }}) in y",
        lines(f"let y = fold(3, {A}, fn(i, x) {{", f"  x + {B} * {C}", "}) in", "y"),
    ),
    "bindings in a long branch": (
        f"if a then let y = f({A}, fn() {{ {B} }}) in {C} else b",
        lines("if a then", f"  let y = f({A}, fn() {{ {B} }}) in", f"  {C}", "else b"),
    ),
    "a long call": (
        f"function({A}, {B}, {C})",
        lines(f"function({A}, {B},", f"         {C})"),
    ),
    "a long record": (
        f"{{a: {A}, b: {B}, c: {C}}}",
        lines("{", f"  a: {A},", f"  b: {B},", f"  c: {C}", "}"),
    ),
    "a long sum": (
        f"first + {A} * {B} * {C}",
        lines("first +", f"  {A} * {B} * {C}"),
    ),
    "a line that just fits": (f"f({'a' * 94}, b)", lines(f"f({'a' * 94}, b)")),
    "one that just does not": (f"f({'a' * 95}, b)", lines(f"f({'a' * 95},", "  b)")),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(name):
    text, expected = LAYOUTS[name]
    assert formatted(text) == expected
    assert formatted(expected) == expected


def test_the_projects_programs_are_formatted():
    assert len(PROJECTS_FILES) > 5
    kina("fmt", "--check", *PROJECTS_FILES)


def scrambled(text: str, seed: int) -> str:
    """The same tokens, with spaces, line breaks and numbered comments between them."""
    rng = random.Random(seed)
    rate = [0, 0.02, 0.3][seed % 3]
    gaps = ["\n", "\n\n\n\t", " // {}\n", "\n // {}\n"]
    tokens = [token for token in re.findall(TOKEN, text) if not token.startswith("//")]
    return "".join(
        token + (rng.choice(gaps).format(i) if rng.random() < rate else " ")
        for i, token in enumerate(tokens)
    )


def meaning_of(text: str) -> str:
    return re.sub(r":\d+:\d+", "", core_of(text))


def test_any_spacing_keeps_its_tokens_and_comments_and_settles_at_once(tmp_path):
    programs = [path.read_text() for path in PROJECTS_FILES]
    programs += [generate(seed).text for seed in range(12)]
    texts = {
        tmp_path / f"{i}-{seed}.kina": scrambled(program, seed)
        for i, program in enumerate(programs)
        for seed in range(6)
    }
    for path, text in texts.items():
        path.write_text(text)
    kina("fmt", tmp_path)
    kina("fmt", "--check", tmp_path)
    for path, text in texts.items():
        result = path.read_text()
        assert "".join(result.split()) == "".join(text.split())
        assert re.findall("//.*", result) == re.findall("//.*", text)
    for i in range(len(PROJECTS_FILES), len(programs), 4):
        assert meaning_of((tmp_path / f"{i}-2.kina").read_text()) == meaning_of(programs[i])


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [
        (b"", "utf-8", "\r\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF8, "utf-8", "\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
        (b"", "cp1252", "\r\n"),
    ],
)
def test_a_file_keeps_its_encoding_and_line_ends(tmp_path, mark, encoding, end):
    def encoded(text):
        return mark + text.replace("\n", end).encode(encoding)

    comment = "// café €" if encoding == "cp1252" else "// café 😀"
    text, expected = encoded(f"{comment}\nfn(){{\n1}}"), encoded(f"{comment}\nfn() {{\n  1\n}}\n")
    (path := tmp_path / "a.kina").write_bytes(text)
    kina("fmt", path)
    assert path.read_bytes() == expected
    kina("fmt", "--check", path)
    assert subprocess.check_output([KINA, "fmt", "-"], input=text) == expected


def test_a_file_with_errors_is_left_and_the_others_are_formatted(tmp_path):
    files = {"a.kina": "let x = (1 in  x", "b.kina": "1+unknown", "c.mlir": "module  {}"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    errors = kina("fmt", "a.kina", "none.kina", "c.mlir", "b.kina", cwd=tmp_path, status=1).stderr
    assert "a.kina:1:12: error: expected `)`, found `in`" in errors
    assert "cannot read 'none.kina'" in errors
    assert "cannot format 'c.mlir': it is not in Kina's language" in errors
    assert (tmp_path / "a.kina").read_text() == files["a.kina"]
    assert (tmp_path / "b.kina").read_text() == "1 + unknown\n"
    assert kina("fmt", "-", input=files["a.kina"], status=1).stdout == ""


def test_folders_and_checking(tmp_path):
    names = ["a.kina", "deep/er/b.kina", ".hidden/c.kina", "d.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1+1")
    (tidy := tmp_path / "tidy.kina").write_text("1 + 1\n")
    before = tidy.stat().st_ino
    errors = kina("fmt", "--check", ".", cwd=tmp_path, status=1).stderr
    assert re.findall(r"\./(\S+): error: it is not formatted", errors) == names[:2]
    assert [(tmp_path / name).read_text() for name in names] == ["1+1"] * 4
    kina("fmt", ".", cwd=tmp_path)
    assert [(tmp_path / name).read_text() for name in names] == ["1 + 1\n"] * 2 + ["1+1"] * 2
    assert tidy.stat().st_ino == before
    assert kina("fmt", "--check", "-", input="1+1", status=1).stdout == ""
    kina("fmt", status=2)
    kina("fmt", "--chek", ".", status=2)

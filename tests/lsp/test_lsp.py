"""`kina lsp`, through a real client. `‸` marks the cursor."""

import random
import re

import pytest
from editor import CURSOR, Editor, position_of, text_in
from harness import ROOT, kina
from lsprotocol import types

MODEL = """\
let width = 4 * 8 in
type Layer = {w: tensor<F32, [width, 10]>, b: tensor<F32, [10]>} in
effect Log { note(x: F32) -> () } in
// Doubles its argument.
let twice = fn(x) { x + x } in
let quiet = handler Log { note(value) => resume(()) } in
fn<n>(p: Layer, rows: tensor<F32, [n, width]>) {
  let _ = print("😀é") in let scores = twice(rows) @ p.w + p.b in
  let total = fold(3, 0, fn(i, sofar) { sofar + scores[0, i] }) in
  let _ = handle perform note(twice(total)) with quiet in
  sum(softmax(scores), 0)
}
"""


@pytest.fixture(scope="module")
def editor():
    yield (editor := Editor())
    assert editor.quit() == 0


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "mes modèles").mkdir()
    return folder / "main.kina"


def marked(place: str, text: str = MODEL) -> str:
    assert text.count(place.replace(CURSOR, "")) == 1
    return text.replace(place.replace(CURSOR, ""), place)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_errors_come_and_go_as_the_text_is_edited(editor, path, end):
    start = editor.open(path, text := marked("twice(‸rows)").replace("\n", end))
    assert editor.errors() == []
    editor.edit(start, start, "ar")
    [error] = editor.errors()
    assert error.message == "unknown name `arrows`; did you mean `rows`?"
    assert error.severity == types.DiagnosticSeverity.Error
    assert text_in(text.replace(CURSOR, "ar"), error.range) == "arrows"
    editor.edit(start, types.Position(start.line, start.character + 2), "")
    assert editor.errors() == []


@pytest.mark.parametrize(
    "text",
    [
        "let f = fn(x) { x * 2.5 } in\n(f(iota<3>()), g)",
        "let a = (1 in\nlet b = é in a",
        "fn(x: tensor<F32, [2]>) { softmax(iota<2>()) + x @ iota<3>() }",
    ],
)
def test_the_errors_are_those_of_kina_check(editor, path, text):
    path.write_text(text)
    shown = re.findall(r":(\d+):(\d+): error: (.*)", kina("check", path, status=1).stderr)
    editor.open(path, text)
    assert shown == [
        (str(error.range.start.line + 1), str(error.range.start.character + 1), error.message)
        for error in editor.errors()
    ]


def test_an_error_in_an_import_is_shown_where_it_is_reached(editor, path):
    library = path.with_name("nn.kina")
    library.write_text(source := '{half: fn(x) { let _ = "é" in x * 0.5 }}')
    editor.open(path, text := 'let nn = import "nn.kina" in\nnn.half(iota<2>())')
    [error] = editor.errors()
    assert error.message.startswith("in nn.kina: a decimal never becomes an integer")
    assert text_in(text, error.range) == "nn.half(iota<2>())"
    assert error.related_information[0].location.uri == library.as_uri()
    assert text_in(source, error.related_information[0].location.range) == "0.5"

    for source, places in [("{half: ", ['import "nn.kina"']), ("{half: fn(x) { x / 2 }}", [])]:
        library.write_text(source)
        saved = types.TextDocumentIdentifier(library.as_uri())
        editor.client.text_document_did_save(types.DidSaveTextDocumentParams(saved))
        assert [text_in(text, error.range) for error in editor.errors()] == places


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ("let ‸scores", ["scores: tensor<F32, [n, 10]>"]),
        ("softmax(sco‸res)", ["scores: tensor<F32, [n, 10]>"]),
        ("‸@ p.w", ["tensor<F32, [n, 10]>"]),
        ("p.‸w", ["w: tensor<F32, [32, 10]>"]),
        ("let wi‸dth", ["width = 32"]),
        ("p: ‸Layer", ["Layer = {w: tensor<F32, [32, 10]>, b: tensor<F32, [10]>}"]),
        ("{ ‸x + x }", ["x: tensor<F32, [n, 32]>", "x: F32"]),
        ("fn(i, ‸sofar)", ["sofar: F32"]),
        ("‸sum(", ["sum: function", "sum(tensor<F32, [n, 10]>, I32) -> tensor<F32, [10]>"]),
        ("‸twice(total)", ["twice: fn(x)", "twice(F32) -> F32"]),
        ("perform ‸note", ["note: fn(x: F32) -> ()", "note(F32) -> ()"]),
        ("// Dou‸bles", None),
        ("\n ‸ sum", None),
    ],
)
def test_hover(editor, path, place, expected):
    hover = editor.hover(editor.open(path, marked(place)))
    assert (hover and hover.contents.value.split("```")[1].splitlines()[1:]) == expected


def test_hover_has_a_functions_comment_and_its_own_range(editor, path):
    hover = editor.hover(editor.open(path, marked("tw‸ice(rows)")))
    assert hover.contents.value.endswith("```\nDoubles its argument.")
    assert text_in(MODEL, hover.range) == "twice"


@pytest.mark.parametrize(
    ("use", "definition"),
    [
        ("softmax(‸scores)", "let ‸scores"),
        ("twice(rows‸)", "Layer, ‸rows"),
        ("[‸n, width]", "fn<‸n>"),
        ("p: ‸Layer", "type ‸Layer"),
        ("p.‸b", "‸b: tensor"),
        ("perform ‸note", "{ ‸note(x"),
        ("‸note(value)", "{ ‸note(x"),
        ("handler ‸Log", "effect ‸Log"),
        ("‸softmax", None),
        ("‸sum(", None),
    ],
)
def test_definitions(editor, path, use, definition):
    found = editor.definition(editor.open(path, marked(use)))
    expected = definition and (path.as_uri(), position_of(marked(definition).partition(CURSOR)[0]))
    assert (found and (found.uri, found.range.start)) == expected


def test_a_definition_is_the_nearest_binding(editor, path):
    found = editor.definition(editor.open(path, "let x = 1 in\nlet x = 2 in\nlet x = ‸x in x"))
    assert found.range.start == types.Position(1, 4)


@pytest.mark.parametrize(("use", "line"), [('"nn‸.kina"', 0), ("nn.‸dense", 1)])
def test_definitions_in_another_file(editor, path, use, line):
    (library := path.with_name("nn.kina")).write_text("\nlet dense = fn(x) { x } in\n{dense}")
    text = marked(use, 'let nn = import "nn.kina" in nn.dense(1)')
    found = editor.definition(editor.open(path, text))
    assert (found.uri, found.range.start.line) == (library.as_uri(), line)


@pytest.mark.parametrize(
    "line", ["let y = p.‸ in", "let y = p.‸", "let y = relu((p.‸", "let y = p.w‸ + 1 in // é"]
)
def test_fields_are_completed_in_a_function_without_types(editor, path, line):
    text = f"let f = fn(p) {{\n  {line}\n  p\n}} in\nf({{w: iota<3>(), bias: 1.5}})"
    found = editor.completions(editor.open(path, text))
    assert {name: item.detail for name, item in found.items()} == {
        "w": "tensor<I32, [3]>",
        "bias": "1.5",
    }


def test_names_in_scope_are_completed_nearest_first(editor, path):
    found = editor.completions(editor.open(path, marked("fold(3, ‸0").replace("‸0", "s‸")))
    assert list(found)[:9] == [
        "scores",
        "rows",
        "p",
        "n",
        "quiet",
        "twice",
        "Log",
        "Layer",
        "width",
    ]
    assert found["scores"].detail == "tensor<F32, [n, 10]>"
    assert {"softmax", "sum", "F32", "if"} <= found.keys()
    assert not {"total", "x", "sofar", "note", "rowMean"} & found.keys()


def test_operations_are_completed_after_perform(editor, path):
    found = editor.completions(editor.open(path, marked("perform ‸note")))
    assert {"note", "print", "uniform"} <= found.keys()
    assert not {"sum", "scores", "let"} & found.keys()


@pytest.mark.parametrize("place", ["// Dou‸bles", '"😀‸é"', "let ‸total", "4‸ * 8"])
def test_nothing_is_completed_where_no_name_is_used(editor, path, place):
    assert editor.completions(editor.open(path, marked(place))) == {}


def test_formatting(editor, path):
    editor.open(path, text := 'fn(){\r\nprint("😀")}')
    [edit] = editor.formatting()
    assert edit.range == types.Range(types.Position(0, 0), position_of(text))
    assert edit.new_text == 'fn() {\r\n  print("😀")\r\n}\r\n'
    for text in (edit.new_text, "fn( {", ""):
        editor.open(path, text)
        assert editor.formatting() == []


def test_shapes_are_known_on_both_sides_of_a_syntax_error(editor, path):
    broken = MODEL.replace("fold(3, 0,", "fold(3, * 0,")
    for place in ("let ‸scores", "softmax(‸scores)"):
        hover = editor.hover(editor.open(path, marked(place, broken)))
        assert "scores: tensor<F32, [n, 10]>" in hover.contents.value
    assert [error.message for error in editor.errors()] == ["expected an expression, found `*`"]


def test_half_typed_programs_get_answers(editor, path):
    rng = random.Random(0)
    programs = [MODEL, (ROOT / "examples/dropout.kina").read_text()]
    for _ in range(60):
        text = rng.choice(programs)
        cut = rng.randrange(len(text))
        rest = text[cut + rng.choice([1, 5, 20, len(text)]) :]
        position = editor.open(path, text[:cut] + CURSOR + rest)
        editor.completions(position)
        editor.hover(position)
        editor.definition(types.Position(position.line + 1, 1000))
        editor.errors()
    editor.open(path, MODEL)
    assert editor.errors() == []


def test_leaving_without_a_shutdown_is_a_failure():
    assert "without asking for a shutdown" in kina("lsp", "--stdio", input="", status=1).stderr

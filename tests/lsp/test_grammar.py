"""The TextMate grammar, against the names that the compiler itself knows."""

import json
import re
from collections import defaultdict

from editor import CURSOR, Editor
from harness import ROOT
from lsprotocol.types import CompletionItemKind as Kind

FOLDER = ROOT / "editors/vscode"
GRAMMAR = json.loads((FOLDER / "kina.tmLanguage.json").read_text())
RULES = {rule["name"].removesuffix(".kina"): rule for rule in GRAMMAR["patterns"]}


def words_of(*scopes: str) -> set[str]:
    lists = [re.match(r"\\b\(\?:([\w|]+)\)", RULES[scope]["match"])[1] for scope in scopes]
    return set("|".join(lists).split("|"))


def scopes_in(line: str) -> list[tuple[str, str]]:
    """As in TextMate, the leftmost match wins, and of those the first rule's."""
    rules = [rule for rule in GRAMMAR["patterns"] if "match" in rule]
    either = "|".join(f"({rule['match']})" for rule in rules)
    return [
        (match[0], rules[match.lastindex - 1]["name"].removesuffix(".kina"))
        for match in re.finditer(either, line)
    ]


def test_it_lists_the_keywords_and_the_built_in_names(tmp_path):
    editor, known = Editor(), defaultdict(set)
    for name, item in editor.completions(editor.open(tmp_path / "a.kina", CURSOR)).items():
        known[item.kind].add(name)
    editor.quit()
    assert known == {
        Kind.Keyword: words_of("keyword.control", "constant.language.boolean"),
        Kind.Function: words_of("support.function"),
        Kind.Constant: words_of("support.constant"),
        Kind.Class: words_of("support.type") - known[Kind.Interface],
        Kind.Interface: words_of("support.type") - known[Kind.Class],
    }


def test_a_word_is_coloured_by_where_it_stands():
    line = (
        "fn(state s: Row) { f({type: inf}, sum(t.0.1), p.sum, state, 2e-3, [..sum], @host) } // if"
    )
    assert scopes_in(line) == [
        ("fn", "keyword.control"),
        ("state", "storage.modifier"),
        ("s", "variable.other"),
        ("Row", "entity.name.type"),
        ("f", "entity.name.function"),
        ("type", "variable.other"),
        ("inf", "support.constant"),
        ("sum", "support.function"),
        ("t", "variable.other"),
        (".0", "variable.other.member"),
        (".1", "variable.other.member"),
        ("p", "variable.other"),
        (".sum", "variable.other.member"),
        ("state", "variable.other"),
        ("2e-3", "constant.numeric"),
        ("..", "keyword.operator"),
        ("sum", "variable.other"),
        ("@host", "constant.language.place"),
        ("// if", "comment.line.double-slash"),
    ]


def test_the_extension_names_its_own_files():
    manifest = json.loads((FOLDER / "package.json").read_text())
    [language], [grammar] = (manifest["contributes"][key] for key in ("languages", "grammars"))
    assert grammar["scopeName"] == GRAMMAR["scopeName"]
    for name in (manifest["main"], language["configuration"], grammar["path"]):
        assert (FOLDER / name).is_file()

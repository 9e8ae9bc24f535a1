"""Keeps the pages true: their links, the code that they name, and what their commands print."""

import re
import shlex

import pytest
from harness import ROOT, kina

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "bench/README.md"])
SOURCE_PATH = r"(?:src|runtime|python|tests|bench|examples|scripts)/[\w./*-]*"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page) -> str:
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page) -> list[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@each_page
def test_the_code_that_is_named_exists(page):
    for path in re.findall(rf"`({SOURCE_PATH})[` ]", prose_of(page)):
        assert any(ROOT.glob(path.rstrip("/"))), path
    for name, path in re.findall(rf"`(\w+)`\s+in\s+`({SOURCE_PATH}\.\w+)`", prose_of(page)):
        assert re.search(rf"\b{name}\b", (ROOT / path).read_text()), f"{name} in {path}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def sessions_in(text: str) -> list[tuple[list[str], str]]:
    """The arguments of each command in the `console` blocks, and all that it prints."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"(?m)^\$ (?:build/bin/)?kina (.*)\n((?:[^$].*\n)*)", blocks)
    assert len(commands) == len(re.findall(r"(?m)^\$", blocks)) > 0
    return [(shlex.split(command), shown) for command, shown in commands]


def test_the_readmes_commands_print_what_is_shown():
    for arguments, shown in sessions_in((ROOT / "README.md").read_text()):
        assert kina(*arguments, cwd=ROOT).stdout == shown


@pytest.mark.parametrize(
    ("page", "language"),
    [
        ("tutorial", "kina"),
        ("language", "kina"),
        ("numerics", "kina"),
        ("derivatives", "kina"),
        ("distributed", "kina"),
        ("linalg", "mlir"),
    ],
)
def test_programs_print_what_is_shown(tmp_path, page, language):
    _, *parts = (ROOT / f"docs/{page}.md").read_text().split(f"```{language}\n")
    assert parts
    for part in parts:
        program, _, rest = part.partition("```\n")
        [(arguments, shown)] = sessions_in(rest)
        (tmp_path / arguments[1]).write_text(program)
        done = kina(*arguments, cwd=tmp_path, status=int(": error: " in shown))
        assert done.stdout + done.stderr == shown


def test_errors_read_as_they_are_quoted():
    rows = re.findall(r"(?m)^\| `(.*?)` \| (.*?) \| .* \|$", (ROOT / "docs/errors.md").read_text())
    assert rows
    for example, message in rows:
        if example.startswith("kina "):
            done = kina(*shlex.split(example)[1:], cwd=ROOT / "examples/fashion", status=1)
        else:
            done = kina("check", "-", input=example, status=1)
        assert message in done.stderr, example

"""Checks the format, lint and layering of the given files, or of all of them.

clang-tidy reads build/, which must be up to date. Its clean results are remembered in the user's
cache folder, so a file is tidied again only when it, a header of its or the checks have changed.
"""

import argparse
import functools
import hashlib
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kina-lint"
FILES_PER_TIDY = 12
INCLUDE_FOLDERS = [Path("src"), Path("runtime"), Path("runtime/include"), Path("tests/simulator")]

TYPE_DEFINITION = re.compile(r"(?:struct|class) ([\w:]+)(?: final)?(?: : | \{)")
ARCHITECTURE = Path("docs/architecture.md")


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True)


@functools.cache
def includes_of(path: Path) -> list[Path]:
    """The project's files that this one includes. Generated code stands for its definitions."""
    found = []
    for name in re.findall(r'^#\s*(?:include|embed) "(.+)"', path.read_text(), re.MULTILINE):
        candidates = [folder / name for folder in (path.parent, *INCLUDE_FOLDERS)]
        found += [candidate for candidate in candidates if candidate.is_file()][:1]
        if name.endswith(".inc"):
            found += sorted((Path("src") / name).parent.glob("*.td"))
    return found


def read_layers() -> dict[Path, set[Path]]:
    """The architecture's table: each folder, in order, and the folders that it may use."""
    rows = r"^\| `((?:src|runtime)/[\w/]+|python)` \|.*\|(.*)\|$"
    return {
        Path(folder): {
            Path(name) if name.startswith("runtime/") else Path("src", name)
            for name in uses.replace(",", " ").split()
        }
        for folder, uses in re.findall(rows, ARCHITECTURE.read_text(), re.MULTILINE)
    }


def uses_in_cmake() -> Iterator[tuple[Path, Path]]:
    """For each name after USES, the file that has it and the file that defines that library."""
    libraries = {
        name: (path, arguments.partition("USES")[2].split())
        for path in sorted(Path("src").rglob("CMakeLists.txt"))
        for name, arguments in re.findall(r"kina_library\((\w+)([^)]*)\)", path.read_text())
    }
    for path, uses in libraries.values():
        yield from ((path, libraries[name][0]) for name in uses)


def check_layers(sources: Sequence[Path]) -> bool:
    layers = read_layers()
    problems = [
        f"{ARCHITECTURE}: {folder} uses {used}, which has no row above it"
        for row, (folder, uses) in enumerate(layers.items())
        for used in sorted(uses - set(list(layers)[:row]))
    ]

    def layer_of(path: Path) -> Path | None:
        return next((folder for folder in path.parents if folder in layers), None)

    product = [path for path in sources if path.parts[0] in ("src", "runtime", "python")]
    problems += [
        f"{path}: {ARCHITECTURE} lacks its folder" for path in product if not layer_of(path)
    ]
    includes = [(path, header) for path in product for header in includes_of(path)]
    for path, used in [*includes, *uses_in_cmake()]:
        user = layer_of(path)
        if user and layer_of(used) not in {user, Path("runtime/include"), *layers[user]}:
            problems.append(f"{path}: {ARCHITECTURE} does not let {user} use {used}")
    print("".join(f"{problem}\n" for problem in problems), end="")
    return not problems


def types_in(path: Path) -> Iterator[str]:
    """The full names of the types that a file defines, unless they are private to it."""
    namespaces = []
    for line in path.read_text().splitlines():
        if opened := re.fullmatch(r"namespace ([\w:]*) ?\{", line):
            namespaces.append(opened[1])
        elif line.startswith("} // namespace"):
            namespaces.pop()
        elif all(namespaces) and (found := TYPE_DEFINITION.match(line)):
            yield "::".join([*namespaces, found[1]])


def check_type_names() -> bool:
    """Two types of one name compile and link, but then share one's destructor."""
    places = defaultdict(set)
    for folder in ("src", "runtime", "python/native"):
        for path in [*Path(folder).rglob("*.h"), *Path(folder).rglob("*.cpp")]:
            for name in types_in(path):
                places[name].add(str(path))
    clashes = {name: paths for name, paths in places.items() if len(paths) > 1}
    for name, paths in clashes.items():
        print(f"{name} is defined in {' and '.join(sorted(paths))}")
    return not clashes


def fingerprint(path: Path, tool: str) -> str:
    files, pending = {Path(".clang-tidy")}, [path]
    while pending:
        if (file := pending.pop()) not in files:
            files.add(file)
            pending += includes_of(file)
    digest = hashlib.sha256(f"{tool} {path}".encode())
    for file in sorted(files):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def tidy(files: Sequence[Path], marks: dict[Path, Path]) -> bool:
    """Tidies the files as one translation unit: nine tenths of the time goes to MLIR's headers.

    Files that fail in company, as when two have a private function of the same name, try alone.
    """
    *others, last = files
    command = ["clang-tidy-22", "-p", "build", "--quiet", str(last)]
    command += ["--header-filter=/(src|runtime|tests|native)/.*[.](h|cpp)$"]
    command += [f"--extra-arg=-include{file.resolve()}" for file in others]
    if others:
        command += ["--checks=-bugprone-suspicious-include"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        for file in files:
            marks[file].touch()
        return True
    if not others:
        print(done.stdout or done.stderr, end="", flush=True)
        return False
    blamed = [file for file in files if re.search(rf"/{file}:\d+:\d+: error", done.stdout)] or files
    groups = [[file] for file in blamed] + [[file for file in files if file not in blamed]]
    results = [tidy(group, marks) for group in groups if group]
    return all(results)


def tidy_all(sources: Sequence[Path], jobs: int) -> bool:
    """Headers are checked through the sources that include them."""
    CACHE.mkdir(parents=True, exist_ok=True)
    tool = output_of("clang-tidy-22", "--version").splitlines()[0]
    marks = {path: CACHE / fingerprint(path, tool) for path in sources}
    folders = defaultdict(list)  # The files of a folder are compiled with the same flags.
    for path in sources:
        if not marks[path].exists():
            folders[path.parent].append(path)
    groups = [
        files[first : first + FILES_PER_TIDY]
        for files in folders.values()
        for first in range(0, len(files), FILES_PER_TIDY)
    ]
    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(lambda group: tidy(group, marks), groups)))


def run_on(files: Sequence[Path], *command: str) -> bool:
    return not files or subprocess.run([*command, *files], check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; default: all")
    parser.add_argument("--fix", action="store_true", help="rewrite the files' format")
    parser.add_argument("--no-tidy", action="store_true", help="skip clang-tidy, the slow part")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    paths = [str(path.resolve()) for path in options.paths]
    os.chdir(ROOT)
    listed = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", *paths)
    files = sorted({Path(name) for name in listed.splitlines() if Path(name).is_file()})

    native = [file for file in files if file.suffix in (".c", ".cpp", ".h")]
    tidied = [] if options.no_tidy else [file for file in native if file.suffix == ".cpp"]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    typed = [file for file in python if file.parts[0] != "tests"]
    module = (sys.executable, "-m")
    fix = options.fix
    results = {
        "clang-format": run_on(native, "clang-format-22", "--Werror", "-i" if fix else "--dry-run"),
        "layers": check_layers(native),
        "type names": check_type_names(),
        "ruff check": run_on(python, *module, "ruff", "check", "-q", *["--fix"] * fix),
        "ruff format": run_on(python, *module, "ruff", "format", "-q", *["--diff"] * (not fix)),
        "mypy": run_on(typed, *module, "mypy", "--no-error-summary"),
        "clang-tidy": tidy_all(tidied, options.jobs),
    }
    failed = [name for name, passed in results.items() if not passed]
    print(f"lint: {len(native) + len(python)} files, failed: {', '.join(failed) or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

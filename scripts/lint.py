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
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kina-lint"
FILES_PER_TIDY = 12
INCLUDE_FOLDERS = [Path("src"), Path("runtime"), Path("runtime/include")]

# What each folder may include besides itself. docs/architecture.md gives the reasons.
CORE = {"support", "core"}
PHASES = {"lang", "import", "export", "autodiff", "interp", "target", "optimize", "plan", "codegen"}
MAY_USE = {
    "runtime": set(),
    "python": set(),
    "support": {"runtime"},
    "core": {"support"},
    "lang": CORE,
    "import": CORE,
    "export": CORE | {"import"},
    "autodiff": CORE,
    "interp": CORE | {"runtime"},
    "target": {"support"},
    "optimize": CORE | {"target"},
    "plan": CORE | {"target"},
    "codegen": CORE | {"target", "plan"},
    "driver": CORE | PHASES,
    "cli": {"support", "driver", "runtime"},
}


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


def folder_of(path: Path) -> str:
    return path.parts[1] if path.parts[0] == "src" else path.parts[0]


def check_layers(sources: Sequence[Path]) -> bool:
    problems = []
    for path in sources:
        user = folder_of(path)
        if path.parts[0] not in ("src", "runtime", "python"):
            continue
        if user not in MAY_USE:
            problems.append(f"{path}: add its folder to MAY_USE in scripts/lint.py")
            continue
        problems += [
            f"{path}: {user} may not include {header}"
            for header in includes_of(path)
            if folder_of(header) not in {user, *MAY_USE[user]}
            and not header.is_relative_to("runtime/include")
        ]
    print("".join(f"{problem}\n" for problem in problems), end="")
    return not problems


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

"""Races Kina, the binary named by $KINA, against XLA, IREE, PyTorch and ONNX Runtime.

    python race.py                            # every workload
    python race.py --at-least 1.0             # exit 0 only if Kina is right and that fast
    python race.py --set mine                 # the WORKLOADS of another module, mine.py
    python race.py softmax resnet18 --inductor --cache exports

Every contender's results are checked against XLA's, and a wrong one is not timed. Contenders
take turns, and a time is the median over the rounds of each round's median. The peers' times
include their Python call, which Kina's do not.
"""

import argparse
import ctypes
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
from workloads import Tree, Workload

Call = Callable[[], Tree]
Timer = Callable[[], float]  # Times one round, and returns its median in milliseconds.

NEEDS = {
    "xla": (),
    "iree": ("iree.compiler", "iree.runtime"),
    "eager": ("torch",),
    "inductor": ("torch",),
    "ort": ("torch", "onnx", "onnxruntime"),
}
ROUND_SECONDS = 0.4
SETTLE_SECONDS = 0.25  # Idle thread pools spin (OpenMP for 200 ms), slowing whoever runs next.
KINA_TIMEOUT_SECONDS = 300


@dataclass
class Entry:
    """What one contender did on one workload."""

    rounds_ms: list[float] = field(default_factory=list)
    compile_s: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    failure: str | None = None

    @property
    def ms(self) -> float | None:
        return None if self.failure or not self.rounds_ms else statistics.median(self.rounds_ms)

    def fail(self, problem: Exception) -> None:
        self.failure = " ".join(f"{type(problem).__name__}: {problem}".split())[:300]


@dataclass
class Row:
    name: str
    flops: int
    entries: dict[str, Entry]

    @property
    def best_peer_ms(self) -> float:
        return min(e.ms for who, e in self.entries.items() if who != "kina" and e.ms)

    @property
    def ratio(self) -> float | None:
        kina_ms = self.entries.get("kina", Entry()).ms
        return self.best_peer_ms / kina_ms if kina_ms else None


def check(results: Sequence[np.ndarray], expected: Sequence[np.ndarray], limit: float) -> float:
    """Returns the worst relative L2 error, or raises. Integers must match exactly."""
    worst = 0.0
    for i, (got, want) in enumerate(zip(results, expected, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise ValueError(f"result {i} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        exact = want.astype(np.float64)
        error = float(np.linalg.norm(got - exact) / (np.linalg.norm(exact) or 1.0))
        if not error <= (limit if want.dtype.kind == "f" else 0.0):  # Also catches NaN.
            raise ValueError(f"result {i} is wrong: relative error {error:.1e}")
        worst = max(worst, error)
    return worst


def to_numpy(results: Tree) -> list[np.ndarray]:
    leaves = jax.tree.leaves(results)
    return [np.array(x.to_host() if hasattr(x, "to_host") else np.asarray(x)) for x in leaves]


def time_round(call: Call) -> float:
    """Runs for a quarter of a round to warm the caches and wake the threads, then times."""
    for seconds, least in ((ROUND_SECONDS / 4, 1), (ROUND_SECONDS, 3)):
        samples: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(samples) < least or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def xla(lowered: jax.stages.Lowered, work: Workload, entry: Entry) -> Call:
    args = jax.block_until_ready(jax.device_put(work.args))
    start = time.perf_counter()
    compiled = lowered.compile()
    entry.compile_s = time.perf_counter() - start

    def call() -> Tree:
        results = compiled(*args)
        for result in results:
            result.block_until_ready()
        return results

    return call


def iree(text: str, work: Workload, threads: int, entry: Entry) -> Call:
    import iree_peer

    def build(flags: list[str]) -> tuple[Call, float]:
        start = time.perf_counter()
        binary = iree_peer.compile_module(text, work, flags)
        seconds = time.perf_counter() - start
        return iree_peer.load(binary, work, threads), seconds

    builds = [build(flags) for flags in iree_peer.settings_for(text)]
    call, entry.compile_s = min(builds, key=lambda built: time_round(built[0]))
    return call


def twin(who: str, name: str, work: Workload, threads: int, entry: Entry) -> Call | None:
    import twins

    if name not in twins.TWINS:
        return None
    build = {"eager": twins.eager, "inductor": twins.inductor, "ort": twins.onnx_runtime}[who]
    start = time.perf_counter()
    call = build(name, work, threads)
    call()
    entry.compile_s = time.perf_counter() - start
    return call


class Kina:
    """Drives the command line on a workload that `export` has written to `folder`."""

    def __init__(self, binary: str, folder: Path, work: Workload, threads: int) -> None:
        self.binary, self.folder = binary, folder
        self.flags = [str(folder / "model.mlir"), "--function=main", f"--threads={threads}"]
        self.flags += [f"--input=@{folder / f'arg{i}.npy'}" for i in range(len(work.args))]
        last = work.weight_count - 1
        self.flags += [] if last < 0 else [f"--constant=0-{last}" if last else "--constant=0"]

    def invoke(self, verb: str, *flags: str) -> str:
        command = [self.binary, verb, *self.flags, *flags]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=KINA_TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"kina {verb} ran over {KINA_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            raise RuntimeError(f"kina {verb} exited with {done.returncode}: {done.stderr}")
        return done.stdout

    def run(self, count: int) -> list[np.ndarray]:
        paths = [self.folder / f"result{i}.npy" for i in range(count)]
        for path in paths:
            path.unlink(missing_ok=True)
        self.invoke("run", *(f"--output=@{path}" for path in paths))
        return [np.load(path) for path in paths]

    def bench(self, entry: Entry) -> float:
        report = json.loads(self.invoke("bench", "--json"))
        if not 0 < report["median_ms"] < math.inf:
            raise ValueError(f"median_ms is {report['median_ms']}")
        entry.compile_s, entry.peak_bytes = report["compile_ms"] / 1e3, report["peak_bytes"]
        return report["median_ms"]


def export(folder: Path, text: str, work: Workload, expected: Sequence[np.ndarray]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.mlir").write_text(text)
    for stem, arrays in (("arg", work.args), ("expected", expected)):
        for i, array in enumerate(arrays):
            np.save(folder / f"{stem}{i}.npy", array)


def race(name: str, work: Workload, folder: Path, options: argparse.Namespace) -> Row:
    lowered = work.lower()
    text = lowered.as_text()
    entries = {who: Entry() for who in options.contenders}
    reference = xla(lowered, work, entries["xla"])
    expected = to_numpy(reference())
    if options.kina or options.cache:
        export(folder, text, work, expected)

    def prepare(who: str, entry: Entry) -> Timer | None:
        if who == "kina":
            kina = Kina(options.kina, folder, work, options.threads)
            entry.error = check(kina.run(len(expected)), expected, work.tolerance)
            return partial(kina.bench, entry)
        call: Call | None
        if who == "xla":
            call = reference
        elif who == "iree":
            call = iree(text, work, options.threads, entry)
        elif (call := twin(who, name, work, options.threads, entry)) is None:
            return None
        entry.error = check(to_numpy(call()), expected, work.tolerance)
        return partial(time_round, call)

    timers: dict[str, Timer] = {}
    for who, entry in entries.items():
        try:
            if timer := prepare(who, entry):
                timers[who] = timer
        except Exception as problem:  # One contender's failure must not end the race.
            entry.fail(problem)
    for _ in range(options.rounds):
        for who, timer in list(timers.items()):
            time.sleep(SETTLE_SECONDS)
            try:
                entries[who].rounds_ms.append(timer())
            except Exception as problem:
                entries[who].fail(problem)
                del timers[who]
    return Row(name, work.flops(), entries)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def cells(row: Row) -> dict[str, str]:
    """One line of the table, by column title."""
    out = {"workload": row.name}
    for who, entry in row.entries.items():
        out[f"{who} ms"] = "FAILED" if entry.failure else number(entry.ms)
    out["peer GFLOP/s"] = number(row.flops / row.best_peer_ms / 1e6 or None)
    for who, entry in row.entries.items():
        if who not in ("eager", "ort"):
            out[f"{who} compile s"] = number(entry.compile_s)
    if kina := row.entries.get("kina"):
        out["kina MB"] = number(kina.peak_bytes and kina.peak_bytes / 1e6)
        out["kina error"] = "-" if kina.error is None else f"{kina.error:.0e}"
        out["peer/kina"] = number(row.ratio)
    return out


def print_row(row: Row, first: bool) -> None:
    line = cells(row)
    layout = "  ".join(["{:14}", *(f"{{:>{max(len(title), 7)}}}" for title in list(line)[1:])])
    if first:
        print(layout.format(*line))
    print(layout.format(*line.values()), flush=True)


def verdict(rows: Sequence[Row], at_least: float | None) -> bool:
    """Prints the last line. The mean covers only the workloads that Kina got right."""
    ratios = {row.name: row.ratio for row in rows if row.ratio}
    right = f"{len(ratios)} of {len(rows)} right"
    if not ratios:
        print(f"fastest peer / kina: no results, {right}")
        return False
    mean = statistics.geometric_mean(ratios.values())
    name, worst = min(ratios.items(), key=lambda item: item[1])
    print(f"fastest peer / kina: geomean {mean:.3f}, worst {worst:.3f} ({name}), {right}")
    return len(ratios) == len(rows) and mean >= (at_least or 0.0)


def available(peer: str) -> bool:
    try:
        for module in NEEDS[peer]:
            import_module(module)
    except ImportError as problem:
        print(f"{peer} is left out: {problem}")
        return False
    return True


def choose(module: str, names: Sequence[str]) -> dict[str, Callable[[], Workload]]:
    known = import_module(module).WORKLOADS
    return {name: known[name] for name in names or known}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="workload names; default: all")
    add("--set", default="workloads", metavar="MODULE", help="default: %(default)s")
    add("--at-least", type=float, metavar="R", help="fail unless the geometric mean reaches R")
    add("--threads", type=int, default=2, help="default: %(default)s")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--peers", default="xla,iree,eager,ort", help="default: %(default)s; xla always runs")
    add("--inductor", action="store_true", help="add torch.compile, which compiles slowly")
    add("--cache", type=Path, metavar="DIR", help="keep the models, inputs and results here")
    add("--json", type=Path, metavar="FILE", help="write every measurement here")
    options = parser.parse_args()
    peers = {"xla", *options.peers.split(","), *(["inductor"] if options.inductor else [])}
    if unknown := peers - set(NEEDS):
        parser.error(f"unknown peer: {', '.join(sorted(unknown))}")
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    try:
        options.workloads = choose(options.set, options.names)
    except KeyError as name:
        parser.error(f"unknown workload: {name}")
    options.peers, options.kina = peers, os.environ.get("KINA")
    return options


def configure(threads: int) -> None:
    jax.config.update("jax_platforms", "cpu")
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool from the affinity mask.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory, so that page faults do not count against the peers.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for parameter, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)


def main() -> int:
    options = parse_options()
    configure(options.threads)
    options.contenders = [peer for peer in NEEDS if peer in options.peers and available(peer)]
    options.contenders += ["kina"] if options.kina else []

    rows: list[Row] = []
    for name, make in options.workloads.items():
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(race(name, make(), (options.cache or Path(scratch)) / name, options))
        print_row(rows[-1], first=len(rows) == 1)
        if options.json:
            options.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))
        jax.clear_caches()
    for row in rows:
        for who, entry in row.entries.items():
            if entry.failure:
                print(f"{row.name}: {who}: {entry.failure}")

    if not options.kina:
        print("no kina binary")
    passed = bool(options.kina) and verdict(rows, options.at_least)
    return 0 if passed or options.at_least is None else 1


if __name__ == "__main__":
    sys.exit(main())

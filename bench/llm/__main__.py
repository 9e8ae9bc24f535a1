"""Races the Llama of examples/llama against llama.cpp and onnxruntime-genai, on the same cores."""

import argparse
import functools
import json
import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.llm.contenders import LONGEST, Contender, Decoder, Kina, LlamaCpp, OnnxRuntime
from bench.llm.models import FORMATS, Model
from bench.support import machine, timing
from bench.support.artefacts import DEFAULT_FOLDER

CHUNK, STEPS = 128, 8
CONTEXTS = (CHUNK, LONGEST)
PEERS = ("llama.cpp", "llama.cpp-flash", "ort")
YARDSTICKS = {"memory": "the memory's bandwidth", "decoder": "compile_decoder's speed"}
TOKENS = np.random.default_rng(0).integers(100, 30000, LONGEST + STEPS + 1).astype(np.int32)
# Both round to 8 bits or to bf16, in each layer and in ways of their own.
LARGEST_DIFFERENCE = 0.2
ROWS = Path(__file__).parents[2] / "build/bench/llm"


def enter(model: Model, kind: str, names: list[str], threads: int) -> dict[str, Contender]:
    makers: dict[str, Any] = {
        "kina": Kina,
        "decoder": Decoder,
        "llama.cpp": functools.partial(LlamaCpp, is_flash=False),
        "llama.cpp-flash": functools.partial(LlamaCpp, is_flash=True),
        "ort": OnnxRuntime,
    }
    names = [name for name in names if (name, kind) not in (("ort", "BF16"), ("decoder", "Q4_K"))]
    return {name: makers[name](model, kind, threads) for name in names}


def prefill(contender: Contender, context: int) -> float:
    """The tokens a second of the prompt's last chunk."""
    began = time.perf_counter()
    contender.read(TOKENS[context - CHUNK : context], context - CHUNK)
    return CHUNK / (time.perf_counter() - began)


def decode(contender: Contender, context: int) -> float:
    """The tokens a second of the median step. The first wakes the threads."""
    times = []
    for position in range(context, context + STEPS + 1):
        began = time.perf_counter()
        contender.read(TOKENS[position : position + 1], position)
        times.append(time.perf_counter() - began)
    return 1 / statistics.median(times[1:])


def bound_by_memory(size: int, threads: int) -> timing.Timer:
    """The tokens a second of a bare loop that reads `size` bytes for each."""
    buffer = machine.on_huge_pages(np.broadcast_to(np.float32(1), size // 4))
    rates = machine.rates_by_streams(threads, buffer)
    streams = max(rates, key=lambda count: rates[count])
    sample = functools.partial(machine.sample_reading, threads, buffer, streams)
    return lambda: statistics.median(sample() for _ in range(STEPS)) * 1e9 / size


def race(model: Model, kind: str, flags: argparse.Namespace) -> dict[str, dict[str, float]]:
    """By cell, each contender's tokens a second."""
    contenders = enter(model, kind, flags.contenders.split(","), flags.threads)
    logits = {name: np.array(each.read(TOKENS[:8], 0)) for name, each in contenders.items()}
    for name in ("llama.cpp", "llama.cpp-flash"):
        if name in logits and "kina" in logits:
            timing.check([logits["kina"]], [logits[name]], LARGEST_DIFFERENCE)
    cells = {}
    for context in sorted(flags.contexts, reverse=True):
        for contender in contenders.values():
            contender.fill(TOKENS[:context])
        for phase in (decode, prefill) if flags.rounds else ():
            timers: dict[str, timing.Timer] = {
                name: functools.partial(phase, each, context) for name, each in contenders.items()
            }
            if (phase, context) == (decode, CHUNK):
                timers["memory"] = bound_by_memory(model.bytes_for_a_token(kind), flags.threads)
            cells[f"{phase.__name__} {context}"] = timing.in_turns(timers, flags.rounds)
    return cells


def report() -> str:
    """Of every saved row, so that a race may be run in parts."""
    lines = [
        "| model | phase | context | Kina | llama.cpp | ONNX Runtime | ratio |",
        "| --- | --- | --: | --: | --: | --: | --: |",
    ]
    ratios: dict[str, list[float]] = {}
    notes = []
    for path in sorted(ROWS.glob("*.json"), reverse=True):
        for cell, rates in sorted(json.loads(path.read_text()).items()):
            phase, context = cell.split()
            own, ort = rates.get("kina", 0), rates.get("ort", 0)
            ggml = max(rates.get("llama.cpp", 0), rates.get("llama.cpp-flash", 0))
            ratio = own / max(ggml, ort) if ggml or ort else 0
            ratios.setdefault(phase, []).extend([ratio] if ratio else [])
            figures = " | ".join(f"{rate:.4g}" if rate else "" for rate in (own, ggml, ort))
            lines.append(f"| {path.stem} | {phase} | {context} | {figures} | {ratio:.2f} |")
            notes += [
                f"{path.stem}, {cell}: the Llama has {own / rates[name]:.2f} of {what}"
                for name, what in YARDSTICKS.items()
                if name in rates
            ]
    means = [
        f"{name}: {statistics.geometric_mean(each):.2f}" for name, each in ratios.items() if each
    ]
    return "\n".join([*lines, "", *notes, "", "Geometric means of the ratios:", *means])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(FORMATS))
    parser.add_argument("--formats", help="default: all that a model has")
    parser.add_argument("--contenders", default=",".join(["kina", *PEERS]), help="also decoder")
    parser.add_argument("--contexts", type=int, nargs="+", choices=CONTEXTS, default=CONTEXTS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="with 0, it only fills the caches")
    parser.add_argument("--cache", type=Path, default=DEFAULT_FOLDER / "llm")
    flags = parser.parse_args()
    ROWS.mkdir(parents=True, exist_ok=True)
    for name in flags.models.split(","):
        # The fastest first, since that one fills the caches that the others restore.
        for kind in reversed(FORMATS[name]):
            if flags.formats and kind not in flags.formats.split(","):
                continue
            path = ROWS / f"{name} {kind}.json"
            earlier = json.loads(path.read_text()) if path.exists() else {}
            path.write_text(json.dumps(earlier | race(Model(name, flags.cache), kind, flags)))
    print(report())


if __name__ == "__main__":
    main()

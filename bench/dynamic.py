"""Times a GPT-2 block exported with a symbolic batch and length against its static export.

KINA=build/bin/kina python bench/dynamic.py
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import jax
from jax import Array
from race import Entry, Kina, check, configure, export, to_numpy
from workloads import Init, Tree, Workload, block, causal_mask

WIDTH, HEADS, TOKENS = 768, 12, 128


def layer(weights: Tree, x: Array) -> Array:
    return block(weights, x, HEADS, causal_mask(x.shape[1]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=9, help="default: %(default)s")
    options = parser.parse_args()
    configure(options.threads)
    init = Init()
    work = Workload(layer, init.block(WIDTH), (init.normal(1, TOKENS, WIDTH),))
    expected = to_numpy(layer(work.weights, *work.inputs))
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"b, n, {WIDTH}"), "float32")
    texts = {
        "static": work.lower().as_text(),
        "symbolic": jax.export.export(jax.jit(layer))(work.weights, shape).mlir_module(),
    }

    binary = os.environ.get("KINA", "build/bin/kina")
    with tempfile.TemporaryDirectory() as scratch:
        runners = []
        for name, text in texts.items():
            export(Path(scratch, name), text, work, expected)
            runners.append(Kina(binary, Path(scratch, name), work, options.threads))
            check(runners[-1].run(1), expected, work.tolerance)
        rounds = [[runner.bench(Entry()) for runner in runners] for _ in range(options.rounds)]
    static, symbolic = map(statistics.median, zip(*rounds, strict=True))
    print(f"static {static:.2f} ms, symbolic {symbolic:.2f} ms: {symbolic / static:.2f} times")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Times the training step of mlp_train.kina against the same step exported from JAX, both in Kina.

    KINA=build/bin/kina python bench/lang_vs_jax.py [--at-most 1.1]

The two take turns, after both have been checked against XLA's results.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from race import Entry, Kina, check, export, to_numpy
from workloads import WORKLOADS


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--threads", type=int, default=2, help="default: %(default)s")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--at-most", type=float, default=1.1, metavar="R", help="fail if the ratio is above R")
    options = parser.parse_args()
    work = WORKLOADS["mlp_train"]()
    lowered = work.lower()
    expected = to_numpy(lowered.compile()(*work.args))

    with tempfile.TemporaryDirectory() as scratch:
        folder, binary = Path(scratch), os.environ.get("KINA", "build/bin/kina")
        export(folder, lowered.as_text(), work, expected=[])
        contenders = {name: Kina(binary, folder, work, options.threads) for name in ("Kina", "JAX")}
        contenders["Kina"].flags[0] = str(Path(__file__).with_name("mlp_train.kina"))
        for contender in contenders.values():
            check(contender.run(len(expected)), expected, work.tolerance)
        rounds = [[c.bench(Entry()) for c in contenders.values()] for _ in range(options.rounds)]

    written, exported = map(statistics.median, zip(*rounds, strict=True))
    ratio = written / exported
    print(f"written in Kina {written:.3f} ms, exported from JAX {exported:.3f} ms: {ratio:.2f}")
    return 0 if ratio <= options.at_most else 1


if __name__ == "__main__":
    sys.exit(main())

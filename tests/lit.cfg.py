"""Every .mlir, .kina and .test file here is a test, except those in an Inputs folder.

Run some with `build/bin/lit -v tests/FOLDER`. $KINA names another binary to test.
"""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
kina = Path(os.environ.get("KINA", tests.parent / "build/bin/kina")).resolve()
scratch = kina.parent.parent / "lit"
llvm_tools = subprocess.check_output(["llvm-config-22", "--bindir"], text=True).strip()

config.name = "kina"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".mlir", ".kina", ".test"]
config.excludes = ["Inputs", "support"]
config.available_features.add(platform.machine())
for feature, program in {"mlir-opt": "mlir-opt-22", "mpirun": "mpirun"}.items():
    if shutil.which(program) or os.environ.get("KINA_ALL_TOOLS"):
        config.available_features.add(feature)
config.test_source_root = str(tests)
config.test_exec_root = str(scratch)
config.environment["PATH"] = os.pathsep.join([str(kina.parent), llvm_tools, os.environ["PATH"]])
config.environment["KINA_CACHE"] = "off"
config.substitutions += [
    ("%examples", str(tests.parent / "examples")),
    ("%check-pass", str(tests / "support/check-pass.sh")),
    ("%mpirun", str(tests.parent / "scripts/local-mpirun.sh")),
    # `%exits 1 kina ...` passes only on that status, so that a crash is not taken for an error.
    ("%exits", """sh -c '"$@"; test $? -eq $0'"""),
]

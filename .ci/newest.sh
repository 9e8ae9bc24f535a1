#!/usr/bin/env bash
# Installs the package on conda-forge's Python 3.13, with Open MPI 5 and the newest JAX and PyTorch
# that pyproject.toml admits, and runs the tests of what those could change.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/build/newest
python=$prefix/bin/python

[ -x "$python" ] || micromamba create --yes --quiet --prefix "$prefix" --override-channels \
  --channel conda-forge python=3.13 pip 'openmpi>=5'
ninja -C build -j "$(nproc)" kina kina-static
"$python" -m pip install --quiet --disable-pip-version-check --upgrade --upgrade-strategy eager \
  -C build-dir=build/newest-wheel -C cmake.define.KINA_STATIC_COMMAND="$PWD/build/bin/kina-static" \
  '.[jax,torch]' pytest pytest-xdist scipy diffrax flax numpyro
"$python" -m pip list --disable-pip-version-check | grep -E '^(jax|numpy|torch) '

# The search path leaves out python/, so that the tests import the installed package.
unset KINA PYTHONPATH
"$python" .ci/check_installed.py
KINA_OPENMPI5=$prefix "$python" -m pytest -q -n "$(nproc)" --dist loadfile \
  -o pythonpath='tests/support .' "$@" \
  tests/package/jax tests/package/torch/test_package_torch.py \
  tests/import/test_{stablehlo,jax_export,jax_linalg}.py \
  tests/mpi/test_{shard_map,launchers}.py

#!/usr/bin/env bash
# Fills dist/ with a source distribution and two wheels: one for Python 3.11, and one on the stable
# ABI for every later Python. Both carry build/bin/kina-static.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.venv/bin
unrepaired=$(mktemp -d)
trap 'rm -rf "$unrepaired"' EXIT

# find_python VERSION CONDITION: prints one that meets the condition and has its headers, or else
# conda-forge's of that version.
find_python() {
  local python prefix=$PWD/build/python$1 test="import ensurepip, os, sys, sysconfig
sys.exit(not ($2 and os.path.exists(sysconfig.get_path('include') + '/Python.h')))"
  for python in "$tools/python" python3.{11..15}; do
    ! "$python" -c "$test" 2>/dev/null || { command -v "$python"; return; }
  done
  scripts/conda-install.sh "$prefix" "python=$1" >&2 && echo "$prefix/bin/python"
}

build_wheel() {
  local python
  if ! python=$(find_python "$@"); then
    echo "Leaving out the wheel for Python $1: put python$1 or micromamba on PATH to get it" >&2
    return
  fi
  "$python" -m venv --clear "$unrepaired/venv"
  "$unrepaired/venv/bin/pip" wheel --quiet --disable-pip-version-check --no-deps \
    --wheel-dir "$unrepaired" \
    --config-settings cmake.define.KINA_STATIC_COMMAND="$PWD/build/bin/kina-static" .
}

rm -rf dist
"$tools/python" -m build --sdist --quiet
build_wheel 3.11 'sys.version_info[:2] == (3, 11)'
build_wheel 3.12 'sys.version_info >= (3, 12)'
# This gives each the tag of the oldest glibc that it runs on.
PATH=$tools:$PATH auditwheel repair --wheel-dir dist "$unrepaired"/*.whl 2>"$unrepaired/log" ||
  { cat "$unrepaired/log" >&2; exit 1; }
ls -sh1 dist/*

#!/usr/bin/env bash
# Tries what `make package` left in dist/, and the committed source through git, each in a new
# virtual environment outside the checkout, on the tests' Python and on the newest. Needs
# micromamba, mamba or conda. Install ccache too, or each build from source is a whole one.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
newest=$root/build/python-newest
old_glibc=$root/build/glibc-2.34
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset KINA KINA_BUILD KINA_LAPACK PYTHONPATH
export KINA_CACHE=off PIP_DISABLE_PIP_VERSION_CHECK=1

fail() { echo "$*" >&2; exit 1; }

check_wheel() {
  local tag megabytes=$(($(stat -c %s "$1") / 1000000))
  tag=$(.venv/bin/auditwheel show "$1" | grep -o '"manylinux_2_[0-9]*' | sed -n '1s/"//p')
  echo "$1: $tag by auditwheel, $megabytes MB"
  [[ $1 == *$tag* && ${tag##*_} -le 34 ]] || fail "it must be for glibc 2.34 or older"
  [ "$megabytes" -lt 50 ] || fail "it must be under 50 MB"
}

# try ENVIRONMENT PIP_ARGUMENT...: JAX and PyTorch take gigabytes, so they are borrowed from there.
try() {
  echo "== ${*:2} on $("$1/bin/python" --version)"
  rm -rf "$scratch/venv"
  "$1/bin/python" -m venv "$scratch/venv"
  local where='import site; print(site.getsitepackages()[0])' python=$scratch/venv/bin/python
  "$python" -m pip install --quiet --no-cache-dir "${@:2}"
  # First with only the packages that Kina says it needs.
  "$python" -c 'import kina; assert kina.compile("fn(x: F32) { x * x }")(3.0) == 9'
  "$1/bin/python" -c "$where" >"$("$python" -c "$where")/frameworks.pth"
  "$python" .ci/check_installed.py --glibc "$old_glibc"
}

for wheel in dist/*-cp311-cp311-*.whl dist/*-cp312-abi3-*.whl; do check_wheel "$wheel"; done

[ "$(uname -m)" = aarch64 ] && platform=linux-aarch64 || platform=linux-64
scripts/conda-install.sh "$old_glibc" sysroot_$platform=2.34 libgcc libzlib &&
  scripts/conda-install.sh "$newest" python=3.15 pip || fail "micromamba, mamba or conda is needed"
"$newest/bin/python" -m pip install --quiet --no-compile --upgrade jax flatbuffers torch

for environment in "$root/.venv" "$newest"; do
  tag=cp312-abi3
  [[ $("$environment/bin/python" --version) != *\ 3.11.* ]] || tag=cp311-cp311
  try "$environment" dist/*-$tag-*.whl
  try "$environment" "git+file://$root"
done
try "$root/.venv" dist/*.tar.gz

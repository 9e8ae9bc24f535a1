#!/usr/bin/env bash
# conda-install.sh FOLDER PACKAGE...: makes FOLDER an environment of conda-forge's packages, unless
# it is one already. Exits with 3, and prints nothing, if there is no micromamba, mamba or conda.
set -euo pipefail
prefix=$(realpath -m "$1")
shift
[ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ] || exit 0
client=$(type -P micromamba || type -P mamba || type -P conda) || exit 3
if [ -e "$prefix" ] && [ ! -d "$prefix/conda-meta" ]; then
  echo "$prefix is in the way, and is not a conda environment" >&2
  exit 1
fi
echo "Installing $* in $prefix"
rm -rf "$prefix"
"$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" ||
  exit 1
echo "$*" >"$prefix/installed"

#!/usr/bin/env bash
# Runs each of a folder's JAX exports on cpu, and compares it with ref.
set -euo pipefail
kina=$1
exports=$2

for file in "$exports"/*.mlir; do
  name=$(basename "$file" .mlir)
  case $name in
  debug_print)
    status=0
    "$kina" check "$file" 2>/dev/null || status=$?
    test $status -eq 1
    echo "$name is refused"
    ;;
  *)
    # `check` prints `@main: (2x3xf32, x: ?xi32) -> ...`. Every element is 1, and dynamic sizes are 3.
    mapfile -t inputs < <("$kina" check "$file" | sed -n 's/^@main: (\([^)]*\)) ->.*/\1/p' |
      tr , '\n' | sed -n 's/.*: //; s/ //g; s/?/3/g; s/..*/--input=&=1/p')
    launcher=()
    [[ $name != shard_map_* ]] || launcher=("$(dirname "$0")/../scripts/local-mpirun.sh" -n 2)
    "${launcher[@]}" "$kina" run "$file" "${inputs[@]}" --verify >/dev/null
    echo "$name runs"
    ;;
  esac
done

#!/usr/bin/env bash
# Classifies ten pictures of clothes with a network that export.py trained and exported from JAX.
set -euo pipefail
cd "$(dirname "$0")/../.."
kina=${KINA:-build/bin/kina}
model=examples/fashion

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

echo "Classes: 0 T-shirt, 1 trousers, 2 pullover, 3 dress, 4 coat, 5 sandal, 6 shirt, 7 sneaker,"
echo "8 bag, 9 ankle boot. The results are each picture's class and its probability."
show "$kina" run $model/model.mlir --input=@$model/images.npy \
  --expected_output=@$model/classes.npy --expected_output=@$model/confidences.npy
echo "They match JAX's."
show "$kina" bench $model/model.mlir --input=@$model/images.npy --profile

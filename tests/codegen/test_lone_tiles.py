"""A deep product's short tiles, which read long pieces if they are alone and passes if not."""

import kina
import numpy as np
import pytest


@pytest.mark.parametrize("depth", [2048, 4096, 4101, 8200])
def test_every_number_of_rows(depth):
    w, x, y = f"tensor<{depth}x300xf32>", f"tensor<?x{depth}xf32>", "tensor<?x300xf32>"
    text = f"""func.func @main(%w: {w}, %x: {x}) -> {y} {{
      %y = stablehlo.dot %x, %w : ({x}, {w}) -> {y}
      return %y : {y}
    }}"""
    rng = np.random.default_rng(0)
    matrix = rng.integers(-4, 5, (depth, 300)).astype(np.float32)
    product = kina.compile(text, parameters={"0": matrix}, threads=2)
    for count in [*range(16), 151]:
        rows = rng.integers(-4, 5, (count, depth)).astype(np.float32)
        assert np.array_equal(product(rows), rows @ matrix)

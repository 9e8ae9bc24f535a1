"""Runs one small network in Kina three ways: as a Kina program, from JAX and from PyTorch.

With the wheel, JAX and PyTorch installed: python3 from_python.py
"""

import jax
import kina
import numpy as np
import torch

rng = np.random.default_rng(0)
x = rng.standard_normal((8, 32), np.float32)
w = rng.standard_normal((32, 16), np.float32)
expected = np.maximum(x @ w, 0)

# A Kina program, or MLIR. `w` is packed once, and calls leave it out.
layer = kina.compile(
    "fn<n>(x: tensor<F32, [n, 32]>, w: tensor<F32, [32, 16]>) { relu(x @ w) }",
    parameters={"w": w},
)


@kina.jit
def jax_layer(x: jax.Array, w: jax.Array) -> jax.Array:
    return jax.nn.relu(x @ w)


model = torch.nn.Sequential(torch.nn.Linear(32, 16, bias=False), torch.nn.ReLU())
model.load_state_dict({"0.weight": torch.from_numpy(w).T})
torch_layer = torch.compile(model, backend="kina")

for name, result in {
    "Kina": layer(x),
    "JAX": jax_layer(x, w),
    "PyTorch": torch_layer(torch.from_numpy(x)).detach(),
}.items():
    np.testing.assert_allclose(result, expected, atol=1e-4)
    print(f"{name}: agrees with NumPy")

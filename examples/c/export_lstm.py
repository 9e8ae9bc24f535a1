"""Exports one step of an LSTM from JAX into a folder, and prints what main.c should."""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

INPUTS, HIDDEN, STEPS = 64, 256, 1000


def step(
    wx: jax.Array, wh: jax.Array, bias: jax.Array, x: jax.Array, h: jax.Array, c: jax.Array
) -> tuple[jax.Array, jax.Array]:
    i, f, g, o = jnp.split(x @ wx + h @ wh + bias, 4)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def save_safetensors(path: Path, tensors: dict[str, np.ndarray]) -> None:
    """What `safetensors.numpy.save_file` does, for float32."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        offsets = [end, end := end + tensor.nbytes]
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data = b"".join(tensor.tobytes() for tensor in tensors.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    shapes = {"wx": (INPUTS, 4 * HIDDEN), "wh": (HIDDEN, 4 * HIDDEN), "bias": (4 * HIDDEN,)}
    weights = {
        name: random.standard_normal(shape, "float32") / 16 for name, shape in shapes.items()
    }
    signal = np.sin(0.01 * np.outer(np.arange(STEPS), np.arange(INPUTS))).astype("float32")
    h, c = jnp.zeros(HIDDEN), jnp.zeros(HIDDEN)

    # Donating the state lets C update it in place. The debug information has the arguments' names.
    jitted = jax.jit(step, donate_argnames=("h", "c"))
    lowered = jitted.lower(*weights.values(), signal[0], h, c)
    (folder / "lstm.mlir").write_text(lowered.as_text(debug_info=True))
    save_safetensors(folder / "lstm.safetensors", weights)

    for x in signal:
        h, c = jitted(*weights.values(), x, h, c)
    print(f"JAX: after {STEPS} steps, h begins", *(f"{value:.4f}" for value in h[:4]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

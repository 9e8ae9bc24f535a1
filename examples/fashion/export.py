"""Trains a small convolutional network on Fashion-MNIST in JAX, and exports it for the demo.

Writes model.mlir (StableHLO with the weights inside), images.npy (the first test images) and
classes.npy and confidences.npy (JAX's results for them). The data set is Zalando Research's, under
the MIT licence; Debian's package dataset-fashion-mnist installs it.
"""

import gzip
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

DATA = Path("/usr/share/datasets/fashion-mnist")
HERE = Path(__file__).parent
EPOCHS, BATCH, PEAK_RATE, MOMENTUM = 3, 100, 0.08, 0.9
DEMO_IMAGES = 10

Weights = dict[str, Array]


def read(part: str) -> tuple[np.ndarray, np.ndarray]:
    def contents(name: str, header_bytes: int) -> np.ndarray:
        data = gzip.decompress((DATA / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    return contents("images-idx3", 16).reshape(-1, 28, 28), contents("labels-idx1", 8)


def initial_weights() -> Weights:
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in {"first": (3, 3, 1, 8), "second": (3, 3, 8, 16), "head": (784, 10)}.items():
        weights[name] = jnp.asarray(rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape))
        weights[f"{name}_bias"] = jnp.zeros(shape[-1])
    return weights


def logits(weights: Weights, images: Array) -> Array:
    x = images[..., None] / 128 - 0.5
    for layer in ("first", "second"):
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, weights[layer], (1, 1), "SAME", dimension_numbers=layout)
        x = jax.nn.relu(x + weights[f"{layer}_bias"])
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.reshape(len(x), -1) @ weights["head"] + weights["head_bias"]


@jax.jit
def step(
    weights: Weights, velocity: Weights, rate: float, images: Array, labels: Array
) -> tuple[Weights, Weights]:
    def loss(weights: Weights) -> Array:
        return -jax.nn.log_softmax(logits(weights, images))[jnp.arange(BATCH), labels].mean()

    velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, jax.grad(loss)(weights))
    return jax.tree.map(lambda w, v: w - rate * v, weights, velocity), velocity


def train() -> Weights:
    images, labels = read("train")
    weights = initial_weights()
    velocity = jax.tree.map(jnp.zeros_like, weights)
    rng = np.random.default_rng(0)
    batches = np.concatenate([rng.permutation(len(images)) for _ in range(EPOCHS)]).reshape(
        -1, BATCH
    )
    for i, batch in enumerate(batches):
        rate = float(np.interp(i / len(batches), [0, 0.1, 1], [0, PEAK_RATE, 0]))
        weights, velocity = step(weights, velocity, rate, images[batch], labels[batch])
    return weights


def main() -> None:
    weights = train()

    @jax.jit
    def classify(images: Array) -> tuple[Array, Array]:
        probabilities = jax.nn.softmax(logits(weights, images))
        return probabilities.argmax(-1), probabilities.max(-1)

    images, labels = read("t10k")
    print(f"test accuracy {(classify(images)[0] == labels).mean():.1%}")
    images = images[:DEMO_IMAGES]
    (HERE / "model.mlir").write_text(classify.lower(images).as_text())
    for name, array in zip(
        ("images", "classes", "confidences"), (images, *classify(images)), strict=True
    ):
        np.save(HERE / f"{name}.npy", array)


if __name__ == "__main__":
    main()

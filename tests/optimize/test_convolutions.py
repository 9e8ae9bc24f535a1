"""Layouts between convolutions, and Winograd's form, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, assert_matches_jax, kina, normal, run_jax, run_text
from jax import export, lax

pytestmark = pytest.mark.targets("cpu")


def plan_of(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    steps = ["--kina-import", "--kina-optimize", "--kina-print-plan", "-o", "/dev/null"]
    done = kina("opt", "-", *steps, input=text)
    return done.stdout + done.stderr


def conv(x, w, padding="SAME"):
    return lax.conv(x, w, (1, 1), padding)


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")


def normalise_groups(x):
    groups = x.reshape(x.shape[0], 2, -1, *x.shape[2:])
    return jax.nn.standardize(groups, (2, 3, 4)).reshape(x.shape)


KEEP_THE_LAYOUT = {
    "scale": lambda x: jnp.tanh(x * jnp.arange(8.0)[:, None, None]),
    "pool": pool,
    "concatenate": lambda x: jnp.concatenate([x[:, 5:], -x[:, :5]], axis=1),
    "pad": lambda x: jnp.pad(x, ((0, 0), (0, 0), (1, 2), (3, 0))),
    "stride": lambda x: lax.slice(x, (0, 0, 1, 0), x.shape, (1, 1, 2, 3)),
    "repeat": lambda x: x.repeat(2, 2).repeat(3, 3),
    "gate": lambda x: x * jax.nn.sigmoid(x.mean((2, 3), keepdims=True)),
    "groups": normalise_groups,
    "flip": lambda x: x[:, :, ::-1],
}
MAY_CHANGE_IT = {
    "flatten": lambda x: x.reshape(2, -1).cumsum(1).reshape(x.shape) / 30,
    "regroup": lambda x: x.reshape(2, 8, 12, 10),
    "swap": lambda x: x.transpose(0, 1, 3, 2),
    "shuffle": lambda x: x.reshape(2, 2, 4, 10, 12).transpose(0, 2, 1, 3, 4).reshape(x.shape),
    "update": lambda x: x.at[1, :, 3].set(x[0, :, 4]),
    "gather": lambda x: x[:, :, np.array([9, 0, 0, 4])],
    "argmax": lambda x: x + x.argmax(1)[:, None],
    "tokens": lambda x: jax.nn.softmax(x.reshape(2, 8, -1).transpose(0, 2, 1)).mT.reshape(x.shape),
}
ARGUMENTS = normal(2, 5, 10, 12), normal(8, 5, 3, 3) / 7, normal(16, 8, 3, 3) / 8


def between_convolutions(layers):
    return lambda x, first, second: [conv(layer(conv(x, first)), second) for layer in layers]


def test_layers_between_nchw_convolutions(target):
    model = between_convolutions([*KEEP_THE_LAYOUT.values(), *MAY_CHANGE_IT.values()])
    assert_matches_jax(model, *ARGUMENTS, target=target, flags=["--verify-each"], atol=1e-4)


@pytest.mark.parametrize("name", KEEP_THE_LAYOUT)
def test_only_the_input_of_an_nchw_model_is_transposed(name):
    def model(*arguments):
        return between_convolutions([KEEP_THE_LAYOUT[name]])(*arguments)[0].sum((2, 3))

    plan = plan_of(model, *ARGUMENTS)
    assert plan.count("transpose[") == 1, plan
    assert "[2x8x10x" not in plan, plan


def test_gradients_through_nchw_layers(target):
    def loss(*arguments):
        outputs = between_convolutions([pool, normalise_groups])(*arguments)
        return sum(jnp.sin(output).sum() for output in outputs)

    assert_matches_jax(
        jax.grad(loss, (0, 1, 2)), *ARGUMENTS, target=target, flags=["--verify-each"], atol=2e-4
    )


@pytest.mark.parametrize(
    ("image", "out", "padding"),
    [
        ((1, 64, 28, 28), 64, "SAME"),
        ((3, 40, 19, 23), 56, "VALID"),
        ((2, 72, 21, 16), 41, ((2, -1), (0, 3))),
        ((1, 200, 14, 13), 190, "SAME"),
    ],
)
@pytest.mark.parametrize("flags", [["--constant=1"], ["--no-memory-reuse"]])
def test_winograd(target, image, out, padding, flags):
    def model(x, w):
        return jax.nn.relu(conv(x, w, padding) + 1)

    arguments = normal(*image), normal(out, image[1], 3, 3) / 20
    assert_matches_jax(model, *arguments, target=target, flags=[*flags, "--verify-each"], atol=2e-5)


def test_winograd_is_one_row_program():
    plan = plan_of(conv, normal(1, 64, 28, 28), normal(64, 64, 3, 3))
    assert "map[196x4x4x64] contract[196x4x4x64][64] map[196x2x2x64]" in plan


@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 1e38])
def test_winograd_keeps_what_is_not_finite(target, operand, value):
    arguments = [abs(normal(1, 64, 27, 28)) / 4, abs(normal(64, 64, 3, 3)) / 4]
    arguments[operand][0, 3, 1, 1:3] = value
    assert_close(run_jax(conv, *arguments, target=target)[0], conv(*arguments), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("weights", "zero"), [("argument", 0), ("constant", -0.0), ("literal", 0)])
def test_a_zero_weight_hides_its_input(target, weights, zero):
    x, w = normal(1, 64, 28, 28), normal(64, 64, 3, 3)
    # Only one weight is zero: that of output 5 for the pixel below, in channel 7.
    w[5, 7, 2, 1] = zero

    def run(image):
        if weights == "literal":
            return run_jax(lambda x: conv(x, w), image, target=target)[0]
        return run_jax(
            conv, image, w, target=target, flags=["--constant=1"] * (weights == "constant")
        )[0]

    before = run(x)
    assert_close(before, conv(x, w), atol=2e-4)
    x[0, 7, 14, 9] = 1e9
    assert run(x)[0, 5, 13, 9] == before[0, 5, 13, 9]


def test_an_overflow_changes_no_output_outside_its_window(target):
    x, w = normal(1, 64, 28, 28), normal(64, 64, 3, 3)
    (before,) = run_jax(conv, x, w, target=target)
    x[:, :, 15:] = 3e38
    np.testing.assert_array_equal(
        run_jax(conv, x, w, target=target)[0][:, :, :14], before[:, :, :14]
    )


def test_a_huge_input_spoils_no_neighbour_in_its_tile(target):
    x, w = abs(normal(1, 64, 28, 28)), abs(normal(64, 64, 3, 3))
    x[0, :, 6, 9] = x[0, :, 15, 12] = 1e20
    np.testing.assert_allclose(run_jax(conv, x, w, target=target)[0], conv(x, w), rtol=2e-3)


def test_winograd_with_a_dynamic_batch(target):
    def model(x, w):
        return conv(pool(conv(x, w)), w)

    x, w = normal(3, 64, 29, 28), normal(64, 64, 3, 3) / 24
    shape = jax.ShapeDtypeStruct(export.symbolic_shape("n, 64, 29, 28"), x.dtype)
    text = export.export(jax.jit(model))(shape, w).mlir_module()
    assert_close(
        run_text(text, [x, w], 1, target=target, flags=["--verify-each"])[0], model(x, w), atol=5e-5
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("channels", [3, 18])
def test_narrow_integer_convolutions_are_exact(target, dtype, channels):
    def model(x, w):
        return lax.conv(x, w, (2, 1), "SAME", preferred_element_type=jnp.int32)

    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 1, 0, limits.max // 3], dtype)
    rng = np.random.default_rng(0)
    x, w = rng.choice(values, (2, channels, 9, 7)), rng.choice(values, (21, channels, 3, 2))
    assert_close(
        run_jax(model, x, w, target=target, flags=["--verify-each"])[0],
        model(x.astype(np.int32), w.astype(np.int32)),
    )


def test_depthwise_weights_are_copied_with_their_channels_innermost(target):
    def model(x, w):
        return lax.conv_general_dilated(x, w, (1, 2), "SAME", feature_group_count=21)

    arguments = normal(2, 21, 9, 11), normal(21, 1, 5, 3)
    assert_matches_jax(model, *arguments, target=target, flags=["--verify-each"], atol=1e-5)
    assert "[5x3x21] stores" in plan_of(model, *arguments)


@pytest.mark.parametrize("spelling", ["every part", "the last whole", "with a later use"])
def test_a_dense_block_grows_in_place(target, spelling):
    def block(x, *weights):
        parts = [conv(x, weights[0])]
        wholes = parts[:]
        for w in weights[1:]:
            parts.append(conv(jnp.tanh(wholes[-1]), w))
            joined = parts if spelling == "every part" else [wholes[-1], parts[-1]]
            wholes.append(jnp.concatenate(joined, axis=1))
        return wholes[-1].sum(2), wholes[2] + 1 if spelling == "with a later use" else 0.0

    weights = [normal(8, channels, 3, 3) / 9 for channels in (3, 8, 16, 24, 32, 40)]
    assert_matches_jax(block, normal(1, 3, 9, 10), *weights, target=target, atol=1e-4)

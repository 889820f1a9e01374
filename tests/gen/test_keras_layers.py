"""Each kind of layer and loss that a model may have, against the model's own training."""

import numpy as np
import pytest

import backproof
from backproof.interface.replay import replay
from backproof.system.errors import BackproofError
from backproof_gen.keras_models.request import request

pytestmark = pytest.mark.slow


@pytest.fixture
def keras():
    from backproof_gen.keras_backend.framework import keras

    keras.utils.set_random_seed(1)
    return keras


@pytest.fixture
def layers(keras):
    return keras.layers


def real(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def translate(model, x=None, y=None, steps=1):
    from backproof_gen.keras_models.translation import translate

    data = None if x is None else {"x": x, "y": y}
    return translate(model, request("mine", "the model", data, steps, None, None))


def compiled(keras, model, loss="mse"):
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), loss, run_eagerly=True)
    return model


def assert_trains_alike(model, x, y=None):
    """Follow two steps of the model, which has been trained before. Returns the case."""
    y = real(len(x), *model.output_shape[1:]) if y is None else y
    model.train_on_batch(x, y)
    case = translate(model, x, y, steps=2)
    steps = replay(backproof.load_backend("numpy"), case, "float64").steps
    for tensors in steps.values():
        model.reset_metrics()
        loss = tensors["loss" if case.loss else "loss/output/y"]
        assert loss == pytest.approx(model.train_on_batch(x, y), rel=1e-4)
    after = translate(model, x, y)
    given = after.steps[0].tensors.items()
    running = {k.replace("input/running", "output/next"): v for k, v in given if "running" in k}
    for name, value in (after.initial | running).items():
        np.testing.assert_allclose(steps[1][name], value, rtol=1e-4, atol=2e-6, err_msg=name)
    return case


def test_pooling_and_resizing(keras, layers):
    stack = [
        layers.Conv2D(3, 1),
        layers.UpSampling2D((2, 3), interpolation="bilinear"),
        layers.Cropping2D(((1, 0), (2, 1))),
        layers.AveragePooling2D((3, 2), strides=2, padding="same"),
        layers.Resizing(5, 7),
        layers.MaxPooling2D(2, strides=(1, 2), data_format="channels_first"),
        layers.Reshape((5, 6, 1, 1)),
        layers.UpSampling3D((1, 1, 2)),
        layers.AveragePooling3D((2, 1, 2)),
        layers.Reshape((4, 3)),
        layers.UpSampling1D(2),
        layers.GlobalMaxPooling1D(),
        layers.RepeatVector(2),
        layers.Flatten(data_format="channels_first"),
    ]
    model = keras.Sequential([keras.Input((3, 4, 2)), *stack])
    assert_trains_alike(compiled(keras, model), real(2, 3, 4, 2))


def test_normalisation(keras, layers):
    stack = [
        layers.Rescaling([0.5, 2, 1, 3], offset=-0.25),
        layers.Normalization(mean=[1, 0, -1, 2], variance=[4, 1, 2, 3]),
        layers.Dense(6),
        layers.BatchNormalization(momentum=0.7, epsilon=0.1),
        layers.LayerNormalization(axis=(1, 2), center=False),
        layers.BatchNormalization(axis=1, scale=False),
        layers.GroupNormalization(2, epsilon=0.2),
        layers.RMSNormalization(),
        layers.BatchNormalization(trainable=False, moving_mean_initializer="ones"),
        layers.Normalization(axis=None, mean=0.5, variance=0.25, invert=True),
    ]
    model = keras.Sequential([keras.Input((3, 4)), *stack])
    assert_trains_alike(compiled(keras, model), real(5, 3, 4))


def test_activations(keras, layers):
    x = y = keras.Input((2, 3))
    for name in ("gelu", "swish", "softplus", "elu", "leaky_relu", "exponential"):
        y = layers.Dense(4, name)(y)
    y = layers.Dense(4)(layers.Softmax(axis=1)(y))
    for layer in (layers.LeakyReLU(0.4), layers.ELU(0.5), layers.ReLU(negative_slope=0.1)):
        y = layers.Dense(4)(layer(y))
    y = layers.Activation("log_softmax")(keras.ops.gelu(keras.ops.tanh(y), approximate=True))
    case = assert_trains_alike(compiled(keras, keras.Model(x, y)), real(3, 2, 3))
    assert [node.options["activation"] for node in case.nodes[:2]] == ["gelu", "silu"]


def test_merges_and_arithmetic(keras, layers):
    x = keras.Input((3, 4))
    a, b = layers.Dense(4)(x), layers.Dense(4, "sigmoid")(keras.ops.mean(x, axis=1))
    y = layers.Average()([layers.Multiply()([a, b]), layers.Subtract()([a, x]), x])
    y = layers.Concatenate(axis=1)([y, (1 - a[:, 1:]) / 2, a[:, -1:] * y])
    y = layers.Permute((2, 1))(y)[..., -2] + keras.ops.sum(a, axis=-2)
    assert_trains_alike(compiled(keras, keras.Model(x, y)), real(2, 3, 4))


def test_frozen_and_shared_layers(keras, layers):
    x, twice = keras.Input((3,)), layers.Dense(3, "tanh", name="twice")
    y = twice(layers.Dense(3, trainable=False, name="base")(twice(x)))
    case = assert_trains_alike(compiled(keras, keras.Model(x, y)), real(4, 3))
    assert case.frozen == ("base/weight/kernel", "base/weight/bias")
    assert {tie.weight for tie in case.tied.values()} == {
        "twice/weight/kernel",
        "twice/weight/bias",
    }


SOFT = np.exp(real(2, 3, 4)) / np.exp(real(2, 3, 4)).sum(-1, keepdims=True)
CLASSES = np.array([[0, 3, 1], [2, 2, 1]])


@pytest.mark.parametrize(
    ("kind", "options", "activation", "y"),
    [
        ("MeanAbsoluteError", {}, "tanh", real(2, 3, 4)),
        ("Huber", {"delta": 0.5}, None, real(2, 3, 4)),
        ("KLDivergence", {}, "softmax", SOFT * (SOFT > 0.2)),
        ("BinaryCrossentropy", {"label_smoothing": 0.2}, "sigmoid", SOFT),
        ("CategoricalCrossentropy", {"label_smoothing": 0.2}, "softmax", np.eye(4)[CLASSES]),
        ("SparseCategoricalCrossentropy", {"ignore_class": -1}, "softmax", CLASSES - 1),
        ("SparseCategoricalCrossentropy", {"ignore_class": 0, "from_logits": True}, None, CLASSES),
    ],
)
def test_losses(keras, layers, kind, options, activation, y):
    model = keras.Sequential([keras.Input((3, 5)), layers.Dense(4, activation)])
    compiled(keras, model, getattr(keras.losses, kind)(**options))
    translate(model)
    assert_trains_alike(model, real(2, 3, 5), y)


def test_the_slope_at_zero_is_named_only_where_an_argument_is_zero(keras, layers):
    model = compiled(keras, keras.Sequential([keras.Input((2,)), layers.Dense(3, "leaky_relu")]))
    for x, side in ((real(2, 2), None), (np.zeros((2, 2)), "left")):
        assert translate(model, x, real(2, 3)).nodes[-1].options["slope_at_zero"] == side


def test_what_these_layers_cannot_have_is_named(keras, layers):
    tokens = keras.Input((4,), dtype="int32")
    masked = layers.Embedding(5, 4, mask_zero=True)(tokens)
    x = layers.GlobalAveragePooling1D(name="mean")(layers.BatchNormalization(name="masked")(masked))
    x = x + layers.GlobalAveragePooling1D(name="mean_of_masked")(masked)
    twice = layers.BatchNormalization(name="twice")
    x = layers.BatchNormalization(name="off")(twice(twice(x)), training=False)
    x = layers.Reshape((2, 2, 1))(layers.ReLU(6, name="relu6")(x))
    x = layers.UpSampling2D(interpolation="bicubic", name="cubic")(x)
    x = keras.ops.reshape(layers.Resizing(2, 2, antialias=True, name="smooth")(x), (-1, 2, 2))
    x = layers.MultiHeadAttention(1, 2, dropout=0.1, name="mha")(x, x, use_causal_mask=True)
    x = layers.LSTM(2, activation="gelu", name="cell")(x)
    with pytest.raises(BackproofError) as refusal:
        translate(compiled(keras, keras.Model(tokens, x), "kl_divergence"))
    for words in (
        "masked (BatchNormalization): a masked input",
        "mean_of_masked (GlobalAveragePooling1D): a masked input",
        "twice (BatchNormalization): running statistics that are updated more than once",
        "off (BatchNormalization): being called with training=False",
        "relu6 (ReLU): max_value",
        "cubic (UpSampling2D): interpolation='bicubic'",
        "smooth (Resizing): antialias",
        "(Reshape): no op expresses it",
        "mha (MultiHeadAttention): dropout together with use_causal_mask",
        "cell (LSTM): the activation gelu in a recurrent cell",
        "the loss (kl_divergence): no softmax",
    ):
        assert words in str(refusal.value)


def test_smoothing_needs_one_hot_labels(keras, layers):
    model = keras.Sequential([keras.Input((3, 5)), layers.Dense(4, "softmax")])
    compiled(keras, model, keras.losses.CategoricalCrossentropy(label_smoothing=0.1))
    with pytest.raises(BackproofError, match="must be one-hot"):
        translate(model, real(2, 3, 5), SOFT)

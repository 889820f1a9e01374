"""Six models as tutorials write them, at small sizes, from a saved file to a check on PyTorch."""

import numpy as np
import pytest

from backproof.judge.targets import targets
from backproof.store.codec import encode
from backproof.store.suite import Suite
from backproof.tensors.names import role_of
from backproof_gen.keras_models.request import request

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Skipping variable loading")]
STEPS = 2


def uniform(*shape):
    return np.random.default_rng(shape).uniform(0, 1, shape).astype(np.float32)


def digits(keras, layers):
    model = keras.Sequential(
        [
            keras.Input((10, 10, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(3, (3, 3), activation="relu"),
            layers.MaxPooling2D((2, 2)),
            layers.Conv2D(4, (3, 3), activation="relu"),
            layers.MaxPooling2D((2, 2)),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(5, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    # A blank border, as digits have, puts arguments on ReLU's kink and ties the maxima.
    x = np.pad(255 * uniform(4, 6, 6, 1), [(0, 0), (4, 0), (4, 0), (0, 0)]).astype(np.uint8)
    return model, x, np.array([0, 3, 4, 1])


def residual(keras, layers):
    inputs = keras.Input((6, 6, 3))
    x = layers.Conv2D(4, 3, padding="same")(inputs)
    x = layers.Activation("relu")(layers.BatchNormalization()(x))
    shortcut = x = layers.MaxPooling2D(3, strides=2, padding="same")(x)
    x = layers.Conv2D(4, 3, padding="same", use_bias=False)(x)
    x = layers.ReLU()(layers.add([layers.BatchNormalization()(x), shortcut]))
    model = keras.Model(inputs, layers.Dense(3)(layers.GlobalAveragePooling2D()(x)))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss)
    return model, uniform(4, 6, 6, 3), np.eye(3)[[0, 2, 1, 2]]


def bilstm(keras, layers):
    inputs = keras.Input((None,), dtype="int32")
    x = layers.Embedding(20, 4)(inputs)
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
    x = layers.Bidirectional(layers.LSTM(3))(x)
    model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(x))
    model.compile("adam", "binary_crossentropy")
    # No index repeats, since Keras's Adam would then square the row's gradients one by one.
    return model, np.arange(12).reshape(4, 3) * 7 % 20, np.array([0, 1, 1, 0])


def transformer(keras, layers):
    inputs = keras.Input((5, 6))
    x = layers.MultiHeadAttention(num_heads=2, key_dim=3, dropout=0.25)(inputs, inputs)
    attended = layers.LayerNormalization(epsilon=1e-6)(layers.Dropout(0.25)(x) + inputs)
    x = layers.Dense(6)(layers.Dense(8, activation="gelu")(attended))
    x = layers.LayerNormalization(epsilon=1e-6)(x + attended)
    x = x + layers.MultiHeadAttention(num_heads=2, key_dim=3)(x, x)
    x = layers.GlobalAveragePooling1D()(x)
    model = keras.Model(inputs, layers.Dense(3, activation="softmax")(x))
    model.compile(keras.optimizers.AdamW(), "sparse_categorical_crossentropy")
    return model, uniform(4, 5, 6), np.array([0, 2, 1, 2])


def forecaster(keras, layers):
    x, normalization = 10 + 5 * uniform(4, 5, 3), layers.Normalization()
    normalization.adapt(x)
    stack = [normalization, layers.GRU(4, return_sequences=True), layers.GRU(3), layers.Dense(1)]
    model = keras.Sequential([keras.Input((5, 3)), *stack])
    model.compile("adam", keras.losses.Huber())
    return model, x, 3 * uniform(4, 1) - 1


def autoencoder(keras, layers):
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(3, 3, activation="relu", padding="same"),
            layers.MaxPooling2D(2, padding="same"),
            layers.Conv2D(2, 3, padding="same"),
            layers.LeakyReLU(),
            layers.AveragePooling2D(2),
            layers.Conv2DTranspose(3, 3, strides=2, activation="relu", padding="same"),
            layers.UpSampling2D(2),
            layers.Conv2D(1, 3, activation="sigmoid", padding="same"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    return model, uniform(3, 8, 8, 1), uniform(3, 8, 8, 1)


MODELS = (digits, residual, bilstm, transformer, forecaster, autoencoder)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A folder with the goldens, and each model with its data."""
    from backproof_gen.keras_backend.framework import keras
    from backproof_gen.keras_models.loading import Loader, read_config
    from backproof_gen.recorder import Recorder

    folder, recorder, models = tmp_path_factory.mktemp("tutorials"), Recorder(), {}
    suite = Suite(folder / "goldens")
    for make in MODELS:
        keras.utils.set_random_seed(1)
        model, x, y = models[make] = make(keras, keras.layers)
        model.save(path := folder / f"{make.__name__}.keras")
        asked = request(path.stem, path.name, {"x": x, "y": y}, STEPS, None, None)
        case = Loader().case(path, read_config(path), asked)
        suite.save(case.id, encode(recorder.record(case)))
    return suite, models


def use_masks(model, step):
    """Have each dropout layer take the step's mask, where it would draw its own."""
    for layer in model.layers:
        own = f"{layer.name}/input/mask" in step.tensors
        mask = step.tensors.get(f"{layer.name}{'' if own else '_dropout'}/input/mask")
        if mask is not None:
            dropout = layer if own else layer._dropout_layer
            dropout.call = lambda x, training, keep=mask / (1 - dropout.rate): x * keep


@pytest.mark.parametrize("make", MODELS)
def test_the_golden_is_the_models_own_training(recorded, make):
    from backproof_gen.keras_models.translation import translate

    suite, models = recorded
    model, x, y = models[make]
    golden = suite.load(f"model/{make.__name__}")
    model.run_eagerly, model.jit_compile = True, False
    for step in golden.case.steps:
        use_masks(model, step)
        model.train_on_batch(x, y)
    for layer in model._flatten_layers():
        if hasattr(layer, "rate"):
            vars(layer).pop("call", None)

    # A translation of the trained model starts from its weights and running statistics.
    after = translate(model, request("after", "it", {"x": x, "y": y}, 1, None, None))
    given = after.steps[0].tensors.items()
    own = after.initial | {k.replace("input/running", "output/next"): v for k, v in given}
    last = (target for target in targets(golden, "float32") if target.step == STEPS - 1)
    # A case rounds beta_2 to float32, which moves 1 - beta_2, and so the slot v, by 1e-5.
    kept = [target for target in last if target.name in own and role_of(target.name) != "slot"]
    weights = [target for target in kept if role_of(target.name) == "weight"]
    assert len(weights) == len(golden.case.weights)
    assert [target.name for target in kept if target.worst(own[target.name]) > 1] == []
    # The tolerance tells the trained kernels from the untrained.
    kernels = [target for target in weights if "kernel" in target.name]
    assert min(target.worst(golden.case.weights[target.name]) for target in kernels) > 1


def test_pytorch_is_checked_on_them_with_keras_default_adam(recorded, check):
    suite, _ = recorded
    adam = suite.load("model/digits").case.optimizer
    assert (adam.kind, adam.options["epsilon_placement"]) == ("adam", "uncorrected")
    done = check("torch", "--goldens", suite.folder, "--jobs", 1)
    assert done.report["summary"]["pass"] == len(MODELS), done.stdout

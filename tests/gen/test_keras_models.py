"""Users' own Keras models as cases. The model's own training is the reference."""

import json
import zipfile

import numpy as np
import pytest

import backproof
import backproof_gen
from backproof.interface.replay import replay
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof_gen.keras_models.request import request

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*does not support masking")]


@pytest.fixture(scope="module")
def keras():
    from backproof_gen.keras_backend.framework import keras

    return keras


@pytest.fixture
def layers(keras):
    keras.utils.set_random_seed(1)
    return keras.layers


def translate(model, data=None, steps=3, batch=None, time=None):
    from backproof_gen.keras_models.translation import translate

    return translate(model, request("mine", "the model", data, steps, batch, time))


def real(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def compiled(model, optimizer="sgd", loss="mse"):
    model.compile(optimizer, loss, run_eagerly=True)
    return model


def flat(arrays):
    """Layouts differ between a model and its case, but the sorted values cannot."""
    return np.sort(np.concatenate([np.ravel(array) for array in arrays]))


def assert_trains_alike(model, x, y, steps=2):
    """Train once, so that there are slots and states, then follow the model's next steps."""
    inputs = x if isinstance(x, dict) else {"x": x}
    model.train_on_batch(x, y)
    case = translate(model, inputs | {"y": y}, steps)
    before = flat(model.get_weights())
    for tensors in replay(backproof.load_backend("numpy"), case, "float64").steps.values():
        model.reset_metrics()
        assert tensors["loss"] == pytest.approx(model.train_on_batch(x, y), rel=1e-4)
    after = flat(model.get_weights())
    assert abs(flat(tensors[name] for name in case.weights) - after).max() < (
        2e-3 * abs(after - before).max()
    )


def test_a_live_model_is_left_alone_and_its_golden_is_its_own_training(keras, layers, tmp_path):
    model = keras.Sequential(
        [
            keras.Input(batch_shape=(4, 5, 3)),
            layers.LSTM(6, return_sequences=True, stateful=True, name="a"),
            layers.LSTM(7, stateful=True, name="b"),
            layers.Dense(3, "softmax", name="c"),
        ]
    )
    rate = keras.optimizers.schedules.ExponentialDecay(0.05, 1, 0.7)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.1, global_clipnorm=0.1)
    compiled(model, optimizer, "sparse_categorical_crossentropy")
    x, y = real(12, 5, 3), np.arange(12) % 3
    model.train_on_batch(x[4:8], y[4:8])

    def state():
        values = [v.numpy().tobytes() for v in (*model.variables, *optimizer.variables)]
        return values, keras.config.floatx(), keras.config.dtype_policy().name

    before = state()
    path = backproof_gen.record_model(model, tmp_path, data={"x": x, "y": y}, batch=4, name="m 1")
    assert (path, state()) == (tmp_path / "model/m_1.h5", before)

    for start in (0, 4, 8):
        model.train_on_batch(x[start : start + 4], y[start : start + 4])
    golden = Suite(tmp_path).load("model/m_1")
    for name, weight in zip(golden.case.weights, model.get_weights(), strict=True):
        assert abs(golden.case.weights[name] - weight).max() > 1e-2
        np.testing.assert_allclose(golden.expected[2][name], weight, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"momentum": 0.8, "nesterov": True, "clipvalue": 0.05}),
        ("Adam", {"amsgrad": True, "beta_2": 0.5, "epsilon": 1e-2, "clipnorm": 0.1}),
        ("Adamax", {"beta_1": 0.7}),
        ("Nadam", {"weight_decay": 0.3}),
        ("Lamb", {"beta_1": 0.6}),
        ("Lion", {"beta_2": 0.8}),
        ("RMSprop", {}),
        ("RMSprop", {"centered": True, "momentum": 0.6, "rho": 0.7}),
        ("Adagrad", {"initial_accumulator_value": 0.3}),
        ("Adadelta", {"epsilon": 1e-2}),
    ],
)
def test_each_optimizer_resumes(keras, layers, kind, options):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(2)])
    optimizer = getattr(keras.optimizers, kind)(0.05, **options)
    assert_trains_alike(compiled(model, optimizer), real(5, 3), real(5, 2))


def test_convolutions(keras, layers):
    inner = [layers.SeparableConv2D(3, 2, depth_multiplier=2), layers.Activation("softsign")]
    model = keras.Sequential(
        [
            keras.Input((7, 6, 2)),
            layers.Conv2D(4, (3, 2), strides=2, padding="same"),
            layers.ReLU(),
            layers.Conv2DTranspose(3, 3, strides=(2, 1), padding="same", activation="tanh"),
            layers.DepthwiseConv2D(2, depth_multiplier=2),
            keras.Sequential(inner),
            layers.Reshape((-1, 3)),
            layers.Conv1D(2, 2, padding="causal", dilation_rate=2, use_bias=False),
            layers.Flatten(),
            layers.Dense(1),
            layers.Activation("sigmoid"),
        ]
    )
    compiled(model, keras.optimizers.SGD(0.5, 0.9), "binary_crossentropy")
    assert_trains_alike(model, real(3, 7, 6, 2), np.array([0, 1, 1]))


def test_a_functional_graph_with_states_and_attention(keras, layers):
    source, target = keras.Input((None, 2), name="source"), keras.Input((3, 4), name="target")
    both = layers.Bidirectional(layers.GRU(2, return_sequences=True))(source)
    memory, h, c = layers.LSTM(4, return_sequences=True, return_state=True, go_backwards=True)(both)
    x = layers.LSTM(4, return_sequences=True)(target, initial_state=[h, c]) + target
    attended = layers.MultiHeadAttention(2, 3, value_dim=5)(x, memory)
    summed = layers.Bidirectional(layers.SimpleRNN(4, return_sequences=True), merge_mode="sum")(x)
    x = layers.Concatenate()([layers.Add()([x, attended, summed]), target])
    y = layers.Softmax()(layers.TimeDistributed(layers.Dense(3))(x))
    model = keras.Model({"source": source, "target": target}, y)
    compiled(model, keras.optimizers.SGD(0.3, 0.9), keras.losses.CategoricalCrossentropy())
    soft = np.exp(real(2, 3, 3))
    x = {"source": real(2, 4, 2), "target": real(2, 3, 4)}
    assert_trains_alike(model, x, soft / soft.sum(-1, keepdims=True))


def text_model(keras, layers, optimizer, **options):
    stack = [
        layers.Embedding(9, 3, mask_zero=True),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True, **options)),
        layers.GRU(4, reset_after=False, **options),
        layers.Dense(3),
    ]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack])
    return compiled(model, optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))


def test_padding_becomes_lengths(keras, layers):
    model = text_model(keras, layers, keras.optimizers.SGD(0.5))
    x, y = np.array([[3, 1, 3, 8], [2, 0, 0, 0], [3, 5, 0, 0]]), np.array([[0], [2], [1]])
    assert_trains_alike(model, x, y)
    with pytest.raises(BackproofError, match=r"x\[1\] is empty or has a 0 before its end"):
        translate(model, {"x": x[:, ::-1], "y": y})
    with pytest.raises(BackproofError, match=r"x\[0, 3\] is 9, .* from 0 to 8"):
        translate(model, {"x": x + 1, "y": y})


def test_the_caveat_is_given_exactly_where_keras_trains_otherwise(keras, layers):
    from backproof_gen.keras_models.entry import caveat

    stack = [keras.Input((2,)), layers.Embedding(9, 3), layers.Flatten(), layers.Dense(2)]
    model = compiled(keras.Sequential(stack), keras.optimizers.Adam(0.05))
    distinct, repeated, y = np.array([[1, 2], [3, 4]]), np.array([[1, 2], [1, 1]]), real(2, 2)
    assert_trains_alike(model, distinct, y)
    assert caveat(translate(model, {"x": distinct, "y": y})) is None
    with pytest.raises(AssertionError):
        assert_trains_alike(model, repeated, y)
    assert "repeats an index" in caveat(translate(model, {"x": repeated, "y": y}))


def test_dropout_masks_are_drawn_at_the_layers_rate(keras, layers):
    stack = [layers.Dropout(0.1, name="d"), layers.SimpleRNN(8, dropout=0.7, name="r")]
    case = translate(
        compiled(keras.Sequential([keras.Input((None, 20)), *stack])), batch=50, time=2
    )
    first, second, _ = (step.tensors for step in case.steps)
    assert first["r_dropout/input/mask"].shape == (50, 1, 20)
    assert first["r_dropout/input/mask"].mean() == pytest.approx(0.3, abs=0.05)
    assert first["d/input/mask"].mean() == pytest.approx(0.9, abs=0.05)
    assert (first["d/input/mask"] != second["d/input/mask"]).any()


def test_all_that_is_lacking_is_named_at_once(keras, layers):
    class Dense(layers.Dense):
        pass

    stack = [
        layers.GRU(4, return_sequences=True, recurrent_dropout=0.1, name="gru"),
        layers.UnitNormalization(name="norm"),
        layers.Dense(4, "mish", kernel_regularizer="l2", bias_constraint="non_neg", name="dense"),
        Dense(4, name="own"),
        layers.Dense(2, dtype="mixed_float16", name="half"),
    ]
    x = y = keras.Input((3, 4))
    for layer in stack:
        y = layer(y)
    y = layers.Dropout(0.5, name="off")(y, training=False)
    optimizer = keras.optimizers.Adam(use_ema=True, clipnorm=1.0)
    with pytest.raises(BackproofError) as refusal:
        translate(compiled(keras.Model(x, y), optimizer, "hinge"))
    for words in (
        "gru (GRU): recurrent_dropout",
        "norm (UnitNormalization)",
        "dense (Dense): the activation mish",
        "regularizer L2 on kernel",
        "constraint NonNeg on bias",
        "own (custom Dense)",
        "mixed_float16",
        "off (Dropout): being called with training=False",
        "the loss (hinge)",
        "the optimizer (Adam): use_ema",
        "both biases of gru",
    ):
        assert words in str(refusal.value)


def test_a_model_that_differs_from_its_translation_is_refused(keras, layers):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
    with pytest.raises(BackproofError, match=r"model\.compile"):
        translate(model)
    translate(compiled(model, loss=keras.losses.MeanSquaredError()))
    model.loss.fn = keras.losses.mean_absolute_error
    with pytest.raises(BackproofError, match=r"does not agree .* its loss is off"):
        translate(model)
    call = model.layers[0].call
    model.layers[0].call = lambda x, training=None: 1.01 * call(x)
    with pytest.raises(BackproofError, match=r"does not agree .* its output is off"):
        translate(model)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"arr_0": real(2, 3), "arr_1": [0, 1]}, "holds arr_0, arr_1, but the model needs x"),
        ({"x": real(2, 4), "y": [0, 1]}, r"shape \[2, 4\], but the model takes \[batch, 3\]"),
        ({"x": real(2, 3), "y": [0, 1, 1]}, "x has 2, y has 3"),
        ({"x": [[0, 1, np.nan]], "y": [0]}, r"x\[0, 2\] is nan"),
        ({"x": real(2, 3), "y": [0, 2]}, r"y\[1\] is 2, .* from 0 to 1"),
        ({"x": real(2, 3), "y": np.eye(2)}, r"class numbers of shape \[2\]"),
        ({"x": real(2, 3), "y": ["a", "b"]}, "must hold real numbers"),
    ],
)
def test_data_that_does_not_fit(keras, layers, data, message):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2, "softmax")])
    with pytest.raises(BackproofError, match=message):
        translate(compiled(model, loss="sparse_categorical_crossentropy"), data)


def test_a_saved_model_is_recorded_beside_other_goldens(keras, layers, cli, check, copy_goldens):
    folder = copy_goldens("optimizer/sgd")
    model = text_model(keras, layers, "adam", dropout=0.25)
    model.train_on_batch(np.array([[1, 2]]), np.array([0]))
    model.save(folder.parent / "tagger.keras")
    done = cli("record", "--from", "tagger.keras", "--out", folder, "--steps", 2, "--time", 5)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "note: a batch repeats an index" in done.stderr
    assert "orphaned" not in done.stdout
    case = Suite(folder).load("model/tagger").case
    assert (len(case.steps), case.optimizer.options["initial_step"]) == (2, 1)
    assert all(abs(value).max() for name, value in case.initial.items() if "/slot/" in name)
    assert check("--goldens", folder).report["summary"]["pass"] == 2


def test_files_that_cannot_be_used(keras, layers, cli, tmp_path):
    def refused(*arguments):
        done = cli("record", "--out", "goldens", "--from", *arguments)
        assert done.returncode == 2
        assert not (tmp_path / "goldens").exists()
        return done.stderr

    stack = [layers.Lambda(lambda x: x * 2, name="double"), layers.GaussianNoise(0.1, name="noise")]
    whole = tmp_path / "m.keras"
    compiled(keras.Sequential([keras.Input((3,)), *stack, layers.Dense(2)])).save(whole)
    message = refused(whole)
    assert "double (Lambda)" in message
    assert "noise (GaussianNoise)" in message

    (tmp_path / "cut.keras").write_bytes(whole.read_bytes()[:-100])
    assert "cut.keras is damaged" in refused("cut.keras")
    keras.Sequential([keras.Input((3,)), layers.Dense(2)]).save(tmp_path / "old.h5")
    assert "old HDF5 format" in refused("old.h5")
    np.savez(tmp_path / "objects.npz", x=np.array([{}]))
    assert "objects.npz is not a readable .npz" in refused(whole, "--data", "objects.npz")


def saved(model, path, metadata=None):
    model.save(path)
    if metadata is not None:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in (members | {"metadata.json": json.dumps(metadata)}).items():
                archive.writestr(name, data)
    return path


def from_file(path, data=None):
    from backproof_gen.keras_models.loading import Loader, read_config

    return Loader().case(path, read_config(path), request("m", path.name, data, 1, None, None))


def first_loss(case):
    return replay(backproof.load_backend("numpy"), case, "float64").steps[0]["loss"]


@pytest.mark.parametrize("middle", ["LSTM", "Bidirectional", "TimeDistributed"])
def test_a_mask_goes_as_far_as_in_the_keras_that_saved_the_file(keras, layers, tmp_path, middle):
    lstm = layers.LSTM(2, return_sequences=True, bias_initializer="ones")
    between = {
        "LSTM": lstm,
        "Bidirectional": layers.Bidirectional(lstm),
        "TimeDistributed": layers.TimeDistributed(layers.Dense(2, bias_initializer="ones")),
    }
    stack = [layers.Embedding(9, 3, mask_zero=True), between[middle], layers.LSTM(2)]
    model = compiled(keras.Sequential([keras.Input((None,), dtype="int32"), *stack]))
    data = {"x": np.array([[3, 1, 8], [2, 0, 0]]), "y": real(2, 2)}
    # With the mask, padding changes nothing, so each sample can be run without its own.
    unpadded = np.concatenate([model(row[row != 0][None]) for row in data["x"]])
    masked, unmasked = (np.mean((y - data["y"]) ** 2) for y in (unpadded, model(data["x"]).numpy()))
    assert abs(masked / unmasked - 1) > 1e-2

    path = tmp_path / "m.keras"
    for version, loss in {"3.9.2": masked, "3.15.1": masked, "3.16.0": unmasked}.items():
        case = from_file(saved(model, path, {"keras_version": version}), data)
        assert first_loss(case) == pytest.approx(loss, rel=1e-5), version
    with pytest.raises(BackproofError, match=rf"\({middle}\): .* does not say which Keras"):
        from_file(saved(model, path, {}), data)


def test_a_file_without_masks_needs_no_version(keras, layers, tmp_path):
    model = keras.Sequential([keras.Input((2, 3)), layers.GRU(2, return_sequences=True)])
    assert from_file(saved(compiled(model), tmp_path / "m.keras", {})).nodes[0].op == "gru"


@pytest.mark.parametrize(
    ("activation", "distributed", "labels", "clips"),
    [
        ("softmax", True, (2000, 1), True),
        ("softmax", False, (2000, 1), False),
        ("sigmoid", True, (2000, 1, 1), True),
        ("sigmoid", False, (2000, 1, 1), False),
        ("sigmoid", False, (2000, 1), True),
    ],
)
def test_a_clipped_probability_is_refused_at_any_step(
    keras, layers, activation, distributed, labels, clips
):
    kernel = [[0, 1]] if activation == "softmax" else [[1]]
    dense = layers.Dense(len(kernel[0]), activation, use_bias=False)
    model = keras.Sequential(
        [keras.Input((1, 1)), layers.TimeDistributed(dense) if distributed else dense]
    )
    model.set_weights([np.array(kernel)])
    loss = "sparse_categorical_crossentropy" if activation == "softmax" else "binary_crossentropy"
    compiled(model, keras.optimizers.SGD(0.01), loss)
    # In the second batch, one label has the probability exp(-17), which hardly moves the loss.
    x, y = np.zeros((2000, 1, 1), np.float32), np.ones(labels, np.float32)
    x[-1] = -17
    translate(model, {"x": x, "y": y}, steps=1, batch=1000)
    if clips:
        with pytest.raises(BackproofError, match=r"at step 1 .* 4.14e-08.* from_logits=True"):
            translate(model, {"x": x, "y": y}, steps=2, batch=1000)
    else:
        translate(model, {"x": x, "y": y}, steps=2, batch=1000)
    # Keras loses that sample's gradient exactly where the model is refused.
    model.train_on_batch(x[1000:], y[1000:])
    assert (model.get_weights()[0].tolist() == kernel) == clips


def test_every_step_is_compared_with_its_own_batch_and_weights(keras, layers):
    model = compiled(keras.Sequential([keras.Input((1,), dtype="int32"), layers.Dense(1)]))
    data = {"x": [[1], [2], [2.5]], "y": [[0], [0], [0]]}
    translate(model, data, steps=2, batch=1)
    with pytest.raises(BackproofError, match="at step 2 its output is off"):
        translate(model, data, steps=3, batch=1)

    # This layer is wrong only once training has made its bias other than zero.
    dense = model.layers[0]
    dense.call = lambda x, training=None: keras.ops.cast(x, "float32") @ dense.kernel.value
    with pytest.raises(BackproofError, match="at step 1 its output is off"):
        translate(model, {"x": [[1]], "y": [[50]]})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_inputs_and_losses_in_16_bits_are_refused(keras, layers, tmp_path, dtype):
    inner = keras.Sequential([keras.Input((3,), dtype=dtype, name="inner"), layers.Dense(2)])
    x = keras.Input((3,), dtype=dtype, name="outer")
    model = compiled(keras.Model(x, inner(x)), loss=keras.losses.MeanSquaredError(dtype=dtype))
    for attempt in (
        lambda: translate(model),
        lambda: from_file(saved(model, tmp_path / "m.keras")),
    ):
        with pytest.raises(BackproofError) as refusal:
            attempt()
        for part in ("outer (Input)", "inner (Input)", "the loss (MeanSquaredError)"):
            assert f"{part}: the dtype {dtype}, not float32" in str(refusal.value)


@pytest.fixture
def unfrozen(keras, layers):
    """A model whose first layer was frozen while it trained."""
    base = layers.Dense(4, trainable=False, name="base")
    model = compiled(keras.Sequential([keras.Input((3,)), base, layers.Dense(2)]), "adam")
    model.train_on_batch(real(5, 3), real(5, 2))
    base.trainable = True
    return model


def test_an_unfrozen_layer_needs_a_new_optimizer(unfrozen):
    with pytest.raises(BackproofError, match=r"without the weights of base.* Compile the model"):
        translate(unfrozen)
    translate(compiled(unfrozen, "adam"))


@pytest.mark.filterwarnings("ignore:Skipping variable loading")
def test_a_file_is_refused_if_keras_skips_a_trained_optimizer(unfrozen, tmp_path):
    path = tmp_path / "m.keras"
    with pytest.raises(BackproofError, match="after 1 updates, but Keras skips its optimizer"):
        from_file(saved(unfrozen, path))
    # Keras skips an untrained one too, but that loses nothing.
    case = from_file(saved(compiled(unfrozen, "adam"), path))
    assert case.optimizer.options["initial_step"] == 0


@pytest.mark.filterwarnings("ignore:Skipping variable loading")
def test_what_the_manual_says_that_a_file_does_not_hold(keras, layers, tmp_path):
    rnn = layers.SimpleRNN(2, stateful=True, name="r")
    optimizer = keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model = compiled(keras.Sequential([keras.Input(batch_shape=(2, 2, 3)), rnn]), optimizer)
    model(real(2, 2, 3))
    rnn.cell.kernel.trainable = False
    with pytest.raises(BackproofError, match="exclude_from_weight_decay"):
        translate(model)
    assert rnn.states[0].numpy().any()
    case = from_file(saved(model, tmp_path / "m.keras"))
    assert not case.steps[0].tensors["r/input/h0"].any()
    assert not case.frozen
    assert translate(compiled(model)).frozen == ("r/weight/kernel_l0",)

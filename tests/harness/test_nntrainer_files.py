"""Reading an .ini as people type it, and exporting."""

import re

import pytest

from backproof.nntrainer.export import export_models
from backproof.nntrainer.reading import read_network
from backproof.system.errors import BackproofError

CLEAN = """\
[Model]
type = NeuralNetwork
loss = mse
batch_size = 2
[Optimizer]
type = sgd
learning_rate = 0.25
[in]
type = input
input_shape = 1:5:4
[cell]
type = gru
unit = 3
input_layers = in
[head]
type = fully_connected
unit = 6
input_layers = cell
"""
CLASSIC = "model/lstm-classic-batch-twice"


@pytest.fixture
def read(tmp_path):
    def run(data):
        path = tmp_path / "m.ini"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_network(path)

    return run


def test_absent_keys_take_nntrainers_defaults(read):
    network = read(CLEAN)
    assert (network.input_shape, network.learning_rate) == ((2, 5, 4), 0.25)
    assert network.nodes[0].options == {
        "units": 3,
        "return_sequences": False,
        "biases": 2,
        "activation": "tanh",
        "gate_activation": "sigmoid",
        "reset_after": True,
    }


TYPED = {
    "upper": CLEAN.upper(),
    "bom-crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "code-page": ("# modèle\n" + CLEAN).encode("cp1252"),
    "tight": CLEAN.replace(" = ", "=").rstrip(),
    "loose": re.sub(r"([=:\[\]\n])", " \\1\t\xa0", CLEAN),
    "comments": "; first\n" + CLEAN.replace("\n", " # unit = 9 [x]\n\n"),
    "quotes": re.sub("= (.*)", r'= "\1"', CLEAN),
    "full-width": CLEAN.replace("= 3", "\uff1d \uff13"),
    "exponent": CLEAN.replace("0.25", "2.5E-1"),
    "implicit-chain": re.sub("input_layers.*\n", "", CLEAN),
    "other-order": "".join(reversed(re.split(r"(?=\[)", CLEAN))),
    "scheduler": CLEAN.replace("sgd\n", "sgd\n[LearningRateScheduler]\ntype = constant\n"),
    "idle-keys": CLEAN.replace("mse\n", "mse\nepochs = 9\nsave_path = a.bin\n")
    + "weight_initializer = he_normal\nweight_decay = 0.0\n[train_set]\ntype = file\n",
}


@pytest.mark.parametrize("name", TYPED)
def test_a_typed_file_reads_as_the_clean_one(read, name):
    assert read(TYPED[name]) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= gru", "= conv1d", "line 12: [cell] type = conv1d is not supported"),
        (
            "= mse",
            "= cross",
            "line 3: [model] loss = cross needs a last layer with type = activation",
        ),
        ("= mse", "= kld", "line 3: [model] loss = kld is not supported"),
        ("= sgd", "= lion", "line 6: [optimizer] type = lion is not supported"),
        ("= sgd", "= adam\nbeta1 = 1", "line 5: [optimizer] has bad options"),
        ("= sgd", "= sgd\ndecay_rate = 0.9", "line 7: [optimizer] decay_rate = 0.9 changes"),
        ("= sgd", "= sgd\n[LearningRateScheduler]\ntype = step", "line 8: [learningrate"),
        ("= 3", "= 3\ndropout_rate = 0.5", "line 14: [cell] dropout_rate = 0.5 changes"),
        ("= 3", "= 3\nbidirectional = true", "line 14: [cell] bidirectional = true changes"),
        ("= gru", "= lstm\nbidirectional = true", "line 13: [cell] bidirectional = true is supp"),
        ("= 6", "= 6\nactivation = tanh", "line 18: [head] activation = tanh changes"),
        ("= 3", "= 3\nreturn_sequence = true", "Did you mean return_sequences"),
        ("= 3", "= 3\nreset_after = maybe", "line 14: [cell] reset_after = maybe"),
        ("= 3", "= 3\nunit = 4", "line 13: [cell] unit = 3 has another value on line 14"),
        ("= 3", "= 0", "line 13: [cell] unit = 0 must be a whole number"),
        ("unit = 3", "units = 3", "line 13: [cell] units = 3 is there, but unit is not"),
        ("unit = 3", "unit 3", "line 13: expected a [section] or key = value"),
        ("0.25", "0,25", "line 7: [optimizer] learning_rate = 0,25 must be a number"),
        ("1:5:4", "2:5:4", "line 12: [cell] type = gru needs a sequence"),
        ("1:5:4", "1x5x4", "must be channel:time:features"),
        ("[head]", "[CELL]", "line 15: [cell] is also on line 11"),
        ("= cell", "= in", "line 18: [head] input_layers = in makes a second output"),
        ("= cell", "= in, cell", "line 18: [head] input_layers = in, cell must name one"),
        ("= cell", "= head", "line 18: [head] input_layers = head does not lead back"),
        ("= fully_connected", "= rnn", "line 16: [head] type = rnn needs a sequence"),
        ("[Model]", "[Network]", "has no [Model] section"),
    ],
)
def test_what_cannot_be_replayed_is_refused_by_name(read, old, new, message):
    with pytest.raises(BackproofError, match=r"m\.ini.*" + re.escape(message)):
        read(CLEAN.replace(old, new))


IMAGES = """\
[Model]
loss = cross
optimizer = sgd
learning_rate = 0.25
[in]
type = input
input_shape = 2:5:4
[conv]
type = conv2d
filters = 2
kernel_size = 3,3
padding = same
[norm]
type = batch_normalization
[pool]
type = pooling2d
pooling = max
pool_size = 1,1
input_layers = in
[sum]
type = addition
input_layers = norm, pool
[flat]
type = flatten
[out]
type = activation
activation = sigmoid
"""


def test_of_two_branches_the_later_one_is_stored_first(read):
    network = read(IMAGES)
    assert [node.name for node in network.nodes] == ["in", "conv", "norm", "pool", "sum", "flat"]
    assert network.stored == ("pool", "conv", "norm", "sum", "flat")
    assert network.loss == "sigmoid_cross_entropy"


@pytest.mark.parametrize(
    ("text", "padding"),
    [
        ("0,0", "valid"),
        ("1", ((1, 1), (1, 1))),
        ("1, 2", ((1, 1), (2, 2))),
        ("1,2,0,3", ((1, 2), (0, 3))),
    ],
)
def test_padding_lists_the_height_before_the_width(read, text, padding):
    conv = IMAGES[: IMAGES.index("[norm]")].replace("same", text).replace("cross", "mse")
    assert read(conv).nodes[0].options["padding"] == padding


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3,3", "3", "line 11: [conv] kernel_size = 3 must be height,width"),
        ("same", "1,1,1", "line 12: [conv] padding = 1,1,1 must be valid, same"),
        ("3,3\npadding = same", "7,7", "line 8: [conv] cannot be replayed: the output would"),
        ("same", "valid", "line 22: [sum] input_layers = norm, pool adds the shapes"),
        ("norm, pool", "norm, norm", "line 22: [sum] input_layers = norm, norm must name two"),
        ("norm, pool", "norm, flat", "does not lead back"),
        ("= max", "= global_max", "line 17: [pool] pooling = global_max takes no pool_size"),
        ("= batch_normalization", "= batch_normalization\nmomentum = 2", "line 13: [norm] cannot"),
        ("= batch_normalization", "= batch_normalization\naxis = 2", "line 15: [norm] axis = 2 is"),
        ("= activation\nact", "= conv2d\nfilters = 1\nkernel_size = 1,1\n#", "needs an image"),
        ("= sigmoid", "= relu", "line 2: [model] loss = cross needs a last layer"),
        ("= sgd", "= sgd\ndecay_rate = 0.5", "line 4: [model] decay_rate = 0.5 changes"),
    ],
)
def test_a_graph_on_images_that_cannot_be_replayed_is_refused(read, old, new, message):
    with pytest.raises(BackproofError, match=r"m\.ini.*" + re.escape(message)):
        read(IMAGES.replace(old, new))


def test_the_models_that_are_left_out_come_with_a_reason(suite, tmp_path):
    reasons = {
        "model/lstm-one-bias": "step 1 has new data, and an .info holds one batch",
        "model/rnn-mse-momentum": "sgd with momentum",
        "model/dense-rare-activations": "dense with activation='hard_sigmoid'",
        "model/parser": "the op embedding",
        "sharded/mlp": "it is sharded",
    }
    done = export_models(suite, [CLASSIC, *reasons], tmp_path)
    assert (done.written, done.left_out) == ([CLASSIC], reasons)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".info", ".ini"]


def test_an_export_replaces_only_an_earlier_export(suite, tmp_path):
    ini, info = (tmp_path / f"lstm-classic-batch-twice.{end}" for end in ("ini", "info"))
    ini.write_text(CLEAN)
    with pytest.raises(BackproofError, match="is not an export of"):
        export_models(suite, ["model/rnn-classic-batch", CLASSIC], tmp_path)
    assert (list(tmp_path.iterdir()), ini.read_text()) == ([ini], CLEAN)

    ini.unlink()
    export_models(suite, [CLASSIC], tmp_path)
    whole = info.read_bytes()
    info.write_bytes(b"outdated")
    export_models(suite, [CLASSIC], tmp_path)
    assert info.read_bytes() == whole


def test_exporting_nothing_is_no_success(cli):
    done = cli("export", "nntrainer", "model/parser", "--out", "out")
    assert (done.returncode, done.stdout) == (2, "left out model/parser: the op embedding\n")


@pytest.mark.parametrize(
    ("name", "label", "updates"),
    [("rnn-classic-batch", "2:1:2:1", 1), ("lstm-classic-stacked-batch-twice", "2:1:1:1", 2)],
)
def test_an_export_says_what_nntrainers_test_must_be_told(suite, tmp_path, name, label, updates):
    export_models(suite, [f"model/{name}"], tmp_path)
    text = (tmp_path / f"{name}.ini").read_text()
    assert re.search(f"^# Label shape.*: {label}\n# Updates.*: {updates}$", text, re.MULTILINE)


def test_the_old_dialect_lacks_three_keys_and_nothing_else(cli, suite, tmp_path):
    export_models(suite, suite.select(["model/*classic*"]), tmp_path / "new")
    done = cli("export", "nntrainer", "model/*classic*", "--dialect", "bae6042f", "--out", "old")
    assert (done.returncode, done.stdout) == (0, "old: 12 written, 0 left out\n")
    for new in (tmp_path / "new").glob("*.ini"):
        old = tmp_path / "old" / new.name
        keys = "disable_bias|integrate_bias" + "|hidden_state_activation" * ("rnn" in new.name)
        assert old.read_text() == re.sub(f"({keys}) = .*\n", "", new.read_text())
        assert old.with_suffix(".info").read_bytes() == new.with_suffix(".info").read_bytes()

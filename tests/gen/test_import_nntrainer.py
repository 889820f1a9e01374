"""`backproof import nntrainer`, on nntrainer's published files and on our own exports."""

import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from backproof.backends.numpy import NumpyBackend
from backproof.diagnosis.matching import would_fail
from backproof.faults import CATALOGUE, FAULTS
from backproof.generate.calibration import measure_scales
from backproof.interface.replay import replay
from backproof.model.case import spec_of
from backproof.model.golden import Golden
from backproof.nntrainer.export import export_models
from backproof.nntrainer.reading import read_network
from backproof.store.codec import encode
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof_gen import Draw, case, node, optimizer, step
from backproof_gen.importing.command import import_goldens

PUBLISHED = Path(__file__).parents[3] / "shared/nntrainer/models"
published = pytest.mark.skipif(not PUBLISHED.is_dir(), reason="nntrainer's files are not here")
NAME = "lstm-classic-stacked-batch-twice"
FIRST = {"channels_first": True}


@pytest.fixture
def bring(tmp_path):
    """Import into `tmp_path / "set"` in this process."""

    def run(*arguments):
        words = ["nntrainer", *map(str, arguments), "--out", str(tmp_path / "set")]
        done = CliRunner().invoke(import_goldens, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return Suite(tmp_path / "set")

    return run


@pytest.fixture
def info(suite, tmp_path):
    export_models(suite, [f"model/{NAME}"], tmp_path)
    return tmp_path / f"{NAME}.info"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def exported_again(imported, folder):
    assert export_models(imported, imported.ids, folder).written == imported.ids
    return {path.name: path.read_bytes() for path in folder.glob("*.info")}


def export(mine, folder, *dialect):
    values = replay(NumpyBackend(), mine, "float64").steps
    source = Suite(folder / "source")
    source.save(mine.id, encode(Golden(mine, values, measure_scales(mine, values), ("float32",))))
    return export_models(source, source.ids, folder, *dialect)


def one_layer(op, x=(2, 3, 2), **options):
    return case(
        "nntrainer/mine",
        nodes=[node(op, "layer", units=2, **options)],
        loss="mse",
        optimizer=optimizer("sgd"),
        steps=[step({"layer/input/x": x}, learning_rate=0.25, same_as=0)],
    )


def remove_keys(ini, keys="integrate_bias"):
    text, removed = re.subn(f"({keys}) = .*\n", "", ini.read_text())
    assert removed
    ini.write_text(text)


@published
@pytest.mark.slow
def test_the_published_files_pass_and_come_back_byte_for_byte(bring, check, tmp_path):
    originals = {path.name: path.read_bytes() for path in PUBLISHED.glob("*.info")}
    originals["lstm_basic.info"] = originals["lstm_basic.info"][:-941_876]
    for name in originals:
        imported = bring(PUBLISHED / name, *["--steps", 1] * (name == "lstm_basic.info"))
    done = check("numpy", "--goldens", imported.folder)
    assert (done.returncode, done.report["summary"]["pass"]) == (0, 15)
    assert exported_again(imported, tmp_path / "again") == originals


@published
@pytest.mark.slow
def test_the_feedforward_files_pass_and_come_back_byte_for_byte(bring, check, tmp_path):
    paths = sorted(PUBLISHED.with_name("feedforward").glob("*.info"))
    for path in paths:
        imported = bring(path)
    done = check("numpy", "--goldens", imported.folder)
    assert (done.returncode, done.report["summary"]["pass"]) == (0, 23)
    assert exported_again(imported, tmp_path / "again") == {p.name: p.read_bytes() for p in paths}
    for path in paths:
        ours, theirs = (
            read_network(p.with_suffix(".ini")) for p in (tmp_path / "again" / path.name, path)
        )
        assert [(n.op, n.options) for n in ours.nodes] == [(n.op, n.options) for n in theirs.nodes]
        assert (ours.loss, ours.learning_rate) == (theirs.loss, theirs.learning_rate)


@published
def test_stray_bytes_are_refused_with_both_sizes(bring):
    with pytest.raises(BackproofError, match=r"has 942,080 bytes.* needs 204 .*--steps"):
        bring(PUBLISHED / "lstm_basic.info")


@pytest.mark.slow
def test_our_models_survive_export_and_import(cli, check, bring, suite, tmp_path):
    assert cli("export", "nntrainer", "model", "--out", "files").returncode == 0
    files = {path.name: path.read_bytes() for path in (tmp_path / "files").glob("*.info")}
    assert sum("classic" in name for name in files) == 12
    assert sum("exportable" in name for name in files) == 13
    for name in files:
        imported = bring(tmp_path / "files" / name)
    assert check("numpy", "--goldens", "set", "--dtype", "all").returncode == 0
    assert exported_again(imported, tmp_path / "again") == files

    shown = cli("show", f"nntrainer/{NAME}", "--goldens", "set").stdout
    assert ("dtype=float32" in shown, "float64" in shown) == (True, False)
    assert check("numpy", "--goldens", "set", "--dtype", "float64").returncode == 2


def test_the_exports_catch_every_fault_that_their_files_can_show(bring, suite, tmp_path):
    assert not export_models(suite, suite.select(["model/exportable-*"]), tmp_path).left_out
    for path in tmp_path.glob("*.info"):
        imported = bring(path)
    goldens = sorted(map(imported.load, imported.ids), key=lambda golden: len(golden.case.steps))
    missed = set()
    for fault in CATALOGUE:
        dtype = "float32" if "float32" in fault.dtypes else "bfloat16"
        reached = [one for one in goldens if dtype in one.dtypes and fault.applies(one.case)]
        if reached and not any(would_fail(fault, one, dtype, "training") for one in reached):
            missed.add(fault.id)
    # An `.info` has no final state, and so no gradient of one that could be dropped.
    assert missed == {"rnn-final-state-grad-dropped", "lstm-final-cell-grad-dropped"}


@pytest.mark.parametrize("op", ["rnn", "lstm"])
def test_the_old_dialect_shows_the_carry_that_its_commit_mends(bring, suite, tmp_path, op):
    caught = {}
    for name in (f"{op}-classic-batch", f"exportable-{op}-three-time-steps"):
        export_models(suite, [f"model/{name}"], tmp_path, "bae6042f")
        golden = bring(tmp_path / f"{name}.info").load(f"nntrainer/{name}")
        caught[name] = would_fail(FAULTS["rnn-dh-carry-accumulated"], golden, "float32", "training")
    assert list(caught.values()) == [False, True]


def test_every_key_that_is_written_means_the_same_when_it_is_read(bring, tmp_path):
    mine = case(
        "nntrainer/mine",
        nodes=[
            node("dense", "first", units=3, bias=False),
            node("lstm", units=2, direction="bidirectional", biases=2, gate_activation="tanh"),
            node("rnn", units=3, biases=0, activation="linear"),
            node("gru", units=4, reset_after=False, return_sequences=False, activation="sigmoid"),
        ],
        loss="mse",
        optimizer=optimizer("adam", beta1=0.7, beta2=0.8, epsilon=0.03),
        steps=[step({"first/input/x": (2, 5, 4)}, learning_rate=0.3, same_as=0)] * 3,
    )
    export(mine, tmp_path)
    imported = bring(tmp_path / "mine.info").load(mine.id).case
    assert spec_of(imported) == replace(spec_of(mine), about=imported.about)


def on_images(*nodes, x=(2, 2, 5, 4), loss="mse", steps=1):
    batch, first = {f"{nodes[0].node.name}/input/x": x}, {}
    for name in (draft.node.name for draft in nodes if draft.node.op == "batch_norm"):
        first[f"{name}/input/running_mean"] = Draw()
        first[f"{name}/input/running_variance"] = Draw(low=0.5, kind="positive")
    given = [batch | first, *[batch] * (steps - 1)]
    return case(
        "nntrainer/mine",
        nodes=nodes,
        loss=loss,
        optimizer=optimizer("sgd"),
        steps=[step(tensors, learning_rate=0.25, same_as=0) for tensors in given],
    )


@pytest.mark.parametrize(
    ("loss", "pooling"),
    [
        ("mse", {"ties": "shared"}),
        ("softmax_cross_entropy", {"mode": "average"}),
        ("sigmoid_cross_entropy", {"kernel_size": (2, 1), "strides": (1, 2), "padding": "same"}),
    ],
)
def test_a_residual_network_means_the_same_when_it_is_read(bring, tmp_path, loss, pooling):
    wide = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": ((2, 0), (0, 2)), "bias": False}
    mine = on_images(
        node("reshape", "input", shape=(2, 2, 5, 4)),
        node("conv", filters=2, **wide, **FIRST),
        node("batch_norm", epsilon=0.125, momentum=0.75, **FIRST),
        node("activation", function="tanh", sources={"x": "input/output/y"}),
        node("add", sources={"x": "activation/output/y", "other": "batch_norm/output/y"}),
        node("pool", **pooling, **FIRST),
        node("reshape", "flat", shape=(2, 20 if "strides" in pooling else 2)),
        node("softmax", "shares"),
        node("dense", units=3),
        loss=loss,
        steps=3,
    )
    assert export(mine, tmp_path).written
    imported = bring(tmp_path / "mine.info").load(mine.id).case
    assert spec_of(imported) == replace(spec_of(mine), about=imported.about)


@pytest.mark.parametrize(
    ("layer", "more", "reason"),
    [
        (node("conv", filters=2, kernel_size=(2, 2)), {}, "conv with channels_first=False"),
        (node("conv", filters=2, kernel_size=(2, 2), groups=2, **FIRST), {}, "conv with groups=2"),
        (node("pool", **FIRST), {}, "pool with ties='first'"),
        (node("pool", **FIRST), {"x": (2, 2, 5)}, "a pool that is not two-dimensional"),
        (node("batch_norm", unbiased=True, **FIRST), {}, "batch_norm with unbiased=True"),
        (node("batch_norm"), {}, "batch_norm with channels_first=False"),
        (node("batch_norm", **FIRST), {"x": (2, 1, 5, 4)}, "batch_norm with channels_first=True"),
        (node("softmax", axis=1), {}, "softmax with axis=1"),
        (node("activation", function="gelu"), {}, "activation with function='gelu'"),
        (node("reshape", shape=(4, 20)), {}, "a reshape that does not flatten each sample"),
        (node("softmax"), {"loss": "softmax_cross_entropy"}, "a cross-entropy with several rows"),
    ],
)
def test_a_layer_that_nntrainer_computes_otherwise_is_left_out(tmp_path, layer, more, reason):
    mine = on_images(layer, node("dense", units=2), **more)
    assert export(mine, tmp_path).left_out[mine.id].startswith(reason)


@published
@pytest.mark.slow
def test_the_published_models_from_before_integrate_bias(bring, tmp_path):
    models = [path for path in PUBLISHED.glob("*.ini") if "reset_after" not in path.name]
    assert len(models) == 14  # Twelve from bae6042f, and two GRUs.
    for model in models:
        (old := tmp_path / model.name).write_text(model.read_text())
        remove_keys(old, "integrate_bias|reset_after")
        flags = ["--model", old, *["--steps", 1] * (model.stem == "lstm_basic")]
        imported = bring(model.with_suffix(".info"), *flags).load(f"nntrainer/{model.stem}")
        for found, stated in zip(imported.case.nodes, read_network(model).nodes, strict=True):
            assert found.options.items() >= stated.options.items()


@pytest.mark.parametrize("biases", [1, 2])
@pytest.mark.parametrize("op", ["rnn", "lstm", "gru"])
@pytest.mark.parametrize("stray", [b"", b"stray"])
def test_without_integrate_bias_the_file_tells_the_biases(bring, tmp_path, op, biases, stray):
    options = {"reset_after": biases == 2} if op == "gru" else {}
    export(mine := one_layer(op, biases=biases, **options), tmp_path)
    remove_keys(tmp_path / "mine.ini", "integrate_bias|reset_after")
    (path := tmp_path / "mine.info").write_bytes(path.read_bytes() + stray)
    assert bring(path, *["--steps", 1] * bool(stray)).load(mine.id).case.nodes == mine.nodes


def test_a_size_that_fits_the_wrong_number_of_biases_does_not_mislead(bring, tmp_path):
    export(one_layer("rnn", biases=2), tmp_path / "two")
    export(mine := one_layer("rnn", biases=1), tmp_path)
    remove_keys(tmp_path / "mine.ini")
    size = (tmp_path / "two/mine.info").stat().st_size
    (path := tmp_path / "mine.info").write_bytes(path.read_bytes().ljust(size, b"\0"))
    assert bring(path, "--steps", 1).load(mine.id).case.nodes == mine.nodes


def test_a_file_that_does_not_tell_the_biases_is_refused_with_the_key(bring, info):
    remove_keys(info.with_suffix(".ini"))
    info.write_bytes(info.read_bytes()[4:])
    with pytest.raises(BackproofError, match=r"one bias .* or two .* integrate_bias = true"):
        bring(info)


def test_the_old_dialect_comes_back_as_the_same_model(bring, tmp_path):
    export(mine := one_layer("lstm", activation="sigmoid"), tmp_path, "bae6042f")
    assert bring(tmp_path / "mine.info").load(mine.id).case.nodes == mine.nodes


@pytest.mark.parametrize(
    ("op", "options", "reason"),
    [
        ("dense", {"bias": False}, "fully_connected with disable_bias = true"),
        ("rnn", {"biases": 0}, "rnn with disable_bias = true"),
        ("rnn", {"activation": "sigmoid"}, "rnn with hidden_state_activation = sigmoid"),
        ("lstm", {"biases": 2}, "lstm with integrate_bias = false"),
        ("lstm", {"direction": "bidirectional"}, "lstm with bidirectional = true"),
        ("lstm", {"activation": "linear"}, "lstm with hidden_state_activation = none"),
        ("gru", {}, "gru"),
    ],
)
def test_the_old_dialect_drops_no_key_that_changes_the_result(tmp_path, op, options, reason):
    done = export(mine := one_layer(op, **options), tmp_path, "bae6042f")
    assert (done.written, done.left_out) == ([], {mine.id: f"the dialect bae6042f has no {reason}"})


def test_a_bidirectional_last_output_is_nntrainers_only_for_one_time_step(bring, tmp_path):
    options = {"direction": "bidirectional", "return_sequences": False}
    done = export(mine := one_layer("lstm", **options), tmp_path)
    assert not done.written and "at the last input position" in done.left_out[mine.id]

    export(mine := one_layer("lstm", x=(2, 1, 2), **options), tmp_path)
    assert bring(tmp_path / "mine.info").load(mine.id).case.nodes == mine.nodes


def test_recorded_values_are_kept_even_a_negative_zero(bring, suite, tmp_path):
    export_models(suite, ["model/rnn-classic-single"], tmp_path)
    path = tmp_path / "rnn-classic-single.info"
    values = np.fromfile(path, "<f4")
    assert (values == 0).any()  # with one time step, the recurrent kernel has no gradient
    values[values == 0] = -0.0
    values[-1] = np.nextafter(values[-1], np.float32(9))
    values.tofile(path)
    assert exported_again(bring(path), tmp_path / "again") == {path.name: values.tobytes()}


@pytest.mark.parametrize(
    ("place", "factor", "message"),
    [
        (-1, 1.001, "step 1: loss is"),
        (-2, 1000, r"step 1: dense/weight/bias\[0\] is"),
        (-2, np.nan, "step 1: dense/weight/bias holds a value that is not finite"),
        (0, 1.001, "step 0: lower/input/x differs from the input layer's copy"),
    ],
)
def test_a_wrong_value_is_refused_by_name(bring, info, tmp_path, place, factor, message):
    values = np.fromfile(info, "<f4")
    values[place] *= factor
    values.tofile(info)
    with pytest.raises(BackproofError, match=message):
        bring(info)
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(("size", "flags"), [(0, []), (-1, []), (-4, []), (None, ["--steps", 3])])
def test_a_size_that_does_not_fit_is_refused(bring, info, size, flags):
    info.write_bytes(info.read_bytes()[:size])
    with pytest.raises(BackproofError, match=f"has {info.stat().st_size:,} bytes, but its model"):
        bring(info, *flags)


def test_importing_again_changes_nothing_and_replaces_nothing(bring, info, tmp_path):
    before = contents(bring(info).folder)
    model = info.with_suffix(".ini").rename(tmp_path / "elsewhere.ini")
    with pytest.raises(BackproofError, match="--model"):
        bring(info)
    assert contents(bring(info, "--model", model).folder) == before
    with pytest.raises(BackproofError, match="holds a different golden"):
        bring(info, "--model", model, "--steps", 1)
    assert contents(tmp_path / "set") == before

    (tmp_path / f"set/nntrainer/{NAME}.h5").unlink()
    shorter = bring(info, "--model", model, "--steps", 1).load(f"nntrainer/{NAME}")
    assert len(shorter.case.steps) == 1


def test_importing_loads_no_framework(cli, info, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = cli("import", "nntrainer", info, "--out", "set")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, loaded & {"numpy", "tensorflow", "keras", "onnx"}) == (0, {"numpy"})

"""What is past a limit is refused, and real use is not."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from reliability.resealing import reseal, take_apart

from backproof import BackproofError, Case, Node, Optimizer, Step
from backproof.gate import baseline
from backproof.model import limits
from backproof.model.plan import survey
from backproof.nntrainer import info, ini
from backproof.nntrainer.export import export_models
from backproof.nntrainer.reading import read_network
from backproof.ops import OPS
from backproof.reports import json_report
from backproof.store import codec, hdf5, manifest, quick
from backproof.store.seal import Unreadable
from backproof.store.suite import MAX_FILE, Suite


def test_the_page_states_the_limits_in_force():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    rows = re.findall(r"\| ([\d,]+) ?([MG]iB)? \|$", page, re.MULTILINE)
    stated = [int(n.replace(",", "")) << {"": 0, "MiB": 20, "GiB": 30}[unit] for n, unit in rows]
    assert stated == [
        *(MAX_FILE, codec.MAX_JSON, manifest.MAX_BYTES, quick.MAX_BYTES, baseline.MAX_BYTES),
        *(baseline.MAX_GLOB, baseline.MAX_KEY_PARTS, json_report.MAX_BYTES),
        *(info.MAX_FILE, ini.MAX_FILE, ini.MAX_LINE),
        *(limits.MAX_STEPS, limits.MAX_NODES, 256, 4096, 99, limits.MAX_RANKS, limits.MAX_AXES),
        *(limits.MAX_INTEGER, limits.MAX_PARTS, limits.MAX_TENSOR, hdf5.EMPTY_LIMIT),
        *(limits.MAX_STEP, codec.FREE_ELEMENTS, codec.ELEMENTS_PER_BYTE),
    ]


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("a/b.h5", MAX_FILE, lambda path: Suite(path.parents[1]).load("a/b")),
        (manifest.NAME, manifest.MAX_BYTES, lambda path: Suite(path.parent).ids),
        (quick.NAME, quick.MAX_BYTES, lambda path: quick.read_quick(Suite(path.parent))),
        ("b.toml", baseline.MAX_BYTES, baseline.read_baseline),
        ("r.json", json_report.MAX_BYTES, json_report.read_report),
        ("m.ini", ini.MAX_FILE, read_network),
        ("m.info", info.MAX_FILE, lambda path: info.read_info(path, None, "a/b")),
    ],
)
def test_a_file_past_its_limit(write, name, limit, read):
    os.truncate(path := write(name, ""), limit + 1)
    with pytest.raises(BackproofError, match=f"{name} has .* the limit is {limit:,}"):
        read(path)
    path.unlink()


def options(**values):
    return lambda spec: spec["nodes"][0]["options"].update(values)


def fields(**values):
    return lambda spec: spec.update(values)


CONV, SHARDED = "conv/1d-causal", "sharded/dense-empty-shard"
GREEDY = [
    ("lstm/basic", options(layers=257), "<= 256"),
    ("lstm/basic", options(units=10**400), "integers up to"),
    ("lstm/basic", options(units=10**9), "has shape"),
    ("lstm/basic", options(units=[[[1]]]), "two lists deep"),
    ("lstm/basic", fields(steps=[{}] * 100_001), "100,001 steps"),
    ("lstm/basic", fields(nodes=[{"name": "a", "op": "add"}] * 1001), "1,001 nodes"),
    ("weightless/reshape", options(shape=[1] * 17), "up to 16 entries"),
    (SHARDED, fields(mesh={"a": 64, "b": 65}), "4096 ranks"),
    (SHARDED, fields(mesh=dict.fromkeys("abcdefghijklmnopq", 1)), "17 mesh axes"),
    (SHARDED, fields(mesh={"a": 4096}, steps=[{}] * 300), "over all steps and ranks"),
]


@pytest.mark.parametrize(("id", "change", "cause"), GREEDY)
def test_a_spec_that_asks_for_too_much(suite, id, change, cause):
    parts = take_apart(suite.path(id))
    change(parts["spec"])
    with pytest.raises(Unreadable, match=cause):
        codec.decode(reseal(parts))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (b'{"id": "a/b", "about": "%s"}' % (b"x" * codec.MAX_JSON), "the limit is 16,777,216"),
        (b'{"id": "a/b", "nodes": [{"options": {"a": ' + b"[" * 10**6, "recursion"),
    ],
    ids=["long", "deep"],
)
def test_a_spec_that_is_too_much(suite, spec, cause):
    with pytest.raises(Unreadable, match=cause):
        codec.decode(reseal(take_apart(suite.path("lstm/basic")) | {"spec": spec}))


@pytest.mark.parametrize(("pad", "cause"), [(10**7, "to compute from"), (10**9, "workspace")])
def test_a_padding_that_the_stride_hides_from_every_shape(suite, pad, cause):
    parts = take_apart(suite.path(CONV))
    time = parts["given:conv:upstream:y"].shape[-1]
    options(padding=[[pad, 0]], strides=[pad // (time - 1)])(parts["spec"])
    with pytest.raises(Unreadable, match=cause):
        codec.decode(reseal(parts))


def test_one_dataset_that_is_listed_again_and_again(suite):
    parts = take_apart(suite.path("lstm/basic"))
    parts["contents"]["given"] *= 1000
    with pytest.raises(Unreadable, match="together are larger than the file"):
        codec.decode(reseal(parts))


def hollow(op, settings, steps=1, **inputs):
    """A case of one node, whose arrays take no memory."""
    shapes = OPS[op](**settings).shapes(inputs)

    def arrays(role, wanted):
        return {f"n/{role}/{k}": np.broadcast_to(np.float32(1), v) for k, v in wanted.items()}

    step = Step(tensors=arrays("input", inputs) | arrays("upstream", shapes.outputs))
    nodes, weights = (Node("n", op, settings),), arrays("weight", shapes.weights)
    return Case(id="a/b", nodes=nodes, steps=(step,) * steps, initial=weights)


LONG = (1, 20_000, 1)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (hollow("dense", {"units": 20_000}, x=LONG), "elements in n/output/y"),
        (hollow("dense", {"units": 1}, x=(1,) * 17), "17 axes"),
        (hollow("rnn", {"units": 10_000, "layers": 4}, x=(1, 1, 1)), "elements in one step"),
        (hollow("attention", {}, query=LONG, key=LONG, value=LONG), "workspace"),
        (hollow("row_conv", {"context": 20_000}, x=LONG), "workspace"),
        (hollow("rnn", {"units": 100, "layers": 256}, x=LONG), "workspace"),
        (hollow("biaffine", {}, x=LONG, other=(1, 1, 20_000)), "workspace"),
    ],
)
def test_shapes_that_multiply(case, cause):
    with pytest.raises(BackproofError, match=cause):
        survey(case)


@pytest.mark.parametrize(
    "case",
    [
        hollow("lstm", {"units": 256, "layers": 2}, steps=1000, x=(32, 100, 256)),
        hollow("dense", {"units": 7100}, x=(8, 7100)),
    ],
    ids=["a long run of a large LSTM", "a weight of 200 MB"],
)
def test_real_use_has_room(case):
    steps = tuple(replace(step, learning_rate=0.5) for step in case.steps)
    adam = Optimizer("adam", {"beta1": 0.9, "beta2": 0.99, "epsilon": 0.1})
    elements = survey(replace(case, optimizer=adam, steps=steps)).elements
    given = [*case.initial.values(), *(v for step in steps for v in step.tensors.values())]
    assert elements < codec.ELEMENTS_PER_BYTE * sum(value.nbytes for value in given) / 100
    assert elements / len(steps) < limits.MAX_STEP / 4


ENTRY = '[[expect]]\ncases = "{}"\nstatus = "fail"\nreason = ""\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a." * 10**6 + "a = 1", "nested too deeply"),
        ('"' + '\\"' * 10**5, "not valid TOML"),
        ('"""' + '\\"""' * 10**5 + "\\", "not valid TOML"),
        ("format = 0x" + "f" * 5000, "too large a number"),
        ("expect = [\n[[1]]]", "must start with"),
        (ENTRY.format("[" * 257), "length <= 256"),
    ],
    ids=lambda value: value[:16],
)
def test_a_baseline_that_is_costly_to_parse(text, cause):
    with pytest.raises(BackproofError, match=cause):
        baseline.parse_baseline(text, Path("b.toml"))


def test_dots_in_strings_and_comments_are_not_nesting():
    text = f"# {'.' * 99}\n{ENTRY.format('.' * 99)}"
    assert len(baseline.parse_baseline(text, Path("b.toml")).entries) == 1


@pytest.fixture
def model(suite, tmp_path):
    export_models(suite, ["model/rnn-classic-single"], tmp_path)
    return tmp_path / "rnn-classic-single.ini"


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("unit = " + "0" * 5000 + "1", "the limit is 4,000"),
        ("".join(f"[l{n}]\ntype = rnn\nunit = 1\n" for n in range(999)), "one layer too many"),
    ],
    ids=["line", "layers"],
)
def test_a_model_that_is_too_long(model, more, cause):
    model.write_text(model.read_text() + more)
    with pytest.raises(BackproofError, match=cause):
        read_network(model)


def test_a_recording_with_too_many_steps(model):
    network, path = read_network(model), model.with_suffix(".info")
    step = 4 * sum(int(np.prod(shape)) for _, shape in network.layout().step)
    os.truncate(path, path.stat().st_size + step * limits.MAX_STEPS)
    with pytest.raises(BackproofError, match=r"100,001 steps.*--steps"):
        info.read_info(path, network, "a/b")
    assert len(info.read_info(path, network, "a/b", steps=1)[1]) == 1

"""`backproof import onnx`."""

import os
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from backproof.store.suite import Suite
from backproof.system.errors import BackproofError, Unsupported
from backproof_gen.importing.onnx_cases import convert, import_cases


@pytest.fixture
def onnx():
    return import_module("onnx") if os.environ.get("CI") else pytest.importorskip("onnx")


@pytest.fixture
def evaluated(onnx):
    """A node case with drawn values, since the published ones' constant weights hide a layout."""

    def run(op, inputs, outputs, **attributes):
        helper, random = onnx.helper, np.random.default_rng(0)
        feeds = {
            name: random.uniform(0.1, 0.9, value).astype("f") if type(value) is tuple else value
            for name, value in inputs.items()
            if name
        }
        domain = "" if "hidden_size" in attributes else "ai.onnx.preview.training"
        graph = helper.make_graph(
            [helper.make_node(op, list(inputs), outputs, domain=domain, **attributes)],
            "drawn",
            *([helper.make_empty_tensor_value_info(n) for n in ns] for ns in (feeds, outputs)),
        )
        opset = helper.make_opsetid(domain, 1 if domain else 22)
        model = helper.make_model(graph, opset_imports=[opset])
        results = import_module("onnx.reference").ReferenceEvaluator(model).run(None, feeds)
        sets = [(list(feeds.values()), [result.astype("f") for result in results])]
        return SimpleNamespace(name="drawn", model=model, data_sets=sets)

    return run


@pytest.mark.slow
@pytest.mark.usefixtures("onnx")
def test_the_packages_cases_are_imported_or_listed(cli, check, tmp_path):
    done = cli("import", "onnx", "--out", "set")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("left out onnx/test_lstm_with_peepholes: it has peephole")
    assert done.stdout.endswith("set: 24 imported, 0 already there, 1 left out\n")
    checked = check("numpy", "--goldens", "set")
    assert (checked.returncode, checked.report["summary"]["pass"]) == (0, 24)
    golden = Suite(tmp_path / "set").load("onnx/test_lstm_defaults")
    assert (golden.provenance["dtype"], "float64" in golden.dtypes) == ("float32", False)
    assert list(golden.expected[0]) == ["lstm/output/h_n"]


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("LSTM", 4, {"direction": "bidirectional"}),
        ("LSTM", 4, {"direction": "bidirectional", "layout": 1}),
        ("GRU", 3, {"direction": "reverse"}),
        ("GRU", 3, {"linear_before_reset": 1}),
    ],
)
def test_gates_directions_and_states_are_converted(evaluated, op, gates, attributes):
    ways, rows = 1 + (attributes.get("direction") == "bidirectional"), gates * 3
    x, state = ((4, 5, 6), (4, ways, 3)) if "layout" in attributes else ((5, 4, 6), (ways, 4, 3))
    inputs = {"X": x, "W": (ways, rows, 6), "R": (ways, rows, 3), "B": (ways, 2 * rows), "": None}
    inputs |= {"H": state, "C": state} if op == "LSTM" else {"H": state}
    test = evaluated(op, inputs, ["Y", "Y_h"], hidden_size=3, **attributes)
    assert len(convert(test).expected[0]) == 2


def update(t, *slots):
    return {"R": np.array(0.3, "f"), "T": np.array(t), **dict.fromkeys(["X", "G", *slots], (3,))}


@pytest.mark.parametrize(("t", "resumed"), [(0, 9_999_999), (3, 2)])
def test_adam_keeps_onnxs_bias_correction(evaluated, t, resumed):
    test = evaluated("Adam", update(t, "V", "H"), ["X2", "V2", "H2"], alpha=0.7, epsilon=0.05)
    assert convert(test).case.optimizer.options["initial_step"] == resumed


def test_what_our_options_cannot_express_is_named(evaluated):
    damped = {"alpha": 0.9, "beta": 0.5, "mode": "standard", "norm_coefficient": 0.0}
    with pytest.raises(Unsupported, match="beta dampens"):
        convert(evaluated("Momentum", update(1, "V"), ["X2", "V2"], **damped))
    inputs = {"X": (2, 1, 3), "W": (1, 4, 3), "R": (1, 4, 4)}
    with pytest.raises(Unsupported, match="attribute clip"):
        convert(evaluated("RNN", inputs, ["Y"], hidden_size=4, clip=99.0))


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx.backend.test.case.node", None)
    with pytest.raises(BackproofError, match=r"backproof\[onnxruntime\]"):
        import_cases()

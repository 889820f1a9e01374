"""Strided, shared, empty and equal arrays: who is sent them, and which bugs they catch."""

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import load

from backproof import SparseRows
from backproof.backends.numpy import NumpyBackend
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.exchange.requests import encode_request
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.judge.targets import targets
from backproof.model.case import prepare
from backproof.model.features import ARRAY_FEATURES, features_of
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.system.errors import InvalidCase
from backproof.tensors.dtypes import DTYPES, numpy_dtype
from backproof.tensors.strides import laid_out
from backproof_gen import Draw, case, node, step

WEIGHTED = [name for name, op in OPS.items() if op.weights]


def outcome(backend, golden):
    with np.errstate(all="ignore"):
        return judge(golden, replay(backend, golden.case, "float32"), "float32")


def catching(backend, suite, *globs):
    results = (outcome(backend, suite.load(id)) for id in suite.select(globs))
    return [suite.load(result.case).case for result in results if result.status == "fail"]


def ops_of(cases):
    return {node.op for case in cases for node in case.nodes}


def same(tensors):
    return tensors


class Meddling(NumpyBackend):
    """Changes what each layer is given and gives, and what the loss is given."""

    def __init__(self, inputs=same, outputs=same, upstream=same, gradients=same, y=same):
        self.changes, self.y = (inputs, outputs, upstream, gradients), y

    def make_layer(self, node, dtype):
        layer = super().make_layer(node, dtype)
        forward, backward = layer.forward, layer.backward
        inputs, outputs, upstream, gradients = self.changes
        layer.forward = lambda given, *rest: outputs(forward(inputs(given), *rest))
        layer.backward = lambda given: gradients(backward(upstream(given)))
        return layer

    def make_loss(self, kind, dtype):
        loss = super().make_loss(kind, dtype)
        return lambda y, label: loss(self.y(y), label)


def each(change):
    return lambda tensors: {k: change(v) if v.dtype.kind == "f" else v for k, v in tensors.items()}


def from_its_address(array):
    """The elements that a kernel finds if it takes the array to be contiguous."""
    flat = np.lib.stride_tricks.as_strided(array, (array.size,), (array.itemsize,))
    return flat.reshape(array.shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("transposed", (1, 2, 6)),
        ("offset", (36, 12, 1)),
        ("swapped", (4, 8, 1)),
        ("broadcast", (4, 0, 1)),
    ],
)
def test_a_layout_keeps_the_values_and_hides_them_from_a_contiguous_read(dtype, layout, strides):
    array = np.arange(8).reshape(2, 1, 4).repeat(3, 1).astype(numpy_dtype(dtype))
    view = laid_out(array, layout)
    assert (view.dtype, view.flags.writeable) == (array.dtype, True)
    assert tuple(stride // view.itemsize for stride in view.strides) == strides
    assert (view == array).all()
    bits = f"u{view.itemsize}"
    assert (from_its_address(view.view(bits)) != array.view(bits)).any()


@pytest.mark.parametrize("zero_strides", [1, 2])
def test_a_misread_broadcast_gradient_is_caught_in_every_op(suite, zero_strides):
    def misread(dy):
        return from_its_address(dy) if min(dy.strides.count(0), 2) == zero_strides else dy

    # The output of hsigmoid has only one axis that is longer than 1.
    spared = {"hsigmoid"} if zero_strides == 2 else set()
    caught = catching(Meddling(upstream=each(misread)), suite, "*broadcast*")
    assert ops_of(caught) == OPS.keys() - spared


@pytest.mark.parametrize("layout", ["swapped", "sliced", "column-major"])
def test_ignored_strides_are_caught_in_every_op_between_layers_and_in_every_loss(suite, layout):
    alone = [f"*{layout}", "weightless/reshape"]
    reading, returning = (Meddling(**{k: each(from_its_address)}) for k in ("inputs", "upstream"))
    assert ops_of(catching(reading, suite, *alone)) == OPS.keys() - {"embedding"}
    assert ops_of(catching(returning, suite, *alone)) >= OPS.keys() - {"hsigmoid", "reshape"}
    for backend in (reading, returning, Meddling(y=from_its_address)):
        assert {c.loss for c in catching(backend, suite, f"model/{layout}-into-*")} == set(LOSSES)


class Saving(NumpyBackend):
    """Each layer's gradients are right only while its output stays as it was returned."""

    def __init__(self, overwriter):
        self.overwriter = overwriter

    def make_layer(self, node, dtype):
        layer = super().make_layer(node, dtype)
        right_forward, right_backward = layer.forward, layer.backward

        def forward(inputs, weights, training):
            outputs = right_forward(inputs, weights, training)
            if node.op == self.overwriter:
                inputs["x"][...] = outputs["y"]
            layer.saved, layer.returned = outputs["y"], outputs["y"].copy()
            return outputs

        def backward(upstream):
            return right_backward({"y": upstream["y"] + (layer.saved - layer.returned)})

        layer.forward, layer.backward = forward, backward
        return layer

    def make_loss(self, kind, dtype):
        right = super().make_loss(kind, dtype)

        def loss(y, label):
            answer = right(y, label)
            y *= 0 if kind == self.overwriter else 1
            return answer

        return loss


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_in_place_is_caught_after_each_op_that_saves_its_output(suite, loss):
    caught = catching(Saving(loss), suite, "model/*-into-*")
    assert {case.nodes[-1].op for case in caught} >= {"dense", "attention", "rnn", "lstm", "gru"}
    assert all(case.shared for case in caught)


@pytest.mark.parametrize("op", ["dropout", "positional_encoding", "add"])
def test_a_layer_in_place_is_caught(suite, op):
    assert catching(Saving(op), suite, "model/shared-tanh-into-layers")


def test_a_gradient_that_two_nodes_share_must_not_be_overwritten(suite):
    class Scribbling(NumpyBackend):
        def make_layer(self, node, dtype):
            layer = super().make_layer(node, dtype)
            right = layer.backward

            def backward(upstream):
                if node.op == "add":
                    return {"x": upstream["y"], "other": upstream["y"]}
                found = right(upstream)
                upstream["y"][...] = 0
                return found

            layer.backward = backward
            return layer

    golden = suite.load("model/shared-residual")
    assert outcome(Scribbling(), golden).status == "fail"
    copied = replay(Scribbling(), replace(golden.case, shared=False), "float32")
    assert judge(golden, copied, "float32").status == "pass"


def test_skipping_the_gradient_of_zeros_is_caught_in_every_layer(suite):
    class Pruning(NumpyBackend):
        def make_layer(self, node, dtype):
            layer = super().make_layer(node, dtype)
            right_forward, right_backward = layer.forward, layer.backward

            def forward(inputs, weights, training):
                layer.pruned = {k: v for k, v in weights.items() if not v.any()}
                return right_forward(inputs, weights, training)

            layer.forward = forward
            layer.backward = lambda upstream: {**right_backward(upstream), **layer.pruned}
            return layer

    assert ops_of(catching(Pruning(), suite, "*zero-weights")) == set(WEIGHTED)


def test_finding_a_weight_by_its_values_is_caught_in_every_optimizer(suite):
    class ByValue(NumpyBackend):
        def make_updater(self, optimizer, state):
            first = {}
            keys = {k: (v["weight"].shape, v["weight"].tobytes()) for k, v in state.items()}
            twin = {name: first.setdefault(key, name) for name, key in keys.items()}
            updater = super().make_updater(optimizer, state)
            right = updater.step
            updater.step = lambda given, rate: right({k: given[twin[k]] for k in given}, rate)
            return updater

    caught = catching(ByValue(), suite, "optimizer/*-equal-tensors")
    assert {case.optimizer.kind for case in caught} == set(OPTIMIZERS)
    caught = catching(ByValue(), suite, "*/constant-weights", "model/cloned-layers")
    assert ops_of(caught) >= {"rnn", "lstm", "gru", "dense"}
    assert not catching(ByValue(), suite, "optimizer/adam-corrected", "model/dense-relu")


def test_a_squeezed_output_is_caught_in_every_op(suite):
    assert ops_of(catching(Meddling(outputs=each(np.squeeze)), suite, "*size-1*")) == set(OPS)


def test_each_named_axis_of_each_op_has_the_size_1_somewhere(suite):
    seen = set()
    for golden in map(suite.load, suite.select(["*size-1*"])):
        (one,) = golden.case.nodes
        for given in golden.case.steps:
            for port, value in given.inputs(one.name).items():
                axes = OPS[one.op].inputs[port].axes
                last = dict(zip(axes[::-1], value.shape[::-1], strict=False))
                sizes = last | {axes[0]: value.shape[0]}
                seen |= {(one.op, axis) for axis, size in sizes.items() if size == 1}
    real = ((name, port) for name, op in OPS.items() for port in op.inputs.values())
    wanted = {(op, axis) for op, port in real if port.differentiable for axis in port.axes}
    # Rope turns pairs of features, and `attention/sinks-cancelling` has the single sink.
    spared = {("weightnorm_dense", "features"), ("rope", "features"), ("attention", "heads")}
    assert wanted - seen == spared


def test_an_unwritten_gradient_is_caught_on_an_empty_batch_in_every_layer(suite):
    def unwritten(found):
        dense = {k: v.dense() if isinstance(v, SparseRows) else v for k, v in found.items()}
        return {k: v if v.any() else v + 1e-30 for k, v in dense.items()}

    caught = catching(Meddling(gradients=unwritten), suite, "*empty-batch")
    assert ops_of(caught) == {name for name in WEIGHTED if OPS[name].may_be_empty}


def test_an_empty_result_needs_its_shape(suite):
    flattening = Meddling(outputs=each(lambda y: y if y.size else y.ravel()))
    result = outcome(flattening, suite.load("dense/empty-batch"))
    assert result.message == "step 1: dense/output/y has shape [0], expected [0, 3, 5]"


def test_skipping_a_step_without_rows_is_caught(suite):
    class Idle(NumpyBackend):
        def make_updater(self, optimizer, state):
            updater = super().make_updater(optimizer, state)
            right = updater.step
            updater.step = lambda given, rate: (
                right(given, rate) if all(len(g.rows) for g in given.values()) else updater.state
            )
            return updater

    caught = {case.id for case in catching(Idle(), suite, "optimizer/sparse-*-empty")}
    assert caught == {f"optimizer/sparse-{k}-empty" for k in ("momentum", "adam", "lazy-adam")}


@pytest.mark.parametrize(
    ("id", "feature"),
    [
        ("dense/broadcast", "case.broadcast"),
        ("dense/empty-batch", "case.empty"),
        ("optimizer/sparse-adam-empty", "case.empty"),
        ("model/shared-tanh-into-mse", "case.shared"),
        ("dense/swapped", "case.views"),
        ("model/sliced-into-mse", "case.views"),
    ],
)
def test_a_backend_gets_a_kind_of_array_only_if_it_names_it(suite, id, feature):
    backend, golden = NumpyBackend(), suite.load(id)
    backend.supported_features = tuple(set(ARRAY_FEATURES) - {feature})
    assert outcome(backend, golden).message.startswith(f"needs {feature}. ")
    backend.supported_features = (feature,)
    assert outcome(backend, golden).status == "pass"


def test_no_case_of_an_earlier_edition_needs_one(suite, goldens):
    earlier = (g.case for g in goldens if suite.editions.of(g.case.id) < 5)
    assert not set().union(*map(features_of, earlier)) & set(ARRAY_FEATURES)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_request_holds_empty_and_broadcast_tensors_row_major(suite, dtype):
    for id in ("dense/empty-batch", "dense/broadcast"):
        golden = suite.load(id)
        sent = load(encode_request(prepare(golden.case, dtype), dtype, targets(golden, dtype)))
        upstream = golden.case.steps[1].tensors["dense/upstream/y"]
        np.testing.assert_array_equal(
            sent["1/dense/upstream/y"], upstream.astype(dtype), strict=True
        )
        assert sent["tolerance/1/dense/output/y"].shape == upstream.shape


def test_show_lists_empty_tensors(cli):
    done = cli("show", "dense/empty-batch")
    assert done.returncode == 0, done.stderr
    assert any("[0, 3, 5]" in line and "empty" in line for line in done.stdout.splitlines())


@pytest.mark.parametrize(
    ("op", "x", "more", "said"),
    [
        ("lstm", (2, 0, 3), {}, "axis 1 of lstm/input/x cannot be empty"),
        ("weightnorm_dense", (2, 4, 0), {}, "axis 2 of weightnorm_dense/input/x cannot be empty"),
        ("dense", (0, 3), {"loss": "mse"}, "a mean of nothing"),
        ("dense", (2, 3), {"strides": {"dense/upstream/y": "broadcast"}}, "equal along an axis"),
        ("dense", (2, 3), {"strides": {"dense/output/y": "swapped"}}, "cannot apply"),
    ],
)
def test_what_has_no_meaning_is_refused(op, x, more, said):
    steps = [step({f"{op}/input/x": x, f"{op}/upstream/y": Draw()})]
    with pytest.raises(InvalidCase, match=said):
        case("mine/odd", nodes=[node(op, units=2)], steps=steps, **more)


def titles(backend, suite, *globs):
    evidence = Evidence(suite)
    for golden in map(suite.load, suite.select(globs)):
        done = replay(backend, golden.case, "float32")
        evidence.add_failure(judge(golden, done, "float32"), golden, done)
    findings, _ = diagnose(evidence, lambda case, dtype: replay(backend, case, dtype), seconds=0)
    return {finding.title for finding in findings}


def test_a_wrong_gradient_of_the_loss_is_blamed_on_the_loss_and_no_other_is(suite):
    class Halving(NumpyBackend):
        def make_loss(self, kind, dtype):
            right = super().make_loss(kind, dtype)
            return lambda y, label: (right(y, label)[0], right(y, label)[1] / 2)

    class Stale(NumpyBackend):
        def make_layer(self, node, dtype):
            layer, factors = super().make_layer(node, dtype), iter(range(1, 99))
            right = layer.backward
            layer.backward = lambda upstream: right({"y": upstream["y"] * next(factors)})
            return layer

    cases = ("model/dense-basic", "model/swapped-into-mse", "model/cloned-layers")
    assert titles(Halving(), suite, *cases) == {"the backward pass is wrong in mse"}
    in_dense = {"the backward pass is wrong in dense"}
    assert titles(Meddling(upstream=each(lambda dy: dy / 2)), suite, *cases) == in_dense
    assert titles(Stale(), suite, "model/cloned-layers") == in_dense

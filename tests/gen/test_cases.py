"""The case scripts cover what they claim to. Everything is read from the built cases."""

import pkgutil
import re
from collections import Counter
from importlib import import_module
from itertools import combinations, product
from typing import get_args, get_type_hints

import numpy as np
import pytest

import backproof_gen.cases
from backproof.model.case import has_masters
from backproof.model.features import features_of, kinds_of
from backproof.model.plan import plan
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.tensors.dtypes import HALF, numpy_dtype
from backproof.tensors.names import role_of

CELLS = ("rnn", "lstm", "gru")


@pytest.fixture(scope="module")
def suite():
    modules = pkgutil.iter_modules(backproof_gen.cases.__path__, "backproof_gen.cases.")
    scripts = [import_module(module.name) for module in modules]
    return [case for script in scripts if hasattr(script, "cases") for case in script.cases()]


def family(suite, *names):
    return [case for case in suite if case.id.partition("/")[0] in names]


def test_each_family_has_enough_cases(suite):
    assert len(family(suite, *CELLS)) >= 180
    assert len(family(suite, "optimizer")) >= 100
    assert len(family(suite, "model")) >= 30


def test_ids_are_unique_and_readable(suite):
    assert [id for id, count in Counter(case.id for case in suite).items() if count > 1] == []
    for case in suite:
        assert re.fullmatch(r"[a-z_]+/[a-z0-9]+(-[a-z0-9]+)*", case.id)
        assert case.about and "\n" not in case.about, case.id


def common_values(op):
    """The cuDNN subset."""
    return {
        "layers": [1, 2],
        "direction": ["forward", "bidirectional"],
        "lengths": [False, True],
        "time_major": [False, True],
        "state": ["none", "all"],
        "biases": [0, 1, 2],
        "upstream": ["all", "y", "states"],
        "dropout": [False, True],
        "activation": ["tanh", "relu"] if op == "rnn" else ["tanh"],
        "gate_activation": ["sigmoid"],
        "reset_after": [True],
        "return_sequences": [True],
        "padded_output": ["zeros"],
        "output_order": ["input"],
        "recurrent_dropout": [False],
    }


def rare_values(op):
    return {
        "layers": [3],
        "direction": ["reverse"],
        "activation": ["sigmoid", "softsign", "linear"] if op == "rnn" else ["relu", "softsign"],
        "gate_activation": [] if op == "rnn" else ["hard_sigmoid", "hard_sigmoid_fifth"],
        "reset_after": [False] if op == "gru" else [],
        "return_sequences": [False],
        "padded_output": ["repeat"],
        "output_order": ["processing"],
        "recurrent_dropout": [True],
    }


def meaningful(chosen):
    """Whether these values can be completed to a case in which each of them has an effect."""
    needs = []
    if chosen.get("dropout"):
        needs += [("layers", {2, 3})]
    if chosen.get("padded_output") == "repeat":
        needs += [("direction", {"forward", "reverse"}), ("return_sequences", {True})]
        needs += [("lengths", {True})]
    if chosen.get("output_order") == "processing":
        needs += [("direction", {"reverse"}), ("return_sequences", {True})]
    return all(chosen[name] in allowed for name, allowed in needs if name in chosen)


def tuples(values, size):
    return {
        frozenset(zip(names, choice, strict=True))
        for names in combinations(values, size)
        for choice in product(*(values[name] for name in names))
        if meaningful(dict(zip(names, choice, strict=True)))
    }


def settings(suite, op):
    """The value of every factor, for each case of one node that starts by training."""
    states, finals = ({"h0", "c0"}, {"h_n", "c_n"}) if op == "lstm" else ({"h0"}, {"h_n"})
    given = {frozenset(): "none", frozenset(states): "all"}
    seeded = {frozenset({"y", *finals}): "all", frozenset({"y"}): "y", frozenset(finals): "states"}
    rows = []
    for case in family(suite, op):
        first, options = case.steps[0], case.nodes[0].options
        if first.differentiates and len(case.nodes) == 1:
            found = {"gate_activation": "sigmoid", "reset_after": True, **options}
            found |= {name: options[name] > 0 for name in ("dropout", "recurrent_dropout")}
            found["lengths"] = "lengths" in first.inputs(op)
            found["state"] = given.get(frozenset(states & first.inputs(op).keys()))
            found["upstream"] = seeded.get(frozenset(first.upstream(op)))
            rows.append(frozenset((name, found[name]) for name in common_values(op)))
    return rows


def rare_items(op):
    return {(name, value) for name, values in rare_values(op).items() for value in values}


def uncovered(wanted, rows):
    return [dict(items) for items in wanted if not any(items <= row for row in rows)]


@pytest.mark.parametrize("op", CELLS)
def test_cudnn_cases_cover_every_cudnn_triple(suite, op):
    rows = [row for row in settings(suite, op) if not row & rare_items(op)]
    triples = tuples({k: v for k, v in common_values(op).items() if len(v) > 1}, 3)
    assert len(triples) > 500
    assert uncovered(triples, rows) == []

    dropout = ("dropout", True)
    maskless = [row for row in rows if dropout not in row]
    assert uncovered([items for items in triples if dropout not in items], maskless) == []


@pytest.mark.parametrize("op", CELLS)
def test_every_pair_with_a_rare_value_is_covered(suite, op):
    values = {k: v + rare_values(op).get(k, []) for k, v in common_values(op).items()}
    assert uncovered(tuples(values, 2), settings(suite, op)) == []


@pytest.mark.parametrize("op", CELLS)
def test_each_rare_value_occurs_alone(suite, op):
    beyond_one_layer = {("layers", 2), ("dropout", True)}
    found = [row & rare_items(op) for row in settings(suite, op) if not row & beyond_one_layer]
    for item in rare_items(op):
        implied = {("direction", "reverse")} if item == ("output_order", "processing") else set()
        assert {item, *implied} in found


@pytest.mark.parametrize("op", CELLS)
def test_every_subset_of_outputs_and_states_occurs(suite, op):
    steps = [step for case in family(suite, op) if len(case.nodes) == 1 for step in case.steps]
    states = {"h0", "c0"} if op == "lstm" else {"h0"}
    assert len({frozenset(step.upstream(op)) for step in steps}) == 2 ** (len(states) + 1)
    assert len({frozenset(states & step.inputs(op).keys()) for step in steps}) == 2 ** len(states)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_each_option_of_a_rule_takes_each_side(suite, kind):
    rules = [case.optimizer for case in family(suite, "optimizer")]
    for name in OPTIMIZERS[kind].__struct_fields__:
        hint = get_type_hints(OPTIMIZERS[kind])[name]
        shared = all(name in rule.__struct_fields__ for rule in OPTIMIZERS.values())
        seen = {rule.options[name] for rule in rules if shared or rule.kind == kind}
        assert seen >= set(get_args(hint)) and len(seen) > 1, name


def test_each_rule_is_resumed_from_all_its_slots(suite):
    resumed = set()
    for case in family(suite, "optimizer"):
        slots = {name for name in plan(case)[0] if role_of(name) == "slot"}
        if case.optimizer.options["initial_step"] and slots and slots <= case.initial.keys():
            resumed.add(case.optimizer.kind)
    assert resumed == set(OPTIMIZERS)


@pytest.mark.parametrize("role", ["master", "rows"])
def test_each_rule_meets_masters_and_sparse_gradients(suite, role):
    cases = family(suite, "optimizer")
    having = (c for c in cases if role in map(role_of, c.initial | c.steps[0].tensors))
    assert {case.optimizer.kind for case in having} == set(OPTIMIZERS)


@pytest.mark.parametrize("option", ["clip_value", "clip_norm", "l2"])
def test_each_preparation_meets_rescaling_and_sparse_gradients(suite, option):
    using = [case for case in family(suite, "optimizer") if case.optimizer.options[option]]
    assert any(case.optimizer.options["rescale"] != 1 for case in using)
    assert any("rows" in map(role_of, case.steps[0].tensors) for case in using)


def test_each_layer_with_weights_gets_a_strided_upstream_gradient(suite):
    alone = [case for case in suite if len(case.nodes) == 1]
    strided = {case.nodes[0].op for case in alone if "upstream" in map(role_of, case.strides)}
    assert strided >= {case.nodes[0].op for case in alone if case.weights}


def test_gradients_that_feed_a_master_are_exact_in_16_bits(suite):
    """Only given gradients can be. A model's masters get the 16-bit tolerance instead."""
    mastered = [case for case in suite if has_masters(case) and not case.nodes]
    assert mastered
    for case, dtype in product(mastered, HALF):
        for step in case.steps:
            for gradient in step.tensors.values():
                assert (gradient.astype(numpy_dtype(dtype)) == gradient).all(), case.id


def test_multi_tensor_momentum_contract(suite):
    seen = set()
    for case in suite:
        if not case.id.startswith("optimizer/multi-momentum-"):
            continue
        options, state = case.optimizer.options, case.optimizer_state().values()
        assert case.optimizer.kind == "sgd"
        assert (options["momentum"], options["rate_placement"]) == (
            float(np.float32(0.9)),
            "outside",
        )
        assert [parts["weight"].shape for parts in state] == [(3, 4), (2, 7), (5, 6), (7, 8)]
        assert all(parts["velocity"].all() for parts in state)
        masters = all("master" in parts for parts in state)
        seen.add((options["nesterov"], options["l2"], options["rescale"], masters))
    both = (False, True)
    assert seen == set(product(both, (0, 2), (1, float(np.float32(0.01))), both))


@pytest.mark.parametrize("op", ["rnn", "lstm"])
@pytest.mark.parametrize(
    ("name", "x", "sequences", "steps"),
    [
        ("single", (1, 1, 1), [False], 1),
        ("sequence", (1, 2, 1), [True], 1),
        ("batch", (2, 2, 1), [True], 1),
        ("batch-twice", (2, 2, 1), [True], 2),
        ("stacked", (1, 2, 1), [True, False], 1),
        ("stacked-batch-twice", (2, 2, 1), [True, False], 2),
    ],
)
def test_classic_models(suite, op, name, x, sequences, steps):
    (case,) = (case for case in suite if case.id == f"model/{op}-classic-{name}")
    *layers, head = case.nodes
    assert [(n.op, n.options["units"], n.options["return_sequences"]) for n in layers] == [
        (op, 2, returned) for returned in sequences
    ]
    assert (head.op, head.options["units"], case.loss) == ("dense", 1, "mse")
    assert (case.optimizer.kind, case.optimizer.options["momentum"]) == ("sgd", 0)
    assert [step.learning_rate for step in case.steps] == [float(np.float32(0.1))] * steps
    assert case.steps[0].inputs(layers[0].name)["x"].shape == x
    np.testing.assert_equal(case.steps[-1].tensors, case.steps[0].tensors)


def test_models_use_every_cell_loss_and_rule(suite):
    models = family(suite, "model")
    pairs = {(node.op, case.loss) for case in models for node in case.nodes}
    assert pairs >= set(product(CELLS, LOSSES))
    assert {case.optimizer.kind for case in models if case.optimizer} == set(OPTIMIZERS)
    assert [case.id for case in models if len(case.steps) > 10] == [
        "model/exportable-dense-adam-long",
        "model/masters-small-updates",
    ]
    assert any(len(case.steps) == 10 for case in models)


NAMED_MODELS = ("gpt2", "llama", "mixture-of-experts", "resnet")


@pytest.fixture(scope="module")
def cases(suite):
    return {case.id: case for case in suite}


@pytest.fixture(scope="module")
def alone(cases):
    """For each op and optimizer, the training cases that ask a backend for nothing else."""
    found = {kind: [] for kind in (*OPS, *OPTIMIZERS)}
    for case in cases.values():
        kind, *others = kinds_of(case)
        trains = any(step.differentiates or step.updates for step in case.steps)
        own = all(feature.partition(".")[0] == kind for feature in features_of(case))
        if trains and own and not (others or case.mesh):
            found[kind].append(case)
    return found


def code_path(options):
    """What selects code in a kernel: named values, switches, and which numbers are set."""
    return {
        name: value if isinstance(value, str) else bool(value) for name, value in options.items()
    }


def parts(case):
    rule = [(case.optimizer.kind, case.optimizer.options)] if case.optimizer else []
    return [(node.op, node.options) for node in case.nodes] + rule


@pytest.mark.parametrize("kind", [*OPS, *OPTIMIZERS])
def test_each_kernel_has_cases_that_need_nothing_else(alone, kind):
    assert len([case for case in alone[kind] if features_of(case) <= {kind}]) >= 3


@pytest.mark.parametrize("model", NAMED_MODELS)
def test_each_kernel_of_a_model_is_also_checked_alone_with_its_options(cases, alone, model):
    missing = [
        (kind, options)
        for kind, options in parts(cases[f"model/{model}"])
        if not any(code_path(parts(case)[0][1]) == code_path(options) for case in alone[kind])
    ]
    assert missing == []


@pytest.mark.parametrize("model", NAMED_MODELS)
def test_each_model_also_comes_without_an_optimizer(cases, model):
    trained, plain = cases[f"model/{model}"], cases[f"model/{model}-gradients"]
    assert sum(step.updates for step in trained.steps) >= 3
    assert (plain.nodes, plain.optimizer) == (trained.nodes, None)


def test_each_op_meets_axes_of_size_1(suite):
    assert {node.op for case in suite if "size-1" in case.id for node in case.nodes} == set(OPS)


def test_most_attention_cases_have_heads_that_fused_kernels_take(cases):
    """FlashAttention and cuDNN ask for a multiple of 8, and FlashAttention for one width."""
    fused = []
    for case in (case for id, case in cases.items() if id.startswith("attention/")):
        (node,) = case.nodes
        inputs, heads = case.steps[0].inputs(node.name), node.options["heads"]
        width = inputs["query"].shape[-1] // heads
        values = inputs["value"].shape[-1] // (node.options["kv_heads"] or heads)
        fused.append(width == values and width % 8 == 0)
    assert sum(fused) > len(fused) / 2

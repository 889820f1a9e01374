"""The scripts for convolutions, language-model layers and sharding cover what they claim to."""

import math
from itertools import combinations, product
from typing import get_args, get_type_hints

import numpy as np
import pytest

from backproof.model.placement import local_shapes, mapping
from backproof.ops import OPS
from backproof_gen.collection import built_in_cases

BOTH = (False, True)
SHARED = dict.fromkeys(("strides", "dilation", "groups", "channels_first", "bias"), BOTH)
PADDINGS = ("valid", "same", "explicit")


@pytest.fixture(scope="module")
def cases():
    return built_in_cases()


def family(cases, name):
    return [case for id, case in cases.items() if id.startswith(f"{name}/")]


def factors(case):
    options = case.nodes[0].options
    padding = options["padding"] if isinstance(options["padding"], str) else "explicit"
    found = {name: bool(np.max(options[name]) > 1) for name in ("strides", "dilation", "groups")}
    return options | found | {"padding": "sized" if options.get("output_size") else padding}


def uncovered(rows, values, size):
    wanted = (
        dict(zip(names, choice, strict=True))
        for names in combinations(values, size)
        for choice in product(*(values[name] for name in names))
    )
    return [one for one in wanted if not any(one.items() <= row.items() for row in rows)]


@pytest.mark.parametrize("op", OPS)
def test_each_op_is_tested_alone_with_each_choice_of_each_option(cases, op):
    alone = [c.nodes[0] for c in cases.values() if [node.op for node in c.nodes] == [op]]
    assert alone
    for name, hint in get_type_hints(OPS[op]).items():
        if name in OPS[op].__struct_fields__ and "activation" not in name:
            choices = BOTH if hint is bool else [c for c in get_args(hint) if isinstance(c, str)]
            assert all(any(n.options[name] == c for n in alone) for c in choices), name


def test_conv_covers_every_triple_without_a_rare_option(cases):
    rows = map(factors, family(cases, "conv"))
    plain = [r for r in rows if (r["padding_mode"], r["activation"]) == ("zeros", "linear")]
    assert uncovered(plain, SHARED | {"padding": PADDINGS}, 3) == []


def test_conv_covers_every_pair_with_a_padding_mode_or_an_activation(cases):
    modes = ("reflect", "replicate", "circular")
    values = SHARED | {
        "padding": PADDINGS,
        "padding_mode": ("zeros", *modes),
        "activation": ("linear", "relu", "tanh"),
    }
    meaningless = [{"padding": "valid", "padding_mode": mode} for mode in modes]
    assert uncovered(list(map(factors, family(cases, "conv"))), values, 2) == meaningless


def test_conv_transpose_covers_every_pair(cases):
    rows = list(map(factors, family(cases, "conv_transpose")))
    values = SHARED | {"padding": (*PADDINGS, "same_as_conv", "sized")}
    assert uncovered(rows, values, 2) == [{"strides": False, "padding": "sized"}]


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_convolutions_have_every_rank(cases, name):
    assert {len(c.nodes[0].options["kernel_size"]) for c in family(cases, name)} == {1, 2, 3}


@pytest.mark.parametrize(
    ("name", "short"),
    [("short-paths", True), ("deep", True), ("long-paths-only", False), ("large-logits", False)],
)
def test_hsigmoid_has_short_paths_where_it_says(cases, name, short):
    case = cases[f"hsigmoid/{name}"]
    classes = case.nodes[0].options["classes"]
    depths = np.log2(case.steps[0].inputs("hsigmoid")["target"] + classes).astype(int)
    assert (depths < math.ceil(math.log2(classes))).any() == short


def test_hsigmoid_logits_pass_40_on_both_sides(cases):
    case = cases["hsigmoid/large-logits"]
    inputs, kernel = case.steps[0].inputs("hsigmoid"), case.weights["hsigmoid/weight/kernel"]
    nodes = ((inputs["target"][:, None] + 8) >> [1, 2, 3]) - 1
    logits = np.einsum("bf,bnf->bn", inputs["x"], kernel[nodes])
    assert logits.min() < -41 and logits.max() > 41


def test_attention_scores_overflow_a_naive_exp(cases):
    inputs = cases["attention/large-scores"].steps[0].inputs("attention")
    scores = inputs["query"] @ inputs["key"].swapaxes(1, 2) / math.sqrt(inputs["key"].shape[-1])
    assert scores.max() > math.log(np.finfo(np.float32).max)


def test_sparse_gradients_repeat_a_row_and_then_leave_one_out(cases):
    found = [case for id, case in cases.items() if id.startswith("optimizer/sparse-")]
    assert found
    for case in found:
        first, second, *_ = (step.tensors["params/rows/table"].tolist() for step in case.steps)
        assert len(set(first)) < len(first) and set(first) - set(second), case.id


@pytest.mark.parametrize(
    ("case", "name", "local", "mapped"),
    [
        ("rows", "dense/weight/kernel", (4, 8), [0, -1]),
        ("columns", "dense/weight/kernel", (8, 4), [-1, 0]),
        ("rows", "dense/input/x", (2, 4, 8), [-1, -1, -1]),
    ],
)
def test_the_plainest_placements(cases, case, name, local, mapped):
    case = cases[f"sharded/dense-{case}"]
    shape = (case.weights | case.steps[0].tensors)[name].shape
    assert local_shapes(case, name, shape) == [local, local]
    assert mapping(case, name, len(shape)) == mapped


def test_meshes_are_small_and_most_splits_are_even(cases):
    sharded = family(cases, "sharded")
    assert {tuple(case.mesh.values()) for case in sharded} == {(2,), (3,), (4,), (2, 2)}
    uneven, empty = set(), set()
    for case in sharded:
        for name, value in (case.weights | case.steps[0].tensors).items():
            shapes = set(local_shapes(case, name, value.shape))
            if len(shapes) > 1:
                uneven.add(case.id)
            if any(0 in shape for shape in shapes):
                empty.add(case.id)
    assert empty and empty < uneven and len(uneven) < len(sharded) / 3


@pytest.mark.parametrize("name", ["rows-padding", "grid", "uneven"])
def test_a_token_sits_at_the_padding_index_of_another_shard(cases, name):
    case, table = cases[f"sharded/embedding-{name}"], "embedding/weight/table"
    padding = case.nodes[0].options["padding_index"]
    shard = local_shapes(case, table, case.weights[table].shape)[0][0]
    assert {padding, padding + shard} <= set(case.steps[0].inputs("embedding")["indices"].flat)

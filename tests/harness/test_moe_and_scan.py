"""What the goldens of the mixture of experts and of the scans cannot show."""

import numpy as np
import pytest

from backproof.generate.authoring import case, node, step
from backproof.generate.patterns import draw_indices
from backproof.model.recipe import Pattern
from backproof.system.errors import InvalidCase

MAMBA = {"x": (2, 3, 6), "delta": (2, 3, 6), "b": (2, 3, 4), "c": (2, 3, 4)}
GLA = {"query": (2, 3, 4), "key": (2, 3, 4), "value": (2, 3, 6), "log_gate": (2, 3, 4)}
MOE = {"experts": 3, "units": 2}


@pytest.mark.parametrize(
    ("op", "options", "inputs", "message"),
    [
        ("moe", MOE | {"top_k": 4}, {"x": (5, 4)}, "only 3 experts"),
        ("moe", MOE, {"x": (1, 4), "choices": [[0, 3]]}, "choices"),
        ("moe", MOE, {"x": (0, 4)}, "empty"),
        ("selective_scan", {"heads": 3, "groups": 2}, MAMBA, "groups must divide heads"),
        ("selective_scan", {"groups": 3}, MAMBA, "groups must divide the last axis"),
        ("selective_scan", {"heads": 4}, MAMBA, "heads must divide the last axis"),
        ("selective_scan", {"heads": 2}, MAMBA, "delta has shape"),
        ("gated_linear_attention", {"heads": 4}, GLA, "heads must divide the last axis"),
        ("gated_linear_attention", {"scalar_gate": True}, GLA, "log_gate has shape"),
    ],
)
def test_a_case_that_means_nothing_is_refused(op, options, inputs, message):
    given = {f"{op}/input/{name}": data for name, data in inputs.items()}
    with pytest.raises(InvalidCase, match=message):
        case("mine/bad", nodes=[node(op, **options)], steps=[step(given, mode="infer")])


def test_drawn_choices_never_repeat_an_expert_for_a_token():
    choices = draw_indices(Pattern(kind="choices", distinct=5), (200, 3), 1, 0, 7)
    assert np.diff(np.sort(choices)).all()
    assert set(choices.ravel()) == {3, 4, 5, 6, 7}


def test_no_golden_has_a_token_whose_experts_nearly_tie(suite):
    """A right kernel may rank logits that it rounded to bfloat16."""
    gaps = []
    for id in (id for id in suite.ids if id.startswith("moe/") and "/big-" not in id):
        golden = suite.load(id)
        (one,), first = golden.case.nodes, golden.case.steps[0].tensors
        if "bfloat16" in golden.dtypes and one.options["top_k"] < one.options["experts"]:
            logits = first["moe/input/x"] @ golden.case.weights["moe/weight/router"]
            ranked, k = -np.sort(-logits), one.options["top_k"]
            gaps.append(np.min((ranked[..., k - 1] - ranked[..., k]) / abs(logits).max(-1)))
    assert min(gaps) > 2**-5

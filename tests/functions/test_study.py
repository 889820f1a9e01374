"""The kernels of the study in docs/power.md that were hardest to judge."""

import pytest

pytestmark = pytest.mark.slow


def test_a_gradient_that_cancels_to_zero_is_no_false_alarm():
    from benchmarks.functions.matrices import Sinkhorn

    from backproof.torch import check

    check(
        Sinkhorn.other,
        reference=Sinkhorn.reference,
        inputs=Sinkhorn.inputs,
        dtypes="bfloat16",
        skip=["second-call", "edges", "small"],
    )


def test_small_rows_show_an_epsilon_that_twice_the_reference_misses():
    from benchmarks.functions.matrices import PairwiseDistance as op
    from benchmarks.functions.methods import check, twice_the_reference

    right, wrong = op.right()["manual"], op.wrong()["epsilon in the root"]
    assert check(op, right, ["bfloat16"], 0) == {"bfloat16": "passed"}
    assert check(op, wrong, ["bfloat16"], 0) == {"bfloat16": "failed"}
    assert twice_the_reference(op, wrong, ["bfloat16"], 0) == {"bfloat16": "passed"}

"""However a mesh splits a tensor, the NumPy backend's ranks add up to the unsharded result."""

import numpy as np
import pytest
from msgspec.structs import replace

from backproof.backends.numpy import NumpyBackend
from backproof.faults import FAULTS
from backproof.interface.replay import replay
from backproof.model.placement import placed, tied_placements

TRANSFORMER = ("add", "attention", "cross_entropy", "glu", "layer_norm", "rms_norm", "rope")


def splits(case):
    """The case on two ranks, once for each axis of each tensor that has it in every step."""
    for name, value in placed(replace(case, mesh={"ranks": 2}), case.steps[0]).items():
        if all(step.tensors.get(name, value).ndim == value.ndim for step in case.steps):
            for axis in range(value.ndim):
                placement = tuple("ranks" if n == axis else None for n in range(value.ndim))
                yield replace(case, mesh={"ranks": 2}, placements={name: placement})


def run(case, backend=NumpyBackend):
    done = replay(backend(), case, "float64")
    assert done.status is None, (case.id, case.placements, done.message)
    return done.steps


@pytest.mark.parametrize("op", TRANSFORMER)
def test_any_split_of_a_layer_keeps_its_results(op, goldens):
    alone = [g.case for g in goldens if [node.op for node in g.case.nodes] == [op]]
    assert alone
    for case in (case for case in alone if not case.mesh):
        whole = run(case)
        for split in splits(case):
            found = run(split)
            for step, tensors in whole.items():
                for name, value in tensors.items():
                    where = f"{case.id}, {split.placements}, {name}"
                    np.testing.assert_allclose(
                        found[step][name], value, 1e-7, 1e-9, err_msg=where, strict=True
                    )


def test_a_tied_transpose_is_split_by_columns_where_its_owner_is_by_rows(suite):
    case = suite.load("sharded/gpt2-tensor-parallel").case
    assert case.placements["embedding/weight/table"] == ("model", None)
    assert tied_placements(case) == {"head/weight/kernel": (None, "model")}


@pytest.mark.parametrize(
    ("fault", "id", "name"),
    [
        ("row-parallel-bias-reduced-again", "dense-rows", "dense/grad/bias"),
        ("loss-times-sequence-ranks", "cross-entropy-sequence", "loss/output/y"),
    ],
)
def test_a_second_reduction_multiplies_by_the_number_of_ranks(suite, fault, id, name):
    case = suite.load(f"sharded/{id}").case
    faulty = run(case, FAULTS[f"sharded-{fault}"].backend)
    np.testing.assert_allclose(faulty[0][name], 2 * run(case)[0][name], 1e-12)

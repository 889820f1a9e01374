"""The diagnosis, tried blind on bugs that share no code with the catalogue."""

import functools
import math
import os
from importlib import import_module

import pytest

from backproof.diagnosis.evidence import Evidence, evenly
from backproof.diagnosis.findings import diagnose
from backproof.faults import FAULTS
from backproof.interface.replay import replay
from backproof.judge.comparison import judge

torch = import_module("torch") if os.environ.get("CI") else pytest.importorskip("torch")

from independent_faults.backend import Planted  # noqa: E402
from independent_faults.bugs import CATALOGUED, UNCATALOGUED  # noqa: E402

pytestmark = pytest.mark.slow
SAMPLE = 24
EDITION = 4  # Later cases need features that the separate backend lacks.
COSTLY = ("long", "tail-", "deep-", "stacked-bidirectional", "lazy")
WITH_DENSE = "y-only"  # The separate backend has no dense op.


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def sample(suite):
    load = functools.cache(suite.load)

    def run(globs):
        left_out = (*COSTLY, WITH_DENSE)
        ids = [id for id in suite.select(globs) if not any(word in id for word in left_out)]
        ids = [id for id in ids if suite.editions.of(id) <= EDITION]
        return [golden for golden in map(load, evenly(ids, SAMPLE)) if "float32" in golden.dtypes]

    return run


@pytest.fixture
def diagnosed(suite, sample):
    def run(globs, replaced, search=False):
        backend, evidence = Planted(**replaced), Evidence(suite)
        for golden in sample(globs):
            done = replay(backend, golden.case, "float32")
            result = judge(golden, done, "float32")
            assert result.status in ("pass", "fail"), result.message
            if result.blocks:
                evidence.add_failure(result, golden, done)
            else:
                evidence.passes.append(result)
        assert evidence.failures, "no case catches the bug"
        findings, names = diagnose(evidence, seconds=math.inf, search=search)
        if search:
            return findings[0].why
        return {finding.faults for finding in findings if finding.faults}, names

    return run


def test_without_a_bug_the_backend_passes(sample):
    bugs = [*CATALOGUED.values(), *UNCATALOGUED.values()]
    for golden in {g.case.id: g for globs, _ in bugs for g in sample(globs)}.values():
        result = judge(golden, replay(Planted(), golden.case, "float32"), "float32")
        assert result.status == "pass", f"{result.case}: {result.message}"


@pytest.mark.parametrize("id", CATALOGUED)
def test_a_catalogued_bug_gets_its_name_and_no_other(diagnosed, id):
    offered, names = diagnosed(*CATALOGUED[id])
    assert offered == {(id,)}
    assert set(names.values()) == {id}


def test_a_forward_bug_is_named_in_spite_of_a_backward_one(diagnosed):
    globs, backward = CATALOGUED["lstm-final-cell-grad-dropped"]
    _, forward = CATALOGUED["lstm-forget-bias-added"]
    assert diagnosed(globs, forward | backward)[0] == {("lstm-forget-bias-added",)}


@pytest.mark.parametrize("name", UNCATALOGUED)
def test_another_bug_gets_no_name(diagnosed, name):
    assert name not in FAULTS
    assert diagnosed(*UNCATALOGUED[name]) == (set(), {})


EXPLAINED = {
    "adam-epsilon-under-root": "`sqrt(v_hat) + epsilon` is computed as `sqrt(v_hat + epsilon)`",
    "lengths-off-by-one": "the input `lengths` is one too large",
    "nadam-product-not-advanced": "`product_next` is computed as `product`",
    "gates-read-as-fico": "`z_i` and `z_f` are swapped",
    "kernel-gradient-flipped": (  # Both say the same.
        "the gradient of `kernel` is reversed along each spatial",
        "`dkernel` is computed as `flip_taps(dkernel)`",
    ),
    "scores-divided-by-head-size": "`sqrt(features)` is computed as `features`",
    "guard-ten-times-too-large": "`guard` is computed as `1e-05`",
}


@pytest.mark.parametrize("name", EXPLAINED)
def test_another_bug_is_explained_in_the_references_terms(diagnosed, name):
    assert diagnosed(*UNCATALOGUED[name], search=True).startswith(EXPLAINED[name])

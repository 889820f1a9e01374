"""The NumPy backend against every golden."""

import pytest

from backproof.tensors.dtypes import DTYPES


@pytest.mark.slow
def test_numpy_passes_every_case_in_every_dtype(check, suite):
    done = check("numpy", "--dtype", "all", "--jobs", 2)
    assert done.returncode == 0, done.stdout
    results = done.report["results"]
    assert [result for result in results if result["status"] != "pass"] == []

    compared = [(result["case"], result["dtype"]) for result in results]
    offered = [(id, dtype) for id in suite.ids for dtype in suite.load(id).dtypes]
    assert sorted(compared) == sorted(offered)
    families = {id.partition("/")[0] for id in suite.ids}
    covered = {(id.partition("/")[0], dtype) for id, dtype in compared}
    assert covered == {(family, dtype) for family in families for dtype in DTYPES}

"""Shards merge to what the whole run gives."""

import json

import pytest
from msgspec.structs import replace

from backproof import BackproofError
from backproof.results.merging import merge
from backproof.results.run import Report
from backproof.results.tolerance import Tolerance
from backproof.runner.shards import take_shard

DENSE = """
    from backproof.backends.numpy import NumpyBackend

    class Dense(NumpyBackend):
        ops = {"dense": NumpyBackend.ops["dense"]}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["dense.py:Dense", "dense/basic", "gru/basic"], 0),
        (["numpy", "dense/basic", "model/dense-relu", "--dtype", "bfloat16"], 0),
        (["numpy", "dense/basic"], 0),
        (["dense.py:Dense", "lstm/basic", "gru/basic"], 2),
    ],
    ids=["unsupported", "not offered", "empty", "no verdict"],
)
def test_a_shard_that_compares_nothing_ends_as_the_whole_run(
    check, cli, write, tmp_path, arguments, status
):
    write("dense.py", DENSE)
    whole = check(*arguments)
    parts = [cli("check", *arguments, "--shard", f"{i}/2", "--json", f"{i}.json") for i in (1, 2)]
    merged = cli("report", "1.json", "2.json", "--json", "all.json")
    assert [done.returncode for done in (whole, *parts, merged)] == [status] * 4
    assert json.loads((tmp_path / "all.json").read_text()) == whole.report
    assert "only shard 2/2" in parts[1].stdout.splitlines()[-1]


def part(index, count=2, ids=("a/a", "a/b"), dtypes=("float32",), **fields):
    _, shard = take_shard(ids, dtypes, index, count)
    return replace(Report(backend="b", scope="training", shards=(shard,), results=[]), **fields)


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (part(2, version="2.0"), "their version: '' and '2.0'"),
        (part(2, backend="./b"), "their backend: 'b' and './b'"),
        (part(2, options={"device": "cuda:1"}), "their options: {} and {'device': 'cuda:1'}"),
        (part(2, dtypes=["float16"]), "their dtypes: ('float32',) and ('float16',)"),
        (part(2, ids=["a/a"]), "their cases: 2 and 1"),
        (part(2, ids=["a/a", "a/c"]), "the cases or dtypes that they select"),
        (part(2, count=3), "their count: 2 and 3"),
        (part(2, baseline="b.toml"), "their baseline: None and 'b.toml'"),
        (part(2, tolerance=Tolerance(k=1)), "their tolerance: "),
    ],
)
def test_shards_that_cannot_merge_say_how_they_differ(second, said):
    with pytest.raises(BackproofError) as raised:
        merge([part(1), second])
    assert f"differ in {said}" in str(raised.value)

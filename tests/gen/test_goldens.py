"""The goldens that ship."""

from collections import defaultdict

import pytest
from covering import covering

from backproof.tensors.dtypes import DTYPES
from backproof_gen.collection import built_in_cases, built_in_recipes


def test_the_goldens_are_under_30_mb(suite):
    assert 0 < sum(path.stat().st_size for path in suite.folder.rglob("*")) < 30_000_000


def test_each_family_has_cases_in_every_dtype(suite):
    offered = defaultdict(set)
    for id in suite.ids:
        family = offered[id.partition("/")[0]]
        if len(family) < len(DTYPES):
            family.update(suite.load(id).dtypes)
    assert offered.keys() >= {"rnn", "lstm", "gru", "optimizer", "model"}
    assert offered == {family: set(DTYPES) for family in offered}


def test_scripts_files_and_manifest_name_the_same_cases(suite):
    assert sorted(built_in_cases()) == suite.on_disk() == sorted(suite.manifest)
    assert sorted(built_in_recipes()) == suite.large.on_disk() == sorted(suite.large.manifest)
    assert not set(suite.ids) & set(suite.large.ids)


@pytest.mark.slow
def test_the_goldens_are_what_the_recorder_gives(cli, suite):
    """`make matrix` checks them all."""
    ids = [*covering(), "attention/big-causal-64x129", "optimizer/big-adamw-masters"]
    done = cli("record", "--check", "--jobs=1", *ids)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout == f"{suite.folder}: {len(ids)} current\n"

"""A golden set's editions, and the quick subset of each."""

import pytest

from backproof import BackproofError
from backproof.store.editions import ELEMENT_SCALES, NAME
from backproof.store.quick import write_quick
from backproof.store.selection import select_cases
from backproof.store.suite import Suite

OLD = ["dense/basic", "dense/relu"]


@pytest.fixture
def folder(copy_goldens):
    folder = copy_goldens(*OLD)
    (folder / NAME).write_text("# Editions\n")
    return folder


def record(folder, suite, *ids):
    copy = Suite(folder)
    for id in ids:
        copy.save(id, suite.path(id).read_bytes())
    return Suite(folder)


def test_the_new_cases_of_one_recording_make_one_edition(folder, suite):
    record(folder, suite, "dense/basic", "gru/basic", "rnn/basic")
    copy = record(folder, suite, "gru/basic", "lstm/basic")
    assert [copy.editions.of(id) for id in copy.ids] == [1, 1, 4, 5, 4]
    assert select_cases(copy, ["*/basic"], edition=1) == (["dense/basic"], 1, 3)
    assert select_cases(copy, []) == (copy.ids, 5, 0)
    with pytest.raises(BackproofError, match="none of these cases is in edition 2"):
        select_cases(copy, ["lstm"], edition=2)
    with pytest.raises(BackproofError, match="have no edition 6"):
        select_cases(copy, [], edition=6)


def test_a_folder_without_the_file_has_one_edition(folder, suite):
    (folder / NAME).unlink()
    assert record(folder, suite, "gru/basic").editions.latest == ELEMENT_SCALES
    assert not (folder / NAME).exists()


def test_an_earlier_editions_quick_subset_stays(folder, suite):
    write_quick(Suite(folder), OLD, [{"dense/basic": 100}])
    copy = record(folder, suite, "gru/basic")
    write_quick(copy, copy.ids, [{"dense/relu": 100}])
    subsets = [select_cases(copy, [], quick=True, edition=number).ids for number in (1, 4)]
    assert subsets == [["dense/basic"], [*OLD, "gru/basic"]]


def test_a_damaged_file_is_refused(folder):
    (folder / NAME).write_text("2 dense/basic\r\n<<<<<<< ours\r\n")
    with pytest.raises(BackproofError, match="line 2: not an edition and a case id"):
        select_cases(Suite(folder), [])

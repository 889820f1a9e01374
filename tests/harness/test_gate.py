"""What a baseline lets through, and how --update-baseline rewrites one."""

import codecs
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backproof import BackproofError
from backproof.gate.baseline import parse_baseline, read_baseline
from backproof.gate.update import update_baseline
from backproof.gate.verdict import Gate
from backproof.results.case import STATUSES, Result
from backproof.results.run import Report

IDS = ["gru/basic", "gru/reverse", "gru/reverse-long", "lstm/basic", "lstm/reverse", "lstm/wide"]
ENTRY = '[[expect]]\ncases = ["*reverse*"]\nstatus = "fail"\nreason = "ours"\n'
REVERSED = dict.fromkeys(["gru/reverse", "gru/reverse-long", "lstm/reverse"], "fail")


def run(statuses, ids=IDS, dtype="float32", scope="training", message="why"):
    results = [Result(id, dtype, statuses.get(id, "pass"), message=message) for id in ids]
    return Report(backend="mine", scope=scope, results=results)


def gate(text, report):
    return Gate(parse_baseline(text, Path("b.toml")), IDS).apply(report)


def update(path, report):
    selected = sorted({result.case for result in report.results})
    return update_baseline(path, report, selected, {r.dtype for r in report.results}, IDS).baseline


def test_listed_failures_pass_the_gate_with_their_reason():
    report = gate(ENTRY, run(REVERSED))
    assert report.verdict == "conforms"
    assert {r.reason for r in report.results if r.gate == "expected"} == {"ours"}


@pytest.mark.parametrize(
    ("case", "status", "reason"),
    [
        ("lstm/wide", "unsupported", "does not list it"),
        ("lstm/wide", "fail", "does not list it"),
        ("gru/reverse", "crash", "line 1, expects fail"),
        ("gru/reverse", "unsupported", "line 1, expects fail"),
        ("gru/reverse", "pass", "now passes"),
    ],
)
def test_any_change_fails_the_gate(case, status, reason):
    report = gate(ENTRY, run(REVERSED | {case: status}))
    assert (report.verdict, [r.case for r in report.failures]) == ("fails", [case])
    assert reason in report.failures[0].reason


@pytest.mark.parametrize("status", ["pass", "fail", "unsupported"])
def test_a_case_that_an_upgrade_lets_a_built_in_backend_run_is_not_gated(status):
    entry = '[[expect]]\ncases = "gru/reverse"\nstatus = "unsupported"\nreason = "{}"'
    withdrawn = entry.format("backend says: PyTorch's Adam adds epsilon to the corrected root")
    report = run({"gru/reverse": status})
    assert gate(withdrawn, report).verdict == "conforms"
    assert (gate(entry.format("ours"), report).verdict == "conforms") == (status == "unsupported")


def test_an_entry_for_one_dtype_does_not_cover_another():
    assert gate(ENTRY + 'dtypes = "float16"', run(REVERSED)).verdict == "fails"


def test_a_lenient_entry_may_pass_or_match_nothing_but_not_crash():
    lenient = ENTRY.replace('"*reverse*"', '"*reverse*", "gone/*"') + "strict = false"
    assert gate(lenient, run({})).verdict == "conforms"
    assert gate(lenient, run({"gru/reverse": "crash"})).verdict == "fails"


def test_a_glob_is_dead_only_if_the_whole_suite_lacks_it():
    assert gate(ENTRY, run({}, ["lstm/basic"])).verdict == "conforms"
    report = gate(ENTRY.replace('"*reverse*"', '"*reverse*",\n"gone/*"'), run({}, ["lstm/basic"]))
    assert report.problems == ["b.toml, line 3: 'gone/*' matches no case in the suite"]
    assert report.verdict == "fails"


def test_narrowing_the_scope_fails_and_widening_does_not():
    assert "scope is now forward" in gate("", run({}, scope="forward")).problems[0]
    assert gate('scope = "forward"', run({})).verdict == "conforms"


def test_a_baseline_cannot_turn_no_comparison_into_success():
    text = '[[expect]]\ncases = "*"\nstatus = "error"\nreason = ""'
    assert gate(text, run(dict.fromkeys(IDS, "error"))).verdict == "none"


def test_updating_does_not_narrow_the_scope(tmp_path):
    (path := tmp_path / "b.toml").write_text(ENTRY)
    with pytest.raises(BackproofError, match="change `scope`"):
        update(path, run({}, scope="forward"))
    assert path.read_text() == ENTRY
    assert update(tmp_path / "new.toml", run({}, scope="forward")).scope == "forward"


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("", 'scope = "training"\n\n'),
        ("# one\n# two\n", 'scope = "training"\n\n# one\n# two\n'),
        ("# one\n# two\n\n# entry\n", '# one\n# two\nscope = "training"\n\n# entry\n'),
    ],
)
def test_adding_the_scope_splits_no_comment(tmp_path, head, expected):
    (path := tmp_path / "b.toml").write_text(head + ENTRY)
    update(path, run(REVERSED))
    assert path.read_text() == expected + ENTRY


def test_new_entries_are_compact(tmp_path):
    ((entry, _),) = update(tmp_path / "b.toml", run(REVERSED)).entries
    assert (entry.cases, entry.dtypes) == (("*/reverse*",), ("float32",))


def test_updating_keeps_comments_reasons_encoding_and_what_was_not_run(tmp_path):
    text = (
        "# head\nscope = 'training'\n\n# above\n[[expect]] # beside\ncases = [\n"
        '  "*reverse*",  # inside\n]\nstatus = "fail"\nreason = "ours # really"\n\n'
        '# about the next\n[[expect]]\ncases = "gone/*"\nstatus = "error"\nreason = "old"\n# end\n'
    )
    path = tmp_path / "b.toml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    new = update(path, run({"gru/reverse": "fail"}, IDS[:3]))

    data = path.read_bytes()
    assert data.startswith(codecs.BOM_UTF8) and data.count(b"\n") == data.count(b"\r\n")
    for comment in ("head", "above", "beside", "inside", "about the next", "end"):
        assert f"# {comment}".encode() in data
    assert {entry.reason for entry, _ in new.entries} == {"ours # really"}
    for case, dtype, listed in [
        ("gru/reverse", "float32", True),
        ("gru/reverse-long", "float32", False),
        ("gru/reverse-long", "float16", True),
        ("lstm/reverse", "float32", True),
    ]:
        assert bool(Gate(new, IDS).listing(Result(case, dtype, "fail"))) == listed


def test_a_quoted_reason_follows_the_backend_and_a_written_one_stays(tmp_path):
    path, skipped = tmp_path / "b.toml", {"lstm/wide": "unsupported"}
    update(path, run(skipped, message="no lstm"))
    ((entry, _),) = update(path, run(skipped, message='too "wide"\n\x1b')).entries
    assert entry.reason == 'backend says: too "wide" \\x1b'
    path.write_text(path.read_text().replace("backend says: ", ""))
    ((entry, _),) = update(path, run(skipped, message="other")).entries
    assert entry.reason.startswith("too")


OUTCOMES = st.dictionaries(st.sampled_from(IDS), st.sampled_from(STATUSES))
RUNS = st.builds(
    run,
    OUTCOMES,
    st.lists(st.sampled_from(IDS), min_size=1, unique=True),
    st.sampled_from(["float32", "float16"]),
    message=st.sampled_from(["a", "b"]),
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(RUNS.filter(lambda report: report.compared), min_size=1, max_size=4))
def test_after_any_updates_the_latest_result_of_each_case_is_expected(tmp_path_factory, reports):
    path, latest = tmp_path_factory.mktemp("gate") / "b.toml", {}
    for report in reports:
        update(path, report)
        latest |= {(result.case, result.dtype): result for result in report.results}
    whole = Report(backend="mine", scope="training", results=list(latest.values()))
    gated = Gate(read_baseline(path), IDS).apply(whole)
    assert (gated.failures, gated.problems) == ([], [])
    before = path.read_bytes()
    update(path, reports[-1])
    assert path.read_bytes() == before

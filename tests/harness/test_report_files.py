"""JUnit and Markdown, read back by parsers as their consumers would."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from backproof.reports.junit import to_junit
from backproof.reports.markdown import to_markdown
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.results.tolerance import Tolerance

HOSTILE = (
    "<b>é</b></details></script> ]]> &amp; a|b \\| `x` ``` *y* [z](https://z.invalid) @someone "
    "[[ATTACHMENT|a]] \x00\x1b[2J\u202e"
)
SPELT_OUT = HOSTILE.replace("\x00\x1b[2J\u202e", r"\x00\x1b[2J\u202e")


def report(*results, **fields):
    return Report(**{"backend": "mine", "scope": "training", **fields}, results=list(results))


def result(status="fail", case="lstm/a", **fields):
    return Result(case, "float32", status, **fields)


def hostile(text):
    texts = dict.fromkeys(["message", "reason", "output", "diagnosis"], text)
    failures = [result(case=f"{text}/a", gate=gate, **texts) for gate in ("unexpected", "expected")]
    return report(*failures, backend=text, version=text, problems=[text])


def junit(*reports):
    return ElementTree.fromstring(to_junit(reports).encode())


def tokens(*reports):
    blocks = MarkdownIt("commonmark").enable("table").parse(to_markdown(reports))
    return [token for block in blocks for token in block.children or [block]]


def code(*reports):
    return [token.content.strip() for token in tokens(*reports) if token.type.startswith("code")]


@pytest.mark.parametrize(
    ("status", "gate", "tags", "heading"),
    [
        ("pass", None, [], None),
        ("pass", "expected", [], None),
        ("pass", "unexpected", ["failure"], "❌ unexpected pass"),
        ("fail", None, ["failure"], "❌ fail"),
        ("fail", "expected", ["skipped"], "🟡 expected fail"),
        ("unsupported", None, ["skipped"], None),
        ("unsupported", "unexpected", ["failure"], "❌ unexpected unsupported"),
        ("error", None, ["error"], "❌ error"),
        ("crash", "unexpected", ["error"], "❌ crash"),
        ("timeout", None, ["error"], "❌ timeout"),
        ("crash", "expected", ["skipped"], "🟡 expected crash"),
    ],
)
def test_only_what_blocks_is_shown_as_failing(status, gate, tags, heading):
    run = report(result(status, gate=gate), result("pass", "gru/a"))
    assert [child.tag for child in junit(run).find(".//testcase")] == tags
    text = to_markdown([run])
    headings = [line for line in text.splitlines() if line.startswith("###")]
    assert headings == ([f"### {heading} `lstm/a float32`"] if heading else [])
    assert ("❌" in text) == (run.verdict == "fails")


@pytest.mark.parametrize("render", [to_junit, to_markdown])
def test_the_run_and_each_failure_are_stated_in_full(render):
    failure = result(
        message="is off", reason="not listed", output="printed", diagnosis="swapped-gates"
    )
    run = report(failure, baseline="b.toml", tolerance=Tolerance(k=9), problems=["dead entry"])
    text = render([run])
    for expected in (
        "mine (scope: training; baseline: b.toml; tolerance overridden: k=9)",
        "mine does not meet its baseline",
        "dead entry",
        "is off",
        "not listed",
        "printed",
        "swapped-gates",
        "backproof check mine lstm/a --dtype float32 --baseline b.toml --k 9",
    ):
        assert expected in text


@pytest.mark.parametrize("results", [[], [result("unsupported")]])
def test_no_verdict_is_not_a_success(results):
    assert junit(report(*results)).get("errors") == "1"
    text = to_markdown([report(*results)])
    assert "no verdict" in text
    assert "✅" not in text


def test_junit_counts_problems_as_failing_cases():
    statuses = ["pass", "fail", "crash", "unsupported"]
    first = report(*(result(s, f"lstm/{s}") for s in statuses), problems=["one", "two"])
    root = junit(first, report(result(), backend="other"))
    counts = [root[0].get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["6", "3", "1", "1"]
    assert root.attrib == {"name": "backproof", "tests": "7", "failures": "4", "errors": "1"}
    # Consumers merge cases that share these two.
    assert len({(c.get("classname"), c.get("name")) for c in root.iter("testcase")}) == 7


def test_junit_keeps_foreign_text_as_text():
    root = junit(hostile(HOSTILE))
    assert [e.tag for e in root.iter()] == [e.tag for e in junit(hostile("plain")).iter()]
    assert root[0].get("name") == f"{SPELT_OUT} ({SPELT_OUT}; scope: training)"
    assert root.find(".//failure").get("message") == f"fail: {SPELT_OUT}"
    assert f"Output:\n{SPELT_OUT}\n" in root.find(".//failure").text


@pytest.mark.parametrize(
    "text", [HOSTILE, "`", "`" * 300 + " @someone", "a\n\n```\n# b\n\n</details>\r- c\u2028d"]
)
def test_markdown_keeps_foreign_text_in_code(text):
    def outside_code(run):
        return [(t.type, "" if t.type.startswith("code") else t.content) for t in tokens(run)]

    assert outside_code(hostile(text)) == outside_code(hostile("plain"))


def test_markdown_shows_foreign_text_unchanged():
    # The scoreboard's label, the problem, and four parts of each of two failures.
    assert code(hostile(HOSTILE)).count(SPELT_OUT) == 10


def test_the_scoreboard_sets_backends_against_families():
    first = report(result("pass"), result(case="gru/a"), result("pass", "lstm/b"))
    text = to_markdown([first, report(result("unsupported"), backend="other")])
    assert "| Passed | `gru` | `lstm` |" in text
    assert "| `mine` | ❌ 0/1<br>1 failing | ✅ 2/2 |" in text
    assert "| `other` | not run | ⚪ 0/1<br>1 unsupported |" in text


@pytest.mark.parametrize("text", ["short", "😀\n" * 1500], ids=["short", "long"])
def test_markdown_stays_small_and_says_what_it_left_out(text):
    known = [result(case=f"known{n}/a", gate="expected", message=text) for n in range(100)]
    failures = [result(case=f"lstm/{n}", message=text, output=text) for n in range(100)]
    runs = [report(*known, *failures, backend=f"b{n}", problems=[text] * 99) for n in range(10)]
    summary = to_markdown(runs)
    assert len(summary.encode()) < 1 << 19
    assert "Not listed: 61 more families" in summary
    sections = summary.split("\n## ")[1:]
    assert len(sections) == 10
    for section in sections:
        assert "### ❌ fail `lstm/0 float32`" in section
        assert f"Not listed: {200 - section.count('### ')} more failures" in section
        assert f"Not listed: {99 - section.count('**problem**')} more problems" in section


def test_markdown_keeps_the_end_of_a_long_traceback():
    text = to_markdown([report(result("error", output="frame\n" * 3000 + "ValueError: why"))])
    assert "ValueError: why" in text
    assert "characters left out" in text

"""Text from a backend is shown, and never obeyed."""

import pytest

from backproof.reports.terminal import open_console, print_report
from backproof.results.case import Result
from backproof.results.run import Report

HOSTILE = "[/bold][red]:smile:\x1b[2J\x9b\r\u202e"
SPELT_OUT = r"[/bold][red]:smile:\x1b[2J\x9b\r\u202e"


@pytest.fixture
def printed(capsys):
    def run(*results, **fields):
        report = Report(backend="mine", scope="training", results=list(results), **fields)
        print_report(report, open_console())
        return capsys.readouterr().out

    return run


def test_markup_and_escape_codes_stay_text(printed):
    text = printed(
        Result("lstm/a", "float32", "error", message=HOSTILE, output=HOSTILE),
        Result("lstm/b", "float32", "unsupported", message=HOSTILE),
        version=HOSTILE,
    )
    assert text.count(SPELT_OUT) == 4
    assert "\x1b[2J" not in text


def test_long_output_keeps_its_end(printed):
    output = "".join(f"line {number}\n" for number in range(1000))
    text = printed(Result("lstm/a", "float32", "crash", output=output))
    assert "| line 999\n" in text
    assert len(text.splitlines()) < 40


def test_the_commonest_reasons_are_listed(printed):
    reasons = [f"rare {number}" for number in range(20)] + ["no lstm op"] * 5
    text = printed(*(Result("lstm/a", "float32", "unsupported", message=why) for why in reasons))
    assert "5  no lstm op" in text
    assert "13 more reasons" in text

"""What the report files say about one result. Each format only lays it out."""

from typing import Literal

from backproof.reports.wording import explanation, rerun_command
from backproof.results.case import FAILING, Result
from backproof.results.run import Report
from backproof.system.text import visible

Standing = Literal["blocking", "known", "unsupported", "pass"]
"""What a result means for the run, the gravest first."""


def standing(result: Result) -> Standing:
    """`known` is a failure that the baseline lists."""
    if result.blocks:
        return "blocking"
    if result.status in FAILING:
        return "known"
    return "pass" if result.status == "pass" else "unsupported"


def outcome(result: Result) -> str:
    """The status, qualified where it alone would mislead about the run."""
    if result.blocks == (result.status in FAILING):
        return result.status
    return f"{'unexpected' if result.blocks else 'expected'} {result.status}"


def account(report: Report, result: Result) -> dict[str, str]:
    """The parts that have text, in reading order, with control characters spelt out."""
    failed = standing(result) in ("blocking", "known")
    finding = report.finding_of.get(result.key)
    explained = explanation(finding, lead=finding.results[0] == result.key) if finding else {}
    texts = {
        "Message": result.message,
        "Reason": result.reason,
        "Diagnosis": result.diagnosis or "",
        "Finding": finding.title if finding and explained and not result.diagnosis else "",
        **{name.capitalize(): text for name, text in explained.items()},
        "Output": result.output if failed else "",
        "Dump": result.dump or "",
        "Rerun": rerun_command(report, result) if failed else "",
    }
    return {name: visible(text).rstrip() for name, text in texts.items() if text.strip()}

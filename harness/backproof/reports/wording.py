"""Sentences that every kind of report shares."""

import shlex

from backproof.report import Report, tally
from backproof.results import Result


def title(report: Report) -> str:
    notes = [report.version, *(f"{key}={value}" for key, value in report.options.items())]
    notes.append(f"scope: {report.scope}")
    if override := report.tolerance.override():
        notes.append(f"tolerance overridden: {override}")
    return f"{report.backend} ({'; '.join(filter(None, notes))})"


def conclusion(report: Report) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in tally(report.results).items() if n)
    outcome = {
        "conforms": "conforms",
        "fails": "does not conform",
        "none": "gets no verdict, since no case was compared",
    }[report.verdict]
    return f"{report.backend} {outcome}: {counts}"


def rerun_command(report: Report, result: Result) -> str:
    words = ["backproof", "check", report.backend, result.case, "--dtype", result.dtype]
    if report.goldens is not None:
        words += ["--goldens", report.goldens]
    for key, value in report.options.items():
        words += ["--option", f"{key}={value}"]
    for name in report.tolerance.__struct_fields__:
        if (value := getattr(report.tolerance, name)) is not None:
            words += [f"--{name}", repr(value)]
    return shlex.join(words)

"""The results as results.js reads them."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from backproof.reports.account import Standing, account, outcome, standing
from backproof.reports.page.charts import is_inexact, packed_charts
from backproof.reports.page.runs import Run
from backproof.results.case import Result
from backproof.system.text import visible

_ORDER = get_args(Standing)


def rows_of(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The gravest first."""
    rows = [row for number, run in enumerate(runs) for row in _rows(number, run)]
    return sorted(rows, key=lambda row: _ORDER.index(row["standing"]))


def address_of(run: Run, result: Result) -> str:
    """What names one result in a link. results.js puts it together in the same way."""
    return ",".join([visible(result.case), visible(result.dtype), run.label])


def _rows(backend: int, run: Run) -> Iterator[dict[str, Any]]:
    """What is empty is left out, to keep the page small."""
    findings = {result.key: cause.number for cause in run.causes for result in cause.results}
    for result in run.report.results:
        parts = account(run.report, result)
        parts.pop("Finding", None)  # The script has a link in its place.
        declined = result.status == "unsupported"
        row = {
            "backend": backend,
            "family": visible(result.family),
            "case": visible(result.case),
            "dtype": visible(result.dtype),
            "status": result.status,
            "outcome": outcome(result),
            "standing": standing(result),
            "worst": _worst(result),
            "finding": findings.get(result.key),
            "reason": run.reasons[result.message].number if declined else None,
            "parts": list(parts.items()) or None,
            "charts": packed_charts(result.divergence) if result.divergence else None,
        }
        yield {name: value for name, value in row.items() if value is not None}


def _worst(result: Result) -> float | str | None:
    """The largest error over tolerance, or why wrong values have none."""
    found = result.divergence
    if result.worst is not None or found is None:
        return result.worst
    return "not exact" if is_inexact(found) else "NaN or ∞"

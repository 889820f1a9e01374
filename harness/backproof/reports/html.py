"""Reports as one HTML page that needs nothing else.

The template holds the verdicts and the scoreboard. The results travel as JSON, and the script
builds only the rows and charts in view, which keeps a page of 20,000 results quick.
"""

import base64
import hashlib
import math
from bisect import bisect_left
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, get_args

import jinja2
import msgspec

from backproof.reports.account import Standing, account, outcome, standing
from backproof.reports.coverage import coverage_sections
from backproof.reports.scoreboard import scoreboard
from backproof.reports.wording import conclusion, explanation, title
from backproof.results.case import STATUSES, Divergence, Result
from backproof.results.run import Report, overall
from backproof.system.text import plural, visible

# A heat map cell is one digit: the first of these bounds that it does not exceed.
_BOUNDS = (0.1, 1, 10, 100, 1e3, 1e4, 1e5)
_LEGEND = ("≤ 0.1", "≤ 1", "≤ 10", "≤ 100", "≤ 10³", "≤ 10⁴", "≤ 10⁵", "> 10⁵", "NaN or infinite")
_HEADLINES = {"conforms": "Passed", "fails": "Failed", "none": "No verdict"}
_ORDER = get_args(Standing)


def to_html(reports: Sequence[Report]) -> str:
    rows = [_row(n, report, r) for n, report in enumerate(reports) for r in report.results]
    rows.sort(key=lambda row: _ORDER.index(row["standing"]))
    style, script = _read("page.css"), _read("page.js")

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["visible"] = visible
    # Unlike the standard library, msgspec writes NaN as null, which a browser can parse.
    environment.policies["json.dumps_function"] = lambda x, **_: msgspec.json.encode(x).decode()
    return environment.from_string(_read("page.html")).render(
        reports=reports,
        verdict=overall(reports),
        headlines=_HEADLINES,
        title=title,
        conclusion=conclusion,
        explanation=explanation,
        coverage_sections=coverage_sections,
        plural=plural,
        board=scoreboard(reports),
        dtypes=sorted({row["dtype"] for row in rows}),
        statuses=STATUSES,
        data={"rows": rows, "legend": _LEGEND},
        style=style,
        script=script,
        digest=_digest,
    )


def _row(backend: int, report: Report, result: Result) -> dict[str, Any]:
    """One result as page.js reads it. What is empty is left out, to keep the page small."""
    row = {
        "backend": backend,
        "family": visible(result.family),
        "case": visible(result.case),
        "dtype": visible(result.dtype),
        "status": result.status,
        "outcome": outcome(result),
        "standing": standing(result),
        "worst": result.worst,
        "parts": list(account(report, result).items()) or None,
        "charts": _charts(result.divergence) if result.divergence else None,
    }
    return {name: value for name, value in row.items() if value is not None}


def _charts(found: Divergence) -> dict[str, Any]:
    tensor = f"{visible(found.tensor)} {list(found.shape)}"
    heat = ["".join(map(_level, row)) for row in found.heat]
    return {"step": found.step, "tensor": tensor, "heat": heat, "growth": found.growth}


def _level(ratio: float | None) -> str:
    if ratio is None or not math.isfinite(ratio):
        return str(len(_LEGEND) - 1)
    return str(bisect_left(_BOUNDS, ratio))


def _read(name: str) -> str:
    return files("backproof.reports").joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    """How a content security policy names one inline script or style."""
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"

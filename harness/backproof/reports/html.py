"""Reports as one HTML page that needs nothing else.

The templates hold all that sums a run up. The results travel as JSON, and the scripts build only
the rows and charts in view, which keeps a page of 20,000 results quick.
"""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from urllib.parse import urlencode

import jinja2
import msgspec

from backproof.reports.account import standing
from backproof.reports.coverage import coverage_sections, reach_section
from backproof.reports.page.rows import address_of, rows_of
from backproof.reports.page.runs import runs_of
from backproof.reports.scoreboard import families_by_gravity
from backproof.reports.wording import conclusion, explanation, title
from backproof.results.case import STATUSES
from backproof.results.run import Report, overall
from backproof.system.text import plural, visible

_PACKAGE = "backproof.reports.page"
_STYLES = ("base", "summary", "results", "charts")
_SCRIPTS = (
    *("elements", "ratios", "axes", "heat", "profiles", "growth"),
    *("address", "results", "table", "main"),
)
"""A page cannot import, so these are joined into one module. Each uses only those before it."""
_HEADLINES = {"conforms": "Passed", "fails": "Failed", "none": "No verdict"}


def to_html(reports: Sequence[Report]) -> str:
    runs = runs_of(reports)
    rows = rows_of(runs)
    page = _environment().get_template("page.html")
    return page.render(
        runs=runs,
        verdict=overall(reports),
        families=families_by_gravity([run.cells for run in runs]),
        dtypes=sorted({row["dtype"] for row in rows}),
        statuses=STATUSES,
        data={"rows": rows, "backends": [run.label for run in runs]},
        style="".join(_read(f"styles/{name}.css") for name in _STYLES),
        script="".join(_read(f"scripts/{name}.js") for name in _SCRIPTS),
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(standing=standing, visible=visible)
    # Unlike the standard library, msgspec writes NaN as null, which a browser can parse.
    environment.policies["json.dumps_function"] = lambda x, **_: msgspec.json.encode(x).decode()
    environment.globals.update(
        address_of=address_of,
        conclusion=conclusion,
        coverage_sections=coverage_sections,
        digest=_digest,
        explanation=explanation,
        headlines=_HEADLINES,
        link=_link,
        plural=plural,
        reach_section=reach_section,
        title=title,
    )
    return environment


def _link(**state: object) -> str:
    """A view of the page, as address.js reads it."""
    return "#" + urlencode({name: value for name, value in state.items() if value}, safe="/:,")


def _read(name: str) -> str:
    return files(_PACKAGE).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    """How a content security policy names one inline script or style."""
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"

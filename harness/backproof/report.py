"""All that one run found out."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from backproof.results import FAILING, STATUSES, Result
from backproof.tolerance import STANDARD, Tolerance

Verdict = Literal["conforms", "fails", "none"]
EXIT_CODES: dict[Verdict, int] = {"conforms": 0, "fails": 1, "none": 2}


def tally(results: Iterable[Result]) -> dict[str, int]:
    counts = Counter(result.status for result in results)
    return {status: counts[status] for status in STATUSES}


class Report(Struct, frozen=True, kw_only=True):
    backend: str
    scope: Literal["training", "forward", "placement"]
    version: str = ""
    options: dict[str, str] = {}
    tolerance: Tolerance = STANDARD
    goldens: str | None = None
    """The folder, if it is not the built-in one."""
    results: list[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status in FAILING]

    @property
    def verdict(self) -> Verdict:
        if self.failures:
            return "fails"
        return "conforms" if any(result.status == "pass" for result in self.results) else "none"

"""Let a shrunk case stand in for each group of large failures, which are too slow to study."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.mishaps import mishap
from backproof.diagnosis.shrinking import Shrinking
from backproof.interface.replay import Replay
from backproof.model.case import Case
from backproof.results.case import Finding, Result


class Shrunk(NamedTuple):
    results: list[Result]
    """Those that go wrong in one pass of one op. The first was shrunk."""
    sizes: str


def shrink_failures(
    evidence: Evidence, rerun: Callable[[Case, str], Replay] | None, seconds: float
) -> list[Shrunk]:
    """Add the shrunk cases to the evidence's failures. What is not shrunk joins its `others`."""
    shrunk, deadline = [], time.monotonic() + seconds
    seen_small = {(failure.phase, failure.subject) for failure in evidence.failures}
    for place in sorted(evidence.large, key=lambda place: (place in seen_small, place)):
        results = [result for _, result in sorted(evidence.large[place], key=lambda one: one[0])]
        failure = None
        try:
            if rerun and time.monotonic() < deadline:
                shrinking = Shrinking(evidence, results[0], rerun, deadline)
                failure = shrinking.run()
        except Exception as error:
            evidence.mishaps[results[0].key] = mishap(error)
        if failure:
            evidence.failures.append(failure)
            shrunk.append(Shrunk(results, shrinking.describe()))
        else:
            evidence.others += results
    evidence.large.clear()
    return shrunk


def with_sizes(finding: Finding, shrunk: Sequence[Shrunk]) -> Finding:
    """Add the results that a shrunk case stands for. If there are no others, say what it showed."""
    own = [group for group in shrunk if group.results[0].key in finding.results]
    more = [result.key for group in own for result in group.results[1:]]
    when = "\n".join(group.sizes for group in own) if len(own) == len(finding.results) else ""
    return replace(finding, results=finding.results + more, when=when or finding.when)

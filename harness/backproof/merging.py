"""Join the reports of shards into one report for each backend."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from backproof.errors import BackproofError
from backproof.report import Report
from backproof.results import Finding


def merge(reports: Sequence[Report]) -> list[Report]:
    """Refuses a set that lacks a shard: its failures would go unseen."""
    groups: dict[object, list[Report]] = defaultdict(list)
    for report in reports:
        options = tuple(sorted(report.options.items()))
        groups[report.backend, report.version, options, report.against].append(report)
    return [_join(group) for group in groups.values()]


def _join(reports: Sequence[Report]) -> Report:
    first = reports[0]
    for field in ("scope", "tolerance", "goldens", "baseline"):
        if any(getattr(report, field) != getattr(first, field) for report in reports):
            raise BackproofError(f"the reports of {first.backend} differ in their {field}")

    splits: dict[tuple[str, int], set[int]] = defaultdict(set)
    for shard in (shard for report in reports for shard in report.shards):
        splits[shard.of, shard.count].add(shard.index)
    for (_, count), seen in splits.items():
        if missing := next((i for i in range(1, count + 1) if i not in seen), None):
            raise BackproofError(
                f"the report of shard {missing}/{count} of {first.backend} is missing"
            )

    results = {}
    for result in (result for report in reports for result in report.results):
        if (result.case, result.dtype) in results:
            raise BackproofError(
                f"two reports of {first.backend} both have {result.case} in {result.dtype}"
            )
        results[result.case, result.dtype] = result
    return replace(
        first,
        shards=(),
        findings=_join_findings([finding for report in reports for finding in report.findings]),
        problems=list(dict.fromkeys(problem for report in reports for problem in report.problems)),
        results=sorted(results.values(), key=lambda result: result.case),
    )


def _join_findings(findings: Sequence[Finding]) -> list[Finding]:
    """What one part saw of the conditions need not hold for all, so that is dropped."""
    joined: dict[object, Finding] = {}
    for finding in findings:
        key = finding.faults or (finding.title, finding.what)
        if earlier := joined.get(key):
            finding = replace(earlier, when="", results=earlier.results + finding.results)
        joined[key] = finding
    return sorted(joined.values(), key=lambda finding: -len(finding.results))

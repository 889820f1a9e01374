"""Join the reports of shards into one report for each backend."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from backproof.results.case import Finding
from backproof.results.run import Report, Search, Shard
from backproof.system.errors import BackproofError

_IDENTITY = ("backend", "version", "options", "against")
"""Reports that differ in one of these are set side by side."""
_CONDITIONS = ("scope", "matmul_precision", "tolerance", "goldens", "baseline", "edition")
"""Reports of one backend must agree in these."""


def merge(reports: Sequence[Report]) -> list[Report]:
    """Refuses a set that lacks a shard: its failures would go unseen."""
    groups: list[list[Report]] = []
    for report in reports:
        alike = (group for group in groups if not _differences(group[0], report, _IDENTITY))
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(report)
    for group in groups:
        _require_every_shard(group, reports)
    return [_join(group) for group in groups]


def _differences(one: object, other: object, fields: Sequence[str]) -> list[str]:
    pairs = ((field, getattr(one, field), getattr(other, field)) for field in fields)
    return [
        f"their {field}: {mine!r} and {theirs!r}" for field, mine, theirs in pairs if mine != theirs
    ]


def _shards(reports: Sequence[Report]) -> list[tuple[Report, Shard]]:
    return [(report, shard) for report in reports for shard in report.shards]


def _require_every_shard(group: Sequence[Report], reports: Sequence[Report]) -> None:
    present = {(shard.of, shard.count, shard.index) for _, shard in _shards(group)}
    complete = set()
    for report, shard in _shards(group):
        if (split := (shard.of, shard.count)) in complete:
            continue
        for index in range(1, shard.count + 1):
            if (*split, index) not in present:
                raise BackproofError(
                    f"the report of shard {index}/{shard.count} of {report.backend} is missing"
                    + _near_miss(report, shard, index, reports)
                )
        complete.add(split)


def _near_miss(report: Report, shard: Shard, index: int, reports: Sequence[Report]) -> str:
    """Say how a report that was probably meant as the missing shard differs."""
    misses = []
    for other, theirs in _shards(reports):
        if theirs.index == index or theirs.count != shard.count:
            found = _differences(report, other, _IDENTITY + _CONDITIONS)
            sized = ("cases", "dtypes") if shard.cases and theirs.cases else ()
            selection = _differences(shard, theirs, sized)
            if shard.of != theirs.of:
                found += selection or ["the cases or dtypes that they select"]
            found += _differences(shard, theirs, ["count"])
            names = f"Shards {shard.index}/{shard.count} and {theirs.index}/{theirs.count}"
            misses.append((len(found), f". {names} differ in {'; '.join(found)}"))
    return min(misses)[1] if misses else ""


def _join(reports: Sequence[Report]) -> Report:
    first = reports[0]
    for report in reports:
        if found := _differences(first, report, _CONDITIONS):
            raise BackproofError(f"the reports of {first.backend} differ in {'; '.join(found)}")

    results = {}
    for result in (result for report in reports for result in report.results):
        if result.key in results:
            raise BackproofError(
                f"two reports of {first.backend} both have {result.case} in {result.dtype}"
            )
        results[result.key] = result
    # Each finding of a search has its own shrunk case, so those stay apart.
    findings = [finding for report in reports for finding in report.findings]
    return replace(
        first,
        shards=(),
        search=_join_searches([report.search for report in reports if report.search]),
        coverage=None if reports[1:] else first.coverage,  # each holds for its own cases only
        incomplete="; ".join(dict.fromkeys(r.incomplete for r in reports if r.incomplete)),
        findings=findings if first.search else _join_findings(findings),
        problems=list(dict.fromkeys(problem for report in reports for problem in report.problems)),
        results=sorted(results.values(), key=lambda result: result.case),
    )


def _join_searches(searches: Sequence[Search]) -> Search | None:
    if not searches:
        return None
    redrawn = sum((Counter(search.redrawn) for search in searches), Counter[str]())
    notes = dict.fromkeys(search.cut_short for search in searches if search.cut_short)
    return replace(searches[0], redrawn=dict(redrawn), cut_short="; ".join(notes))


def _join_findings(findings: Sequence[Finding]) -> list[Finding]:
    """What one part saw of the conditions need not hold for all, so that is dropped."""
    joined: dict[object, Finding] = {}
    for finding in findings:
        key = finding.faults or (finding.title, finding.why.partition("\n")[0] or finding.what)
        if earlier := joined.get(key):
            finding = replace(earlier, when="", results=earlier.results + finding.results)
        joined[key] = finding
    return sorted(joined.values(), key=lambda finding: -len(finding.results))

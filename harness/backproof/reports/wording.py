"""Sentences that every kind of report shares."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from backproof.reports.coverage import reach_notes
from backproof.results.case import FAILING, Finding, Result
from backproof.results.run import Report, Search, tally
from backproof.store.editions import ELEMENT_SCALES
from backproof.system.text import plural

_SCOPES = {"forward": "the forward pass was", "placement": "placements were"}


def title(report: Report) -> str:
    notes = [report.version, *(f"{key}={value}" for key, value in report.options.items())]
    notes.append(f"scope: {report.scope}")
    notes += [f"{report.matmul_precision} products"] * (report.matmul_precision != "float32")
    notes += [f"against {report.against}"] if report.against else []
    notes += [f"shard {shard.index}/{shard.count}" for shard in report.shards]
    notes += [f"baseline: {report.baseline}"] if report.baseline else []
    if override := report.tolerance.override():
        notes.append(f"tolerance overridden: {override}")
    return f"{report.backend} ({'; '.join(filter(None, notes))})"


def labels(reports: Sequence[Report]) -> list[str]:
    """A short name for each report: its backend's, unless that would not tell them apart."""
    names = [report.backend for report in reports]
    return [title(r) if names.count(r.backend) > 1 else r.backend for r in reports]


def conclusion(report: Report) -> str:
    good, bad = "conforms", "does not conform"
    if report.against:
        good, bad = f"agrees with {report.against}", f"disagrees with {report.against}"
    if report.baseline:
        good, bad = "meets its baseline", "does not meet its baseline"
    why = "the run is incomplete" if report.incomplete else "no case was compared"
    outcome = {"conforms": good, "fails": bad, "none": f"gets no verdict, since {why}"}
    score = ", ".join(f"{n} {status}" for status, n in tally(report.results).items() if n)
    parts = [score or "no results"]
    if report.baseline and (surprises := len(report.failures) + len(report.problems)):
        parts.append(f"{surprises} unexpected")
    return f"{report.backend} {outcome[report.verdict]}: {'; '.join([*parts, *caveats(report)])}"


def caveats(report: Report) -> Iterator[str]:
    """All that makes a verdict say less than it seems to."""
    yield from reach_notes(report.reach)
    if report.scope != "training":
        yield f"only {_SCOPES[report.scope]} compared (scope: {report.scope})"
    else:
        gradients = Counter(result.gradients for result in report.results)
        if not gradients["compared"] and gradients["absent"] + gradients["inference"]:
            yield "no gradient was compared"
        elif gradients["absent"]:
            cases = {result.case for result in report.results if result.gradients == "absent"}
            yield f"no gradient was compared in {plural(len(cases), 'training case')}"
    if report.matmul_precision != "float32":
        yield f"float32 products were judged at the precision of {report.matmul_precision}"
    elif report.declared_precision != "float32":
        yield f"edition {report.edition} does not allow for {report.declared_precision} products"
    if report.against and report.baseline:
        yield f"against {report.against}, not the goldens"
    if override := report.tolerance.override():
        yield f"with the tolerance {override}"
    if report.left_out:
        yield left_out_note(report.left_out, report.edition, bool(report.baseline), report.backend)
    if report.edition < ELEMENT_SCALES and not report.tolerance.plain:
        yield f"edition {report.edition} has one tolerance for all elements of a tensor"
    for shard in report.shards:
        idle = ", which compared nothing, though others do" if shard.borrowed else ""
        yield f"only shard {shard.index}/{shard.count}{idle}"
    if report.search:
        yield from _search_notes(report.search, len(report.results))
    if report.incomplete:
        yield report.incomplete


def _search_notes(search: Search, kept: int) -> Iterator[str]:
    yield f"drawn with seed {search.seed}" + "".join(f", {text}" for text in search.where)
    if counts := [f"{count} {reason}" for reason, count in search.redrawn.items()]:
        yield f"drawn again: {', '.join(counts)}"
    if search.cut_short:
        short = f"{kept} of {search.cases} draws, since " if kept < search.cases else ""
        yield short + search.cut_short


def left_out_note(count: int, edition: int, gated: bool, backend: str) -> str:
    stored = backend.startswith("results:")
    mend = " and ".join(["a new export"] * stored + ["a full --update-baseline"] * gated)
    return f"{plural(count, 'case')} later than edition {edition} left out, until {mend}"


def explanation(finding: Finding, *, lead: bool = True) -> dict[str, str]:
    """The parts of a finding that have text. `where` and `who` hold for its first result only."""
    parts = {
        "where": finding.where if lead else "",
        "what": finding.what if lead or finding.faults else "",
        "why": finding.why,
        "hint": finding.hint,
        "who": finding.who if lead else "",
        "when": finding.when,
    }
    return {name: text for name, text in parts.items() if text}


def others(results: Sequence[Result], shown: int = 3) -> str:
    """Name a few of the results that come after a group's first."""
    names = [f"{result.case} {result.dtype}" for result in results[1 : shown + 1]]
    more = len(results) - 1 - len(names)
    return ", ".join(names) + (f" and {more} more" if more else "")


def rerun_command(report: Report, result: Result) -> str:
    """Of a search, only each finding's smallest failure is written, and only if asked for."""
    if report.search and (finding := report.finding_of.get(result.key)) and report.goldens:
        case, dtype = finding.results[0]
        words = ["backproof", "check", report.backend, case, "--dtype", dtype]
    elif search := report.search:
        words = ["backproof", "explore", report.backend, *search.ops]
        words += ["--cases", str(search.cases), "--seed", str(search.seed)]
        words += [word for dtype in search.dtypes for word in ("--dtype", dtype)]
        words += [word for text in search.where for word in ("--where", text)]
        words += [word for s in report.shards for word in ("--shard", f"{s.index}/{s.count}")]
        report = replace(report, goldens=None)
    else:
        words = ["backproof", "check", report.backend, result.case, "--dtype", result.dtype]
    if report.goldens is not None:
        words += ["--goldens", report.goldens]
    # The baseline may be all that forbids a result, and its edition decides the tolerance rule.
    needed = result.status not in FAILING or report.edition < ELEMENT_SCALES
    if report.baseline and result.blocks and needed:
        words += ["--baseline", report.baseline]
    if report.against is not None:
        words += ["--against", report.against]
    if report.timeout is not None:
        words += ["--timeout", f"{report.timeout:g}"]
    for key, value in report.options.items():
        words += ["--option", f"{key}={value}"]
    for name in report.tolerance.__struct_fields__:
        if (value := getattr(report.tolerance, name)) is not None:
            words += [f"--{name}", repr(value)]
    return shlex.join(words)

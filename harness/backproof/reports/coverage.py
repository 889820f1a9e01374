"""Words for how much ran: a clause for the verdict, and the sections that `--coverage` adds."""

import textwrap
from collections.abc import Iterable, Iterator

from backproof.results.coverage import Coverage, Uncaught
from backproof.results.reach import Reach, Share
from backproof.results.run import Report
from backproof.system.text import plural, shortened, visible

NAMED = 5
"""The ops that a verdict names."""
LISTED = 8


def reach_notes(reach: Reach) -> Iterator[str]:
    """Nothing, if no case was declined."""
    if reach.declined and reach.own:
        ran = sum(result.status != "unsupported" for result in reach.own)
        gaps = {op: share for op, share in reach.by_op.items() if share.ran < share.of}
        shares = _shares(list(gaps.items())[:NAMED])
        if len(gaps) > NAMED:
            shares += f" and {len(gaps) - NAMED} more with gaps"
        cases = f"{ran} of the {plural(len(reach.own), 'case')}"
        count = len(reach.by_op)
        ops = f"its {plural(count, 'op')}" if count == len(reach.ops) else f"{count} of its ops"
        yield f"ran {cases} for {ops}" + f" ({shares})" * bool(gaps)
    if reach.absent:
        yield f"ran no {', no '.join(reach.absent)}"


def reach_section(reach: Reach) -> dict[str, list[str]]:
    """The one section that needs no `--coverage`."""
    return {"ran, of the cases that need only its ops": _wrapped(reach)} if reach.by_op else {}


def coverage_sections(report: Report, *, every: bool) -> dict[str, list[str]]:
    """Lines under their headings, free of control characters. Only `every` keeps long lists."""
    if not (coverage := report.coverage):
        return {}

    def capped(lines: Iterable[str]) -> list[str]:
        shown = list(lines)
        if every or len(shown) <= LISTED + 1:
            return shown
        return [*shown[:LISTED], f"and {len(shown) - LISTED} more, which -v and --json list"]

    def faults(which: str, chosen: list[Uncaught]) -> tuple[str, list[str]]:
        count = f"{len(chosen)} of the {plural(coverage.faults, 'known fault')} of its ops"
        return f"could not catch {count}: {which}", capped(map(_fault, chosen))

    small = [fault for fault in coverage.uncaught if not fault.large]
    reached = [fault for fault in small if fault.reached]
    unreached = [fault for fault in small if not fault.reached]
    large = [fault for fault in coverage.uncaught if fault.large]
    reasons = (f"{one.cases:4}  {_line(one.reason)}" for one in coverage.obstacles)
    caught = [f"The cases that ran would catch all {coverage.faults} of its ops."]
    sections = [
        *reach_section(report.reach).items(),
        ("why it declined the rest (a case may have several reasons)", capped(reasons)),
        faults("in code that ran", reached),
        faults("in code that no case reached", unreached),
        faults("only large cases show these", large),
        ("known faults", caught if coverage.faults and not coverage.uncaught else []),
        ("would unlock most", list(_unlocks(coverage))),
    ]
    return {heading: lines for heading, lines in sections if lines}


def _shares(shares: Iterable[tuple[str, Share]], space: str = " ") -> str:
    return ", ".join(f"{_line(op)}{space}{share.ran}/{share.of}" for op, share in shares)


def _wrapped(reach: Reach) -> list[str]:
    text = _shares(reach.by_op.items(), "\N{NO-BREAK SPACE}")
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in textwrap.wrap(text, 96)]


def _fault(fault: Uncaught) -> str:
    return _line(fault.id + (f" ({fault.caught_by} would)" if fault.caught_by else ""))


def _unlocks(coverage: Coverage) -> Iterator[str]:
    best = max(coverage.obstacles, key=lambda obstacle: obstacle.alone, default=None)
    for label, obstacle in ("in its ops", best), ("a new op", coverage.next_op):
        if obstacle and obstacle.alone:
            yield f"{label}: {_line(obstacle.reason)} (up to {plural(obstacle.alone, 'case')})"


def _line(text: str) -> str:
    return shortened(" ".join(visible(text).split()), 200)

"""Rewrite a baseline to fit a run, keeping comments, reasons and all that the run did not see."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import tomlkit

from backproof.gate.baseline import FORMAT, MAX_BYTES, Entry, parse_baseline, read_baseline
from backproof.gate.document import Block, comments, split_trailer
from backproof.gate.extents import revised, table_text
from backproof.gate.globs import compact
from backproof.gate.missing_ops import revise_missing_ops
from backproof.gate.verdict import Gate
from backproof.results.case import Extent, Result
from backproof.results.run import Report
from backproof.system.errors import BackproofError
from backproof.system.files import locked, write_atomically
from backproof.system.text import visible
from backproof.tensors.dtypes import DTYPES

Pair: TypeAlias = tuple[str, str]
"""A case id and a dtype."""

QUOTED = "backend says: "
"""Starts a reason that is the backend's own message, and so changes with it."""
NEW_HEAD = """\
# Results that are known not to pass. Every case that is not listed here must pass.
format = 1
"""


def update_baseline(
    path: Path,
    report: Report,
    selected: Sequence[str],
    dtypes: Sequence[str],
    ids: Sequence[str],
    edition_of: Callable[[str], int] = lambda id: 1,
    large: Sequence[str] = (),
) -> Gate:
    """The run was of the `selected` cases in `dtypes`; `ids` is the whole suite, `large` too."""
    if not report.compared:
        raise BackproofError(
            f"{path} was not updated, since no case was compared. "
            "Mend the backend, or also select a case that it can run."
        )
    asked = {(id, dtype) for id in selected for dtype in dtypes}
    with locked(path.resolve().parent):
        old = read_baseline(path) if path.exists() else parse_baseline(NEW_HEAD, path)
        gate = Gate(old, ids)
        # Narrowing turns the gate off for cases that this run never saw, so a person must ask.
        in_use = bool(old.entries or "scope" in tomlkit.parse(old.head.text))
        for key, problem in gate.narrowed(report.scope, report.matmul_precision).items():
            if in_use:
                raise BackproofError(f"{problem}. If that is meant, change `{key}` there first.")
        full = len(selected) + report.left_out >= len(ids) - len(set(large) - set(selected))
        gated = {id for id in ids if in_use and edition_of(id) <= (old.edition or report.edition)}
        gate = revise_missing_ops(gate, report.results, dtypes if full else (), gated)
        text = _Update(gate, report, asked).text()
        data = text.replace("\n", old.newline).encode(old.encoding)
        if len(data) > MAX_BYTES:
            raise BackproofError(
                f"{path} needs {len(data):,} bytes, and the limit is {MAX_BYTES:,}"
            )
        new = parse_baseline(text, path)
        write_atomically(path, data)
    return Gate(new, ids)


class _Update:
    def __init__(self, gate: Gate, report: Report, asked: Set[Pair]) -> None:
        self.gate, self.old, self.report = gate, gate.baseline, report
        self.results = {result.key: result for result in report.results}
        self.not_offered = asked - self.results.keys()

    def text(self) -> str:
        fresh: dict[tuple[str, str], set[Pair]] = defaultdict(set)
        explained = set()
        for pair, result in self.results.items():
            if any(_explains(entry, result) for entry, _ in self.gate.listing(result)):
                explained.add(pair)
            elif result.status != "pass":
                fresh[result.status, _reason(result)].add(pair)

        failures = self._failures()
        head = _with_setting(self.old.head.text, "scope", self.report.scope)
        if raised := self.old.edition and self.old.edition < self.report.edition:
            head = _with_setting(head, "edition", self.report.edition)
        if declared := self.old.matmul_precision != self.report.matmul_precision:
            head = _with_setting(head, "matmul_precision", self.report.matmul_precision)
        by_op = any(not entry.cases for entry, _ in self.old.entries)
        later = failures or raised or declared or by_op
        texts = [_with_setting(head, "format", FORMAT) if later else head]
        for entry, block in self.old.entries:
            more = set()
            if entry.status == ("unsupported",) and entry.strict and entry.cases:
                more = fresh.pop(("unsupported", entry.reason), set())
            texts.append(self._revise(entry, block, more, explained))
        added = [
            f"\n{_entry_text(fields, status=status, reason=reason)}"
            for (status, reason), pairs in sorted(fresh.items())
            for fields in self._describe(pairs, (status,))
        ]
        return f"{''.join(texts).rstrip()}\n{''.join(added)}{table_text(failures)}"

    def _failures(self) -> dict[Pair, Extent]:
        """What a lenient entry lists depends on the machine, so it has no figures."""
        ids, known = set(self.gate.index.ids), self.old.failures
        failures = {p: known[p] for p in known if p not in self.results and p[0] in ids}
        for pair, result in self.results.items():
            listed = (entry for entry, _ in self.gate.listing(result) if "fail" in entry.status)
            if result.extent and next((entry.strict for entry in listed), True):
                failures[pair] = revised(known.get(pair), result.extent)
        return failures

    def _revise(self, entry: Entry, block: Block, more: set[Pair], explained: Set[Pair]) -> str:
        """Return the block with what no longer holds taken out, and with `more` added."""
        if not entry.strict or not entry.cases:
            return block.text
        listed = {(id, dtype) for id in self.gate.cases(entry) for dtype in entry.dtypes}
        seen = {pair for pair in listed if pair in self.results}
        held = {pair for pair in seen if _explains(entry, self.results[pair])}
        live = all(map(self.gate.index.matching, entry.cases))
        if live and not more and seen <= explained and (held or not seen):
            return block.text

        # Where a case has stopped being as listed, the dtypes that were not run still count.
        kept = held | more | (listed - seen - self.not_offered)
        body, trailer = split_trailer(block.text)
        texts = []
        for fields in self._describe(kept, entry.status):
            document = tomlkit.parse(body)
            table: Any = document["expect"][0]
            if "dtypes" not in fields:
                table.pop("dtypes", None)
            table.update(fields)
            texts.append(f"{tomlkit.dumps(document).rstrip()}\n")
        text = "\n".join(texts)
        present = set(comments(text))
        rescued = "".join(f"{line}\n" for line in comments(body) if line not in present)
        return rescued + text + trailer

    def _describe(self, pairs: Set[Pair], statuses: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield `cases` and `dtypes` for as few entries as cover exactly these pairs."""

        def fits(pair: Pair) -> bool:
            # A case can be unsupported for two reasons, so such entries may overlap.
            status = self.results[pair].status if pair in self.results else None
            overlaps = status == "unsupported" and tuple(statuses) == (status,)
            return pair in pairs or pair in self.not_offered or overlaps

        def harmless(dtypes: Sequence[str], id: str) -> bool:
            return all(fits((id, dtype)) for dtype in dtypes)

        involved = [dtype for dtype in DTYPES if any(d == dtype for _, d in pairs)]
        groups: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for id, _ in pairs:
            groups[tuple(dtype for dtype in involved if fits((id, dtype)))].add(id)
        for dtypes, wanted in sorted(groups.items()):
            globs = compact(wanted, partial(harmless, dtypes), self.gate.index)
            cases = tomlkit.array(json.dumps(globs))  # Appending to an array takes quadratic time.
            cases.multiline(len(cases.as_string()) > 90)
            yield {"cases": cases} | ({} if dtypes == DTYPES else {"dtypes": list(dtypes)})


def _reason(result: Result) -> str:
    if result.status == "fail":
        return result.diagnosis or "wrong results, not explained yet"
    return QUOTED + " ".join(visible(result.message).split())[:300]


def _explains(entry: Entry, result: Result) -> bool:
    follows = entry.strict and entry.status == ("unsupported",) and entry.reason.startswith(QUOTED)
    return result.status in entry.status and (not follows or entry.reason == _reason(result))


def _entry_text(fields: dict[str, Any], **more: str) -> str:
    return f"[[expect]]\n{tomlkit.dumps(fields | more)}"


def _with_setting(head: str, key: str, value: str | int) -> str:
    body, trailer = split_trailer(head)
    document = tomlkit.parse(body)
    if document.get(key) == value:
        return head
    if not document:
        # The first paragraph is about the file, and any later one about the first entry.
        first, gap, rest = head.partition("\n\n")
        line = tomlkit.dumps({key: value})
        return f"{first}\n{line}\n{rest}" if gap else f"{line}\n{head}"
    document[key] = value
    return f"{tomlkit.dumps(document).rstrip()}\n{trailer}"

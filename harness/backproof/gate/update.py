"""Rewrite a baseline to fit a run, keeping comments, reasons and all that the run did not see."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any, TypeAlias

import tomlkit

from backproof.dtypes import DTYPES
from backproof.errors import BackproofError
from backproof.files import locked, write_atomically
from backproof.gate.baseline import FORMAT, Baseline, Entry, parse_baseline, read_baseline
from backproof.gate.document import Block, comments, split_trailer
from backproof.gate.globs import compact
from backproof.gate.verdict import narrowed
from backproof.report import Report
from backproof.results import Result
from backproof.store.suite import matches
from backproof.text import visible

Pair: TypeAlias = tuple[str, str]
"""A case id and a dtype."""

QUOTED = "backend says: "
"""Starts a reason that is the backend's own message, and so changes with it."""
NEW_HEAD = f"""\
# Results that are known not to pass. Every case that is not listed here must pass.
format = {FORMAT}
"""


def update_baseline(
    path: Path, report: Report, selected: Sequence[str], dtypes: Sequence[str], ids: Sequence[str]
) -> Baseline:
    """The run was of the `selected` cases in `dtypes`; `ids` is the whole suite."""
    asked = {(id, dtype) for id in selected for dtype in dtypes}
    with locked(path.resolve().parent):
        old = read_baseline(path) if path.exists() else parse_baseline(NEW_HEAD, path)
        # Narrowing turns the gate off for cases that this run never saw, so a person must ask.
        if (old.entries or "scope" in tomlkit.parse(old.head.text)) and (
            problems := narrowed(old, report.scope)
        ):
            raise BackproofError(f"{problems[0]}. If that is meant, change `scope` there first.")
        text = _Update(report, asked, ids).rewrite(old)
        new = parse_baseline(text, path)
        write_atomically(path, text.replace("\n", old.newline).encode(old.encoding))
    return new


class _Update:
    def __init__(self, report: Report, asked: Set[Pair], ids: Sequence[str]) -> None:
        self.scope, self.ids = report.scope, ids
        self.results = {(result.case, result.dtype): result for result in report.results}
        self.not_offered = asked - self.results.keys()

    def rewrite(self, old: Baseline) -> str:
        text = _with_scope(old.head.text, self.scope)
        entries = [entry for entry, _ in old.entries]
        fresh: dict[tuple[str, str], set[Pair]] = defaultdict(set)
        explained = set()
        for pair, result in self.results.items():
            if any(_explains(entry, result) and entry.covers(*pair) for entry in entries):
                explained.add(pair)
            elif result.status != "pass":
                fresh[result.status, _reason(result)].add(pair)

        for entry, block in old.entries:
            more = set()
            if entry.status == ("unsupported",) and entry.strict:
                more = fresh.pop(("unsupported", entry.reason), set())
            text += self._revise(entry, block, more, explained)
        for (status, reason), pairs in sorted(fresh.items()):
            for fields in self._describe(pairs, (status,)):
                text = f"{text.rstrip()}\n\n{_entry_text(fields, status=status, reason=reason)}"
        return f"{text.rstrip()}\n"

    def _revise(self, entry: Entry, block: Block, more: set[Pair], explained: Set[Pair]) -> str:
        """Return the block with what no longer holds taken out, and with `more` added."""
        if not entry.strict:
            return block.text
        listed = {(id, d) for id in self.ids for d in entry.dtypes if entry.covers(id, d)}
        seen = listed & self.results.keys()
        held = {pair for pair in seen if _explains(entry, self.results[pair])}
        live = all(any(matches(id, glob) for id in self.ids) for glob in entry.cases)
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
        rescued = "".join(f"{line}\n" for line in comments(body) if line not in comments(text))
        return rescued + text + trailer

    def _describe(self, pairs: Set[Pair], statuses: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield `cases` and `dtypes` for as few entries as cover exactly these pairs."""
        # A case can be unsupported for two reasons, so such entries may overlap.
        fits = set(pairs) | self.not_offered
        if list(statuses) == ["unsupported"]:
            fits |= {pair for pair, result in self.results.items() if result.status in statuses}
        involved = [dtype for dtype in DTYPES if any(d == dtype for _, d in pairs)]
        groups: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for id, _ in pairs:
            groups[tuple(dtype for dtype in involved if (id, dtype) in fits)].add(id)
        for dtypes, wanted in sorted(groups.items()):
            harmless = {id for id in self.ids if all((id, dtype) in fits for dtype in dtypes)}
            cases = tomlkit.array()
            cases.extend(compact(wanted, harmless, self.ids))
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


def _with_scope(head: str, scope: str) -> str:
    body, trailer = split_trailer(head)
    document = tomlkit.parse(body)
    if document.get("scope") == scope:
        return head
    if not document:
        # The first paragraph is about the file, and any later one about the first entry.
        first, gap, rest = head.partition("\n\n")
        return f'{first}\nscope = "{scope}"\n\n{rest}' if gap else f'scope = "{scope}"\n\n{head}'
    document["scope"] = scope
    return f"{tomlkit.dumps(document).rstrip()}\n{trailer}"

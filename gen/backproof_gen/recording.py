"""Bring a folder of goldens up to date with its cases, or find out that it is not."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from backproof.generate.calibration import Refused
from backproof.model.case import Case
from backproof.runner.pool import call_each
from backproof.runner.worker import Lost, Worker
from backproof.store.codec import decode, encode
from backproof.store.manifest import NAME
from backproof.store.seal import Unreadable
from backproof.store.suite import Suite, matches
from backproof.system.errors import BackproofError, InvalidCase, NewerFormat
from backproof_gen.recorder import Recorder
from backproof_gen.staleness import difference


class Outcome(NamedTuple):
    id: str
    state: str
    """`current`, `missing`, `stale`, `differs`, `damaged`, `refused` or `orphaned`."""
    reason: str = ""


class GoldenChecker:
    """Lives in a worker: records a case and compares it with the stored golden."""

    def __init__(self, folder: Path) -> None:
        self._suite, self._recorder = Suite(folder), Recorder()

    def check(self, case: Case) -> tuple[Outcome, bytes | None]:
        """Return the state of the stored golden, and the file that should replace it."""
        try:
            fresh = self._recorder.record(case)
        except Refused as refusal:
            return Outcome(case.id, "refused", str(refusal)), None
        change: tuple[str, str] | None = ("missing", "it has no golden yet")
        if self._suite.path(case.id).exists():
            try:
                change = difference(self._suite.load(case.id), fresh)
            except NewerFormat:
                raise
            except BackproofError as error:
                change = ("damaged", str(error))
        if change is None:
            return Outcome(case.id, "current"), None
        try:
            decode(data := encode(fresh))
        except (InvalidCase, Unreadable) as error:
            return Outcome(case.id, "refused", f"its file could not be read back: {error}"), None
        return Outcome(case.id, *change), data


def record(cases: Sequence[Case], suite: Suite, *, jobs: int, write: bool) -> Iterator[Outcome]:
    """Yield each case's outcome. Only this process writes, and only whole, confirmed goldens."""
    listed = suite.manifest
    verified = []
    start = partial(Worker, "the recorder", f"{__name__}:GoldenChecker", suite.folder)
    # The longest first, so that no worker is left alone with one at the end.
    longest = sorted(cases, key=lambda case: -len(case.steps))
    for id, answer in call_each(start, jobs, {case.id: ("check", case) for case in longest}):
        if isinstance(answer, Lost):
            answer = Outcome(id, "refused", str(answer)), None
        outcome, data = answer
        if data is not None and write:
            suite.save(id, data)
        if outcome.state == "current":
            verified.append(id)
            if not write and len(listed.get(id, ())) != 1:
                outcome = Outcome(id, "stale", f"{NAME} does not list it exactly once")
        yield outcome
    if write:
        suite.tidy(verified, forget=())


def orphans(
    cases: Mapping[str, Case], suite: Suite, globs: Sequence[str], *, write: bool
) -> list[Outcome]:
    """Goldens that no script defines. They are never deleted; the manifest forgets deleted ones."""

    def stray() -> list[str]:
        ids = sorted((suite.manifest.keys() | suite.on_disk()) - cases.keys())
        return [id for id in ids if not globs or any(matches(id, glob) for glob in globs)]

    if write and stray():
        suite.tidy((), forget=stray())
    advice = "no script defines it. If that is meant, delete the file and record again"
    return [Outcome(id, "orphaned", advice) for id in stray()]

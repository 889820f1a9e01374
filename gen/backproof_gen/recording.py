"""Bring a folder of goldens up to date with its cases, or find out that it is not."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from backproof.generate.calibration import Refused
from backproof.model.case import Case
from backproof.model.recipe import Recipe
from backproof.model.spec import Spec
from backproof.runner.pool import call_each
from backproof.runner.worker import Lost, Worker
from backproof.store import codec, large
from backproof.store.manifest import NAME
from backproof.store.seal import Unreadable
from backproof.store.suite import Suite, matches
from backproof.system.errors import BackproofError, InvalidCase, NewerFormat
from backproof_gen.large.recorder import record_large
from backproof_gen.recorder import Recorder
from backproof_gen.staleness import Change, difference, large_difference


class Outcome(NamedTuple):
    id: str
    state: str
    """`current`, `missing`, `stale`, `differs`, `damaged`, `refused` or `orphaned`."""
    reason: str = ""


class GoldenChecker:
    """Lives in a worker: records a case and compares it with the stored golden."""

    def __init__(self, folder: Path) -> None:
        self._suite, self._recorder = Suite(folder), Recorder()

    def check(self, case: Case | Recipe) -> tuple[Outcome, bytes | None]:
        """Return the state of the stored golden, and the file that should replace it."""
        id = _spec(case).id
        try:
            change, data = self._large(case) if isinstance(case, Recipe) else self._small(case)
        except Refused as refusal:
            return Outcome(id, "refused", str(refusal)), None
        except (InvalidCase, Unreadable) as error:
            return Outcome(id, "refused", f"its file could not be read back: {error}"), None
        return Outcome(id, *(change or ("current", ""))), data

    def _small(self, case: Case) -> tuple[Change, bytes | None]:
        fresh = self._recorder.record(case)
        if change := _change(
            self._suite, case.id, lambda id: difference(self._suite.load(id), fresh)
        ):
            codec.decode(data := codec.encode(fresh))
        return change, data if change else None

    def _large(self, recipe: Recipe) -> tuple[Change, bytes | None]:
        fresh, suite = record_large(self._recorder, recipe), self._suite.large
        if change := _change(suite, recipe.spec.id, lambda id: large_difference(suite, id, fresh)):
            large.decode(data := large.encode(fresh))
        return change, data if change else None


def _spec(case: Case | Recipe) -> Spec:
    return case.spec if isinstance(case, Recipe) else case


def _change(suite: Suite, id: str, compare: Callable[[str], Change]) -> Change:
    try:
        return compare(id) if suite.path(id).exists() else ("missing", "it has no golden yet")
    except NewerFormat:
        raise
    except BackproofError as error:
        return "damaged", str(error)


def record(
    cases: Sequence[Case | Recipe], suite: Suite, *, jobs: int, write: bool
) -> Iterator[Outcome]:
    """Yield each case's outcome. Only this process writes, and only whole, confirmed goldens."""
    home = {_spec(case).id: suite.large if isinstance(case, Recipe) else suite for case in cases}
    verified: dict[Suite, list[str]] = {suite: []}
    start = partial(Worker, "the recorder", f"{__name__}:GoldenChecker", suite.folder)
    # The longest first, so that no worker is left alone with one at the end.
    longest = sorted(cases, key=lambda case: -len(_spec(case).steps))
    calls = {_spec(case).id: ("check", case) for case in longest}
    for id, answer in call_each(start, jobs, calls):
        if isinstance(answer, Lost):
            answer = Outcome(id, "refused", str(answer)), None
        outcome, data = answer
        if data is not None and write:
            home[id].save(id, data)
        if outcome.state == "current":
            verified.setdefault(home[id], []).append(id)
            if not write and len(home[id].manifest.get(id, ())) != 1:
                outcome = Outcome(id, "stale", f"{NAME} does not list it exactly once")
        yield outcome
    for folder, ids in verified.items() if write else ():
        folder.tidy(ids, forget=())


def orphans(
    cases: Mapping[str, object], suite: Suite, globs: Sequence[str], *, write: bool
) -> list[Outcome]:
    """Goldens that no script defines. They are never deleted; the manifest forgets deleted ones."""

    def stray() -> list[str]:
        ids = sorted((suite.manifest.keys() | suite.on_disk()) - cases.keys())
        return [id for id in ids if not globs or any(matches(id, glob) for glob in globs)]

    if write and stray():
        suite.tidy((), forget=stray())
    advice = "no script defines it. If that is meant, delete the file and record again"
    return [Outcome(id, "orphaned", advice) for id in stray()]

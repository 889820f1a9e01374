"""Shrink the failures of a search, and group them by what the shrunk cases need."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from backproof.diagnosis.evidence import Failure
from backproof.diagnosis.shrinking import CLEARLY
from backproof.explore.choices import REQUIRED, Values
from backproof.explore.dice import Dice
from backproof.explore.drafts import Draft, NothingValid, draw
from backproof.explore.judging import Unfit, Verdict
from backproof.explore.lanes import Trier
from backproof.explore.leaves import leaves
from backproof.explore.shrinking import boundaries, shrink
from backproof.model.spec import Node
from backproof.results.case import FAILING
from backproof.system.text import without_numbers

Symptom: TypeAlias = tuple[str, str]
MOST_TRIALS, MOST_HANGS, MOST_WORDS = 800, 15, 14
RETRIES = 6
"""Where the data matters, a tiny case may miss the weak spot, so its data is drawn this often."""
TRIES = 3


def failure_of(verdict: Verdict) -> Failure:
    return Failure(verdict.result, verdict.golden, verdict.replay, "training")


def symptom_of(verdict: Verdict) -> Symptom:
    """Two failures are alike if the same pass of the same op goes wrong first, or by message."""
    result, failure = verdict.result, failure_of(verdict)
    if result.status == "fail" and failure.first:
        return failure.phase, failure.subject
    if result.status in ("crash", "timeout"):
        return result.status, ""
    return result.status, without_numbers(result.message.partition("\n")[0])[:120]


@dataclass
class Cause:
    trail: list[Verdict]
    """From the draw that showed it first to the smallest failure."""
    others: list[Verdict] = field(default_factory=list)
    passes: list[Verdict] = field(default_factory=list)
    """Small cases beside it that pass."""
    boundaries: list[str] = field(default_factory=list)
    needs: dict[str, list[str] | None] = field(default_factory=dict)
    """The choices, other than sizes, without which it passes: for a word, those that fail."""
    is_shrunk: bool = False

    @property
    def smallest(self) -> Verdict:
        return self.trail[-1]

    def covers(self, verdict: Verdict) -> bool:
        values, (kind, dtype, _) = verdict.draft.values, self.smallest.draft.subject
        fits = kind in verdict.result.uses and dtype in ("float32", verdict.result.dtype)
        return fits and all(
            name in values and (words is None or values[name] in words)
            for name, words in self.needs.items()
        )


class Grouping:
    """For the failures of one symptom."""

    def __init__(self, trier: Trier, dtypes: Sequence[str], has_time: Callable[[], bool]) -> None:
        self.trier, self.dtypes, self.has_time = trier, dtypes, has_time
        self.causes: list[Cause] = []
        self._trials = self._hangs = 0

    def add(self, verdict: Verdict) -> None:
        """A failure has a known cause if it has what that needs, and passes without."""
        self._trials = self._hangs = 0
        cause = Cause([verdict])
        self._isolate(cause)
        for known in self.causes:
            if known.covers(cause.smallest) or not self.has_time():
                values = cause.smallest.draft.values
                if not self._keep(cause, {k: v for k, v in values.items() if k not in known.needs}):
                    known.others.append(verdict)
                    return
        self._shrink(cause)
        for known in self.causes:
            if known.covers(cause.smallest):
                known.others.append(verdict)
                return
        self._describe(cause)
        self._lighten(cause)
        self._confirm(cause)
        # One that needs less explains those that were found before it.
        for known in [known for known in self.causes if cause.covers(known.smallest)]:
            if cause.needs or not cause.boundaries:
                self.causes.remove(known)
                cause.others += [known.trail[0], *known.others]
        self.causes.append(cause)

    def _isolate(self, cause: Cause) -> None:
        """If a neighbour in the graph may be to blame, look for the failure in that op alone."""
        draft, failure = cause.smallest.draft, failure_of(cause.smallest)
        suspects = [failure.node] if failure.first else draft.case.nodes
        for node in suspects:
            if node and node.name != draft.subject.kind and cause.smallest.draft is draft:
                self._alone(cause, node)

    def _alone(self, cause: Cause, node: Node) -> None:
        draft = cause.smallest.draft
        prefix, dice = f"{node.name}.", Dice(draft.seed)
        own = {k.removeprefix(prefix): v for k, v in draft.values.items() if k.startswith(prefix)}
        own |= {k: v for k, v in draft.values.items() if k in ("data", "magnitude", "layout")}
        with suppress(NothingValid):
            for _ in range(TRIES):
                alone = draw(draft.subject._replace(kind=node.op), dice, own, plain=True)
                if self._extend(cause, alone):
                    return

    def _shrink(self, cause: Cause) -> None:
        def latest() -> Values:
            return cause.smallest.draft.values

        if "float32" in self.dtypes:
            self._keep(cause, latest(), "float32")
        shrink(latest(), partial(self._keep, cause), latest)
        if self._lucky_passes(cause):
            shrink(latest(), partial(self._keep, cause, seeds=RETRIES), latest)
        if "float32" in self.dtypes:
            self._keep(cause, latest(), "float32")
        cause.is_shrunk = self.has_time()

    def _describe(self, cause: Cause) -> None:
        draft, dice, self._trials = cause.smallest.draft, Dice(), 0
        for name, value in draft.values.items():
            choice = draft.offered[name]
            if isinstance(value, str):
                drawn = {choice.draw(dice) for _ in range(4 * MOST_WORDS)} - {value}
                words = sorted(word for word in drawn if isinstance(word, str))[:MOST_WORDS]
                alike = [word for word in words if self._probe(cause, draft.values | {name: word})]
                if alike != words or choice.default is not REQUIRED:
                    cause.needs[name] = [value, *alike]
            elif choice.default is not REQUIRED:
                cause.needs[name] = None
        sizes = [name for name, value in draft.values.items() if next(leaves(value), None)]
        if (passes := self._lucky_passes(cause)) > 1:
            cause.boundaries = [
                f"the data matters: it passes with {passes} of {RETRIES} other draws"
            ]
        else:
            cause.boundaries = boundaries(draft.values, sizes, partial(self._probe, cause))

    def _lucky_passes(self, cause: Cause) -> int:
        """With how many other draws of its data the smallest case passes."""
        draft = cause.smallest.draft
        seeds = range(draft.seed + 100, draft.seed + 100 + RETRIES)
        return [self._probe(cause, draft.values, seed) for seed in seeds].count(False)

    def _lighten(self, cause: Cause) -> None:
        """Make the choices that leave tensors out, such as a bias or the whole backward pass."""
        dice = Dice()
        for name, choice in cause.smallest.draft.offered.items():
            for value in (
                () if choice.is_size else dict.fromkeys(choice.draw(dice) for _ in range(TRIES))
            ):
                draft = cause.smallest.draft
                other = name not in draft.values and draft.with_values(draft.values | {name: value})
                if other and other.outline.given_elements < draft.outline.given_elements:
                    self._extend(cause, other)

    def _confirm(self, cause: Cause) -> None:
        """End the trail with a failure that stands up to fresh noise, as its first has."""
        while cause.trail[1:]:
            draft, _, answer, _ = cause.trail.pop()
            with suppress(Unfit):
                if (verdict := self.trier.judge(draft).verdict(answer)).result.blocks:
                    cause.trail.append(verdict)
                    return

    def _keep(
        self, cause: Cause, values: Values, dtype: str | None = None, seeds: int = 1
    ) -> bool | None:
        draft = cause.smallest.draft
        for seed in range(draft.seed, draft.seed + seeds):
            other = draft.with_values(values, seed, dtype)
            if not other or (other.values, other.subject) == (draft.values, draft.subject):
                return None
            if self._extend(cause, other):
                return True
        return False

    def _extend(self, cause: Cause, draft: Draft) -> bool:
        verdict = self._tried(draft)
        if verdict and self._is_alike(verdict, cause) and _is_clear(verdict, cause):
            cause.trail.append(verdict)
        return cause.smallest is verdict

    def _probe(self, cause: Cause, values: Values, seed: int | None = None) -> bool | None:
        other = cause.smallest.draft.with_values(values, seed)
        if not (verdict := other and self._tried(other)):
            return None
        if verdict.result.status == "pass":
            cause.passes.append(verdict)
            return False
        return self._is_alike(verdict, cause) or None

    def _tried(self, draft: Draft) -> Verdict | None:
        if not self.has_time() or self._trials >= MOST_TRIALS or self._hangs >= MOST_HANGS:
            return None
        try:
            judge, answer = self.trier.judge(draft), self.trier.ask(draft)
            self._trials += 1
            self._hangs += answer.status == "timeout"
            return judge.verdict(answer, hasty=True)
        except Unfit:
            return None

    def _is_alike(self, verdict: Verdict, cause: Cause) -> bool:
        return verdict.result.status in FAILING and symptom_of(verdict) == symptom_of(
            cause.trail[0]
        )


def _is_clear(verdict: Verdict, cause: Cause) -> bool:
    """Shrinking would otherwise end where a failure can hardly be told from rounding."""
    first, now = (one.result.worst or math.inf for one in (cause.trail[0], verdict))
    return now >= min(CLEARLY, first / 2)

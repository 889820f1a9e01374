"""Study one failure: shrink it, and find what it needs and where it ends."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from backproof.diagnosis.shrinking import CLEARLY
from backproof.explore.choices import REQUIRED, Values
from backproof.explore.dice import Dice
from backproof.explore.drafts import Draft, NothingValid, draw
from backproof.explore.judging import Unfit, Verdict
from backproof.explore.lanes import Trier
from backproof.explore.leaves import leaves
from backproof.explore.shrinking import boundaries, shrink
from backproof.model.spec import Node

MOST_TRIALS, MOST_HANGS, MOST_WORDS = 800, 15, 14
TRIES = 3
RETRIES = 6
"""Where the data matters, a tiny case may miss the weak spot, so its data is drawn this often."""


class Cause:
    def __init__(self, first: Verdict, trier: Trier, has_time: Callable[[], bool]) -> None:
        self.trail = [first]
        """From the draw that showed it to the smallest failure."""
        self.others: list[Verdict] = []
        """The other draws that seem to fail for it."""
        self.passes: list[Verdict] = []
        """Small cases beside it that pass."""
        self.needs: dict[str, list[str] | None] = {}
        """The choices, other than sizes, without which it passes: for a word, those that fail."""
        self.boundaries: list[str] = []
        self.is_shrunk = False
        self._trier, self._has_time, self._symptom = trier, has_time, first.symptom
        self._trials = self._hangs = 0

    @property
    def smallest(self) -> Verdict:
        return self.trail[-1]

    @property
    def draft(self) -> Draft:
        return self.smallest.draft

    def covers(self, verdict: Verdict) -> bool:
        """Whether a failure has all that this needs."""
        values, (kind, dtype, _) = verdict.draft.values, self.draft.subject
        fits = kind in verdict.result.uses and dtype in ("float32", verdict.result.dtype)
        return fits and all(
            name in values and (words is None or values[name] in words)
            for name, words in self.needs.items()
        )

    def isolate(self) -> None:
        """If a neighbour in the graph may be to blame, look for the failure in that op alone."""
        draft, failure = self.draft, self.smallest.failure
        for node in [failure.node] if failure.first else draft.case.nodes:
            if node and node.name != draft.subject.kind and self.draft is draft:
                self._alone(node)

    def shrink(self, *, to_float32: bool) -> None:
        dtype = "float32" if to_float32 else None
        self.keep(self.draft.values, dtype)
        shrink(self.draft.values, self.keep, lambda: self.draft.values)
        if self._lucky_passes():
            shrink(self.draft.values, partial(self.keep, seeds=RETRIES), lambda: self.draft.values)
        self.keep(self.draft.values, dtype)
        self.is_shrunk = self._has_time()

    def describe(self) -> None:
        """Find the needs and the boundaries, and then leave out what a golden can do without."""
        self._trials = 0
        self._find_needs()
        values = self.draft.values
        if (passes := self._lucky_passes()) > 1:
            self.boundaries = [f"the data matters: {passes} of {RETRIES} other draws of it pass"]
        else:
            sizes = [name for name, value in values.items() if any(leaves(value))]
            self.boundaries = boundaries(values, sizes, self._probe)
        self._lighten()
        self._confirm()

    def keep(self, values: Values, dtype: str | None = None, seeds: int = 1) -> bool | None:
        """Go on from these choices if they fail alike. None if they make no other case."""
        draft = self.draft
        for seed in range(draft.seed, draft.seed + seeds):
            other = draft.with_values(values, seed, dtype)
            if not other or (other.values, other.subject) == (draft.values, draft.subject):
                return None
            if self._extend(other):
                return True
        return False

    def _alone(self, node: Node) -> None:
        prefix, values = f"{node.name}.", self.draft.values
        own = {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}
        hard = own | {k: v for k, v in values.items() if k in ("data", "magnitude", "layout")}
        subject, dice = self.draft.subject._replace(kind=node.op), Dice(self.draft.seed)
        with suppress(NothingValid):
            any(self._extend(draw(subject, dice, held, plain=True)) for held in (own, hard) * 2)

    def _find_needs(self) -> None:
        """Not a choice without which the backend declines the case, or it cannot be judged."""
        draft, dice = self.draft, Dice()
        for name, value in draft.values.items():
            choice, without = draft.offered[name], {**draft.values}
            del without[name]
            optional = choice.default is not REQUIRED
            if optional and draft.with_values(without) and self._probe(without) is None:
                continue
            if isinstance(value, str):
                drawn = {choice.draw(dice) for _ in range(4 * MOST_WORDS)} - {value}
                words = sorted(word for word in drawn if isinstance(word, str))[:MOST_WORDS]
                alike = [word for word in words if self._probe(draft.values | {name: word})]
                if optional or alike != words:
                    self.needs[name] = [value, *alike]
            elif optional:
                self.needs[name] = None

    def _lucky_passes(self) -> int:
        """With how many other draws of its data the smallest case passes."""
        seeds = range(self.draft.seed - RETRIES, self.draft.seed)
        return [self._probe(self.draft.values, seed) for seed in seeds].count(False)

    def _lighten(self) -> None:
        """Make the choices that leave tensors out, such as a bias or the whole backward pass."""
        dice = Dice()
        unmade = {k: v for k, v in self.draft.offered.items() if k not in self.draft.values}
        for name, choice in unmade.items():
            for value in dict.fromkeys(choice.draw(dice) for _ in range(TRIES)):
                other = self.draft.with_values(self.draft.values | {name: value})
                if other and other.outline.given_elements < self.draft.outline.given_elements:
                    self._extend(other)

    def _confirm(self) -> None:
        """End the trail with a failure that stands up to fresh noise, as its first has."""
        while self.trail[1:]:
            hasty = self.trail.pop()
            with suppress(Unfit):
                if (verdict := self._trier.judge(hasty.draft).verdict(hasty.replay)).result.blocks:
                    self.trail.append(verdict)
                    return

    def _extend(self, draft: Draft) -> bool:
        """It must fail clearly, or shrinking would end where that is hard to tell from rounding."""
        least = min(CLEARLY, (self.trail[0].result.worst or math.inf) / 2)
        verdict = self._tried(draft)
        if verdict and self._is_alike(verdict) and (verdict.result.worst or math.inf) >= least:
            self.trail.append(verdict)
        return self.smallest is verdict

    def _probe(self, values: Values, seed: int | None = None) -> bool | None:
        other = self.draft.with_values(values, seed)
        if not (verdict := other and self._tried(other)):
            return None
        if verdict.result.status == "pass":
            self.passes.append(verdict)
            return False
        return self._is_alike(verdict) or None

    def _tried(self, draft: Draft) -> Verdict | None:
        if not self._has_time() or self._trials >= MOST_TRIALS or self._hangs >= MOST_HANGS:
            return None
        try:
            judge, answer = self._trier.judge(draft), self._trier.ask(draft)
            self._trials += 1
            self._hangs += answer.status == "timeout"
            return judge.verdict(answer, hasty=True)
        except Unfit:
            return None

    def _is_alike(self, verdict: Verdict) -> bool:
        return verdict.result.blocks and verdict.symptom == self._symptom

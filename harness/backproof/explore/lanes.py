"""A sequence of draws of one op in one dtype, which learns as it goes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from backproof.explore.dice import Dice
from backproof.explore.drafts import Draft, Subject, draw
from backproof.explore.fitting import Fitting
from backproof.explore.judging import Judge, Unfit, Verdict
from backproof.interface.replay import Replay
from backproof.model.features import missing_features
from backproof.runner.session import Session

REDRAWS = 50
MOST_FAILURES, MOST_HANGS, MOST_REBUFFS = 100, 3, 2
DECLINED = "declined"


@dataclass(frozen=True)
class Trier:
    """Replays drafts on a backend and judges them."""

    session: Session

    def ask(self, draft: Draft) -> Replay:
        return self.session.replay(draft.case, draft.subject.dtype)

    def judge(self, draft: Draft) -> Judge:
        return Judge(draft, self.session.scope, self.session.matmul_precision)


@dataclass(eq=False)
class Lane:
    """What it draws depends on its own history alone, so not on how lanes share the workers."""

    subject: Subject
    seed: tuple[int, int]
    _fitting: Fitting
    numbers: Iterator[int] = field(default_factory=count)
    due: int = 0
    is_closed: bool = False
    """The backend takes none of its cases, or they cannot be judged, or it keeps failing."""
    redrawn: Counter[str] = field(default_factory=Counter)
    _failures: Counter[str] = field(default_factory=Counter)
    _rebuffs: int = 0

    def next(self, trier: Trier) -> Verdict | None:
        number, self.due = next(self.numbers), self.due - 1
        for attempt in range(REDRAWS):
            dice = Dice(*self.seed, self.subject.kind, self.subject.dtype, number, attempt)
            try:
                return self._tried(trier, draw(self.subject, dice), dice)
            except Unfit as unfit:
                self.redrawn[str(unfit)] += 1
        self.due, self.is_closed = self.due + 1, True
        return None

    def _tried(self, trier: Trier, draft: Draft, dice: Dice) -> Verdict:
        draft = self._fitting.steered(draft, dice)
        judge, answer = trier.judge(draft), trier.ask(draft)
        if answer.status == "unsupported" and self._is_hopeless(trier, draft, answer):
            self.is_closed = True
        elif answer.status == "unsupported":
            self.redrawn[DECLINED] += 1
            ask = partial(self._counted, trier)
            draft, answer = self._fitting.repaired(draft, answer, ask, dice)
            self._rebuffs += not self._fitting.knows_any
        if answer.status != "unsupported":
            self._fitting.accepted(draft)
        self.is_closed |= self._rebuffs >= MOST_REBUFFS
        verdict = (judge if judge.draft is draft else trier.judge(draft)).verdict(answer)
        self.due += not self._fitting.knows_any  # This draw goes to another op in the end.
        self._failures[verdict.result.status] += verdict.result.blocks
        self.is_closed |= self._failures.total() >= MOST_FAILURES
        self.is_closed |= self._failures["timeout"] >= MOST_HANGS
        return verdict

    def _counted(self, trier: Trier, draft: Draft) -> Replay:
        answer = trier.ask(draft)
        self.redrawn[DECLINED] += answer.status == "unsupported"
        return answer

    def _is_hopeless(self, trier: Trier, draft: Draft, answer: Replay) -> bool:
        """Whether the harness itself declined, for a reason that no choice changes."""
        kind, dtype, _ = self.subject
        absent = (f"no {dtype}", f"no {kind} op", f"no {kind} optimizer")
        unnamed = kind in missing_features(draft.case, trier.session.features)
        return unnamed or answer.message in absent or answer.message.startswith("the scope is ")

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
MOST_HANGS = 3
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
    numbers: Iterator[int] = field(default_factory=count)
    due: int = 0
    is_closed: bool = False
    """The backend takes none of its cases, or they cannot be judged, or it keeps hanging."""
    redrawn: Counter[str] = field(default_factory=Counter)
    _fitting: Fitting = field(default_factory=Fitting)
    _hangs: int = 0

    def next(self, trier: Trier) -> Verdict | None:
        number, self.due = next(self.numbers), self.due - 1
        for attempt in range(REDRAWS):
            dice = Dice(*self.seed, self.subject.kind, self.subject.dtype, number, attempt)
            try:
                return self._tried(
                    trier, self._fitting.steered(draw(self.subject, dice), dice), dice
                )
            except Unfit as unfit:
                self.redrawn[str(unfit)] += 1
        self.due, self.is_closed = self.due + 1, True
        return None

    def _tried(self, trier: Trier, draft: Draft, dice: Dice) -> Verdict:
        judge, answer = trier.judge(draft), trier.ask(draft)
        if answer.status == "unsupported" and not self._is_hopeless(trier, draft, answer):
            ask = partial(self._counted, trier)
            self.redrawn[DECLINED] += 1
            draft, answer = self._fitting.repaired(draft, answer, ask, dice)
            judge = None
        if answer.status != "unsupported":
            self._fitting.accepted(draft)
        self._hangs += answer.status == "timeout"
        self.is_closed = not self._fitting.knows_any or self._hangs >= MOST_HANGS
        return (judge or trier.judge(draft)).verdict(answer)

    def _counted(self, trier: Trier, draft: Draft) -> Replay:
        answer = trier.ask(draft)
        self.redrawn[DECLINED] += answer.status == "unsupported"
        return answer

    def _is_hopeless(self, trier: Trier, draft: Draft, answer: Replay) -> bool:
        """Whether the harness itself declined, for a reason that no choice changes."""
        unnamed = self.subject.kind in missing_features(draft.case, trier.session.features)
        whole = (f"no {self.subject.dtype}", "the scope is ")
        return unnamed or answer.message == whole[0] or answer.message.startswith(whole[1])

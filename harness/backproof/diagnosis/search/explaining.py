"""Search for the changes that explain a run's failures, within a budget of time."""

import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeAlias

from backproof.diagnosis.budget import Budget
from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Evidence, Failure, evenly, most_precise
from backproof.diagnosis.search.candidates import Probe
from backproof.diagnosis.search.change import Change, Hypothesis
from backproof.diagnosis.search.explanation import Explanation
from backproof.diagnosis.search.trial import Fit, Trial
from backproof.diagnosis.search.trials import Trials
from backproof.diagnosis.search.verification import TELLING, Verifier
from backproof.interface.replay import judged_steps
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.tensors.dtypes import HALF
from backproof.tensors.roles import Phase

CONFIRMATIONS = 32
TIMED = 16
"""Failures whose runs are counted, to find a quick probe."""
CLEAR = 30
"""A good probe has an error of this many times what a match may leave."""
STRIKES = 6
"""After so many failures of another op that a change does not explain, the rest are spared."""
GRACE = 2
"""Rounds in which to find a change that does better than one which the passing cases speak against.

A far-fetched one that does so is likelier to fit by chance.
"""
SETTLING = 0.6
"""The share of the time after which an imperfect explanation will do."""
TURN = 2.0
"""Seconds that the search spends on one pass of one op before it turns to the next."""
SEARCHING = 0.85
"""The rest of the time is for finding all the failures that each change explains."""
HEAD_START = 7
"""Rounds on the first probe before a second joins, in case the first has another cause."""


Place: TypeAlias = tuple[Phase, str]


class Explaining:
    def __init__(self, evidence: Evidence, conditions: Conditions, seconds: float) -> None:
        self.evidence, self.budget, self.trials = evidence, Budget(seconds), Trials(evidence)
        self.verifier = Verifier(self.trials, conditions)
        self.left: list[Failure] = []
        self.found: list[Explanation] = []
        self.best: dict[Place, Explanation] = {}

    def run(self, failures: Sequence[Failure]) -> tuple[list[Explanation], list[Failure]]:
        """Return the explanations, and the failures that none explains."""
        self.left = sorted(failures, key=lambda failure: failure.size)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            searches = deque((place, self._search(place)) for place in self._places())
            while searches and (seconds := self.budget.until(SEARCHING)):
                place, search = searches.popleft()
                turn = Budget(min(TURN, seconds))
                waits = place[0] == "backward" and ("forward", place[1]) in dict(searches)
                if (waits and self.budget.until(0.5)) or (
                    self._at(place) and any(not turn.until(1) for _ in search)
                ):
                    searches.append((place, search))
            for place, explanation in self.best.items():
                if explanation.consistent and set(explanation.failures) <= set(self._at(place)):
                    self._adopt(explanation)
        return self.found, self.left

    def _places(self) -> list[Place]:
        """Each pass and op that goes wrong first. An op that fails alone is the better suspect."""
        groups: dict[Place, list[Failure]] = defaultdict(list)
        for failure in filter(_is_direct, self.left):
            groups[failure.phase, failure.subject].append(failure)
        # A slight error in the outputs may pass, and then show only in the gradients.
        counts = Counter((failure.phase, failure.subject) for failure in self.evidence.failures)
        places = [
            (phase, subject)
            for phase, subject in groups
            if phase != "backward" or len(groups[phase, subject]) > counts["forward", subject]
        ]
        return sorted(places, key=lambda place: (groups[place][0].size[:2], -len(groups[place])))

    def _at(self, place: Place) -> list[Failure]:
        return [f for f in self.left if (f.phase, f.subject) == place and _is_direct(f)]

    def _search(self, place: Place) -> Iterator[None]:
        """Yields after each candidate. One bug's failures may hide another's, so it goes on."""
        every = [f for f in self.evidence.failures if (f.phase, f.subject) == place]
        precise = set(most_precise(every))
        while failures := [f for f in self._at(place) if f in precise]:
            jury, grace, overtaken = evenly(failures, CONFIRMATIONS), GRACE, False
            if len(jury) < 3 and sum(map(_wrong_elements, jury)) < 2:
                return  # Too little to tell a change by.
            for trial, hypotheses in self._rounds(jury):
                yield from self._round(place, trial, hypotheses, jury)
                if overtaken := not set(jury) <= set(self.left):  # by another op's explanation
                    break
                if best := self.best.get(place):
                    grace -= bool(best.against and not best.left)
                    if best.complete or grace < 0:
                        break
                    if best.consistent and not self.budget.until(SETTLING):
                        break
            best = self.best.pop(place, None)
            if overtaken:
                continue
            if not (best and best.consistent):
                return
            self._adopt(best)

    def _round(
        self, place: Place, trial: Trial, hypotheses: Iterator[Hypothesis], jury: list[Failure]
    ) -> Iterator[None]:
        solved = None
        for hypothesis in hypotheses:
            if trial.fit(hypothesis) is Fit.MATCH:
                if self._weigh(place, [hypothesis], jury):
                    return
                # A number that the probe hardly depends on is read off the case that refuted it.
                if hypothesis.unknown and hypothesis.unknown is not solved:
                    solved, other = hypothesis.unknown, self.trials.failing(jury[0], place[0])
                    blank = Hypothesis(Change(), place[0], hypothesis.subjects)
                    again = (
                        one for one in Probe(other, blank).solved(iter([solved])) if one.formula
                    )
                    if self._weigh(place, again, jury):
                        return
            yield

    def _weigh(self, place: Place, hypotheses: Iterable[Hypothesis], jury: list[Failure]) -> bool:
        """Keep the best. Return whether one leaves nothing to improve."""
        for hypothesis in hypotheses:
            if found := self.verifier.weigh(hypothesis, jury, self.best.get(place)):
                self.best[place] = found
                if found.complete:
                    return True
        return False

    def _rounds(self, jury: Sequence[Failure]) -> Iterator[tuple[Trial, Iterator[Hypothesis]]]:
        """A second probe joins later. It is the failure that last refuted a candidate, if any."""
        best, first = self._best_probes(jury), jury[0]
        going = deque(self._probes(best[0], jury) if best else ())
        for number in count(1):
            if number == HEAD_START and best[1:]:
                refuting = jury[0] not in (first, best[0]) and jury[0] in best
                going.extendleft(self._probes(jury[0] if refuting else best[1], jury))
            if not going:
                return
            trial, rounds = going.popleft()
            if (hypotheses := next(rounds, None)) is not None:
                yield trial, hypotheses
                going.append((trial, rounds))

    def _probes(
        self, failure: Failure, jury: Sequence[Failure]
    ) -> Iterator[tuple[Trial, Iterator[Iterator[Hypothesis]]]]:
        trial, subjects = self.trials.failing(failure, failure.phase, steps=1), [failure.subject]
        # A wrong gradient of the loss first shows in the last node.
        if failure.phase == "backward" and all(map(_behind_loss, jury)):
            subjects.insert(0, str(failure.golden.case.loss))
        for subject in subjects:
            yield trial, Probe(trial, _blank(failure.phase, subject)).rounds()

    def _best_probes(self, failures: Sequence[Failure]) -> list[Failure]:
        """First those that have many clearly wrong numbers, and of these the quickest to run."""
        trials = {
            failure: self.trials.failing(failure, failure.phase, steps=1) for failure in failures
        }

        def doubts(failure: Failure) -> tuple[bool, ...]:
            trial = trials[failure]
            blurred = abs(trial.error).max(initial=0) < CLEAR or not trial.finite.all()
            return len(failure.golden.case.nodes) > 1, blurred, trial.digits().sum() < 2 * TELLING

        def work(failure: Failure) -> float:
            calls = trials[failure].calls(_blank(failure.phase, failure.subject))
            return calls.total() + len(trials[failure].actual) / 10

        usable = [failure for failure in failures if trials[failure].wrong.any()]
        usable.sort(key=lambda failure: (doubts(failure), trials[failure].steps))
        quick = sorted(usable[:TIMED], key=lambda failure: (doubts(failure), work(failure)))
        return quick + usable[TIMED:]

    def _adopt(self, found: Explanation) -> None:
        """Give it all the failures that it reproduces, in other ops that share the code too."""
        found.tiles = self.verifier.other_tiles(found)
        if self.budget.until(1):
            self.verifier.weigh_rivals(found, self.left)
        places = {(failure.phase, failure.subject) for failure in found.failures}
        phase, known, strikes = found.hypothesis.phase, set(found.failures), Counter[object]()
        for failure in (failure for failure in self.left if failure not in known):
            place, subjects = (failure.phase, failure.subject), found.hypothesis.subjects
            if failure.phase == phase:
                loss = subjects & LOSSES.keys() and failure.golden.case.loss
                subjects |= {loss or failure.subject}
            if (
                not self.budget.until(1)
                or (strikes[place] >= STRIKES and place not in places)
                or not subjects & set(failure.result.uses)
            ):
                found.presumed += [failure] * (place in places and not found.left)
                continue
            wider = replace(found.hypothesis, subjects=subjects)
            fit = self.trials.failing(failure, phase).fit(wider)
            if fit is Fit.MATCH or (fit is Fit.NEAR and place in places):
                found.failures.append(failure)
                found.hypothesis = wider
                places.add(place)
            elif (_is_blurred(failure, fit) and place in places) or (
                phase == "forward" and self._follows(failure, wider)
            ):
                found.presumed.append(failure)
            elif place not in places and failure.phase == phase:
                strikes[place] += 1
        taken = {*found.failures, *found.presumed}
        found.failures.sort(key=lambda failure: failure.size)
        self.left = [failure for failure in self.left if failure not in taken]
        self.found.append(found)

    def _follows(self, failure: Failure, hypothesis: Hypothesis) -> bool:
        """Whether a forward change acts in a case whose first outputs are right all the same."""
        if failure.phase == "forward" and _is_direct(failure):
            return False
        trial = self.trials.failing(failure, "backward")
        changed, right = (
            trial.predict(replace(hypothesis, change=one)) for one in (hypothesis.change, Change())
        )
        return (
            changed is not None
            and right is not None
            and bool((abs(changed - right) > trial.allowed / 8).any())
        )


def _blank(phase: Phase, subject: str) -> Hypothesis:
    return Hypothesis(Change(), phase, frozenset([subject]))


def _wrong_elements(failure: Failure) -> int:
    """Those of the first wrong step."""
    assert failure.first is not None
    return sum(
        target.count_over(1, actual)
        for target, actual in failure.given
        if target.step == failure.first[0].step and actual.shape == target.expected.shape
    )


def _is_blurred(failure: Failure, fit: Fit) -> bool:
    return fit is Fit.CLOSE or (fit is Fit.MISMATCH and failure.result.dtype in HALF)


def _is_direct(failure: Failure) -> bool:
    """Wrong outputs after an update may come from any earlier step that the golden leaves out."""
    assert failure.first is not None
    late = failure.first[0].step >= judged_steps(failure.golden.case, "forward")
    known = failure.subject in OPS.keys() | OPTIMIZERS.keys() | LOSSES.keys()
    return known and failure.phase != "placement" and not (late and failure.phase == "forward")


def _behind_loss(failure: Failure) -> bool:
    case = failure.golden.case
    return bool(case.loss) and failure.node is case.nodes[-1]

"""Search for the changes that explain a run's failures, and hold each to the other cases."""

import re
import time
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count

import numpy as np

from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Evidence, Failure, evenly, most_precise
from backproof.diagnosis.search.candidates import Probe
from backproof.diagnosis.search.change import Change, Hypothesis
from backproof.diagnosis.search.equations import expression, text
from backproof.diagnosis.search.reference import Reference
from backproof.diagnosis.search.trial import Fit, Trial
from backproof.interface.replay import judged_steps
from backproof.judge.targets import targets
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.results.case import Result
from backproof.system.text import plural
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import role
from backproof.tensors.roles import Phase

CONFIRMATIONS = 32
PASSES = 48
STEPS = 8
"""A long case is followed this far, or to its first wrong step."""
MAJORITY = 5
"""Cases that a change must reproduce for each that passes in spite of it, for no known reason."""
TELLING = 6.5
"""A change must get this many digits of wrong numbers right, or reproduce three cases."""
SHARP = 20
"""In one failure at least, it must be this many times closer to the backend than the golden is."""
VARIABLE = re.compile(r"(?<![\w.'])(?!np\.|max\()[a-z_][\w.\[\]'-]*")
TIMED = 16
RIVALS = 2
CLEAR = 30
TURN = 2.0
"""Seconds that the search spends on one pass of one op before it turns to the next."""
SEARCHING = 0.85
"""The rest of the time is for finding all the failures that each change explains."""
HEAD_START = 7
"""Rounds on the first probe before a second joins, in case the first has another cause."""


@dataclass(eq=False)
class Explanation:
    hypothesis: Hypothesis
    failures: list[Failure]
    """Those whose numbers it reproduces."""
    left: int = 0
    """How many others, in the same pass and op, it does not."""
    exact: bool = True
    """Whether it is right in every failure that it shows in, and in every pass."""
    agreeing: int = 0
    against: int = 0
    """How many of the passing cases that were tried it leaves right, and makes wrong."""
    condition: str = ""
    equal: Sequence[str] = ()
    """What the change's constant equals in all of its failures."""
    presumed: list[Failure] = field(default_factory=list)
    """Similar failures that there was no time to check, or that are too blurred to tell."""

    def describe(self) -> str:
        change = self.hypothesis.change
        first, _, rest = change.describe().partition("\n")
        site = getattr(change, "site", None)
        if self.hypothesis.phase == "backward" and (site.shared if site else change.in_forward):
            first = f"in the backward pass only, {first}"
        checks = [f"reproduces {plural(len(self.failures), 'failure')}"]
        checks += [f"agrees with {plural(self.agreeing, 'passing case')}"] * bool(self.agreeing)
        notes = [f"This change to the NumPy reference {' and '.join(checks)}."]
        notes += [self.condition] * bool(self.condition)
        if self.equal:
            shown = " and ".join(f"`{text(expression(formula))}`" for formula in self.equal)
            notes.append(f"In these cases, the constant equals {shown}.")
        if self.presumed:
            notes.append(f"It is not confirmed on {len(self.presumed)} more.")
        return "\n".join(filter(None, [first, rest, " ".join(notes)]))


@cache
def _reference() -> Reference:
    return Reference()


class Explaining:
    def __init__(self, evidence: Evidence, conditions: Conditions, seconds: float) -> None:
        self.evidence, self.conditions = evidence, conditions
        self.start, self.seconds = time.thread_time(), seconds
        self.trials: dict[tuple[object, Phase], Trial] = {}
        self.left: list[Failure] = []
        self.found: list[Explanation] = []
        self.best: dict[tuple[Phase, str], Explanation] = {}

    def run(self, failures: Sequence[Failure]) -> tuple[list[Explanation], list[Failure]]:
        """Return the explanations, and the failures that none explains."""
        self.left = sorted(failures, key=lambda failure: failure.size)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            searches = deque((place, self._search(place)) for place in self._places())
            while searches and not self._spent(SEARCHING):
                place, search = searches.popleft()
                until = min(time.thread_time() + TURN, self.start + SEARCHING * self.seconds)
                waits = place[0] == "backward" and ("forward", place[1]) in dict(searches)
                if (waits and not self._spent(0.5)) or (
                    self._at(place) and any(time.thread_time() > until for _ in search)
                ):
                    searches.append((place, search))
            for place, explanation in self.best.items():
                if set(explanation.failures) <= set(self._at(place)):
                    self._adopt(explanation)
        return self.found, self.left

    def _spent(self, share: float = 1.0) -> bool:
        return time.thread_time() - self.start >= share * self.seconds

    def _places(self) -> list[tuple[Phase, str]]:
        """Each pass and op that goes wrong first. An op that fails alone is the better suspect."""
        groups: dict[tuple[Phase, str], list[Failure]] = defaultdict(list)
        for failure in filter(_is_direct, self.left):
            groups[failure.phase, failure.subject].append(failure)
        # A slight error in the outputs may pass, and then show only in the gradients.
        counts = Counter((failure.phase, failure.subject) for failure in self.evidence.failures)
        places = [
            (phase, subject)
            for phase, subject in groups
            if phase != "backward" or counts[phase, subject] > counts["forward", subject] / 2
        ]
        return sorted(places, key=lambda place: (groups[place][0].size[:2], -len(groups[place])))

    def _at(self, place: tuple[Phase, str]) -> list[Failure]:
        return [f for f in self.left if (f.phase, f.subject) == place and _is_direct(f)]

    def _trial(self, failure: Failure, phase: Phase, steps: int = STEPS) -> Trial:
        assert failure.first is not None
        given = failure.given
        if phase == failure.phase == "backward":  # What follows a wrong gradient adds nothing.
            steps = min(steps, judged_steps(failure.golden.case, "forward"))
            given = [one for one in given if role(one[0].name).phase != "update"]
        steps = max(steps, failure.first[0].step + 1)
        if (key := ((failure, steps), phase)) not in self.trials:
            golden, dtype = failure.golden, failure.result.dtype
            self.trials[key] = Trial(_reference(), golden, dtype, given, phase, steps)
        return self.trials[key]

    def _passing_trial(self, result: Result, phase: Phase) -> Trial:
        if (key := (result.key, phase)) not in self.trials:
            golden = self.evidence.golden(result.case)
            wanted = targets(golden, result.dtype, self.evidence.scope)
            given = [(target, target.expected) for target in wanted if target.required]
            self.trials[key] = Trial(_reference(), golden, result.dtype, given, phase, STEPS)
        return self.trials[key]

    def _search(self, place: tuple[Phase, str]) -> Iterator[None]:
        """Yields after each candidate. One bug's failures may hide another's, so it goes on."""
        every = [f for f in self.evidence.failures if (f.phase, f.subject) == place]
        precise = set(most_precise(every))
        while failures := [f for f in self._at(place) if f in precise]:
            jury, solved = evenly(failures, CONFIRMATIONS), None
            for trial, hypotheses in self._rounds(jury):
                for hypothesis in hypotheses:
                    if trial.fit(hypothesis) is Fit.MATCH:
                        self._weigh(place, hypothesis, jury)
                        if hypothesis.unknown and hypothesis.unknown is not solved:
                            solved = hypothesis.unknown
                            self._solve_again(place, hypothesis, jury)
                        if (best := self.best.get(place)) and best.exact and not best.left:
                            break
                    yield
                best = self.best.get(place)
                if best and ((best.exact and not best.left) or self._spent(0.6)):
                    break
            if not (best := self.best.pop(place, None)):
                return
            self._adopt(best)

    def _solve_again(
        self, place: tuple[Phase, str], rough: Hypothesis, jury: list[Failure]
    ) -> None:
        """A number that the probe hardly depends on is better read off a case that refutes it."""
        trial, best = self._trial(jury[0], rough.phase), self.best.get(place)
        if rough.unknown and not (best and best.hypothesis is rough and best.exact):
            blank = Hypothesis(Change(), rough.phase, rough.subjects)
            for hypothesis in Probe(trial, blank).solved(iter([rough.unknown])):
                if hypothesis.formula:
                    self._weigh(place, hypothesis, jury)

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
        trial, subjects = self._trial(failure, failure.phase, steps=1), [failure.subject]
        # A wrong gradient of the loss first shows in the last node.
        if failure.phase == "backward" and all(map(_behind_loss, jury)):
            subjects.insert(0, str(failure.golden.case.loss))
        for subject in subjects:
            yield trial, Probe(trial, _blank(failure.phase, subject)).rounds()

    def _best_probes(self, failures: Sequence[Failure]) -> list[Failure]:
        """First those that have many clearly wrong numbers, and of these the quickest to run."""
        trials = {failure: self._trial(failure, failure.phase, steps=1) for failure in failures}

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

    def _weigh(self, place: tuple[Phase, str], hypothesis: Hypothesis, jury: list[Failure]) -> None:
        """Keep the hypothesis as the best of its place, if the other cases bear it out.

        A failure in which it does not show may have another cause. One in which it gives other
        wrong numbers refutes it, since a near neighbour of a bug agrees with it on most cases.
        """
        fits: dict[Fit, list[Failure]] = defaultdict(list)
        best, left = self.best.get(place), 0
        for failure in list(jury):
            fit = self._trial(failure, hypothesis.phase).fit(hypothesis)
            fits[fit].append(failure)
            if fit not in (Fit.MATCH, Fit.NEAR):  # It is likely to refute the next one too.
                jury.insert(0, jury.pop(jury.index(failure)))
                left += 1
                if fit is Fit.MISMATCH or 3 * left > 2 * len(jury) or (best and left > best.left):
                    return
        if hypothesis.formula and any(
            self._trial(f, hypothesis.phase).finite.all() for f in fits[Fit.CLOSE]
        ):
            return  # The number is only nearly right.
        found = Explanation(hypothesis, fits[Fit.MATCH], left, exact=not fits[Fit.CLOSE])
        if (
            (not best or _rank(found) > _rank(best))
            and self._is_telling(hypothesis, found.failures, left)
            and self._agrees_with_passes(found)
            and (not best or _rank(found) > _rank(best))
        ):
            self.best[place] = found

    def _is_telling(self, hypothesis: Hypothesis, matched: Sequence[Failure], left: int) -> bool:
        """Whether one of thousands of wrong candidates would not have done as well."""
        cases = len({failure.result.case for failure in matched})
        variables = len(set(VARIABLE.findall(hypothesis.formula)))
        if cases < max(variables + 1, 2 if left else 1):
            return False
        trials = [self._trial(failure, hypothesis.phase) for failure in matched]
        if not any(trial.fit(hypothesis, SHARP) is Fit.MATCH for trial in trials):
            return False
        if hypothesis.phase == "forward" and cases < 3:  # A loss is one number, its gradient many.
            whole = (self._trial(failure, "backward") for failure in matched)
            pairs = zip(whole, trials, strict=True)
            trials = [one if one.fit(hypothesis) is Fit.MATCH else other for one, other in pairs]
        digits = np.concatenate([trial.digits() for trial in trials])
        solved_for = digits.max(initial=0) if hypothesis.formula else 0
        return bool(digits.sum() - solved_for >= TELLING or cases >= 3)

    def _agrees_with_passes(self, found: Explanation) -> bool:
        """A bug in one of a backend's several paths spares some cases.

        A trait must then select the path, or the cases that it spares must be few.
        """
        hypothesis = found.hypothesis
        passes = [r for r in self.evidence.passes if hypothesis.subjects & set(r.uses)]
        tried = evenly([r for r in passes if r.dtype not in HALF] or passes, PASSES)
        against = [
            r for r in tried if self._passing_trial(r, hypothesis.phase).contradicts(hypothesis)
        ]
        found.agreeing, found.against = len(tried) - len(against), len(against)
        if not against:
            return True
        found.exact, condition = False, self.conditions.of(found.failures, against)
        if not condition.passed:
            traits = " and ".join(trait.phrase for trait in condition.traits)
            found.condition = f"It holds only with {traits}."
            return True
        exceptions = list(dict.fromkeys(result.case for result in against))
        found.condition = f"The backend is right all the same in {', '.join(exceptions)}."
        return MAJORITY * len(exceptions) <= len({f.result.case for f in found.failures})

    def _adopt(self, found: Explanation) -> None:
        """Give it all the failures that it reproduces, in other ops that share the code too."""
        self._weigh_rivals(found)
        places = {(failure.phase, failure.subject) for failure in found.failures}
        phase, known, strikes = found.hypothesis.phase, set(found.failures), Counter[object]()
        for failure in (failure for failure in self.left if failure not in known):
            place, subjects = (failure.phase, failure.subject), found.hypothesis.subjects
            if failure.phase == phase:
                loss = subjects & LOSSES.keys() and failure.golden.case.loss
                subjects |= {loss or failure.subject}
            if self._spent() or strikes[place] > 2 or not subjects & set(failure.result.uses):
                found.presumed += [failure] * (place in places and not found.left)
                continue
            wider = replace(found.hypothesis, subjects=subjects)
            fit = self._trial(failure, phase).fit(wider)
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

    def _weigh_rivals(self, found: Explanation) -> None:
        """A constant may be a size that these cases happen to share. Other ops' may tell."""

        def matches(hypothesis: Hypothesis, failure: Failure) -> bool:
            wider = replace(hypothesis, subjects=hypothesis.subjects | {failure.subject})
            return self._trial(failure, hypothesis.phase).fit(wider) is Fit.MATCH

        constant = found.hypothesis
        equal = [
            rival
            for rival in constant.rivals
            if not self._spent()
            and all(matches(rival, failure) for failure in found.failures)
            and self._agrees_with_passes(replace(found, hypothesis=rival))
        ]
        others = [f for f in self.left if f.phase == constant.phase and f not in found.failures]
        others = evenly(others, PASSES // 4) if equal else []
        found.hypothesis = max(
            [constant, *equal[: 4 * RIVALS]], key=lambda one: sum(matches(one, f) for f in others)
        )
        if found.hypothesis is constant:
            found.equal = [one.formula for one in equal if ".shape" not in one.formula][:RIVALS]

    def _follows(self, failure: Failure, hypothesis: Hypothesis) -> bool:
        """Whether a forward change acts in a case whose first outputs are right all the same."""
        if failure.phase == "forward" and _is_direct(failure):
            return False
        trial = self._trial(failure, "backward")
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


def _is_blurred(failure: Failure, fit: Fit) -> bool:
    return fit is Fit.CLOSE or (fit is Fit.MISMATCH and failure.result.dtype in HALF)


def _rank(explanation: Explanation) -> tuple[int, bool, int]:
    return -explanation.left, explanation.exact, -explanation.against


def _is_direct(failure: Failure) -> bool:
    """Wrong outputs after an update may come from any earlier step that the golden leaves out."""
    assert failure.first is not None
    late = failure.first[0].step >= judged_steps(failure.golden.case, "forward")
    known = failure.subject in OPS.keys() | OPTIMIZERS.keys() | LOSSES.keys()
    return known and failure.phase != "placement" and not (late and failure.phase == "forward")


def _behind_loss(failure: Failure) -> bool:
    case = failure.golden.case
    return bool(case.loss) and failure.node is case.nodes[-1]

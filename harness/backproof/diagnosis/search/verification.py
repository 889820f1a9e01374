"""Hold a change that fits one failure to the other failures and to the passing cases."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backproof.diagnosis.conditions import Conditions
from backproof.diagnosis.evidence import Failure, evenly
from backproof.diagnosis.search.change import Hypothesis
from backproof.diagnosis.search.equations import expression, text
from backproof.diagnosis.search.explanation import Explanation
from backproof.diagnosis.search.moves import BLOCKS
from backproof.diagnosis.search.trial import Fit
from backproof.diagnosis.search.trials import Trials
from backproof.tensors.dtypes import HALF

PASSES = 48
MAJORITY = 5
"""Cases that a change must reproduce for each that passes in spite of it, for no known reason."""
TELLING = 6.5
"""A change must get this many digits of wrong numbers right, or reproduce three cases."""
SHARP = 20
"""In one failure at least, it must be this many times closer to the backend than the golden is."""
VARIABLE = re.compile(r"(?<![\w.'])(?!np\.|max\()[a-z_][\w.\[\]'-]*")
RIVALS = 2
"""How many other readings of a constant a finding gives."""


class Verifier:
    def __init__(self, trials: Trials, conditions: Conditions) -> None:
        self.trials, self.conditions, self.evidence = trials, conditions, trials.evidence

    def weigh(
        self, hypothesis: Hypothesis, jury: list[Failure], best: Explanation | None
    ) -> Explanation | None:
        """The explanation, if the cases bear it out and it beats the best so far.

        A failure in which it does not show may have another cause. One in which it gives other
        wrong numbers refutes it, since a near neighbour of a bug agrees with it on most cases.
        Either moves to the front of the jury, as it is likely to refute the next one too.
        """
        if hypothesis.change.repeats_side_effect():
            return None
        fits: dict[Fit, list[Failure]] = defaultdict(list)
        left = 0
        for failure in list(jury):
            fit = self.trials.failing(failure, hypothesis.phase).fit(hypothesis)
            fits[fit].append(failure)
            if fit not in (Fit.MATCH, Fit.NEAR):
                jury.insert(0, jury.pop(jury.index(failure)))
                left += 1
                if fit is Fit.MISMATCH or 3 * left > 2 * len(jury) or (best and left > best.left):
                    return None
        close = (self.trials.failing(failure, hypothesis.phase) for failure in fits[Fit.CLOSE])
        if hypothesis.formula and any(trial.finite.all() for trial in close):
            return None  # The number is only nearly right.
        found = Explanation(hypothesis, fits[Fit.MATCH], left, exact=not fits[Fit.CLOSE])
        if best and rank(found) <= rank(best):
            return None
        if not self._is_telling(hypothesis, found.failures, left):
            return None
        found.consistent = self._agrees_with_passes(found)
        return None if best and rank(found) <= rank(best) else found

    def _is_telling(self, hypothesis: Hypothesis, matched: Sequence[Failure], left: int) -> bool:
        """Whether one of thousands of wrong candidates would not have done as well."""
        cases = len({failure.result.case for failure in matched})
        variables = len(set(VARIABLE.findall(hypothesis.formula)))
        fitted = hypothesis.formula or hypothesis.change.tile
        if cases < max(variables + 1, 2 if left or fitted else 1):
            return False
        trials = [self.trials.failing(failure, hypothesis.phase) for failure in matched]
        if not any(trial.fit(hypothesis, SHARP) is Fit.MATCH for trial in trials):
            return False
        if hypothesis.unknown and not variables:  # Any number below some limit may fit.
            for factor in ("3", "0.3"):
                other = hypothesis.unknown.make(f"{factor} * ({hypothesis.formula})")
                if all(t.fit(replace(hypothesis, change=other)) is Fit.MATCH for t in trials):
                    return False
        if hypothesis.phase == "forward" and cases < 3:  # A loss is one number, its gradient many.
            whole = (self.trials.failing(failure, "backward") for failure in matched)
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
            r for r in tried if self.trials.passing(r, hypothesis.phase).contradicts(hypothesis)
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

    def other_tiles(self, found: Explanation) -> list[int]:
        """The other sizes of tile that the cases bear out as well."""
        if not found.hypothesis.change.tile:
            return []
        own, make = found.hypothesis.change.tile

        def fits(size: int) -> bool:
            other = replace(found.hypothesis, change=make(str(size)))
            trials = (self.trials.failing(failure, other.phase) for failure in found.failures)
            rival = replace(found, hypothesis=other)
            return (
                all(trial.fit(other) is Fit.MATCH for trial in trials)
                and self._agrees_with_passes(rival)
                and rival.against <= found.against
            )

        return [size for size in BLOCKS if size != own and fits(size)]

    def weigh_rivals(self, found: Explanation, left: Sequence[Failure]) -> None:
        """A constant may be a size that these cases happen to share. Other ops' may tell."""

        def matches(hypothesis: Hypothesis, failure: Failure) -> bool:
            wider = replace(hypothesis, subjects=hypothesis.subjects | {failure.subject})
            return self.trials.failing(failure, hypothesis.phase).fit(wider) is Fit.MATCH

        constant = found.hypothesis
        equal = [
            rival
            for rival in constant.rivals
            if all(matches(rival, failure) for failure in found.failures)
            and self._agrees_with_passes(replace(found, hypothesis=rival))
        ]
        others = [f for f in left if f.phase == constant.phase and f not in found.failures]
        others = evenly(others, PASSES // 4) if equal else []
        found.hypothesis = max(
            [constant, *equal[: 4 * RIVALS]], key=lambda one: sum(matches(one, f) for f in others)
        )
        if found.hypothesis is constant:
            shown = (text(expression(one.formula)) for one in equal if ".shape" not in one.formula)
            found.equal = list(dict.fromkeys(shown))[:RIVALS]


def rank(explanation: Explanation) -> tuple[bool, int, bool, int]:
    return explanation.consistent, -explanation.left, explanation.exact, -explanation.against

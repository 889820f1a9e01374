"""The trials of a run's failing and passing cases, each made once."""

from functools import cache

from backproof.diagnosis.evidence import Evidence, Failure
from backproof.diagnosis.search.reference import Reference
from backproof.diagnosis.search.trial import Trial
from backproof.interface.replay import judged_steps
from backproof.judge.targets import targets
from backproof.results.case import Result
from backproof.tensors.names import role
from backproof.tensors.roles import Phase

STEPS = 8
"""A long case is followed this far, or to its first wrong step."""


@cache
def _reference() -> Reference:
    return Reference()


class Trials:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.trials: dict[tuple[object, Phase], Trial] = {}

    def failing(self, failure: Failure, phase: Phase, steps: int = STEPS) -> Trial:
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

    def passing(self, result: Result, phase: Phase) -> Trial:
        if (key := (result.key, phase)) not in self.trials:
            golden = self.evidence.golden(result.case)
            wanted = targets(golden, result.dtype, self.evidence.scope)
            given = [(target, target.expected) for target in wanted if target.required]
            self.trials[key] = Trial(_reference(), golden, result.dtype, given, phase, STEPS)
        return self.trials[key]

"""The traits that separate failing cases from passing ones."""

from collections.abc import Sequence
from typing import NamedTuple

from backproof.diagnosis.evidence import Evidence, Failure, evenly
from backproof.model.golden import Golden
from backproof.model.traits import subjects
from backproof.ops.traits import Trait
from backproof.results.case import Result
from backproof.tensors.dtypes import HALF

MOST_TRAITS = 3
MOST_PASSES = 1500


class Condition(NamedTuple):
    traits: list[Trait]
    """Every failing case has them all."""
    failed: int
    passed: int
    """How many results that have them all passed even so."""

    def describe(self) -> str:
        share = f"{self.failed} of {self.failed + self.passed}" if self.passed else "all"
        if not self.traits:
            return "" if self.passed or self.failed < 2 else "always: no case of this kind passes"
        # With few failures, some trait or other always separates them by chance.
        if self.failed < 2 or self.passed > self.failed:
            return ""
        phrases = " and ".join(trait.phrase for trait in self.traits)
        return f"only with {phrases} ({share} such cases fail)"


class Conditions:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._subjects: dict[str, dict[str, set[Trait]]] = {}
        self._forward_only: set[str] = set()

    def of(self, failures: Sequence[Failure]) -> Condition:
        """For wrong numbers, only the traits of what goes wrong first count."""
        failing = [self._traits(f.result, f.golden, {f.subject}) or set() for f in failures]
        training = all(failure.phase in ("backward", "update") for failure in failures)
        return self._separate(failing, {failure.subject for failure in failures}, training)

    def of_results(self, results: Sequence[Result]) -> Condition:
        """For errors and crashes, which do not tell where they happened."""
        kinds = {kind for result in results for kind in self._subjects_of(result, None)}
        return self._separate([self._traits(r, None, kinds) or set() for r in results], kinds)

    def _separate(
        self, failing: Sequence[set[Trait]], kinds: set[str], training: bool = False
    ) -> Condition:
        """Choose greedily among the traits that all the failures share.

        A case that only runs forward says nothing about a bug in training.
        """
        shared = sorted(set.intersection(*failing))
        passes = evenly(self.evidence.passes, MOST_PASSES)
        passing = [
            traits
            for result in passes
            if (traits := self._traits(result, None, kinds)) is not None
            and not (training and result.case in self._forward_only)
        ]
        chosen: list[Trait] = []
        while passing and shared and len(chosen) < MOST_TRAITS:
            best = min(shared, key=lambda t: (sum(t in one for one in passing), t.usual, t.broad))
            left = [traits for traits in passing if best in traits]
            # A default that rules out only a few passing cases is no explanation.
            if len(left) > len(passing) * (0.5 if best.usual else 0.9):
                shared.remove(best)
            else:
                chosen.append(best)
                passing = left
        return Condition(chosen, len(failing), len(passing))

    def _traits(self, result: Result, golden: Golden | None, kinds: set[str]) -> set[Trait] | None:
        """None if the case has none of these ops, optimizers or losses."""
        found = [
            traits for kind, traits in self._subjects_of(result, golden).items() if kind in kinds
        ]
        width = "a 16-bit dtype" if result.dtype in HALF else "float32 or float64"
        return {Trait(result.dtype), Trait(width)}.union(*found) if found else None

    def _subjects_of(self, result: Result, golden: Golden | None) -> dict[str, set[Trait]]:
        if result.case not in self._subjects:
            case = (golden or self.evidence.golden(result.case)).case
            self._subjects[result.case] = subjects(case)
            if not any(step.differentiates or step.updates for step in case.steps):
                self._forward_only.add(result.case)
        return self._subjects[result.case]

"""The traits that separate failing cases from passing ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from backproof.diagnosis.evidence import Evidence, Failure, evenly
from backproof.model.golden import Golden
from backproof.model.traits import subjects
from backproof.ops.traits import Trait
from backproof.results.case import Result
from backproof.tensors.dtypes import HALF

MOST_TRAITS = 3
MOST_PASSES = 1500
MOST_DECLINED = 100
CHANCE = 0.05
"""A trait is left out if failures that fell at random would share one like it this often."""

Described: TypeAlias = tuple[Result, set[Trait]]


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
        if self.failed < 2 or self.passed > self.failed:
            return ""
        phrases = " and ".join(trait.phrase for trait in self.traits)
        return f"only with {phrases} ({share} such cases fail)"


class Conditions:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._subjects: dict[str, dict[str, set[Trait]]] = {}
        self._forward_only: set[str] = set()

    def of(self, failures: Sequence[Failure], passes: Sequence[Result] | None = None) -> Condition:
        """For wrong numbers, only the traits of what goes wrong first count."""
        failing = [(f.result, self._traits(f.result, f.golden, {f.subject})) for f in failures]
        training = all(failure.phase in ("backward", "update") for failure in failures)
        kinds = {failure.subject for failure in failures}
        return self._separate(failing, passes or self.evidence.passes, kinds, training)

    def of_results(self, results: Sequence[Result]) -> Condition:
        """For errors and crashes, which do not tell where they happened."""
        kinds = {kind for result in results for kind in self._subjects_of(result, None)}
        failing = [(result, self._traits(result, None, kinds)) for result in results]
        return self._separate(failing, self.evidence.passes, kinds)

    def _separate(
        self,
        failing: Sequence[Described],
        passes: Sequence[Result],
        kinds: set[str],
        training: bool = False,
    ) -> Condition:
        """Choose greedily among the traits that all the failures share.

        A case that only runs forward says nothing about a bug in training.
        """
        shared = sorted(set.intersection(*(traits for _, traits in failing)))
        passing = [
            (result, traits)
            for result, traits in self._described(passes, kinds, MOST_PASSES)
            if not (training and result.case in self._forward_only)
        ]
        chosen: list[Trait] = []
        while passing and shared and len(chosen) < MOST_TRAITS:
            having = {t: [one for one in passing if t in one[1]] for t in shared}
            fewest = min(map(len, having.values()))
            best = self._most_general([t for t in shared if len(having[t]) == fewest], kinds)
            rivals = sum(len(left) < len(passing) for left in having.values())
            # A default that rules out only a few passing cases is no explanation.
            weak = fewest > len(passing) * (0.5 if best.usual else 0.9)
            if not weak and rivals * _chance(failing, having[best], passing) <= CHANCE:
                chosen.append(best)
                passing = having[best]
            shared.remove(best)
        return Condition(chosen, len(failing), len(passing))

    def _most_general(self, equals: Sequence[Trait], kinds: set[str]) -> Trait:
        """Traits may go together only because the backend declines one without the other."""
        others = self.evidence.declined if equals[1:] else []
        declined = [traits for _, traits in self._described(others, kinds, MOST_DECLINED)]
        return min(equals, key=lambda t: (t.usual, t.broad, -sum(t in one for one in declined)))

    def _described(self, results: Sequence[Result], kinds: set[str], most: int) -> list[Described]:
        """Those that have one of these ops, optimizers or losses."""
        alike = [result for result in results if not result.uses or kinds & set(result.uses)]
        described = ((result, self._traits(result, None, kinds)) for result in evenly(alike, most))
        return [(result, traits) for result, traits in described if traits]

    def _traits(self, result: Result, golden: Golden | None, kinds: set[str]) -> set[Trait]:
        """Empty if the case has none of these ops, optimizers or losses."""
        found = [
            traits for kind, traits in self._subjects_of(result, golden).items() if kind in kinds
        ]
        width = "a 16-bit dtype" if result.dtype in HALF else "float32 or float64"
        return {Trait(result.dtype), Trait(width)}.union(*found) if found else set()

    def _subjects_of(self, result: Result, golden: Golden | None) -> dict[str, set[Trait]]:
        if result.case not in self._subjects:
            case = (golden or self.evidence.golden(result.case)).case
            self._subjects[result.case] = subjects(case)
            if not any(step.differentiates or step.updates for step in case.steps):
                self._forward_only.add(result.case)
        return self._subjects[result.case]


def _chance(*groups: Sequence[Described]) -> float:
    """Given the failures, the passes with a trait and all passes: Fisher's exact test.

    A case counts once, since its dtypes fail together.
    """
    failed, having, passed = (len({result.case for result, _ in group}) for group in groups)
    if len(groups[1]) < len(groups[2]) and having == passed:  # The trait is a dtype.
        failed, having, passed = map(len, groups)
    return math.comb(failed + having, failed) / math.comb(failed + passed, failed)

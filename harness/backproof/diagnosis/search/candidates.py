"""All the changes that may explain one failure, in rounds from the simplest to the least likely."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from backproof.diagnosis.search import options, tensors, terms
from backproof.diagnosis.search.change import Change, Hypothesis
from backproof.diagnosis.search.hook import RANKS
from backproof.diagnosis.search.tensors import Tensor, Use
from backproof.diagnosis.search.term import written
from backproof.diagnosis.search.tracing import Site, Trace
from backproof.diagnosis.search.trial import Reach, Trial
from backproof.diagnosis.search.unknowns import Unknown, constants, formulas, solve
from backproof.ops.declaration import Options
from backproof.tensors.arrays import Array

Candidates = Iterator[Change | Unknown]
OF_OPTIONS: dict[Callable[[Options], Candidates], int] = {
    options.ignored: 0,
    options.confused: 3,
    options.fixed: 3,
    options.scaled: 4,
}
OF_SITES: dict[Callable[[Site], Candidates], int] = {
    terms.dropped: 1,
    terms.slips: 2,
    terms.mixed_up: 3,
    terms.other_constant: 3,
    terms.other_factor: 3,
    terms.inlined: 4,
    terms.stale: 5,
    terms.wrapped: 5,
    terms.shifted: 5,
    terms.extended: 6,
    terms.along_axes: 7,
}
OF_TENSORS: dict[Callable[[Tensor, Use, Trace], Candidates], int] = {
    tensors.plain: 0,
    tensors.misplaced: 3,
    tensors.along_axes: 3,
    tensors.scaled: 4,
}
"""With each kind of candidate, the round in which it comes. At a less likely site it is later."""
OTHER_ORDERS = 4
ROUNDS = 12


class Probe:
    """A failure on which every candidate is tried."""

    def __init__(self, trial: Trial, blank: Hypothesis) -> None:
        self.trial, self.blank = trial, blank

    def rounds(self) -> Iterator[Iterator[Hypothesis]]:
        """Each round is to be used up before the next is asked for."""
        trace = Trace(self.trial.reference, self.trial, self.blank)
        return (self.solved(candidates) for candidates in self._rounds(trace))

    def _rounds(self, trace: Trace) -> Iterator[Candidates]:
        op, uses = trace.op, tensors.tensors_of(trace)
        suspects = [
            (tensor, use)
            for tensor, use in uses.items()
            if self._reach(tensors.poisoned(tensor, use)) is not Reach.TOO_LITTLE
        ]
        ranked: dict[int, list[Site]] = defaultdict(list)
        for number in range(ROUNDS):
            if number == 1:  # The first round needs none of this work.
                for site in trace.sites():
                    ranked[self._delay(site)].append(site)
            parts = [make(op) for make, at in OF_OPTIONS.items() if at == number and op]
            for at_site, first in OF_SITES.items():
                parts += map(at_site, ranked[number - first])
            for on_tensor in (make for make, at in OF_TENSORS.items() if at == number):
                parts += (on_tensor(*suspect, trace) for suspect in suspects)
            parts += [tensors.other_orders(trace)] * (number == OTHER_ORDERS)
            yield chain.from_iterable(parts)

    def _reach(self, change: Change | None) -> Reach | None:
        return self.trial.reach(replace(self.blank, change=change)) if change else None

    def _delay(self, site: Site) -> int:
        """How many rounds a site waits, going by the tensors that a wrong value there spoils."""
        reach, real = self._reach(terms.poisoned(site)), terms.kind_of(site.value) == "real"
        if reach is Reach.TOO_LITTLE and isinstance(site.value, float):
            reach = self._reach(written(site, "1e3 * E"))  # Python's `max` may drop a NaN.
        recomputed = site.shared and site.in_forward
        if reach is Reach.TOO_LITTLE and real:
            return ROUNDS
        delays = {Reach.EXACT: 0, Reach.MORE: 1, None: 0 if site.value is None else 2}
        return delays.get(reach, 3) + recomputed

    def solved(self, candidates: Candidates) -> Iterator[Hypothesis]:
        """A number that has no solution comes as the blank, so that the caller sees time pass."""
        for one in candidates:
            if isinstance(one, Change):
                yield replace(self.blank, change=one)
            elif (value := solve(one, self._residual, self.trial.error)) is None:
                yield self.blank
            else:
                yield from self._spelt(one, value)

    def _spelt(self, unknown: Unknown, value: float) -> Iterator[Hypothesis]:
        """A round number comes before a formula, which must then be needed in another case."""

        def distance(formula: str) -> float:
            residual = self._residual(unknown.make(formula))
            return np.inf if residual is None else float(np.linalg.norm(residual))

        def fitting(spellings: list[str]) -> Iterator[Hypothesis]:
            close = (one for one in spellings if distance(one) <= noise)
            return (
                replace(self.blank, change=unknown.make(one), formula=one, unknown=unknown)
                for one in close
            )

        noise = 3 * distance(repr(float(value))) + 0.05
        simple = tuple(fitting(formulas(value, unknown.scope, 1)))
        yield from (one for one in simple if RANKS in one.formula)
        short, long = constants(value)
        yield from (replace(one, rivals=simple) for one in fitting(short))
        yield from simple
        yield from (replace(one, rivals=simple) for one in fitting(long))
        yield from fitting(formulas(value, unknown.scope, 2))

    def _residual(self, change: Change) -> Array | None:
        predicted = self.trial.predict(replace(self.blank, change=change))
        return None if predicted is None else self.trial.residual(predicted)

"""Find the catalogued faults that a backend has, replaying as few cases as will do."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from backproof.diagnosis.evidence import Evidence, Failure, evenly, most_precise
from backproof.diagnosis.matching import Fit, fit, refutes, would_fail
from backproof.faults.fault import Fault

PROBES = 3
"""Cases of a group on which the whole catalogue is tried."""
CONFIRMATIONS = 12
"""Further cases on which a fault that matches one of those is replayed."""
TIE_BREAKERS = 120
MAJORITY = 3
"""Failures that a fault must explain for each one of the same pass and op that nothing does."""


@dataclass(eq=False)
class Cause:
    faults: list[Fault]
    """One, or all those that the cases cannot tell apart."""
    confirmed: list[Failure] = field(default_factory=list)
    """Failures whose numbers the fault reproduces."""
    presumed: list[Failure] = field(default_factory=list)
    """Failures that it applies to, but that could not be checked."""


class Naming:
    def __init__(self, evidence: Evidence, catalogue: Sequence[Fault], seconds: float) -> None:
        self.evidence, self.catalogue = evidence, catalogue
        self.failures = sorted(evidence.failures, key=lambda failure: failure.size)
        self.start, self.seconds = time.thread_time(), seconds
        self.fits: dict[tuple[str, Failure], Fit] = {}
        self.causes: list[Cause] = []
        self.probed: set[Failure] = set()

    def run(self) -> tuple[list[Cause], list[Failure]]:
        """Return the causes, and the failures that none explains."""
        left = self.failures
        # Taking one cause's failures away can uncover a rarer cause in the same group.
        while left and self._search(left):
            left = [failure for failure in left if not self._assign(failure)]
        causes = [cause for cause in self.causes if cause.confirmed]
        doubted = [cause for cause in causes if self._doubted(cause, left)]
        left = left + [f for cause in doubted for f in cause.confirmed + cause.presumed]
        return [c for c in causes if c not in doubted], sorted(left, key=lambda f: f.size)

    def _doubted(self, cause: Cause, unexplained: Sequence[Failure]) -> bool:
        """Whether one unknown bug, equal to the fault on some cases, is more likely."""
        places = {(f.phase, f.subject) for f in cause.confirmed}
        precise = {f.result.dtype for f in most_precise(cause.confirmed)}
        confirmed = [f for f in cause.confirmed if f.result.dtype in precise]
        against = [
            f for f in unexplained if (f.phase, f.subject) in places and f.result.dtype in precise
        ]
        if len(confirmed) < MAJORITY * len(against):
            return True
        fault = cause.faults[0]
        differing = [f for f in against if self.fits.get((fault.id, f)) is Fit.MISMATCH]
        return any(refutes(failure, fault) for failure in evenly(differing, CONFIRMATIONS))

    def _spent(self, share: float = 1.0) -> bool:
        return time.thread_time() - self.start > share * self.seconds

    def _fit(self, fault: Fault, failure: Failure) -> Fit:
        if (fault.id, failure) not in self.fits:
            self.fits[fault.id, failure] = fit(fault, failure)
        return self.fits[fault.id, failure]

    def _search(self, failures: Sequence[Failure]) -> bool:
        """Try the catalogue on a few cases of each group. Return whether a cause was found."""
        groups: dict[tuple[str, str], list[Failure]] = defaultdict(list)
        for failure in failures:
            groups[failure.phase, failure.subject].append(failure)
        largest_first = sorted(groups.values(), key=lambda group: -len(group))
        probes = [evenly(most_precise(group), PROBES) for group in largest_first]
        found = len(self.causes)
        for turn in range(PROBES):
            for probe in (chosen[turn] for chosen in probes if turn < len(chosen)):
                if probe not in self.probed and not self._explaining(probe):
                    self.probed.add(probe)
                    self._probe(probe, failures)
        return len(self.causes) > found

    def _probe(self, probe: Failure, failures: Sequence[Failure]) -> None:
        candidates = []
        for fault in self.catalogue:
            # Stop early enough to leave time for confirming what has been found.
            if self._spent(0.7):
                return
            if self._fit(fault, probe) is Fit.MATCH and self._holds_up(fault, probe, failures):
                candidates.append(fault)
        if candidates:
            self.causes.append(Cause(self._best(candidates, failures)))

    def _holds_up(self, fault: Fault, probe: Failure, failures: Sequence[Failure]) -> bool:
        """Different bugs can agree on a small case, but not on most of the cases they break."""
        applicable = most_precise([f for f in failures if fault.applies(f.golden.case)])
        fits = [self._fit(fault, one) for one in {probe, *evenly(applicable, CONFIRMATIONS)}]
        return fits.count(Fit.MATCH) >= 2 * fits.count(Fit.MISMATCH)

    def _best(self, candidates: list[Fault], failures: Sequence[Failure]) -> list[Fault]:
        """Drop a candidate wherever another explains a case, failed or passed, and it does not."""
        for failure in evenly(most_precise(failures), TIE_BREAKERS):
            if len(candidates) == 1 or self._spent():
                return candidates
            fitting = [f for f in candidates if self._fit(f, failure) is Fit.MATCH]
            if len(fitting) > 1 and failure.phase == "forward":
                exact = [f for f in fitting if fit(f, failure, strict=True) is Fit.MATCH]
                fitting = exact or fitting
            candidates = fitting or candidates
        for result in self.evidence.passes:
            if len(candidates) == 1 or self._spent():
                break
            golden, scope = self.evidence.golden(result.case), self.evidence.scope
            fitting = [f for f in candidates if not would_fail(f, golden, result.dtype, scope)]
            candidates = fitting or candidates
        return candidates

    def _explaining(self, failure: Failure) -> Cause | None:
        for cause in self.causes:
            fits = (self._fit(fault, failure) for fault in cause.faults)
            if not self._spent() and all(one in (Fit.MATCH, Fit.NEAR) for one in fits):
                return cause
        return None

    def _assign(self, failure: Failure) -> bool:
        if cause := self._explaining(failure):
            cause.confirmed.append(failure)
            return True
        for cause in self.causes:
            fault = cause.faults[0]
            alike = any(
                (f.phase, f.subject) == (failure.phase, failure.subject) for f in cause.confirmed
            )
            unchecked = self.fits.get((fault.id, failure), Fit.UNKNOWN) is Fit.UNKNOWN
            if alike and unchecked and fault.applies(failure.golden.case):
                cause.presumed.append(failure)
                return True
        return False

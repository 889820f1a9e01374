"""Make a failing large case as small as it can be while it still fails."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from backproof.diagnosis.evidence import Evidence, Failure
from backproof.generate.recipes import build
from backproof.generate.reference import Reference
from backproof.generate.resizing import resized, sizes_of
from backproof.interface.replay import Replay
from backproof.judge.comparison import judge
from backproof.model.case import Case
from backproof.results.case import Result
from backproof.system.errors import InvalidCase

LEAST = 2
"""At a size of 1, too many different bugs give the same numbers."""
MOST_SIZES = 6
CLEARLY = 8
"""The error stays this far over the tolerance, if it was, or no fault could be recognised."""
NOTABLE = 16
NEXT_VALID = 8
"""A size may have to be a multiple of another, so this many are tried in place of one."""


class Shrinking:
    def __init__(
        self,
        evidence: Evidence,
        result: Result,
        rerun: Callable[[Case, str], Replay],
        deadline: float,
    ) -> None:
        golden = evidence.suite.load(result.case)
        assert golden.recipe
        self.recipe, self.float32_as = golden.recipe, golden.float32_as
        self.result, self.scope, self.rerun, self.deadline = result, evidence.scope, rerun, deadline
        largest = sorted(sizes_of(self.recipe).items(), key=lambda item: -item[1][1])[:MOST_SIZES]
        self.names = {key: name for key, (name, size) in largest if size > LEAST}
        self.sizes = {key: size for key, (_, size) in largest if size > LEAST}
        self.passing: dict[int, int] = {}
        self.failure: Failure | None = None

    def run(self) -> Failure | None:
        """The smallest failure found, under the large case's result. None if it does not recur."""
        needed = [key for key in self.sizes if not self._fails({key: LEAST})]
        for key in needed:
            self._bisect(key)
        if self.failure is None:
            self.deadline = math.inf
            self._fails({})
        return self.failure

    def describe(self) -> str:
        limits = [
            f"with {self.names[key]} = {self.sizes[key]:,}, and passes with {passing:,}"
            for key, passing in self.passing.items()
            if NOTABLE <= passing < self.sizes[key]
        ]
        if limits:
            return f"the size matters: {self.result.case}, shrunk, fails {'; '.join(limits)}"
        sizes = ", ".join(f"{self.names[key]} = {size:,}" for key, size in self.sizes.items())
        return f"the smallest failing sizes that were found for {self.result.case} are {sizes}"

    def _bisect(self, key: int) -> None:
        low = LEAST
        while self.sizes[key] - low > 1 and time.monotonic() < self.deadline:
            middle = (low + self.sizes[key]) // 2
            for size in range(middle, min(middle + NEXT_VALID, self.sizes[key])):
                if (fails := self._fails({key: size})) is not None:
                    break
            low = low if fails else size

    def _fails(self, change: dict[int, int]) -> bool | None:
        """Keep the change if the case then still fails. None if it makes the case invalid."""
        if time.monotonic() > self.deadline:
            return False
        try:
            golden = Reference(build(resized(self.recipe, self.sizes | change))).golden()
        except InvalidCase:
            return None
        golden = replace(golden, float32_as=self.float32_as)
        replay = self.rerun(golden.case, self.result.dtype)
        now = judge(golden, replay, self.result.dtype, self.scope)
        if now.status == "pass":
            self.passing |= change
        failure = Failure(self.result, golden, replay, self.scope)
        clear = (now.worst or math.inf) >= min(CLEARLY, (self.result.worst or math.inf) / 2)
        if now.status != "fail" or not clear or not failure.first:
            return False
        self.failure, self.sizes = failure, self.sizes | change
        return True

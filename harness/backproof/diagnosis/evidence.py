"""What a run leaves behind for the diagnosis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias, TypeVar

from backproof.diagnosis.mishaps import mishap
from backproof.interface.backend import Scope
from backproof.interface.replay import Replay
from backproof.judge.targets import Target, targets
from backproof.model.golden import Golden
from backproof.model.spec import Node
from backproof.results.case import Result
from backproof.store.suite import Suite
from backproof.tensors.arrays import Array
from backproof.tensors.dtypes import HALF
from backproof.tensors.names import parse, role
from backproof.tensors.roles import Phase

T = TypeVar("T")
Size: TypeAlias = tuple[bool, int, int, str]
KEPT_BYTES = 256 << 20


@dataclass(eq=False)
class Failure:
    """A result with wrong numbers or shapes, and those numbers."""

    result: Result
    golden: Golden
    replay: Replay
    scope: Scope
    planted: str | None = None
    """In an audit, the id of the fault whose replay this is, which need not be made again."""

    @cached_property
    def given(self) -> list[tuple[Target, Array]]:
        """Each judged tensor that the backend gave, in computation order."""
        return [
            (target, self.replay.steps[target.step][target.name])
            for target in targets(self.golden, self.result.dtype, self.scope)
            if target.name in self.replay.steps.get(target.step, ())
        ]

    def wrong(self) -> Iterator[tuple[Target, Array]]:
        for target, actual in self.given:
            if actual.shape != target.expected.shape or target.worst(actual) > 1:
                yield target, actual

    @cached_property
    def first(self) -> tuple[Target, Array] | None:
        return next(self.wrong(), None)

    @property
    def tensor(self) -> str:
        return self.first[0].name if self.first else ""

    @property
    def phase(self) -> Phase:
        return role(self.tensor).phase or "update"

    @property
    def node(self) -> Node | None:
        name = parse(self.tensor).node
        return next((node for node in self.golden.case.nodes if node.name == name), None)

    @cached_property
    def subject(self) -> str:
        """The op, optimizer or loss whose tensor goes wrong first."""
        case = self.golden.case
        if self.tensor == "loss":
            return case.loss or ""
        if self.node and self.phase != "update":
            return self.node.op
        return case.optimizer.kind if case.optimizer else ""

    @cached_property
    def size(self) -> Size:
        """Sorts the easiest to study first. A 16-bit run blurs the numbers, so it comes last."""
        case = self.golden.case
        elements = sum(weight.size for weight in case.weights.values())
        elements += sum(value.size for step in case.steps for value in step.tensors.values())
        pieces = len(case.nodes) + bool(case.optimizer)
        return self.result.dtype in HALF, pieces, elements, case.id


@dataclass
class Evidence:
    suite: Suite
    scope: Scope = "training"
    failures: list[Failure] = field(default_factory=list)
    others: list[Result] = field(default_factory=list)
    """Failing results that left no wrong numbers to study."""
    passes: list[Result] = field(default_factory=list)
    mishaps: dict[tuple[str, str], str] = field(default_factory=dict)
    """For those of `others` that have wrong numbers, why studying them went wrong."""
    large: dict[tuple[Phase, str], list[tuple[Size, Result]]] = field(default_factory=dict)
    """Large cases with wrong numbers, which are not kept, by the pass and op that goes wrong."""
    planted: str | None = None
    _bytes: int = 0
    goldens: dict[str, Golden] = field(default_factory=dict)
    """Those that need not be read from the suite."""
    declined: list[Result] = field(default_factory=list)
    """The unsupported results, which show what the backend was never tried on."""

    def add_failure(self, result: Result, golden: Golden, replay: Replay) -> None:
        """Never raises: the result stands, whatever becomes of its diagnosis."""
        failure = Failure(result, golden, replay, self.scope, self.planted)
        try:
            if result.status == "fail" and golden.recipe and failure.first:
                place = failure.phase, failure.subject
                self.large.setdefault(place, []).append((failure.size, result))
                return
            if result.status == "fail" and self._bytes < KEPT_BYTES and failure.first:
                kept = sum(actual.nbytes for _, actual in failure.given)
                self._bytes += 4 * kept  # with the golden
                self.failures.append(failure)
                return
        except Exception as error:
            self.mishaps[result.key] = mishap(error)
        self.others.append(result)

    def golden(self, id: str) -> Golden:
        """The golden of a case that passed, which the run did not keep."""
        if id in self.goldens:
            return self.goldens[id]
        golden = self.suite.load(id)
        if self._bytes < KEPT_BYTES and not golden.recipe:
            self.goldens[id] = golden
            self._bytes += self.suite.path(id).stat().st_size
        return golden


def most_precise(failures: Sequence[Failure]) -> Sequence[Failure]:
    """Leave out the 16-bit runs, if there are others."""
    return [failure for failure in failures if failure.result.dtype not in HALF] or failures


def evenly(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` items from the first on, spread over the whole list."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]

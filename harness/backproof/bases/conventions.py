"""Find which of a rule's conventions an optimizer follows, and which cases it can be held to."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from backproof.backends.numpy import NumpyBackend
from backproof.bases.constructor import Constructor, Convention, Options
from backproof.bases.probes import probes
from backproof.diagnosis.evidence import Failure
from backproof.generate.calibration import measure_scales
from backproof.interface.replay import Replay, replay
from backproof.judge.comparison import judge
from backproof.model.case import Case
from backproof.model.golden import Golden
from backproof.model.options import rule_of
from backproof.model.spec import Optimizer
from backproof.system.errors import BackproofError, Malformed, Unsupported
from backproof.system.suggestions import did_you_mean
from backproof.tensors.arrays import Array, Tensors
from backproof.tensors.dtypes import EPS
from backproof.tensors.names import parse, role_of, state_name, weight_of

Steps = dict[int, Tensors]
SAME = 1e-13
"""Two float64 runs of the reference that are this close compute the same thing."""
SLOT_ULPS = 4
MAX_INITIAL_STEP = 2000


@dataclass
class Fit:
    """How an optimizer relates to one rule."""

    constructor: Constructor
    convention: Convention
    """The one that it follows, or else the nearest."""
    shown: list[str] = field(default_factory=list)
    """The questions whose answer made a difference to the probes, and is not just `off`."""
    failures: list[Failure] = field(default_factory=list)
    slots: dict[str, str] = field(default_factory=dict)
    """The optimizer's own name for each slot that was found in its state."""
    distance: float | None = None
    """On the plain rule, its error over the size of the update. None if no probe ran."""

    @property
    def summary(self) -> str:
        name, rule = self.constructor.name, self._rule(self.shown)
        if self.distance is None:
            return f"{name} could not be probed as {self.constructor.kind}"
        if self.failures:
            return f"{name} follows no convention exactly, and is nearest to {rule}"
        return f"{name} is {rule}"

    @property
    def difference(self) -> str:
        first = self.failures[0]
        return ", ".join(filter(None, [first.golden.case.about, first.result.message]))

    def admit(self, case: Case) -> None:
        """Raise unless the case asks for what the optimizer was found to compute."""
        constructor, asked = self.constructor, _options(case)
        if lacking := constructor.lacks(asked):
            raise Unsupported(f"{constructor.name} takes no {', '.join(lacking)}")
        self._require_convention(case, asked)
        self._require_checkpoint(case, asked)

    def _require_checkpoint(self, case: Case, asked: Options) -> None:
        assert case.optimizer
        rule, state = rule_of(case.optimizer), case.optimizer_state().values()
        slots = [(s, parts) for parts in state for s in rule.slot_shapes(parts["weight"].shape)]
        given, count = [slot in parts for slot, parts in slots], rule.initial_step
        if not count and not any(given):
            return
        if unknown := " or ".join(sorted({slot for slot, _ in slots} - self.slots.keys())):
            raise Unsupported(
                f"cannot resume: {self.constructor.name} was found to hold no {unknown}"
            )
        if not all(given) or count > MAX_INITIAL_STEP:
            raise Unsupported(f"cannot resume without all slots, or after step {MAX_INITIAL_STEP}")
        later = asked | {"initial_step": 1}
        if not count and not _same(_reference(case, asked), _reference(case, later)):
            raise Unsupported("cannot set slots before the first step is counted")

    def _require_convention(self, case: Case, asked: Options) -> None:
        constructor = self.constructor
        computed = constructor.computed(asked, self.convention)
        if computed == asked or _same(_reference(case, asked), _reference(case, computed)):
            return
        # Only an optimizer that is right by one convention is excused from the others.
        if self.failures:
            raise Malformed(f"{self.summary}: {self.difference}")
        own = _reference(case, computed)
        reasons = [
            question
            for question in self.convention
            if (other := self._as_asked(question, asked)) != computed
            and not _same(own, _reference(case, other))
        ]
        raise Unsupported(f"{constructor.name} is {self._rule(reasons)}")

    def _as_asked(self, question: str, asked: Options) -> Options:
        rest = {k: v for k, v in self.convention.items() if k != question}
        return self.constructor.computed(asked, rest)

    def _rule(self, questions: list[str]) -> str:
        answers = ", ".join(
            f"{question}={self.convention[question]}"
            + " if on" * (question in self.constructor.switches)
            for question in questions
        )
        return " with ".join(filter(None, [self.constructor.kind, answers]))


def find_fit(
    constructor: Constructor, run: Callable[[Case], Replay], dtype: str, stated: Convention
) -> Fit:
    """`run` replays a case in `dtype`, and gives all of the optimizer's state as its slots."""
    questions = constructor.questions | _stated(constructor, stated)
    candidates = [dict(zip(questions, one, strict=True)) for one in product(*questions.values())]
    tried = [_Trial(constructor, case, run(case)) for case in probes(constructor)]
    tried = [trial for trial in tried if trial.done.status != "unsupported"]
    ran = [trial for trial in tried if not trial.done.status]

    def misfit(candidate: Convention) -> float:
        """Logarithms, so that a bug in one argument does not outweigh a match without it."""
        return sum(math.log(trial.distance(candidate) + EPS[dtype]) for trial in ran)

    best = min(candidates, key=misfit)
    fit = Fit(constructor, best, distance=ran[0].distance(best) if ran else None)
    for question, answers in constructor.questions.items():
        rivals = [best | {question: answer} for answer in answers if answer != best[question]]
        matters = any(not _same(t.expected(best), t.expected(one)) for one in rivals for t in ran)
        is_off = best[question] == constructor.defaults[question] in (False, "off")
        if (matters or not rivals) and not is_off:
            fit.shown.append(question)
    fit.failures = [failure for trial in tried if (failure := trial.failure(best, dtype))]
    for trial in reversed(ran):  # The plainer probes have the last word.
        fit.slots |= trial.slots(best, dtype)
    return fit


def _stated(constructor: Constructor, stated: Convention) -> dict[str, list[Any]]:
    for question, answer in stated.items():
        about = f"the conventions of {constructor.name}"
        if question not in (known := constructor.questions):
            hint = did_you_mean(question, known) or f" Open: {', '.join(known) or 'nothing'}."
            raise BackproofError(f"{about} name {question}, which is not open.{hint}")
        if answer not in known[question]:
            choices = " or ".join(map(repr, known[question]))
            raise BackproofError(f"in {about}, {question} is {choices}, not {answer!r}")
    return {question: [answer] for question, answer in stated.items()}


class _Trial:
    """One probe, and what the optimizer made of it."""

    def __init__(self, constructor: Constructor, case: Case, done: Replay) -> None:
        self.constructor, self.case, self.done = constructor, case, done
        self.asked, self.known = _options(case), dict[str, Steps]()

    def expected(self, convention: Convention) -> Steps:
        options = self.constructor.computed(self.asked, convention)
        if (key := repr(options)) not in self.known:
            self.known[key] = _reference(self.case, options)
        return self.known[key]

    def distance(self, convention: Convention) -> float:
        if not (expected := self.expected(convention)):
            return math.inf
        error = moved = 0.0
        for step, (name, start) in product(expected, self.case.weights.items()):
            error += _squares(self.done.steps[step][name], expected[step][name])
            moved += _squares(start, expected[step][name])
        return math.sqrt(error / moved) if math.isfinite(error) else 1e30

    def failure(self, convention: Convention, dtype: str) -> Failure | None:
        case = _with_options(self.case, self.constructor.computed(self.asked, convention))
        expected = _weights(self.expected(convention))
        golden = Golden(case, expected, measure_scales(case, expected), (dtype,))
        done = dataclasses.replace(self.done, steps=_weights(self.done.steps))
        result = judge(golden, done, dtype)
        return None if result.status == "pass" else Failure(result, golden, done, "training")

    def slots(self, convention: Convention, dtype: str) -> dict[str, str]:
        """A slot is whichever part of the state has its values, in every step and weight."""
        matches: dict[str, set[str]] = {}
        for step, tensors in self.expected(convention).items():
            for name, value in tensors.items():
                if role_of(name) == "slot":
                    found = set(_holders(self.done.steps[step], weight_of(name), value, dtype))
                    slot = parse(name).part
                    matches[slot] = matches.get(slot, found) & found
        return {slot: own.pop() for slot, own in matches.items() if len(own) == 1}


def _holders(state: Mapping[str, Array], weight: str, value: Array, dtype: str) -> Iterator[str]:
    limit = SLOT_ULPS * max(EPS[dtype], 8 * EPS["float32"]) * abs(value).max()
    for name, held in state.items():
        part = parse(name).part
        fits = part and name == state_name(weight, part) and held.size == value.size
        if fits and abs(held.astype(np.float64).ravel() - value.ravel()).max() <= limit:
            yield part


def _squares(first: Array, second: Array) -> float:
    with np.errstate(all="ignore"):
        return float(((first.astype(np.float64) - second) ** 2).sum())


def _weights(steps: Steps) -> Steps:
    return {n: {k: v for k, v in t.items() if role_of(k) == "weight"} for n, t in steps.items()}


def _options(case: Case) -> Options:
    assert case.optimizer
    return asdict(rule_of(case.optimizer))


def _with_options(case: Case, options: Options) -> Case:
    assert case.optimizer
    return replace(case, optimizer=Optimizer(case.optimizer.kind, options))


def _reference(case: Case, options: Options) -> Steps:
    """Nothing, if these options mean nothing together."""
    with np.errstate(all="ignore"):
        done = replay(NumpyBackend(), _with_options(case, options), "float64")
    return {} if done.status else done.steps


def _same(first: Steps, second: Steps) -> bool:
    def close(one: Array, other: Array) -> bool:
        size = abs(one[np.isfinite(one)]).max(initial=0)
        return one.shape == other.shape and np.allclose(one, other, 0, SAME * size, equal_nan=True)

    return first.keys() == second.keys() and all(
        tensors.keys() == second[step].keys()
        and all(close(value, second[step][name]) for name, value in tensors.items())
        for step, tensors in first.items()
    )

"""Check a function over drawn sizes, and shrink the first failure."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from backproof.explore.choices import Values, listed
from backproof.explore.dice import Dice
from backproof.explore.judging import GROSS
from backproof.explore.limits import OneOf, Span
from backproof.explore.shrinking import boundaries, shrink
from backproof.functions.checking import FunctionCheck
from backproof.functions.failures import Trial
from backproof.functions.subject import chosen
from backproof.functions.variants import VARIANTS
from backproof.functions.verdict import chosen_dtypes
from backproof.results.case import Result
from backproof.results.run import Report
from backproof.system.errors import BackproofError, Refused

CASES, REDRAWS = 40, 20
BUDGET = 50_000
"""Elements of the inputs, unless the user lists larger sizes."""


def check_or_search(
    check: FunctionCheck,
    sizes: Mapping[str, int | Sequence[int]] | None,
    cases: int | None,
    save: str | Path | None,
    dump: str | Path | None,
) -> Report:
    __tracebackhide__ = True
    given = check.inputs.values() if isinstance(check.inputs, Mapping) else ()
    shapes = [shape for shape in given if isinstance(shape, tuple)]
    names = list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str)))
    if not names:
        if sizes or cases is not None:
            raise BackproofError('sizes and cases need a named size in inputs, as in ("rows", 64)')
        return check.verdict(save, dump)
    if cases is not None and (type(cases) is not int or cases < 1):
        raise BackproofError(f"cases must be a whole number from 1 up, not {cases!r}")
    chosen("sizes", sizes or {}, names)
    limits = {name: _limit(name, (sizes or {}).get(name, range(1, 2**31))) for name in names}
    return _Search(check, limits).run(cases or CASES, save, dump)


def _limit(name: str, sizes: Any) -> OneOf | Span:
    if isinstance(sizes, range) and sizes and sizes.step > 0 and sizes[0] >= 0:
        return Span(sizes)
    listed = tuple(sizes) if isinstance(sizes, list | tuple | set | range) else (sizes,)
    if not listed or not all(type(size) is int and size >= 0 for size in listed):
        raise BackproofError(f"sizes has {sizes!r} for {name}: give a size, a list or a range")
    return OneOf(tuple(sorted(listed)))


@dataclass
class _Search:
    check: FunctionCheck
    limits: dict[str, OneOf | Span]

    def run(self, cases: int, save: str | Path | None, dump: str | Path | None) -> Report:
        """Each draw gets the plain call and one variant. The first gets them all, at the end."""
        __tracebackhide__ = True
        results: list[Result] = []
        variants, first = self.check.variants or ["basic"], None
        for number in range(cases):
            sizes, trials = self._draw(number, variants[number % len(variants)])
            if failure := next((trial for trial in trials if trial.result.blocks), None):
                self._fail(sizes, failure, save, dump)
            first = first or sizes
            label = "-".join(map(str, sizes.values()))
            results += [
                msgspec.structs.replace(one.result, case=f"{one.result.case}-{label}")
                for one in trials
            ]
        try:
            report = self._at(first or {}).verdict(save, dump)
        except AssertionError as error:
            raise AssertionError(f"{error}\nThe sizes are {listed(first or {})}.") from None
        return msgspec.structs.replace(report, results=[*report.results, *results])

    def _draw(self, number: int, variant: str) -> tuple[Values, list[Trial]]:
        """Sizes that the reference refuses, or that fail only by chance, are drawn again."""
        for attempt in range(REDRAWS):
            sizes = self._sizes(Dice(self.check.seed, number, attempt))
            check = self._at(sizes, variant)
            with suppress(Refused):
                trials = _quietly(check)
                judged = {trial.result.dtype for trial in trials}
                if any(trial.result.blocks for trial in trials):
                    if any(map(_is_gross, trials)) or self._recurs(check):
                        return sizes, trials
                elif judged and (number or len(judged) == len(chosen_dtypes(check.dtypes))):
                    return sizes, trials
        self._at(sizes).verdict(None, None)  # which says why it cannot be judged
        raise Refused(f"none of {REDRAWS} drawn sizes could be judged; the last: {listed(sizes)}")

    def _sizes(self, dice: Dice) -> Values:
        sizes = {name: limit.draw(dice, Dice.size) for name, limit in self.limits.items()}
        for name in dice.shuffled(list(sizes)):
            shapes = (v for v in self._at(sizes).inputs.values() if isinstance(v, tuple))
            if sum(map(math.prod, shapes)) > BUDGET and isinstance(self.limits[name], Span):
                sizes[name] = min(self.limits[name].draw(dice, Dice.small) for _ in range(3))
        return sizes

    def _at(self, sizes: Values, variant: str | None = None) -> FunctionCheck:
        inputs = {
            name: tuple(sizes[n] if isinstance(n, str) else n for n in value)
            if isinstance(value, tuple)
            else value
            for name, value in self.check.inputs.items()
        }
        skip = [name for name in VARIANTS if name != variant] if variant else self.check.skip
        return replace(self.check, inputs=inputs, skip=skip)

    def _recurs(self, check: FunctionCheck) -> bool:
        """With other data and other noise."""
        others = (_quietly(replace(check, seed=check.seed + more)) for more in (1, 2))
        return any(trial.result.blocks for trials in others for trial in trials)

    def _fail(
        self, sizes: Values, failure: Trial, save: str | Path | None, dump: str | Path | None
    ) -> NoReturn:
        __tracebackhide__ = True

        def fails(values: Values) -> bool | None:
            if not all(limit.allows(values.get(name)) for name, limit in self.limits.items()):
                return None
            check = replace(self._at(values, failure.variant), dtypes=failure.result.dtype)
            with suppress(Refused):
                if statuses := {trial.result.status for trial in _quietly(check)}:
                    alike = failure.result.status in statuses
                    return alike if alike or statuses == {"pass"} else None
            return None

        smallest = shrink(sizes, fails)
        lines = [f"It fails at {listed(sizes)}, and the above is shrunk to {listed(smallest)}."]
        lines += [f"It {text}." for text in boundaries(smallest, list(smallest), fails)]
        try:
            self._at(smallest).verdict(save, dump)
        except AssertionError as error:
            raise AssertionError("\n".join([str(error), *lines])) from None
        raise AssertionError(
            f"At {listed(smallest)}, it fails only at times: {failure.result.message}"
        )


def _is_gross(trial: Trial) -> bool:
    """That is no accident of rounding, even if it does not recur, as when a first call tunes."""
    return trial.result.blocks and (trial.result.worst or math.inf) > GROSS


def _quietly(check: FunctionCheck) -> list[Trial]:
    """A variant that does not suit some sizes is no news."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the variant ")
        return check.trials()

"""What checking a function and checking an optimizer against their references have in common."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import backproof
from backproof.functions.failures import Trial, explain
from backproof.functions.subject import chosen, origin
from backproof.interface.backend import Backend
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.model.golden import Golden
from backproof.results.run import Report
from backproof.store.editions import ELEMENT_SCALES
from backproof.system.errors import BackproofError, Refused
from backproof.tensors.dtypes import DTYPES

UNSTABLE = "rounding changes the reference's results too much, as at a kink, a tie or an overflow"


class UnderTest(Backend):
    """A user's kernel or optimizer."""

    supported_features = ("*",)
    name: str
    noun: str
    variants: Mapping[str, str]
    """For each, what completes "it fails only with"."""
    advice: str
    """How to make a dtype fit to be judged."""
    overwritten: list[str]
    """The given tensors that the latest run changed."""

    @abstractmethod
    def dump(self, folder: Path, trial: Trial) -> Path:
        """Write a failure's tensors and a script, and return the path of the tensors."""

    def remarks(self, trials: Sequence[Trial]) -> list[str]:
        """What else there is to say about a failure."""
        return []


def require_callable(**functions: object) -> None:
    for what, function in functions.items():
        if not callable(function):
            raise BackproofError(f"the {what} must be callable, but is {type(function).__name__}")


def chosen_dtypes(dtypes: Sequence[str]) -> tuple[str, ...]:
    if not (names := chosen("dtypes", DTYPES if dtypes == "all" else dtypes, DTYPES)):
        raise BackproofError("dtypes is empty, so nothing would be compared")
    return names


def provenance_of(version: str, reference: Callable[..., Any], seed: int) -> dict[str, str]:
    return {
        "recorder": f"backproof {backproof.__version__}",
        "source": version,
        "reference": ":".join(origin(reference)),
        "dtype": "float64",
        "seed": str(seed),
    }


def recorded(name: str, goldens: Iterable[Golden], basic: Golden) -> Iterator[Golden]:
    """A variant's goldens, with a warning for what cannot be had."""
    silence = f"skip=[{name!r}] silences this."
    try:
        goldens = list(goldens)
    except Refused as refusal:
        warnings.warn(f"the variant {name} is left out: {refusal} {silence}", stacklevel=7)
        return
    if lost := [d for d in basic.dtypes if any(d not in golden.dtypes for golden in goldens)]:
        message = f"the variant {name} is left out in {' and '.join(lost)}: {UNSTABLE}."
        warnings.warn(f"{message} {silence}", stacklevel=7)
    yield from goldens


def conclude(
    backend: UnderTest,
    goldens: Sequence[tuple[str, Golden]],
    dtypes: Collection[str],
    unjudged: Mapping[str, str],
    dump: str | Path | None,
    blunt: Collection[str] = (),
) -> Report:
    """Try each golden, which comes after its variant's name, in the dtypes that can be judged.

    Those of the others that are only `blunt` are tried too, since a failure there still counts.
    """
    __tracebackhide__ = True
    trials = try_each(backend, goldens, [d for d in dtypes if d not in unjudged or d in blunt])
    results = [trial.result for trial in trials]
    unjudged = {**unjudged, **{r.dtype: r.message for r in results if r.status == "unsupported"}}
    report = Report(
        backend=backend.name,
        scope="training",
        version=backend.version,
        edition=ELEMENT_SCALES,
        results=results,
    )
    failed = {result.dtype for result in report.failures}
    unjudged = {d: why for d, why in unjudged.items() if d not in failed}
    notes = [f"{backend.name} cannot be judged in {d}: {why}." for d, why in unjudged.items()]
    if report.failures:
        if dump is not None:
            for trial in (trial for trial in trials if trial.result.blocks):
                folder = backend.dump(Path(dump), trial).parent
            notes.append(f"Each failure's tensors and a script are in {folder}.")
        found = explain(report, trials, backend, backend.variants, backend.noun)
        raise AssertionError("\n".join([found, *backend.remarks(trials), *notes]))
    if notes:
        passed = [dtype for dtype in dtypes if dtype not in unjudged]
        notes.append(f"{backend.advice}, or leave that out of dtypes.")
        raise Refused(" ".join([*notes, *[f"It passes in {', '.join(passed)}."] * bool(passed)]))
    return report


def try_each(
    backend: UnderTest, goldens: Sequence[tuple[str, Golden]], dtypes: Collection[str]
) -> list[Trial]:
    return [
        _try(backend, variant, golden, dtype)
        for dtype in dtypes
        for variant, golden in goldens
        if dtype in golden.dtypes
    ]


def _try(backend: UnderTest, variant: str, golden: Golden, dtype: str) -> Trial:
    done = replay(backend, golden.case, dtype)
    result = judge(golden, done, dtype)
    if variant == "overwrite" and backend.overwritten and result.status == "pass":
        message = f"the {backend.noun} overwrites {', '.join(backend.overwritten)}"
        result = replace(result, status="fail", worst=None, message=message)
    return Trial(variant, golden, done, result)

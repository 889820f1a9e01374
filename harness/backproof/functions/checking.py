"""Record a function's cases, replay its kernel on them, and give the verdict."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import backproof
from backproof.functions.failures import Trial, explain
from backproof.functions.files import dump_failure, save_goldens
from backproof.functions.framework import Framework, Function
from backproof.functions.kernel import KernelBackend
from backproof.functions.recording import Recorder
from backproof.functions.subject import chosen, describe, name_for, origin
from backproof.functions.variants import VARIANTS, labelled
from backproof.interface.replay import replay
from backproof.judge.comparison import judge
from backproof.judge.sharpness import role_sharpness, sharpness
from backproof.judge.targets import targets
from backproof.model.golden import Golden
from backproof.results.run import Report
from backproof.store.editions import ELEMENT_SCALES
from backproof.system.errors import BackproofError, Refused
from backproof.tensors.dtypes import DTYPES

UNSTABLE = "rounding changes the reference's results too much, as at a kink, a tie or an overflow"


def check_function(
    framework: Framework,
    kernel: Function,
    reference: Function,
    inputs: Mapping[str, Any],
    *,
    kwargs: Mapping[str, Any] | None,
    constants: Collection[str],
    dtypes: Sequence[str],
    skip: Collection[str],
    seed: int,
    name: str | None,
    save: str | Path | None,
    dump: str | Path | None,
) -> Report:
    __tracebackhide__ = True
    for what, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise BackproofError(f"the {what} must be callable, but is {type(function).__name__}")
    if not (dtypes := chosen("dtypes", DTYPES if dtypes == "all" else dtypes, DTYPES)):
        raise BackproofError("dtypes is empty, so nothing would be compared")
    skip = chosen("skip", skip, VARIANTS)
    subject = describe(
        framework, name or name_for(reference, kernel), inputs, constants, kwargs or {}
    )
    source = framework.reference(partial(reference, **subject.keywords))
    recorder = Recorder(subject, source, dtypes, seed)
    provenance = {
        "recorder": f"backproof {backproof.__version__}",
        "source": framework.version,
        "reference": ":".join(origin(reference)),
        "dtype": "float64",
        "seed": str(seed),
    }
    variants = [
        k
        for k, v in VARIANTS.items()
        if k not in skip and (framework.mutable or not v.needs_mutable)
    ]
    goldens = [
        (variant, labelled(golden, about, provenance))
        for variant, about, golden in _goldens(recorder, variants)
    ]
    unjudged = {d: why for d in dtypes if (why := _meaningless([g for _, g in goldens], d))}
    if source.inexact and "float64" in dtypes:
        unjudged["float64"] = source.inexact
    judged = [dtype for dtype in dtypes if dtype not in unjudged]
    if save is not None:
        offered = [d for d in recorder.dtypes if d not in unjudged]
        save_goldens(Path(save), [g for variant, g in goldens if variant != "overwrite"], offered)

    backend = KernelBackend(framework, partial(kernel, **subject.keywords), subject)
    trials = [
        _try(backend, variant, golden, dtype)
        for dtype in judged
        for variant, golden in goldens
        if dtype in golden.dtypes
    ]
    unjudged |= {
        t.result.dtype: t.result.message for t in trials if t.result.status == "unsupported"
    }
    results = [trial.result for trial in trials]
    report = Report(
        backend=subject.name,
        scope="training",
        version=framework.version,
        edition=ELEMENT_SCALES,
        results=results,
    )
    notes = [f"{subject.name} cannot be judged in {d}: {why}." for d, why in unjudged.items()]
    if report.failures:
        if dump is not None:
            for trial in (trial for trial in trials if trial.result.blocks):
                dump_failure(Path(dump), trial, framework, kernel, subject)
            notes.append(f"Each failure's tensors and a script are in {Path(dump) / subject.name}.")
        raise AssertionError("\n".join([explain(report, trials, backend), *notes]))
    if notes:
        advice = "Give tensors that avoid this, or leave that out of dtypes."
        passed = [dtype for dtype in dtypes if dtype not in unjudged]
        raise Refused(
            " ".join([*notes, advice, *[f"It passes in {', '.join(passed)}."] * bool(passed)])
        )
    return report


def _goldens(recorder: Recorder, variants: Sequence[str]) -> Iterator[tuple[str, str, Golden]]:
    """Each golden after its variant and its description. The plain call comes first."""
    basic = recorder.record("basic")
    if roles := [role for role, sharp in role_sharpness(basic, "float32").items() if sharp <= 1]:
        raise Refused(
            f"a kernel that gave zeros for every {' and '.join(roles)} tensor would pass: the "
            "reference's are zero, or lost in rounding. Give tensors for which they are not."
        )
    yield "basic", "A plain call.", basic
    for name in variants:
        silence = f"skip=[{name!r}] silences this."
        try:
            goldens = list(VARIANTS[name].goldens(recorder, basic))
        except Refused as refusal:
            warnings.warn(f"the variant {name} is left out: {refusal} {silence}", stacklevel=5)
            continue
        if lost := [d for d in basic.dtypes if any(d not in golden.dtypes for golden in goldens)]:
            message = f"the variant {name} is left out in {' and '.join(lost)}: {UNSTABLE}."
            warnings.warn(f"{message} {silence}", stacklevel=5)
        yield from ((name, f"A call with {VARIANTS[name].about}.", golden) for golden in goldens)


def _meaningless(goldens: Sequence[Golden], dtype: str) -> str:
    """Why a pass in this dtype would say too little, if it would."""
    basic = goldens[0]
    if dtype not in basic.dtypes:
        return UNSTABLE
    # A tensor that cancels to zero is as small as float64's rounding, and zeros are right for it.
    blunt = [t.name for t in targets(basic, "float64") if sharpness(basic, t) > 1]
    for golden in (golden for golden in goldens if blunt and dtype in golden.dtypes):
        sharp = {t.name for t in targets(golden, dtype) if sharpness(golden, t) > 1}
        blunt = [name for name in blunt if name not in sharp]
    return f"zeros would pass for {' and '.join(blunt)}, as rounding swamps it" if blunt else ""


def _try(backend: KernelBackend, variant: str, golden: Golden, dtype: str) -> Trial:
    done = replay(backend, golden.case, dtype)
    result = judge(golden, done, dtype)
    if variant == "overwrite" and backend.overwritten and result.status == "pass":
        message = f"the kernel overwrites {' and '.join(backend.overwritten)}"
        result = replace(result, status="fail", worst=None, message=message)
    return Trial(variant, golden, done, result)

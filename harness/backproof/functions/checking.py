"""Record a function's cases, replay its kernel on them, and give the verdict."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from backproof.functions.files import save_goldens
from backproof.functions.framework import Framework, Function
from backproof.functions.kernel import KernelBackend
from backproof.functions.recording import Recorder
from backproof.functions.subject import chosen, describe, name_for
from backproof.functions.variants import VARIANTS, labelled
from backproof.functions.verdict import (
    UNSTABLE,
    chosen_dtypes,
    conclude,
    provenance_of,
    recorded,
    require_callable,
)
from backproof.judge.sharpness import role_sharpness, sharpness
from backproof.judge.targets import targets
from backproof.model.golden import Golden
from backproof.results.run import Report
from backproof.system.errors import Refused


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
    require_callable(kernel=kernel, reference=reference)
    dtypes = chosen_dtypes(dtypes)
    skip = chosen("skip", skip, VARIANTS)
    subject = describe(
        framework, name or name_for(reference, kernel), inputs, constants, kwargs or {}
    )
    source = framework.reference(partial(reference, **subject.keywords))
    recorder = Recorder(subject, source, dtypes, seed)
    provenance = provenance_of(framework.version, reference, seed)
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
    blunt = [dtype for dtype, why in unjudged.items() if why != UNSTABLE]
    if source.inexact and "float64" in dtypes:
        unjudged["float64"] = source.inexact
    if save is not None:
        offered = [d for d in recorder.dtypes if d not in unjudged]
        save_goldens(Path(save), [g for variant, g in goldens if variant != "overwrite"], offered)

    backend = KernelBackend(framework, kernel, subject)
    return conclude(backend, goldens, dtypes, unjudged, dump, blunt)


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
        variant = VARIANTS[name]
        due = replace(basic, dtypes=tuple(d for d in basic.dtypes if d not in variant.without))
        goldens = list(recorded(name, variant.goldens(recorder, basic), due))
        yield from ((name, f"A call with {variant.about}.", golden) for golden in goldens)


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

"""Record a function's cases, replay its kernel on them, and give the verdict."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from backproof.functions.failures import Trial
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
    try_each,
)
from backproof.judge.sharpness import role_sharpness, sharpness
from backproof.judge.targets import targets
from backproof.model.golden import Golden
from backproof.results.run import Report
from backproof.system.errors import Refused


class _Recorded(NamedTuple):
    backend: KernelBackend
    goldens: list[tuple[str, Golden]]
    unjudged: dict[str, str]
    blunt: list[str]
    offered: list[str]


@dataclass(frozen=True)
class FunctionCheck:
    """A kernel and its reference, with inputs of fixed shapes."""

    framework: Framework
    kernel: Function
    reference: Function
    inputs: Mapping[str, Any]
    _: KW_ONLY
    kwargs: Mapping[str, Any] | None
    constants: Collection[str]
    dtypes: Sequence[str]
    skip: Collection[str]
    seed: int
    name: str | None

    @property
    def variants(self) -> list[str]:
        skip = chosen("skip", self.skip, VARIANTS)
        able = (k for k, v in VARIANTS.items() if self.framework.mutable or not v.needs_mutable)
        return [name for name in able if name not in skip]

    def verdict(self, save: str | Path | None, dump: str | Path | None) -> Report:
        __tracebackhide__ = True
        backend, goldens, unjudged, blunt, offered = self._record()
        if save is not None:
            kept = [golden for variant, golden in goldens if variant != "overwrite"]
            save_goldens(Path(save), kept, offered)
        return conclude(backend, goldens, chosen_dtypes(self.dtypes), unjudged, dump, blunt)

    def trials(self) -> list[Trial]:
        """In the dtypes that can be judged, with no diagnosis."""
        backend, goldens, unjudged, _, _ = self._record()
        dtypes = [dtype for dtype in chosen_dtypes(self.dtypes) if dtype not in unjudged]
        return try_each(backend, goldens, dtypes)

    def _record(self) -> _Recorded:
        framework, reference = self.framework, self.reference
        require_callable(kernel=self.kernel, reference=reference)
        dtypes, variants = chosen_dtypes(self.dtypes), self.variants
        name = self.name or name_for(reference, self.kernel)
        subject = describe(framework, name, self.inputs, self.constants, self.kwargs or {})
        source = framework.reference(partial(reference, **subject.keywords))
        recorder = Recorder(subject, source, dtypes, self.seed)
        provenance = provenance_of(framework.version, reference, self.seed)
        goldens = [
            (variant, labelled(golden, about, provenance))
            for variant, about, golden in _goldens(recorder, variants)
        ]
        unjudged = {d: why for d in dtypes if (why := _meaningless([g for _, g in goldens], d))}
        blunt = [dtype for dtype, why in unjudged.items() if why != UNSTABLE]
        if source.inexact and "float64" in dtypes:
            unjudged["float64"] = source.inexact
        offered = [dtype for dtype in recorder.dtypes if dtype not in unjudged]
        backend = KernelBackend(framework, self.kernel, subject)
        return _Recorded(backend, goldens, unjudged, blunt, offered)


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

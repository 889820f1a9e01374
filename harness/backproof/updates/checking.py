"""Record an optimizer's cases, replay it on them, and give the verdict."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from backproof.bases.constructor import RATES
from backproof.bases.scripts import optimizer_script
from backproof.bases.signatures import parameters_of
from backproof.functions.failures import Trial
from backproof.functions.files import save_goldens
from backproof.functions.subject import chosen, name_for
from backproof.functions.variants import labelled
from backproof.functions.verdict import (
    UNSTABLE,
    UnderTest,
    chosen_dtypes,
    conclude,
    provenance_of,
    recorded,
    require_callable,
)
from backproof.judge.sharpness import role_sharpness
from backproof.judge.targets import targets
from backproof.model.case import Case
from backproof.model.golden import Golden
from backproof.model.spec import Optimizer
from backproof.reports.dump import write_dump
from backproof.results.run import Report
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Shape
from backproof.tensors.names import WORD
from backproof.updates.framework import Pair, Yielded
from backproof.updates.recording import Recorder
from backproof.updates.variants import VARIANTS

STEPS = 20
WEIGHTS: dict[str, Shape] = {
    "matrix": (33, 35),
    "vector": (67,),
    "filters": (3, 2, 5),
    "single": (1,),
}
"""The first fills a block of 1,024 and the second the widest vector. Both leave a tail."""
SHARPNESS = 4
"""A weight that is not updated must be off by this many times its tolerance."""
HALF_STATE = (
    "It keeps state in 16 bits, and so cannot have a wider dtype's accuracy. "
    "Give it float32 state, or check it in a 16-bit dtype."
)


def check_pair(
    pair: Pair,
    contrast: Callable[[], str],
    *,
    weights: Mapping[str, Shape] | None,
    steps: int,
    dtypes: Sequence[str],
    skip: Collection[str],
    seed: int,
    name: str | None,
    save: str | Path | None,
    dump: str | Path | None,
) -> Report:
    """`contrast` says how the two differ in terms of our own rules, if it can."""
    __tracebackhide__ = True
    require_callable(optimizer=pair.optimizer, reference=pair.reference)
    dtypes, skip = chosen_dtypes(dtypes), chosen("skip", skip, VARIANTS)
    if not isinstance(steps, int) or steps < 2:
        raise BackproofError(f"steps must be 2 or more, or no state would matter, not {steps!r}")
    functions = (
        one.func if isinstance(one, partial) else one for one in (pair.optimizer, pair.reference)
    )
    name = name or name_for(*functions)
    shapes = _shapes(name, WEIGHTS if weights is None else weights)
    recorder = Recorder(
        pair, name, shapes, _rate(pair), tuple(dict.fromkeys(["float32", *dtypes])), seed
    )
    basic, provenance = (
        recorder.record("basic", steps),
        provenance_of(pair.version, pair.reference, seed),
    )
    goldens = [("basic", labelled(basic, "A plain run.", provenance))]
    for label, variant in VARIANTS.items():
        if label not in skip and (pair.mutable or not variant.needs_mutable):
            for golden in recorded(label, variant.goldens(recorder, basic), basic):
                goldens.append(
                    (label, labelled(golden, f"A run with {variant.about}.", provenance))
                )
    unjudged = {d: why for d in recorder.dtypes if (why := _meaningless(basic, d))}
    unjudged |= {"float64": pair.inexact} if pair.inexact else {}
    if save is not None:
        offered = [dtype for dtype in recorder.dtypes if dtype not in unjudged]
        save_goldens(Path(save), [g for label, g in goldens if label != "overwrite"], offered)
    unjudged = {dtype: why for dtype, why in unjudged.items() if dtype in dtypes}
    return conclude(OptimizerBackend(pair, name, contrast), goldens, dtypes, unjudged, dump)


def _shapes(name: str, weights: Mapping[str, Shape]) -> dict[str, Shape]:
    if not isinstance(weights, Mapping) or not weights:
        raise BackproofError('weights must name each shape, as in {"w": (33, 35), "b": (35,)}')
    for word in (name, *weights):
        if not (isinstance(word, str) and WORD.fullmatch(word)):
            raise BackproofError(f"the name {word!r} is not a plain word")
    for key, shape in weights.items():
        if not (isinstance(shape, tuple) and all(isinstance(n, int) and n > 0 for n in shape)):
            raise BackproofError(
                f"the weight {key} must be a tuple of positive sizes, not {shape!r:.60}"
            )
    return {f"params/weight/{key}": tuple(shape) for key, shape in weights.items()}


def _rate(pair: Pair) -> float | None:
    """The learning rate, if the options or the reference's defaults give it as a number."""
    given: dict[str, Any] = {k: v.default for k, v in parameters_of(pair.reference).items()}
    given |= getattr(pair.reference, "keywords", {}) | pair.options
    rates = (given[name] for name in RATES if isinstance(given.get(name), int | float))
    return next(map(float, rates), None)


def _meaningless(basic: Golden, dtype: str) -> str:
    """Why a pass in this dtype would say too little, if it would."""
    if dtype not in basic.dtypes:
        return UNSTABLE
    blunt = role_sharpness(basic, dtype)["weight"] < SHARPNESS
    return "the reference's steps are lost in the rounding of the weights" if blunt else ""


class OptimizerBackend(UnderTest):
    noun, advice = "optimizer", "Give options that avoid this, such as a larger learning rate"
    variants = {name: variant.about for name, variant in VARIANTS.items()}

    def __init__(self, pair: Pair, name: str, contrast: Callable[[], str]) -> None:
        self.pair, self.name, self.version, self.contrast = pair, name, pair.version, contrast
        self.overwritten = []

    def run(self, case: Case, dtype: str) -> Yielded:
        yield from self.pair.run(case, dtype)
        self.overwritten = self.pair.overwritten

    def remarks(self, trials: Sequence[Trial]) -> list[str]:
        wrong = {trial.variant for trial in trials if trial.result.divergence}
        said = self.contrast() if wrong - {"strided", "resume"} else ""
        if wrong and self.pair.half_state:
            said = f"{said}\n{HALF_STATE}".strip()
        return ["", said] if said else []

    def dump(self, folder: Path, trial: Trial) -> Path:
        pair, case, dtype = self.pair, trial.golden.case, trial.result.dtype
        assert case.optimizer
        script = optimizer_script(
            pair.script,
            pair.optimizer,
            pair.options,
            case,
            dtype,
            pair.place,
            keeps_gradients=trial.variant == "overwrite",
        )
        plain = {"keywords": msgspec.to_builtins(pair.options, enc_hook=repr)}
        rule = Optimizer(case.optimizer.kind, case.optimizer.options | plain)
        case, done = (
            msgspec.structs.replace(case, optimizer=rule),
            replace(trial.replay, script=script),
        )
        return write_dump(folder, case, dtype, done, targets(trial.golden, dtype))

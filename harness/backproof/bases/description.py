"""Say which of our rules an optimizer implements, or how it differs from the nearest."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from backproof.bases.backend import PlainBackend
from backproof.bases.conventions import Fit
from backproof.diagnosis.evidence import Evidence
from backproof.diagnosis.findings import diagnose
from backproof.ops import OPTIMIZERS
from backproof.reports.wording import explanation
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError


def describe(backend: PlainBackend, optimizer: Callable[..., Any]) -> str:
    best = _best_fit(backend, optimizer)
    return "\n".join([best.summary, *_differences(best)])


def contrast(
    make: Callable[[], PlainBackend], optimizer: Callable[..., Any], reference: Callable[..., Any]
) -> str:
    """If the reference is one of our rules and the optimizer is not the same, say how."""
    with suppress(BackproofError):
        backend = make()
        theirs = _best_fit(backend, reference)
        own = backend._fit(theirs.constructor.kind, optimizer)
        shared = set(own.shown) & set(theirs.shown)
        differs = any(own.convention[name] != theirs.convention[name] for name in shared)
        if not theirs.failures and own.distance is not None and (differs or own.failures):
            return "\n".join(
                [
                    f"Options aside, the reference {theirs.summary},",
                    f"and {own.summary}.",
                    *_differences(own),
                ]
            )
    return ""


def _best_fit(backend: PlainBackend, optimizer: Callable[..., Any]) -> Fit:
    backend._parameters(optimizer)  # What is no optimizer at all is refused as that.
    fits, refusal = [], None
    for kind in OPTIMIZERS:
        try:
            fits.append(backend._fit(kind, optimizer))
        except BackproofError as error:
            refusal = refusal or error
    if not fits:
        raise BackproofError(str(refusal))
    if not (ran := [fit for fit in fits if fit.distance is not None]):
        causes = [fit.difference for fit in fits if fit.failures]
        name = fits[0].constructor.name
        raise BackproofError(f"{name} ran as none of our rules: {(causes or ['it declined'])[-1]}")
    return min(ran, key=_remoteness)


def _remoteness(fit: Fit) -> tuple[bool, int, bool, float | None]:
    """Short of a match, arguments and name say more than numbers: RMSprop can move like SGD."""
    constructor = fit.constructor
    named = constructor.kind in constructor.name.partition("(")[0].lower()
    return bool(fit.failures), -len(set(constructor.taken.values())), not named, fit.distance


def _differences(fit: Fit) -> list[str]:
    if not fit.failures:
        return []
    lines = [f"first: {fit.difference}"]
    if others := ", ".join(f"{k}={v}" for k, v in fit.constructor.others().items()):
        lines.append(f"left at their defaults: {others}")
    with suppress(BackproofError):  # The goldens need not be installed.
        evidence, first = Evidence(Suite()), fit.failures[0]
        evidence.add_failure(first.result, first.golden, first.replay)
        for finding in (
            diagnose(evidence, seconds=2.5, search=False)[0] if evidence.failures else ()
        ):
            lines += [f"perhaps {finding.title}"] * bool(finding.faults)
            parts = explanation(finding)
            lines += [f"{name}: {parts[name]}" for name in ("what", "hint") if name in parts]
    return lines

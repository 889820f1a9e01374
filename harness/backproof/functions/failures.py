"""Say what is wrong with a kernel, by the diagnosis and in the words of `backproof check`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from backproof.interface.backend import Backend
from backproof.interface.replay import Replay, replay
from backproof.model.golden import Golden
from backproof.results.case import Finding, Result
from backproof.results.run import Report
from backproof.store.suite import Suite
from backproof.tensors.dtypes import EPS

COARSER = {
    "float64": (
        "float32",
        "If it is meant to compute in that, leave float64 out of dtypes.",
    ),
    "float32": ("float16", "Look for TF32 products, a 16-bit intermediate or a rough constant."),
}


class Trial(NamedTuple):
    variant: str
    golden: Golden
    replay: Replay
    result: Result


def explain(
    report: Report, trials: Sequence[Trial], backend: Backend, abouts: Mapping[str, str], noun: str
) -> str:
    """`abouts` has, for each variant, what completes "it fails only with"."""
    # A kernel that passes need not wait for the catalogue of faults, which these import.
    from rich.text import Text

    from backproof.diagnosis.evidence import Evidence
    from backproof.diagnosis.findings import diagnose
    from backproof.reports.terminal import open_console, print_failures
    from backproof.reports.wording import conclusion

    evidence = Evidence(Suite(), goldens={trial.result.case: trial.golden for trial in trials})
    for trial in trials:
        if trial.result.blocks:
            evidence.add_failure(trial.result, trial.golden, trial.replay)
        elif trial.result.status == "pass":
            evidence.passes.append(trial.result)
    findings, _ = diagnose(evidence, partial(replay, backend))
    report = replace(
        report, findings=[_hinted(finding, trials, abouts, noun) for finding in findings]
    )
    console = open_console()
    with console.capture() as printed:
        print_failures(report, console, every=False, commands=False)
    failed = dict.fromkeys(result.dtype for result in report.failures)
    details = Text.from_ansi(printed.get()).plain.rstrip()
    return f"{conclusion(report)}; it fails in {', '.join(failed)}\n{details}"


def _hinted(
    finding: Finding, trials: Sequence[Trial], abouts: Mapping[str, str], noun: str
) -> Finding:
    failed = [trial for trial in trials if trial.result.key in finding.results]
    variants = list(dict.fromkeys(trial.variant for trial in failed))
    # A variant is to blame only where the plain call is right.
    right = {t.result.dtype for t in trials if t.variant == "basic" and t.result.status == "pass"}
    if "basic" not in variants:
        if not any(trial.result.dtype in right for trial in failed):
            return finding
        when = "only with " + ", or ".join(abouts[name] for name in variants)
        hint = f"If the {noun} does not claim to handle that, pass skip={variants}."
        return replace(finding, when=when, hint=hint)
    dtype, *others = {trial.result.dtype for trial in failed}
    if dtype in COARSER and not others:
        coarser, advice = COARSER[dtype]
        allowed = EPS[coarser] / EPS[dtype]
        if all(trial.result.worst and trial.result.worst < allowed for trial in failed):
            return replace(finding, hint=f"No error is past {coarser}'s rounding. {advice}")
    return finding

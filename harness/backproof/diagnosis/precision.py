"""Recognise float32 failures that only come from products of lower precision."""

import statistics
from collections.abc import Sequence

from backproof.diagnosis.evidence import Failure
from backproof.judge.comparison import judge
from backproof.judge.precision import at_precision
from backproof.results.case import Finding

LEAST_CASES = 5
SHARE = 0.9
MEDIAN_ERROR = 10
"""TF32's eps is 8,192 times float32's, so its errors are well past the tolerance."""
MEDIAN_SHARE = 0.25
"""At their own precision, products use less than this of the tolerance; coarser ones use more."""
_NAMES = {"tf32": "TF32", "bfloat16": "bfloat16"}
HINT = (
    "To check true float32, turn that off: in PyTorch, set torch.backends.fp32_precision to "
    "'ieee', as cuDNN uses TF32 by default; in JAX, set jax_default_matmul_precision to 'highest'. "
    "To be judged at that precision, declare matmul_precision = '{0}' on the backend, or give a "
    "runner --option matmul_precision={0}."
)


def low_precision(failures: Sequence[Failure]) -> Finding | None:
    """Hardware rounds in ways of its own, so no fault gives its numbers. Their size must do.

    Rounded products show in the outputs of nearly every case, and a bug seldom stays that small.
    """
    single = [f for f in failures if (f.result.dtype, f.golden.float32_as) == ("float32",) * 2]
    for precision, name in _NAMES.items():
        lowered = {failure: at_precision(failure.golden, precision) for failure in single}
        lowered = {f: golden for f, golden in lowered.items() if golden is not f.golden}
        tried = [f for f, golden in lowered.items() if "float32" in golden.dtypes]
        again = {f: judge(lowered[f], f.replay, "float32", f.scope) for f in tried}
        fitting = [failure for failure in tried if not again[failure].blocks]
        if (
            len(fitting) >= max(LEAST_CASES, SHARE * len(tried))
            and sum(failure.phase == "forward" for failure in fitting) >= SHARE * len(fitting)
            and statistics.median(f.result.worst or 0 for f in fitting) > MEDIAN_ERROR
            and statistics.median(again[f].worst or 0 for f in fitting) < MEDIAN_SHARE
        ):
            return Finding(
                title=f"the products seem to be in {name}",
                what=f"{len(fitting)} of the {len(tried)} failures that can be judged at {name}'s "
                "precision pass there.",
                hint=HINT.format(precision),
                results=[f.result.key for f in lowered if f in fitting or f not in tried],
            )
    return None

"""Judge one backend by what another gave on the same case."""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from backproof.interface.backend import Scope
from backproof.interface.replay import Replay
from backproof.judge.comparison import judge_targets
from backproof.judge.targets import Target, targets
from backproof.model.features import kinds_of
from backproof.model.golden import Golden
from backproof.results.case import Result
from backproof.results.tolerance import Tolerance
from backproof.system.errors import BackproofError


def common_scope(one: Scope, other: Scope) -> Scope:
    narrow = {one, other} - {"training"}
    if len(narrow) > 1:
        raise BackproofError(f"the scopes {one} and {other} have no tensor in common")
    return narrow.pop() if narrow else "training"


def judge_against(
    golden: Golden,
    replay: Replay,
    reference: tuple[str, Replay],
    dtype: str,
    scope: Scope,
    tolerance: Tolerance,
) -> Result:
    """The golden gives only names, shapes and scales.

    Two right backends can lie on opposite sides of the true value, so they may differ by twice
    the tolerance. A plain `rtol` and `atol` are taken as they are.
    """
    name, theirs = reference
    unjudged = partial(Result, golden.case.id, dtype, uses=kinds_of(golden.case))
    if theirs.status and replay.status in (None, "unsupported"):
        blamed = replay if replay.status == theirs.status else theirs
        message = blamed.message if blamed is replay else f"{name}: {theirs.message}"
        return unjudged(theirs.status, message=message, output=blamed.output)

    wanted = targets_against(golden, theirs, dtype, scope, tolerance)
    if isinstance(wanted, str):
        return unjudged("fail", message=f"{name} {wanted}", output=theirs.output)
    result = judge_targets(golden, wanted, replay, dtype, scope)
    if result.divergence is None:
        return result
    return msgspec.structs.replace(
        result, message=result.message.replace(", expected", f", {name} has")
    )


def targets_against(
    golden: Golden, theirs: Replay, dtype: str, scope: Scope, tolerance: Tolerance
) -> list[Target] | str:
    """The other backend's values as targets, or what is wrong with them."""
    factor = 2 if tolerance.rtol is None and tolerance.atol is None else 1
    wanted: list[Target] = []
    for target in targets(golden, dtype, scope, tolerance) if not theirs.status else ():
        value = theirs.steps.get(target.step, {}).get(target.name)
        if value is None and not target.required:
            continue
        if value is None or value.shape != target.expected.shape or not np.isfinite(value).all():
            return f"gave no finite {target.name} of the right shape in step {target.step}"
        expected = value.astype(np.float64)
        by_code = None if target.by_code is None else factor * target.by_code
        absolute = factor * target.absolute
        wanted.append(replace(target, expected=expected, absolute=absolute, by_code=by_code))
    return wanted

"""Whether a golden's tolerance is tight enough to tell a right answer from none."""

import numpy as np

from backproof.judge.targets import Target, targets
from backproof.model.golden import Golden
from backproof.tensors.names import role, role_of


def sharpness(golden: Golden, target: Target) -> float:
    """By how many times its tolerance a tensor of zeros, or a weight left as it was, is wrong.

    At 1 or less the tensor is blunt: a backend that skips its computation passes.
    """
    if role(target.name).trained:
        return target.worst(golden.case.initial[target.name])
    return target.worst(np.zeros_like(target.expected))


def role_sharpness(golden: Golden, dtype: str) -> dict[str, float]:
    """For each required role, the sharpness of its sharpest tensor."""
    roles: dict[str, float] = {}
    for target in targets(golden, dtype):
        if target.required and target.expected.size:
            name = role_of(target.name)
            roles[name] = max(roles.get(name, 0.0), sharpness(golden, target))
    return roles

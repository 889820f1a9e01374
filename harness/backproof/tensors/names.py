"""Case ids and tensor names. A tensor is `<node>/<role>/<name>`, `loss` or `label`."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

# An id becomes a path, so it has two parts and neither can be `..`.
CASE_ID = re.compile(r"[A-Za-z0-9_][\w.+-]{0,63}/[A-Za-z0-9_][\w.+-]{0,159}", re.ASCII)
WORD = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)


def role_of(tensor: str) -> str:
    return tensor.split("/")[1] if "/" in tensor else tensor


def with_role(tensor: str, role: str) -> str:
    """`lstm/weight/bias_l0` with the role `grad` is `lstm/grad/bias_l0`."""
    node, _, name = tensor.split("/")
    return f"{node}/{role}/{name}"


def weight_of(tensor: str) -> str:
    """Return the weight that a gradient, master or slot belongs to."""
    return with_role(tensor, "weight").partition(".")[0]


def unmastered(tensor: str) -> str:
    """In float32 and float64, a weight is its own master copy."""
    return with_role(tensor, "weight") if role_of(tensor) == "master" else tensor


def state_name(weight: str, part: str) -> str:
    """Name one part of a weight's optimizer state: `weight`, `master` or a slot."""
    if part in ("weight", "master"):
        return with_role(weight, part)
    return f"{with_role(weight, 'slot')}.{part}"


def select(tensors: Mapping[str, T], node: str, role: str) -> dict[str, T]:
    """Return one node's tensors of one role, under their short names."""
    prefix = f"{node}/{role}/"
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def qualify(tensors: Mapping[str, T], node: str, role: str) -> dict[str, T]:
    """The inverse of `select`."""
    return {f"{node}/{role}/{name}": value for name, value in tensors.items()}

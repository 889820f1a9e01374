"""Case ids and tensor names. A tensor is `<node>/<role>/<name>`, `loss` or `label`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

from backproof.tensors.roles import ROLES, Role

T = TypeVar("T")
_UNKNOWN = Role()

# An id becomes a path, so it has two parts and neither can be `..`.
CASE_ID = re.compile(r"[A-Za-z0-9_][\w.+-]{0,63}/[A-Za-z0-9_][\w.+-]{0,159}", re.ASCII)
WORD = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)
DEBUG = "debug:"


class Name(NamedTuple):
    """The parts of a name such as `lstm/slot/bias_l0.m`, in their order."""

    node: str
    role: str
    tensor: str
    part: str


@lru_cache(maxsize=4096)
def parse(name: str) -> Name:
    """The one place that takes a name apart. `loss` and `label` have only a role."""
    node, role, rest = [*name.split("/", 2), ""][:3] if "/" in name else ("", name, "")
    tensor, _, part = rest.partition(".")
    return Name(node, role, tensor, part)


def is_debug(name: object) -> bool:
    """Whether a backend gave this tensor only to have it dumped. No declared name has a colon."""
    return DEBUG in str(name)


def role_of(name: str) -> str:
    return parse(name).role


def role(name: str) -> Role:
    """A name from a user's script may have no known role. Validation says so in its turn."""
    return ROLES.get(parse(name).role, _UNKNOWN)


def with_role(name: str, role: str) -> str:
    """`lstm/weight/bias_l0` with the role `grad` is `lstm/grad/bias_l0`."""
    parsed = parse(name)
    return f"{parsed.node}/{role}/{parsed.tensor}"


def weight_of(name: str) -> str:
    """Return the weight that a gradient, master or slot belongs to."""
    return with_role(name, "weight")


def gradient_of(name: str) -> str:
    """The gradient of an input or a weight."""
    return with_role(name, str(role(name).gradient))


def unmastered(name: str) -> str:
    """In float32 and float64, a weight is its own master copy."""
    return weight_of(name) if role_of(name) == "master" else name


def family_of(id: str) -> str:
    return id.partition("/")[0]


def without_family(id: str) -> str:
    return id.partition("/")[2]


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

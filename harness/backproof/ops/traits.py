"""What sets one use of an op apart from another, as a phrase such as `direction=reverse`."""

from typing import Any, NamedTuple

from msgspec import NODEFAULT


class Trait(NamedTuple):
    phrase: str
    usual: bool = False
    """Whether it is a default, or an absence."""
    broad: bool = False
    """Whether it stands for several values of an option."""


def option_trait(name: str, value: Any, default: Any) -> Trait | None:
    """A choice by its value, and an amount by whether it is in use. A size has no trait."""
    if isinstance(value, bool | str):
        return Trait(f"{name}={str(value).lower()}", value == default)
    if default is NODEFAULT:
        return None
    if value == default:
        return Trait(f"{name}={default:g}" if default else f"no {name}", usual=True)
    if isinstance(value, int) and default:
        return Trait(f"{name}>{default}")
    return Trait(name if value or default is None else f"{name}=0")

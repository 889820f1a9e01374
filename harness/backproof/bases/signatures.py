"""Read what a user's function or class takes."""

import inspect
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any

from backproof.system.errors import BackproofError

BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        bound = ", ".join(f"{name}={value!r}" for name, value in function.keywords.items())
        return name_of(function.func) + f"({bound})" * bool(bound)
    name = getattr(function, "__name__", type(function).__name__)
    return "the lambda" if name == "<lambda>" else name


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Leaves out what `partial` has bound, which is the author's choice and no longer ours."""
    try:
        found = dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        raise BackproofError(
            f"{function!r} has no signature to read. Call it from a function that has one."
        ) from None
    bound = function.keywords if isinstance(function, partial) else {}
    return {name: one for name, one in found.items() if name not in bound}


def has_rest(parameters: dict[str, Parameter]) -> bool:
    return any(one.kind is Parameter.VAR_KEYWORD for one in parameters.values())


def is_required(parameter: Parameter) -> bool:
    variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return parameter.default is Parameter.empty and not variadic

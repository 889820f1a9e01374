"""Turn an exception inside the diagnosis into words, so that it never costs a run its verdict."""

from collections.abc import Callable
from typing import ParamSpec

P = ParamSpec("P")


def mishap(error: Exception) -> str:
    line = str(error).partition("\n")[0][:200]
    return f"the diagnosis failed here, which changes no result ({type(error).__name__}: {line})"


def attempt(describe: Callable[P, str], /, *arguments: P.args, **keywords: P.kwargs) -> str:
    """The description, or why there is none."""
    try:
        return describe(*arguments, **keywords)
    except Exception as error:
        return mishap(error)

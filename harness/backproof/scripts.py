"""Import a user's Python file, and say briefly what went wrong in it."""

import hashlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from backproof.errors import BackproofError

_ALIAS = "_backproof_"


def import_file(name: str | Path) -> ModuleType:
    """The file can import its neighbours, and its name cannot displace an installed module."""
    path = Path(name).resolve()
    if not path.is_file():
        raise BackproofError(f"there is no file {name}")
    alias = f"{_ALIAS}{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(alias, path)
    if spec is None or spec.loader is None:
        raise BackproofError(f"{name} is not a Python file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[alias] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def summarise(error: BaseException) -> str:
    """One line: the exception and where it was raised."""
    return f"{type(error).__name__}: {error}{locate(error)}"


def locate(error: BaseException) -> str:
    """Where an error was raised or, if that is inside a call to backproof, where the call is."""
    outside = None
    caller = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("backproof", "backproof_gen"):
            caller = caller or outside
        elif not frame.f_code.co_filename.startswith("<"):
            outside = f" ({frame.f_code.co_filename}, line {line})"
            if package.startswith(_ALIAS):  # backproof has called the user's file
                caller = None
    return "" if isinstance(error, SyntaxError) else caller or outside or ""

"""Import a user's Python file, and say briefly what went wrong in it."""

import hashlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from backproof.errors import BackproofError


def import_file(name: str | Path) -> ModuleType:
    """The file can import its neighbours, and its name cannot displace an installed module."""
    path = Path(name).resolve()
    if not path.is_file():
        raise BackproofError(f"there is no file {name}")
    alias = f"_backproof_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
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
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[0] != "<"]
    located = frames and not isinstance(error, SyntaxError)
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if located else ""
    return f"{type(error).__name__}: {error}{where}"

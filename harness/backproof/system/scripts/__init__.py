"""Import a user's Python file, and say briefly what went wrong in it."""

import importlib
import os
import sys
import traceback
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from backproof.system.errors import BackproofError
from backproof.system.scripts.search_path import search_first

_PREFIX = f"{__name__}.file_"
"""A file's module is named by this and its path in hex, so it displaces no installed module.

Any process can import that name, as a child of `multiprocessing` must to unpickle a function:
importing this package comes first, and installs the finder.
"""


class _ScriptSpec(ModuleSpec):
    @property
    def parent(self) -> str:
        """A script belongs to no package."""
        return ""


class _ScriptLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Never from cached bytecode, which would hide an edit that keeps the size and the time."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _ScriptFinder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        path = Path(os.fsdecode(bytes.fromhex(name.removeprefix(_PREFIX))))
        search_first(path.parent, path.stem)
        spec = _ScriptSpec(name, _ScriptLoader(name, str(path)), origin=str(path))
        spec.has_location = True
        return spec


sys.meta_path.insert(0, _ScriptFinder())


def import_file(name: str | Path) -> ModuleType:
    """Run the file afresh. Its imports look beside it first, as under `python FILE`."""
    path = Path(name).resolve()
    if not path.is_file():
        raise BackproofError(f"there is no file {name}")
    if path.suffix != ".py":
        raise BackproofError(f"{name} is not a Python file")
    module = _PREFIX + bytes(path).hex()
    sys.modules.pop(module, None)
    return importlib.import_module(module)


def summarise(error: BaseException) -> str:
    """One line: the exception and where it was raised."""
    return f"{type(error).__name__}: {error}{locate(error)}"


def locate(error: BaseException) -> str:
    """Where an error was raised or, if that is inside a call to backproof, where the call is."""
    outside = None
    caller = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        package, is_script = module.partition(".")[0], module.startswith(_PREFIX)
        if package in ("backproof", "backproof_gen") and not is_script:
            caller = caller or outside
        elif package != "importlib" and not frame.f_code.co_filename.startswith("<"):
            outside = f" ({frame.f_code.co_filename}, line {line})"
            if is_script:  # backproof has called the user's file
                caller = None
    return "" if isinstance(error, SyntaxError) else caller or outside or ""

"""Put a user's folder first among the places that Python imports from."""

import ast
import pkgutil
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from pathlib import Path


def search_first(folder: Path, script: str = "") -> None:
    """Let the folder's modules win over installed ones, as they do for `python FOLDER/script.py`.

    Those that would break the run by winning do not: the script itself, and see `_must_yield`.
    """
    others = [entry for entry in sys.path if Path(entry).resolve() != folder]
    position, winners = 0, set()
    for module in pkgutil.iter_modules([str(folder)]):
        name = module.name
        rival = next((entry for entry in others if _holds(entry, name)), None)
        if rival is None:
            continue
        if name == script or _must_yield(folder, name):
            position = max(position, sys.path.index(rival) + 1)
        else:
            winners.add(name)
    # Child processes inherit the order of `sys.path`, but no finder, so the order does all it can.
    if str(folder) not in sys.path[: position + 1]:
        sys.path.insert(position, str(folder))
    if position and winners:
        sys.meta_path.insert(0, _FolderFinder(str(folder), winners))


@dataclass
class _FolderFinder:
    """Finds these modules in a folder, wherever it stands in `sys.path`."""

    folder: str
    names: Collection[str]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.folder]) if name in self.names else None


def _holds(entry: str, name: str) -> bool:
    spec = PathFinder.find_spec(name, [entry])
    return spec is not None and spec.has_location


def _must_yield(folder: Path, name: str) -> bool:
    """Whether the module only shares its name with one that the run needs, and is no copy of it."""
    if name in sys.stdlib_module_names:
        return True
    if loaded := getattr(sys.modules.get(name), "__file__", None):
        return folder not in Path(loaded).resolve().parents[:2]
    path = folder / f"{name}.py"
    return path.is_file() and (name in _requirements() or _imports_namesake(path))


def _requirements() -> set[str]:
    """The packages that we and our adapters import. None of them is a single file."""
    lines = [line for ours in distributions(name="backproof") for line in ours.requires or ()]
    return {re.split(r"[^\w-]", line)[0].replace("-", "_") for line in lines}


def _imports_namesake(path: Path) -> bool:
    """As an adapter does that is named after its framework."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return False
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module or "" for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
    return path.stem in {name.removeprefix("backproof.backends.").split(".")[0] for name in names}

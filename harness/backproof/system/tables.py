"""Gather the table entries that a package's modules list themselves."""

from importlib import import_module
from pathlib import Path
from typing import Any


def gathered(file: str, package: str | None, name: str) -> dict[str, Any]:
    paths = (p for p in sorted(Path(file).parent.glob("*.py")) if f"\n{name} = " in p.read_text())
    modules = (import_module(f"{package}.{path.stem}") for path in paths)
    return {key: value for module in modules for key, value in getattr(module, name).items()}

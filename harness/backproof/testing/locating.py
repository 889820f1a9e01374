"""Look for what `conformance_tests` names beside the test file, wherever pytest was started."""

import os
import shlex
import sys
from pathlib import Path

from backproof.exchange.programs import split_command
from backproof.interface.backend import Backend
from backproof.system.errors import BackproofError


def locate(path: str | Path, home: Path) -> Path:
    """The path from `home` if there is such a file, and otherwise from the working directory."""
    return (home / path if (home / path).exists() else Path(path)).absolute()


def locate_backend(name: str, home: Path) -> str:
    """A name for the same backend that `backproof check` also takes, for the rerun command."""
    prefix, _, rest = name.partition(":")
    source, _, kind = name.rpartition(":")
    if prefix == "cmd" and rest:
        return f"cmd:{_locate_command(rest, home)}"
    if prefix == "results" and rest:
        return f"results:{locate(os.path.expanduser(rest), home)}"  # noqa: PTH111 (never raises)
    if source.endswith(".py"):
        return f"{locate(source, home)}:{kind}"
    if source:
        module = home / source.replace(".", "/")
        if Path(f"{module}.py").is_file() or (module / "__init__.py").is_file():
            return f"{(home / source).absolute()}:{kind}"
    return name


def name_class(kind: object) -> str:
    """The name by which a worker process, and `backproof check`, can import a backend's class."""
    if not (isinstance(kind, type) and issubclass(kind, Backend)):
        raise BackproofError(f"give a backend's name or its class, not {kind!r}")
    module = sys.modules.get(kind.__module__)
    source, name = getattr(module, "__file__", None), kind.__qualname__
    if not source or getattr(module, name, None) is not kind:
        raise BackproofError(
            f"a worker process must import {name}, so define it at the top of a file"
        )
    path = Path(source).absolute()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.name.partition(".")[0]]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    alone = root == path.parent and path.suffix == ".py"
    return f"{path if alone else root / '.'.join(parts)}:{name}"


def _locate_command(command: str, home: Path) -> str:
    """A bare word, as in `cargo run`, is no path, even if a file has that name."""

    def is_beside(word: str) -> bool:
        return os.path.exists(home / word)  # noqa: PTH110 (a word may be too long for a path)

    def has_folder(word: str) -> bool:
        return "/" in word or os.sep in word

    if has_folder(command) and is_beside(command) and (home / command).is_file():
        words = [command]
    else:
        words = split_command(command)
    return shlex.join(
        str((home / word).absolute())
        if (has_folder(word) or (number and "." in word)) and is_beside(word)
        else word
        for number, word in enumerate(words)
    )

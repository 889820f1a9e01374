"""Look for what `conformance_tests` names beside the test file, wherever pytest was started."""

import os
import shlex
from pathlib import Path

from backproof.exchange.programs import split_command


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

"""Options and argument types that several commands share."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from backproof.tensors.dtypes import DTYPES

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


class Amount(click.FloatRange):
    """A finite number; `FloatRange` alone lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not finite", param, ctx)
        return number


def _dtypes(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dtype for dtype in DTYPES if dtype in names or "all" in names)


def _pairs(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text[1:]:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
    return dict(text.split("=", 1) for text in texts)


def shard_of(text: str | None) -> tuple[int, int] | None:
    """No callback, so that a command has removed its earlier reports by the time this refuses."""
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text or "")
    if text is not None and not (found and 1 <= int(found[1]) <= int(found[2])):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N", param_hint="--shard")
    return (int(found[1]), int(found[2])) if found else None


def workers(command: F) -> F:
    """Add `--shard`, `--jobs`, `--timeout` and `--in-process`."""
    for option in (
        click.option("--in-process", is_flag=True, help="Use no worker, so that a debugger works."),
        click.option(
            "--timeout",
            type=Amount(0, 1e6, min_open=True),
            metavar="SECONDS",
            help="For each case.  [default: 120]",
        ),
        click.option(
            "--jobs", type=click.IntRange(min=1), default=1, help="Workers.  [default: 1]"
        ),
        click.option("--shard", metavar="I/N", help="Run the I-th of N parts, from 1."),
    ):
        command = option(command)
    return command


def _cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, 8)


all_cores = click.option(
    "--jobs", type=click.IntRange(min=1), default=_cores, help="Workers.  [default: cores, up to 8]"
)
quick = click.option(
    "--quick", is_flag=True, help="Only the few cases that catch every known fault."
)
large = click.option("--large", is_flag=True, help="Add the cases at the sizes of real models.")
goldens = click.option(
    "--goldens", type=FOLDER, metavar="DIR", help="A folder of goldens to use instead of ours."
)
out = click.option("--out", type=FOLDER, required=True, metavar="DIR", help="Where to write.")
globs = click.argument("globs", nargs=-1, metavar="[GLOB]...")
dtypes = click.option(
    "--dtype",
    "dtypes",
    type=click.Choice([*DTYPES, "all"]),
    multiple=True,
    default=["float32"],
    callback=_dtypes,
    help="Repeatable.  [default: float32]",
)
backend_options = click.option(
    "--option",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="Passed to the backend's constructor. Repeatable.",
)
diagnosis_seconds = click.option(
    "--diagnosis-seconds",
    type=Amount(0, 1e6),
    metavar="SECONDS",
    help="For finding the causes of failures.  [default: 15]",
)

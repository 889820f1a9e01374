"""The commands that only look: `list`, `show` and `backends`."""

from pathlib import Path

import click

from backproof.cli import options
from backproof.system.errors import BackproofError
from backproof.tensors.dtypes import DTYPES


@click.command("list")
@options.globs
@options.goldens
@options.large
def list_cases(globs: tuple[str, ...], goldens: Path | None, large: bool) -> None:
    """Print one case id per line."""
    from backproof.store.suite import Suite

    click.echo("\n".join(Suite(goldens).select(globs, large=large)))


@click.command()
@click.argument("case")
@click.argument("tensors", nargs=-1, metavar="[TENSOR]...")
@click.option("--values", is_flag=True, help="Print the values of all tensors too.")
@click.option("--dtype", type=click.Choice(DTYPES), default="float32", help="For the tolerances.")
@options.goldens
def show(
    case: str, tensors: tuple[str, ...], values: bool, dtype: str, goldens: Path | None
) -> None:
    """Show a case's spec, tensors and tolerances.

    With TENSOR globs, such as '*/grad/*', print just the values of those tensors.
    """
    from backproof.reports.case_view import print_case, print_values
    from backproof.reports.terminal import open_console
    from backproof.store.suite import Suite

    suite = Suite(goldens)
    first, *others = suite.select([case])
    if others:
        raise BackproofError(
            f"{case!r} matches {len(others) + 1} cases. Name one, such as {first}."
        )
    golden, console = suite.load(first), open_console()
    if not tensors:
        print_case(golden, dtype, console)
    if tensors or values:
        print_values(golden, tensors or ["*"], console)


@click.command()
def backends() -> None:
    """List the registered backends, and what they still need."""
    from backproof.interface.registry import install_hint, missing_packages, registered

    points = registered()
    width = max(map(len, points), default=0)
    for name, point in points.items():
        missing = missing_packages(point)
        state = f"needs {', '.join(missing)}. {install_hint(point)}" if missing else "ready"
        click.echo(f"{name:{width}}  {state}")

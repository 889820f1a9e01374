"""`backproof export`."""

from pathlib import Path

import click

from backproof.cli import options


@click.group()
def export() -> None:
    """Write cases in another format."""


@export.command()
@options.globs
@options.out
@options.dtypes
@options.goldens
@options.quick
@click.option("--with-expected", is_flag=True, help="Add expected values and tolerances.")
def safetensors(
    globs: tuple[str, ...],
    out: Path,
    dtypes: tuple[str, ...],
    goldens: Path | None,
    quick: bool,
    with_expected: bool,
) -> None:
    """Write one request for each case and dtype.

    `backproof check results:DIR` judges the responses.
    """
    from backproof.exchange.export import export_requests
    from backproof.store.quick import read_quick
    from backproof.store.suite import Suite

    suite = Suite(goldens)
    ids = read_quick(suite, suite.select(globs)) if quick else suite.select(globs)
    count = export_requests(suite, ids, dtypes, out, with_expected=with_expected)
    click.echo(f"wrote {count} requests to {out}")

"""`backproof export`."""

from pathlib import Path

import click

from backproof.cli import options
from backproof.nntrainer import dialects


@click.group()
def export() -> None:
    """Write cases in another format."""


@export.command()
@options.globs
@options.out
@options.dtypes
@options.goldens
@options.quick
@options.large
@click.option("--with-expected", is_flag=True, help="Add expected values and tolerances.")
@click.option("--features", default="", metavar="NAME,...", help="Those that the runner handles.")
def safetensors(
    globs: tuple[str, ...],
    out: Path,
    dtypes: tuple[str, ...],
    goldens: Path | None,
    quick: bool,
    large: bool,
    with_expected: bool,
    features: str,
) -> None:
    """Write one request for each case and dtype.

    `backproof check results:DIR` judges the responses.
    """
    from backproof.exchange.export import export_requests
    from backproof.exchange.label import split_features
    from backproof.store.selection import select_cases
    from backproof.store.suite import Suite

    suite = Suite(goldens)
    ids = select_cases(suite, globs, quick=quick, large=large).ids
    count, earlier, left_out = export_requests(
        suite, ids, dtypes, out, with_expected=with_expected, features=split_features(features)
    )
    click.echo(f"wrote {count} requests to {out}")
    if left_out:
        click.echo(f"left out {left_out} cases that need more than --features names")
    if earlier.count:
        click.echo(f"moved {earlier.count} responses from before this export to {earlier.folder}")


@export.command()
@options.globs
@options.out
@options.goldens
@click.option(
    "--dialect",
    type=click.Choice(dialects.DIALECTS),
    default=dialects.CURRENT,
    show_default=True,
    help="The nntrainer commit whose keys to write.",
)
def nntrainer(globs: tuple[str, ...], out: Path, goldens: Path | None, dialect: str) -> None:
    """Write an .ini and an .info for each model that nntrainer can express."""
    from backproof.nntrainer.export import export_models
    from backproof.store.suite import Suite
    from backproof.system.errors import BackproofError

    suite = Suite(goldens)
    done = export_models(suite, suite.select(globs), out, dialect)
    for id, reason in done.left_out.items():
        click.echo(f"left out {id}: {reason}")
    if count := len(done.not_models):
        which = done.not_models[0] if count == 1 else f"{count} cases"
        click.echo(f"left out {which}: not a model with a loss and an optimizer")
    if not done.written:
        raise BackproofError("nntrainer can express none of these cases. Try 'model/*classic*'.")
    click.echo(f"{out}: {len(done.written)} written, {len(done.left_out) + count} left out")

"""`backproof init`."""

from pathlib import Path

import click

from backproof.cli.options import FOLDER


@click.command()
@click.argument("folder", type=FOLDER, default=".", metavar="[DIR]")
@click.option(
    "--kind",
    type=click.Choice(["numpy", "torch", "jax"]),
    default="numpy",
    show_default=True,
    help="Both passes on NumPy arrays, or a function and an optimizer in that framework.",
)
def init(folder: Path, kind: str) -> None:
    """Write a small working backend, its test, baseline and CI workflow.

    Nothing is overwritten.
    """
    from backproof.scaffold import write_scaffold
    from backproof.scaffold.workflow import installed_from

    for path in write_scaffold(folder, kind):
        click.echo(f"wrote {path}")
    if not installed_from():
        click.echo(
            "Set SOURCE in the workflow to where CI can get backproof; its comment says how."
        )
    click.echo("There, run: backproof check my_backend.py:Mine --baseline baseline.toml")

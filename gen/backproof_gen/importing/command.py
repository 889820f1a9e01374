"""`backproof import`, which joins the command line through an entry point."""

from pathlib import Path

import click

from backproof.cli import options
from backproof.system.errors import BackproofError


@click.group("import")
def import_goldens() -> None:
    """Turn another project's recorded values into goldens.

    Imports into one folder add up. A different golden under the same id is never replaced.
    """


@import_goldens.command()
@click.argument("info", type=options.FILE, metavar="FILE.info")
@click.option(
    "--model", type=options.FILE, metavar="FILE.ini", help="[default: the .ini beside the .info]"
)
@click.option("--steps", type=click.IntRange(min=1), metavar="N", help="Read the first N steps.")
@options.out
def nntrainer(info: Path, model: Path | None, steps: int | None, out: Path) -> None:
    """Import one of nntrainer's golden files as nntrainer/FILE."""
    from backproof.generate.calibration import Refused
    from backproof.nntrainer.info import read_info
    from backproof.nntrainer.reading import read_network
    from backproof.store.suite import Suite
    from backproof.tensors.names import CASE_ID
    from backproof_gen.importing.adoption import add, adopt

    if not info.exists():
        raise BackproofError(f"there is no file {info}")
    if info.suffix.lower() == ".ini":
        raise BackproofError(f"{info} is a model. Give the .info, and this file as --model.")
    if not CASE_ID.fullmatch(id := f"nntrainer/{info.stem}"):
        raise BackproofError(
            f"{info}: its name becomes a case id. Rename it, with letters, digits and _ . + - only."
        )
    model = model or info.with_suffix(".ini")
    if not model.exists():
        raise BackproofError(f"there is no {model}. Name the model with --model FILE.ini.")
    case, recorded = read_info(info, read_network(model), id, steps)
    try:
        golden = adopt(case, recorded, "nntrainer")
    except Refused as refusal:
        raise Refused(f"{info}: {refusal}. Check that it was recorded from {model}.") from None
    state = "imported" if add([golden], Suite(out)) else "already has"
    click.echo(f"{out}: {state} {id}, {len(recorded)} step{'s' * (len(recorded) > 1)}")


@import_goldens.command()
@options.out
def onnx(out: Path) -> None:
    """Import the onnx package's recurrent and optimizer cases."""
    from backproof.store.suite import Suite
    from backproof_gen.importing.adoption import add
    from backproof_gen.importing.onnx_cases import import_cases

    goldens, left_out = import_cases()
    for id, reason in left_out.items():
        click.echo(f"left out {id}: {reason}")
    if not goldens:
        raise BackproofError("the installed onnx package has no case that can be imported")
    new = len(add(goldens, Suite(out)))
    click.echo(
        f"{out}: {new} imported, {len(goldens) - new} already there, {len(left_out)} left out"
    )

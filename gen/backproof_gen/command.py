"""`backproof record`, which joins the command line through an entry point."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backproof.cli import options

if TYPE_CHECKING:
    from backproof.store.suite import Suite

_COUNT = click.IntRange(min=1)


@click.command()
@options.globs
@options.large
@click.option(
    "--from", "source", type=options.FILE, help="A script of your own cases, or a .keras model."
)
@click.option("--out", type=options.FOLDER, metavar="DIR", help="Where the goldens are kept.")
@click.option("--check", is_flag=True, help="Write nothing; exit 1 unless all are up to date.")
@click.option("--upgrade", is_flag=True, help="Only add element scales to format 1 goldens.")
@click.option("--data", type=options.FILE, help="A model's batch, as .npz.  [default: drawn]")
@click.option("--steps", type=_COUNT, metavar="N", help="A model's training steps.  [default: 3]")
@click.option("--batch", type=_COUNT, metavar="N", help="Samples in each of those steps.")
@click.option(
    "--time", type=_COUNT, metavar="N", help="Drawn size of the axes a model leaves open."
)
@options.all_cores
@click.pass_context
def record(
    context: click.Context,
    globs: tuple[str, ...],
    large: bool,
    source: Path | None,
    out: Path | None,
    check: bool,
    upgrade: bool,
    data: Path | None,
    steps: int | None,
    batch: int | None,
    time: int | None,
    jobs: int,
) -> None:
    """Record goldens with Keras, and cross-check them.

    A golden that is up to date is left untouched, and none is ever deleted. Those that `explore`
    wrote to the folder are confirmed.
    """
    from backproof.reports.progress import progress
    from backproof.store.suite import CHECKOUT, Suite, select
    from backproof.system.text import visible
    from backproof_gen import collection, recording
    from backproof_gen.gradients import missing_gradients

    suite = Suite(out)
    if out is None and (source or not (check or suite.folder == CHECKOUT)):
        raise click.UsageError("say with --out DIR where the goldens go")
    if large and source:
        raise click.UsageError("--large adds our own large cases, so it does not go with --from")
    if upgrade:
        if source or large or check or data or steps or batch or time:
            raise click.UsageError("--upgrade records nothing, so it takes only --out and --jobs")
        _upgrade(suite, globs, jobs)
        context.exit()
    if (variable := os.environ.get("KERAS_BACKEND")) and variable != "tensorflow":
        note = f"note: KERAS_BACKEND={variable} is not used: goldens are recorded on TensorFlow"
        click.echo(visible(note), err=True)
    model = source is not None and source.suffix.lower() != ".py"
    if source and model:
        from backproof_gen.keras_models.entry import case_from_file, caveat

        case = case_from_file(source, data, steps, batch, time)
        cases = {case.id: case}
        if difference := caveat(case):
            click.echo(f"note: {difference}", err=True)
    elif data or steps or batch or time:
        raise click.UsageError("--data, --steps, --batch and --time need --from MODEL.keras")
    else:
        cases = collection.drawn_cases(suite)
        if source:
            cases |= collection.cases_from_script(source)
        elif not cases or cases.keys() != set(suite.on_disk()):
            cases |= collection.built_in_cases()
    recipes = {} if source else collection.built_in_recipes()
    recipes = {id: recipe for id, recipe in recipes.items() if large or id in globs}
    known = sorted(cases if model else {*cases, *recipes, *suite.manifest, *suite.on_disk()})
    ids = select([*known, *(suite.large.ids if large else ())], globs)
    for warning in filter(None, (missing_gradients(cases[id]) for id in ids if id in cases)):
        click.echo(f"warning: {warning}", err=True)
    chosen = [one for id in ids if (one := cases.get(id) or recipes.get(id))]

    outcomes = []
    with progress("recording", len(chosen)) as advance:
        for outcome in recording.record(chosen, suite, jobs=jobs, write=not check):
            outcomes.append(outcome)
            advance(outcome.id)
    if not model:  # A model makes no claim to the rest of its folder.
        outcomes += recording.orphans(cases, suite, globs, write=not check)
    if large:
        outcomes += recording.orphans(recipes, suite.large, globs, write=not check)

    counts: Counter[str] = Counter()
    for id, state, reason in sorted(outcomes):
        written = not check and state not in ("current", "refused", "orphaned")
        counts["written" if written else state] += 1
        if state != "current":
            click.echo(visible(f"{'wrote' if written else state} {id}: {reason}"))
    summary = ", ".join(f"{n} {state}" for state, n in counts.items())
    click.echo(f"{suite.folder}: {summary or 'nothing to record'}")
    context.exit(int(bool(counts.keys() - {"current"}) if check else "refused" in counts))


def _upgrade(suite: "Suite", globs: tuple[str, ...], jobs: int) -> None:
    from backproof.reports.progress import progress
    from backproof_gen.upgrading import upgrade

    ids, count = suite.select(globs), 0
    with progress("upgrading", len(ids)) as advance:
        for written in upgrade(suite, ids, jobs):
            count += written
            advance("")
    click.echo(f"{suite.folder}: {count} upgraded, {len(ids) - count} left as they are")

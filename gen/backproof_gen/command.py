"""`backproof record`, which joins the command line through an entry point."""

from collections import Counter
from pathlib import Path

import click

from backproof.cli import options


@click.command()
@options.globs
@click.option("--from", "source", type=options.FILE, help="A script of your own cases.")
@click.option("--out", type=options.FOLDER, metavar="DIR", help="Where the goldens are kept.")
@click.option("--check", is_flag=True, help="Write nothing; exit 1 unless all are up to date.")
@options.all_cores
@click.pass_context
def record(
    context: click.Context,
    globs: tuple[str, ...],
    source: Path | None,
    out: Path | None,
    check: bool,
    jobs: int,
) -> None:
    """Record goldens with Keras, and cross-check them.

    A golden that is up to date is left untouched, and none is ever deleted.
    """
    from backproof.reports.progress import progress
    from backproof.store.suite import CHECKOUT, Suite, select
    from backproof.text import visible
    from backproof_gen import collection, recording

    suite = Suite(out)
    if out is None and (source or not (check or suite.folder == CHECKOUT)):
        raise click.UsageError("say with --out DIR where the goldens go")
    cases = collection.cases_from_script(source) if source else collection.built_in_cases()
    known = sorted({*cases, *suite.manifest, *suite.on_disk()})
    chosen = [cases[id] for id in select(known, globs) if id in cases]

    outcomes = []
    with progress("recording", len(chosen)) as advance:
        for outcome in recording.record(chosen, suite, jobs=jobs, write=not check):
            outcomes.append(outcome)
            advance(outcome.id)
    outcomes += recording.orphans(cases, suite, globs, write=not check)

    counts: Counter[str] = Counter()
    for id, state, reason in sorted(outcomes):
        written = not check and state not in ("current", "refused", "orphaned")
        counts["written" if written else state] += 1
        if state != "current":
            click.echo(visible(f"{'wrote' if written else state} {id}: {reason}"))
    summary = ", ".join(f"{n} {state}" for state, n in counts.items())
    click.echo(f"{suite.folder}: {summary or 'nothing to record'}")
    context.exit(int(bool(counts.keys() - {"current"}) if check else "refused" in counts))

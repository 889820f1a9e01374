"""`backproof audit`."""

from pathlib import Path

import click

from backproof.cli import options


@click.command()
@options.globs
@options.goldens
@options.dtypes
@options.quick
@options.large
@click.option("--update-quick", is_flag=True, help="Compute the subset that --quick runs.")
@click.option("--json", "json_file", type=options.FILE, help="Write the results as JSON.")
@options.all_cores
@click.pass_context
def audit(
    context: click.Context,
    globs: tuple[str, ...],
    goldens: Path | None,
    dtypes: tuple[str, ...],
    quick: bool,
    large: bool,
    update_quick: bool,
    json_file: Path | None,
    jobs: int,
) -> None:
    """Measure which catalogued faults a golden set catches.

    Exits with 1 if a fault that some case applies to is missed.
    """
    from backproof.faults import FAULTS, LARGE_FAULTS
    from backproof.reports.audit_view import audit_json, print_audit
    from backproof.reports.progress import progress
    from backproof.reports.terminal import open_console
    from backproof.runner import audit as auditing
    from backproof.store.quick import write_quick
    from backproof.store.selection import select_cases
    from backproof.store.suite import Suite
    from backproof.system.files import clear, write_atomically

    if update_quick and (quick or large or globs):
        raise click.UsageError(
            "--update-quick chooses from all small cases, so no --quick, no --large and no globs"
        )
    if json_file:
        clear(json_file)
    suite = Suite(goldens)
    ids = select_cases(suite, globs, quick=quick, large=large).ids
    large_cases = len(suite.large.members.intersection(ids))
    steps = len(FAULTS) + (large_cases and large_cases + len(LARGE_FAULTS))
    with progress("auditing", steps) as advance:
        audited = auditing.audit(suite, ids, dtypes, jobs, advance)
    if json_file:
        write_atomically(json_file, audit_json(audited))
    console = open_console()
    print_audit(audited, console)
    if update_quick:
        chosen = write_quick(suite, ids, [one.margins for one in audited])
        console.print(f"the quick subset has {len(chosen)} of {len(ids)} cases")
    statuses = {one.status for one in audited}
    context.exit(1 if "missed" in statuses else 0 if "caught" in statuses else 2)

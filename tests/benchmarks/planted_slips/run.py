"""Check each planted bug of a batch in float32, and print its truth beside the findings.

python tests/benchmarks/planted_slips/run.py BATCH [NAME ...] [--verdicts-only]
"""

import argparse
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from backproof.reports.terminal import open_console, print_failures
from backproof.runner.check import Run, Settings
from backproof.store.selection import select_cases
from backproof.store.suite import Suite

PACKAGE = "benchmarks.planted_slips"


def check(suite, globs, bug="", *, diagnose):
    settings = Settings(backend=f"{PACKAGE}.backend:Planted", options={"bug": bug}, in_process=True)
    if not diagnose:  # Only the failures that block a run are diagnosed.
        settings = replace(settings, blocks=lambda result: False)
    return Run(suite, select_cases(suite, globs), settings).execute()


def show(bug, report, console, *, findings):
    errors = sum(result.status != "fail" for result in report.failures)
    compared = sum(result.compared for result in report.results)
    console.print(f"\n=== {bug.name}\ntruth: {bug.truth}")
    raised = f", {errors} with an exception" if errors else ""
    console.print(f"failing: {len(report.failures)} of {compared} cases{raised}")
    if findings:
        print_failures(report, console, every=False, commands=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("batch", choices=("a", "b"))
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: the whole batch")
    parser.add_argument("--verdicts-only", action="store_true", help="skip the diagnosis")
    arguments = parser.parse_intermixed_args()

    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    bugs = import_module(f"{PACKAGE}.bugs").BUGS
    batch = {name: bug for name, bug in bugs.items() if bug.batch == arguments.batch}
    if unknown := [name for name in arguments.names if name not in batch]:
        parser.error(f"batch {arguments.batch} has no bug {', '.join(unknown)}")

    names, diagnose = arguments.names or list(batch), not arguments.verdicts_only
    suite, console, missed = Suite(), open_console(), []
    for name in names:
        report = check(suite, batch[name].globs, name, diagnose=diagnose)
        show(batch[name], report, console, findings=diagnose)
        if not report.failures:
            missed.append(name)
    console.print(f"\ncaught {len(names) - len(missed)} of {len(names)}")
    console.print(f"missed: {', '.join(missed) or 'none'}")


if __name__ == "__main__":
    main()

"""Verify that each bug's witness fails, and that the recorded suite misses the bug.

cd tests && python -m benchmarks.planted_triggers [NAME ...]
"""

import argparse
import sys

from . import BUGS, size
from .verification import changes, recorded_sites, suspects, witness_problem


def verify(name):
    """Print a line for the bug, and return whether both claims hold."""
    ids = suspects(name)
    problems = [witness_problem(name), *(f"it changes {id}" for id in ids if changes(name, id))]
    verdict = "; ".join(filter(None, problems))
    print(f"{name}: {verdict or 'ok'}", flush=True)
    return not verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    names = parser.parse_args().names or list(BUGS)
    if unknown := [name for name in names if name not in BUGS]:
        parser.error(f"no planted bug is named {unknown[0]!r}. Known: {', '.join(BUGS)}.")
    verified = sum(map(verify, names))
    replayed = {id for name in names for id in suspects(name)}
    sizes = [size(BUGS[name].witness()) for name in names]
    print(
        f"{verified} of {len(names)} bugs verified, in {len({BUGS[n].op for n in names})} ops and "
        f"optimizers. Witnesses have {min(sizes):,} to {max(sizes):,} elements.\n"
        f"Of {len(recorded_sites()):,} recorded cases, {len(replayed)} were replayed in each of "
        "their dtypes. The specs of the others meet no trigger."
    )
    return verified != len(names)


if __name__ == "__main__":
    sys.exit(main())

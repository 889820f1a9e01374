"""Print the audits of several golden sets side by side.

    python tests/benchmarks/power.py NAME=AUDIT.json ...

Each file is from `backproof audit --json`.
"""

import json
import statistics
import sys
from pathlib import Path


def row(name, faults):
    applicable = [fault for fault in faults if fault["status"] != "inapplicable"]
    caught = [fault for fault in applicable if fault["caught_by"]]
    margins = [fault["margin"] for fault in caught if fault["margin"]]
    cells = [
        name,
        len(applicable),
        f"{len(caught)} ({len(caught) / len(applicable):.0%})",
        f"{statistics.median(fault['caught_by'] for fault in caught):g}",
        f"{min(margins):.3g}",
        sum(fault["diagnosed"] for fault in caught),
        sum(bool(fault["misdiagnosed"]) for fault in caught),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main(arguments):
    pairs = (argument.rsplit("=", 1) for argument in arguments)
    audits = {name: json.loads(Path(path).read_text())["faults"] for name, path in pairs}
    print(
        "| Set | Faults that apply | Caught | Median cases that catch one | Least margin "
        "| Named rightly | Named wrongly |\n|---|---|---|---|---|---|---|"
    )
    for name, faults in audits.items():
        print(row(name, faults))
    print()
    for name, faults in audits.items():
        if missed := [f"`{fault['id']}`" for fault in faults if fault["status"] == "missed"]:
            print(f"- Missed by {name}: {', '.join(missed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])

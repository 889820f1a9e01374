"""An audit for a terminal, and as JSON."""

from collections.abc import Sequence

import msgspec
from rich.console import Console
from rich.text import Text

from backproof.reports.terminal import plain_table
from backproof.runner.audit import FORMAT, Audited


def print_audit(audited: Sequence[Audited], console: Console) -> None:
    table = plain_table("fault", "dtype", "caught by", "margin", "named", left=2)
    for one in audited:
        if one.status != "inapplicable":
            named = "yes" if one.diagnosed else ", ".join(one.misdiagnosed) or "no"
            table.add_row(
                Text(one.id, "" if one.caught_by else "bold red"),
                "all" if len(one.dtypes) == 4 else " ".join(one.dtypes),
                f"{one.caught_by} of {one.applies_to}",
                "no number" if one.margin is None else f"{one.margin:.2g}" * bool(one.caught_by),
                named if one.caught_by else "MISSED",
            )
    console.width = max(console.width, 110)
    console.print(table)
    by_status = {
        s: [one.id for one in audited if one.status == s]
        for s in ("caught", "missed", "inapplicable")
    }
    for status, heading in (("inapplicable", "no case applies to"), ("missed", "missed")):
        if by_status[status]:
            console.print(f"\n{heading}: {', '.join(by_status[status])}")
    caught, missed, inapplicable = map(len, by_status.values())
    console.print(
        f"\n{caught} of {caught + missed} applicable faults caught, {inapplicable} not applicable; "
        f"{sum(one.diagnosed for one in audited)} named rightly, "
        f"{sum(bool(one.misdiagnosed) for one in audited)} wrongly",
        style="bold red" if missed or not caught else "bold green",
    )


def audit_json(audited: Sequence[Audited]) -> bytes:
    faults = [
        {k: v for k, v in msgspec.structs.asdict(one).items() if k != "margins"} for one in audited
    ]
    return msgspec.json.format(msgspec.json.encode({"format": FORMAT, "faults": faults})) + b"\n"

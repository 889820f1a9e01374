"""A report as JSON."""

import msgspec

from backproof.report import Report, tally

FORMAT = 1


def to_json(report: Report) -> bytes:
    fields = msgspec.structs.asdict(report)
    results = fields.pop("results")
    head = {"format": FORMAT, **fields, "verdict": report.verdict, "summary": tally(results)}
    # One result a line: short enough to grep, and a heat map does not take a thousand lines.
    lines = b",\n    ".join(map(msgspec.json.encode, results))
    opening = msgspec.json.format(msgspec.json.encode(head)).removesuffix(b"\n}")
    return opening + b',\n  "results": [\n    ' + lines + b"\n  ]\n}\n"

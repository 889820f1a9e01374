"""A report as JSON, and back."""

import codecs
from collections.abc import Sequence
from pathlib import Path

import msgspec

from backproof.results.run import Report, tally
from backproof.system.errors import BackproofError, NewerFormat
from backproof.system.files import read_bytes

FORMAT = 1
MAX_BYTES = 1 << 30


class _Versioned(msgspec.Struct):
    format: int


def to_json(reports: Sequence[Report]) -> str:
    (report,) = reports
    fields = msgspec.structs.asdict(report)
    results = fields.pop("results")
    head = {"format": FORMAT, **fields, "verdict": report.verdict, "summary": tally(results)}
    head["ran"] = {op: share._asdict() for op, share in report.reach.by_op.items()}
    # One result a line: short enough to grep, and a heat map does not take a thousand lines.
    lines = b",\n    ".join(map(_encode, results))
    opening = msgspec.json.format(_encode(head)).removesuffix(b"\n}")
    return (opening + b',\n  "results": [\n    ' + lines + b"\n  ]\n}\n").decode()


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_unescaped(msgspec.to_builtins(value)))


def _unescaped(value: object) -> object:
    """Bytes of a path that the locale could not decode are surrogates, which JSON cannot hold."""
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="replace")
    if isinstance(value, dict):
        return {_unescaped(key): _unescaped(item) for key, item in value.items()}
    return list(map(_unescaped, value)) if isinstance(value, list | tuple) else value


def read_report(path: Path) -> Report:
    """`verdict`, `summary` and `ran` are not read, but derived from the results again."""
    data = read_bytes(path, MAX_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16").encode()
        if (version := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
            raise NewerFormat(
                f"{path} has format {version}; this release reads {FORMAT}. Upgrade it."
            )
        return msgspec.json.decode(data, type=Report)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BackproofError(
            f"{path} is not a report from `backproof check --json`: {error}"
        ) from None

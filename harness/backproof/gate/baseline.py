"""Read a baseline file, naming each mistake with its line."""

import codecs
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args

import msgspec

from backproof.gate.document import Block, comments, masked, split
from backproof.gate.extents import COMMENT
from backproof.results.case import Extent
from backproof.system.errors import BackproofError, NewerFormat
from backproof.system.files import read_bytes
from backproof.system.suggestions import did_you_mean
from backproof.tensors.names import CASE_ID

FORMAT = 2
"""Format 2 adds `edition`, `matmul_precision`, `ops_other_than` and `[failures]`."""
MAX_BYTES = 4 << 20
MAX_GLOB = 256
MAX_KEY_PARTS = 16

S = TypeVar("S", bound=msgspec.Struct)
Dtype: TypeAlias = Literal["float32", "float64", "float16", "bfloat16"]
Listed: TypeAlias = Literal["fail", "unsupported", "error", "crash", "timeout"]
Glob: TypeAlias = Annotated[str, msgspec.Meta(max_length=MAX_GLOB)]
Several = msgspec.Meta(min_length=1)
_CHOICES = {
    "dtypes": "float32, float64, float16, bfloat16",
    "status": "fail, unsupported, error, crash, timeout",
    "scope": "training, forward, placement",
    "matmul_precision": "float32, tf32, bfloat16",
    "edition": 'the numbers from 1 up and "latest"',
}


class Head(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1, 2] = 1
    scope: Literal["training", "forward", "placement"] = "training"
    matmul_precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    edition: Annotated[int, msgspec.Meta(ge=1)] | Literal["latest"] = 1


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    cases: Annotated[tuple[Glob, ...], Several] = ()
    ops_other_than: tuple[str, ...] | None = None
    """In place of `cases`: all that use an op, optimizer or loss that is not among these."""
    status: Annotated[tuple[Listed, ...], Several]
    reason: str
    dtypes: Annotated[tuple[Dtype, ...], Several] = ("float32", "float64", "float16", "bfloat16")
    strict: bool = True

    def __post_init__(self) -> None:
        if bool(self.cases) == (self.ops_other_than is not None):
            raise ValueError("the entry needs either `cases` or `ops_other_than`")
        if not self.cases and self.status != ("unsupported",):
            raise ValueError('`ops_other_than` goes only with status = "unsupported"')

    def lacks(self, uses: Iterable[str]) -> bool:
        return self.ops_other_than is not None and not set(uses) <= set(self.ops_other_than)


@dataclass(frozen=True)
class Baseline:
    path: Path
    scope: str
    matmul_precision: str
    edition: int | None
    """None to follow the goldens' latest."""
    head: Block
    entries: list[tuple[Entry, Block]]
    failures: dict[tuple[str, str], Extent]
    """By case and dtype. A listed failure that is not here may fail in any way."""
    encoding: str = "utf-8"
    newline: str = "\n"


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise BackproofError(f"there is no baseline {path}. --update-baseline creates it.")
    data = read_bytes(path, MAX_BYTES)
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BackproofError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    return parse_baseline(text, path, encoding)


def parse_baseline(text: str, path: Path, encoding: str = "utf-8") -> Baseline:
    newline = "\r\n" if "\r\n" in text else "\n"
    text = re.sub(r"\r\n?", "\n", text)
    too_deep = BackproofError(f"{path}: values are nested too deeply")
    # tomllib takes quadratic time and memory for a key such as a.b.c, and a baseline has none.
    if any(code.count(".") >= MAX_KEY_PARTS for code in masked(text).split("\n")):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = found[1] if found else len(text.splitlines())
        raise BackproofError(f"{path}, line {line}: not valid TOML: {cause}") from None

    version = table.get("format")
    if isinstance(version, int) and FORMAT < version < 2**63:
        raise NewerFormat(f"{path} has format {version}; this release reads {FORMAT}. Upgrade it.")
    head, *blocks = _without_failures(split(text))
    tables, whole = table.pop("expect", []), Block(1, text)
    failures = _failures(table.pop("failures", {}), whole, path)
    settings = _convert(table, Head, whole, path)
    edition = None if settings.edition == "latest" else settings.edition
    if not isinstance(tables, list) or list(map(type, tables)) != [dict] * len(blocks):
        line = whole.line_of("expect")
        raise BackproofError(f"{path}, line {line}: each entry must start with [[expect]]")
    entries = [(_convert(t, Entry, b, path), b) for t, b in zip(tables, blocks, strict=True)]
    return Baseline(
        path,
        settings.scope,
        settings.matmul_precision,
        edition,
        head,
        entries,
        failures,
        encoding,
        newline,
    )


def _without_failures(blocks: list[Block]) -> list[Block]:
    """That table is written anew by each update, so people's comments in it move out of it."""
    kept = blocks[:1]
    for block in blocks[1:]:
        if block.is_entry:
            kept.append(block)
        else:
            theirs = "".join(f"{line}\n" for line in comments(block.text) if line != COMMENT)
            kept[-1] = kept[-1]._replace(text=kept[-1].text + theirs)
    return kept


def _failures(table: object, whole: Block, path: Path) -> dict[tuple[str, str], Extent]:
    failures = {}
    lines: dict[str, Any] = table if isinstance(table, dict) else {"failures": {}}
    for key, fields in lines.items():
        case, _, dtype = key.partition(" ")
        try:
            extent = msgspec.convert(fields, Extent)
            if dtype not in get_args(Dtype) or not CASE_ID.fullmatch(case):
                raise ValueError("the key is not a case and a dtype")
            if fields.keys() - set(Extent.__struct_fields__):
                raise ValueError(f"the keys are {', '.join(Extent.__struct_fields__)}")
            if not all(size is None or size >= 1 for size, _ in extent.errors.values()):
                raise ValueError("an error is a number from 1 up")
        except (msgspec.ValidationError, ValueError) as error:
            where = f"{path}, line {whole.line_of(key)}"
            raise BackproofError(f"{where}: in [failures]: {error}. Mend or delete it.") from None
        failures[case, dtype] = extent
    return failures


def _convert(table: dict[str, Any], kind: type[S], block: Block, path: Path) -> S:
    fields = kind.__struct_fields__
    for key, value in table.items():
        if key not in fields:
            known = [*fields, "expect", "failures"] if kind is Head else fields
            hint = did_you_mean(key, known) or f" Known here: {', '.join(known)}."
            raise BackproofError(f"{path}, line {block.line_of(key)}: unknown key {key!r}.{hint}")
        if isinstance(value, int) and abs(value) >= 2**63:  # too long to be quoted in a message
            raise BackproofError(f"{path}, line {block.line_of(key)}: {key}: too large a number")
    # One string stands for a list of one.
    several = ("cases", "ops_other_than", "status", "dtypes")
    lists = {key: [table[key]] for key in several if isinstance(table.get(key), str)}
    try:
        return msgspec.convert(table | lists, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        key = re.split(r"\W", place)[0]
        cause = cause.replace("Object missing required field", "the entry needs")
        if key in _CHOICES:
            cause = f"{cause.replace('Invalid enum', 'unknown')}. Choose from {_CHOICES[key]}."
        where = f"{path}, line {block.line_of(key)}"
        raise BackproofError(f"{where}: {key}: {cause}" if key else f"{where}: {cause}") from None

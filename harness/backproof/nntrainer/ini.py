"""The syntax of an `.ini`. `configparser` would lose the line of each key."""

import codecs
import re
import unicodedata
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, NoReturn

from backproof.system.errors import BackproofError
from backproof.system.files import read_bytes
from backproof.system.suggestions import did_you_mean

MAX_FILE = 1 << 20
MAX_LINE = 4000
_NUMBER = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
COUNT = re.compile(r"0*[1-9][0-9]{0,8}")


class Entry(NamedTuple):
    value: str
    line: int


class Section:
    """Names, keys and values are in lower case. It remembers which keys were asked for."""

    def __init__(self, path: Path, name: str, line: int) -> None:
        self.path, self.name, self.line = path, name, line
        self.entries: dict[str, Entry] = {}
        self._asked: set[str] = set()

    def refuse(self, key: str | None, problem: str) -> NoReturn:
        subject, line = f"[{self.name}]", self.line
        if key is not None and key in self.entries:
            value, line = self.entries[key]
            subject += f" {key} = {value or '(nothing)'}"
        raise BackproofError(f"{self.path}, line {line}: {subject} {problem}")

    def text(self, key: str, default: str | None = None) -> str:
        self._asked.add(key)
        if key in self.entries:
            return self.entries[key].value
        if default is None:
            for near in get_close_matches(key, self.entries.keys() - self._asked, cutoff=0.7):
                self.refuse(near, f"is there, but {key} is not. Correct or add it.")
            self.refuse(None, f"has no {key}. Add it.")
        return default

    def choice(self, key: str, known: Collection[str], default: str | None = None) -> str:
        if (value := self.text(key, default)) not in known:
            self.refuse(key, f"is not supported. Supported: {', '.join(known)}.")
        return value

    def flag(self, key: str, *, default: bool = False) -> bool:
        return self.choice(key, ("true", "false"), str(default).lower()) == "true"

    def count(self, key: str, default: str | None = None) -> int:
        if not COUNT.fullmatch(value := self.text(key, default)):
            self.refuse(key, "must be a whole number from 1 to 999999999.")
        return int(value)

    def number(self, key: str, default: str | None = None) -> float:
        if not _NUMBER.fullmatch(value := self.text(key, default)) or float(value) > 1e38:
            self.refuse(key, "must be a number from 0 to 1e38, written like 0.1 or 1e-3.")
        return float(value)

    def finish(self, ignored: Collection[str], neutral: Mapping[str, str]) -> None:
        """Refuse each key that nobody asked for, unless it is ignored or has its neutral value."""
        for key, (value, _) in self.entries.items():
            if key in self._asked or key in ignored:
                continue
            if key not in neutral:
                hint = did_you_mean(key, {*self._asked, *ignored, *neutral})
                self.refuse(key, f"is not supported.{hint or ' Remove it if it has no effect.'}")
            if (f"{float(value):g}" if _NUMBER.fullmatch(value) else value) != neutral[key]:
                self.refuse(key, f"changes the mathematics. Only {neutral[key]} is supported.")


def read_sections(path: Path) -> dict[str, Section]:
    data = read_bytes(path, MAX_FILE)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # All that matters is ASCII, so a comment may be in any code page.
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    sections: dict[str, Section] = {}
    section = None
    for number, raw in enumerate(re.split(r"\r{0,4}\n|\r", text), 1):
        if len(raw) > MAX_LINE:
            raise BackproofError(f"{path}, line {number}: the limit is {MAX_LINE:,} characters")
        line = re.split("[#;]", unicodedata.normalize("NFKC", raw))[0].strip().lower()
        key, equals, value = (part.strip() for part in line.partition("="))
        if header := re.fullmatch(r"\[([^\[\]]+)\]", line):
            section = Section(path, header[1].strip(), number)
            if (first := sections.setdefault(section.name, section)) is not section:
                section.refuse(None, f"is also on line {first.line}. Join or rename them.")
        elif section and key and equals:
            entry = Entry(value.strip("\"'").strip(), number)
            if section.entries.setdefault(key, entry).value != entry.value:
                section.refuse(key, f"has another value on line {number}. Keep one.")
        elif line:
            wanted = "a [section] or key = value" if section else "a [section]"
            raise BackproofError(
                f"{path}, line {number}: expected {wanted}, not {raw.strip()[:40]!r}. "
                "A comment starts with #."
            )
    return sections


def format_sections(sections: Mapping[str, Mapping[str, object]]) -> str:
    return "\n".join(
        f"[{name}]\n" + "".join(f"{k} = {str(v).lower()}\n" for k, v in entries.items())
        for name, entries in sections.items()
    )

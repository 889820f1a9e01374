"""When each case joined a golden set, so that a gate can keep to the cases that it knows."""

import re
from pathlib import Path

from backproof.system.errors import BackproofError
from backproof.system.files import read_bytes, write_atomically

NAME = "EDITIONS.txt"
MAX_BYTES = 16 << 20
ELEMENT_SCALES = 3
"""From this edition on, elements have their own scales, and a declared precision counts."""


class Editions:
    """A case that the file does not list is of edition 1, as are all in a folder without it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self.kept = self.path.exists()
        self._joined: dict[str, int] = {}
        text = read_bytes(self.path, MAX_BYTES).decode("utf-8-sig", "replace") if self.kept else ""
        for number, line in enumerate(text.splitlines(), 1):
            if found := re.fullmatch(r"\s*([1-9]\d{0,8})\s+(\S+)\s*", line, re.ASCII):
                self._joined[found[2]] = int(found[1])
            elif line.strip()[:1] not in ("", "#"):
                raise BackproofError(f"{self.path}, line {number}: not an edition and a case id")
        self.latest = max([ELEMENT_SCALES, *self._joined.values()])
        self._next = self.latest + 1

    def of(self, id: str) -> int:
        return self._joined.get(id, 1)

    def add(self, id: str) -> None:
        """The cases that one run of `record` adds make one new edition."""
        if self.kept and id not in self._joined:
            self._joined[id] = self.latest = self._next
            before = read_bytes(self.path, MAX_BYTES).rstrip()
            write_atomically(self.path, before + f"\n{self.latest} {id}\n".encode())

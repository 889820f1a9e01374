"""A baseline's text, cut into its head and one block for each entry or table."""

import re
from itertools import pairwise
from typing import NamedTuple

# A string that is never closed matches too, or the search would start again at each quote in it.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)'
    r"|'''.*?(?:'{3,5}|\Z)"
    r'|"(?:\\.|[^"\\\n])*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)
_HEADER = re.compile(r"^[ \t]*\[(?:\[|[ \t]*failures\b)", re.MULTILINE)


class Block(NamedTuple):
    """From an entry's `[[expect]]` up to the next one's."""

    line: int
    text: str

    @property
    def is_entry(self) -> bool:
        return self.text.lstrip().startswith("[[")

    def line_of(self, key: str) -> int:
        """The line on which a key is set, or else the block's first."""
        found = re.search(rf"^[ \t\[]*['\"]?{re.escape(key)}\b", self.text, re.MULTILINE)
        return self.line + (self.text.count("\n", 0, found.start()) if found and key else 0)

    def line_with(self, value: str) -> int:
        """The line on which a string value stands, or else the block's first."""
        for found in _STRING_OR_COMMENT.finditer(self.text):
            if found[0][1:-1] == value:
                return self.line + self.text.count("\n", 0, found.start())
        return self.line


def split(text: str) -> list[Block]:
    """The head, then the entries and tables. Joined again, they are the text."""
    starts = [found.start() for found in _HEADER.finditer(masked(text))]
    blocks, line = [], 1
    for start, end in pairwise([0, *starts, len(text)]):
        blocks.append(Block(line, text[start:end]))
        line += text.count("\n", start, end)
    return blocks


def masked(text: str) -> str:
    """The text with underscores in place of its strings and comments."""
    return _STRING_OR_COMMENT.sub(lambda found: "_" * len(found[0]), text)


def comments(text: str) -> list[str]:
    return [found for found in _STRING_OR_COMMENT.findall(text) if found[0] == "#"]


def split_trailer(text: str) -> tuple[str, str]:
    """Cut off the comments and blank lines at a block's end: they introduce the next entry."""
    code = _STRING_OR_COMMENT.sub(lambda m: (" " if m[0][0] == "#" else "_") * len(m[0]), text)
    end = text.find("\n", len(code.rstrip())) + 1 or len(text)
    return text[:end], text[end:]

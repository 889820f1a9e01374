"""The 512 bytes that start a golden file: its format version, length and SHA-256.

They are an HDF5 user block, which HDF5 tools skip. HDF5 reads many damaged files silently wrong
and hangs on some, so it only ever sees bytes that have passed this check.
"""

import hashlib
import re

from backproof.system.errors import NewerFormat

FORMAT = 2
"""Format 2 adds a scale for each element. A golden without them is written in format 1."""
SIZE = 512
_VERSION = re.compile(rb"backproof golden\nformat (\d{1,9})\n")
_SEAL = re.compile(_VERSION.pattern + rb"bytes (\d{1,15})\nsha256 [0-9a-f]{64}\n")


class Unreadable(Exception):
    """The bytes are not a golden that this release can read."""


def seal_of(body: bytes | memoryview, version: int) -> bytes:
    digest = hashlib.sha256(body).hexdigest()
    text = f"backproof golden\nformat {version}\nbytes {SIZE + len(body)}\nsha256 {digest}\n"
    return text.encode().ljust(SIZE, b"\0")


def unseal(data: bytes) -> memoryview:
    """Return the HDF5 part of an intact golden file."""
    restore = "Restore it, or record it again."
    if not data:
        raise Unreadable(f"the file is empty. {restore}")
    if data.startswith(b"version https://git-lfs"):
        raise Unreadable("this is a Git LFS pointer, not the golden. Run `git lfs pull`.")
    if (version := _VERSION.match(data)) and int(version[1]) > FORMAT:
        raise NewerFormat(
            f"its format version is {int(version[1])}, and this release reads up to {FORMAT}. "
            "Upgrade backproof."
        )
    seal = _SEAL.match(data)
    if seal is None:
        if data.startswith(b"backproof golden\r\n"):
            raise Unreadable("its line ends were converted. Mark it `-text` in .gitattributes.")
        raise Unreadable(f"not a backproof golden, or its start is damaged or truncated. {restore}")
    if len(data) < int(seal[2]):
        raise Unreadable(f"truncated to {len(data)} of {int(seal[2])} bytes. {restore}")
    body = memoryview(data)[SIZE:]
    if data[:SIZE] != seal_of(body, int(seal[1])):
        raise Unreadable(f"damaged: its SHA-256 checksum does not match. {restore}")
    return body

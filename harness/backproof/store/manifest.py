"""The list of a folder's goldens with their SHA-256, in the format of `sha256sum`."""

import re
from pathlib import Path
from typing import TypeAlias

from backproof.system.errors import BackproofError
from backproof.system.files import read_bytes, write_atomically
from backproof.tensors.names import CASE_ID

NAME = "MANIFEST.sha256"
MAX_BYTES = 256 << 20
_LINE = re.compile(rf"([0-9a-f]{{64}}) [ *]({CASE_ID.pattern})\.h5", re.ASCII)

Manifest: TypeAlias = dict[str, set[str]]
"""Digests by case id. An id has two while its file is being replaced."""


def read_manifest(folder: Path) -> Manifest:
    path = folder / NAME
    manifest: Manifest = {}
    text = read_bytes(path, MAX_BYTES).decode("utf-8-sig", "replace") if path.exists() else ""
    for number, line in enumerate(text.splitlines(), 1):
        if entry := _LINE.fullmatch(line.strip()):
            manifest.setdefault(entry[2], set()).add(entry[1])
        elif line.strip():
            raise BackproofError(
                f"{path}, line {number}: damaged; expected a SHA-256 and <family>/<name>.h5. "
                "Restore the manifest, or delete it and run `backproof record`."
            )
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    lines = [f"{digest}  {id}.h5\n" for id in sorted(manifest) for digest in sorted(manifest[id])]
    write_atomically(folder / NAME, "".join(lines).encode())

"""A folder of goldens. Listing one needs neither NumPy nor HDF5."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from backproof.store.editions import Editions
from backproof.store.manifest import NAME, Manifest, read_manifest, write_manifest
from backproof.store.seal import Unreadable
from backproof.system.errors import BackproofError, NewerFormat
from backproof.system.files import TEMPORARY, locked, read_bytes, write_atomically
from backproof.system.suggestions import did_you_mean
from backproof.system.text import shortened
from backproof.tensors.names import CASE_ID, family_of

if TYPE_CHECKING:
    from backproof.model.golden import Golden

MAX_FILE = 4 << 30
LARGE = "large"
_PACKAGE = Path(__file__).resolve().parents[1]
INSTALLED = _PACKAGE / "goldens"
CHECKOUT = _PACKAGE.parents[1] / "goldens"


def matches(id: str, glob: str) -> bool:
    """A family's name is short for `<family>/*`."""
    return fnmatchcase(id, glob) or family_of(id) == glob.removesuffix("/")


def select(ids: Sequence[str], globs: Iterable[str]) -> list[str]:
    """The ids that match any glob, or all if there is none. Each glob must match something."""
    chosen: set[str] = set()
    whole = set(ids)
    for glob in globs:
        found = [glob] if glob in whole else [id for id in ids if matches(id, glob)]
        if not found:
            families = sorted(set(map(family_of, ids)))
            hint = did_you_mean(glob, [*ids, *families]) or f" Families: {', '.join(families)}."
            raise BackproofError(f"no case matches {glob!r}.{hint}")
        chosen.update(found)
    return sorted(chosen or ids)


class Suite:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or (INSTALLED if INSTALLED.is_dir() else CHECKOUT)

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.folder)

    @cached_property
    def editions(self) -> Editions:
        return Editions(self.folder)

    def on_disk(self) -> list[str]:
        ids = (f"{path.parent.name}/{path.stem}" for path in self.folder.glob("[!.]*/[!.]*.h5"))
        return sorted(ids)

    @cached_property
    def ids(self) -> list[str]:
        """A golden in the manifest counts even if its file is gone, so that it is missed."""
        if not self.folder.is_dir():
            raise BackproofError(f"there is no folder of goldens at {self.folder}")
        ids = sorted(self.manifest.keys() | self.on_disk())
        if not ids:
            raise BackproofError(f"{self.folder} holds no goldens (<family>/<name>.h5)")
        return ids

    @cached_property
    def large(self) -> LargeSuite:
        """The large goldens, which `ids` leaves out."""
        return LargeSuite(self)

    @property
    def all_ids(self) -> list[str]:
        return sorted({*self.ids, *self.large.ids})

    def select(self, globs: Iterable[str] = (), *, large: bool = False) -> list[str]:
        """Without `large`, a large case is chosen only by its whole id."""
        globs = list(globs)
        if large:
            if not self.large.ids:
                raise BackproofError(f"{self.folder} holds no large goldens")
            return select(self.all_ids, globs)
        for glob in (glob for glob in globs if glob not in self.manifest):
            hidden = glob not in self.large.ids and any(matches(id, glob) for id in self.large.ids)
            if hidden and not any(matches(id, glob) for id in self.ids):
                raise BackproofError(f"only large cases match {glob!r}. Add --large.")
        return select([*self.ids, *set(globs).intersection(self.large.ids)], globs)

    def path(self, id: str) -> Path:
        if not CASE_ID.fullmatch(id):
            raise BackproofError(f"{id!r} in {self.folder} is not a case id; rename or remove it")
        return self.folder / f"{id}.h5"

    def load(self, id: str) -> Golden:
        from backproof.store.codec import decode

        return self.large.load(id) if id in self.large.members else self._load(id, decode)

    def _load(self, id: str, decode: Callable[[bytes], Golden]) -> Golden:
        path = self.path(id)
        if id in self.manifest and not path.exists():
            raise BackproofError(f"{path} is missing, but {NAME} lists it. Restore or record it.")
        data = read_bytes(path, MAX_FILE)
        try:
            golden = decode(data)
        except Unreadable as error:
            raise BackproofError(f"{path}: {shortened(str(error), 600)}") from None
        except NewerFormat as error:
            raise NewerFormat(f"{path}: {error}") from None
        if golden.case.id != id:
            raise BackproofError(
                f"{path} holds the case {golden.case.id}; it was renamed or copied"
            )
        if id in self.manifest and not self._lists(id, _digest(data)):
            raise BackproofError(
                f"{path}: its SHA-256 is not the one in {NAME}. Restore both, or record it again."
            )
        return golden

    def _lists(self, id: str, digest: str) -> bool:
        """Another process may have recorded the case since the manifest was read."""
        return digest in self.manifest[id] or digest in read_manifest(self.folder).get(id, ())

    def save(self, id: str, data: bytes) -> None:
        """Add or replace a golden. The set is usable at every moment in between."""
        path, digest = self.path(id), _digest(data)
        if len(data) > MAX_FILE:
            raise BackproofError(f"{path} needs {len(data):,} bytes, and the limit is {MAX_FILE:,}")
        with locked(self.folder):
            manifest = read_manifest(self.folder)
            if id in manifest:
                write_manifest(self.folder, manifest | {id: manifest[id] | {digest}})
            elif not path.exists():
                self.editions.add(id)
            write_atomically(path, data)
            self.manifest = manifest | {id: {digest}}
            write_manifest(self.folder, self.manifest)

    def tidy(self, verified: Iterable[str], forget: Iterable[str]) -> None:
        """Finish what an interrupted run left undone in the manifest, and drop deleted goldens."""
        with locked(self.folder):
            before = read_manifest(self.folder)
            gone = {id for id in before.keys() & forget if not self.path(id).exists()}
            self.manifest = {id: digests for id, digests in before.items() if id not in gone}
            for id in verified:
                if len(before.get(id, ())) != 1:
                    data = read_bytes(self.path(id), MAX_FILE)
                    self.manifest[id] = {_digest(data)}
            if self.manifest != before:
                write_manifest(self.folder, self.manifest)
            for leftover in (*self.folder.glob(TEMPORARY), *self.folder.glob(f"*/{TEMPORARY}")):
                leftover.unlink()


class LargeSuite(Suite):
    """A folder inside a suite's, with a manifest of its own. It shares the suite's editions."""

    def __init__(self, parent: Suite) -> None:
        super().__init__(parent.folder / LARGE)
        self.editions = parent.editions

    @cached_property
    def members(self) -> frozenset[str]:
        return frozenset((*self.manifest, *self.on_disk()))

    @cached_property
    def ids(self) -> list[str]:
        return sorted(self.members)

    def load(self, id: str) -> Golden:
        from backproof.store.large import decode

        return self._load(id, decode)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

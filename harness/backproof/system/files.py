"""Write files so that a failure or an interruption loses nothing."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backproof.system.errors import BackproofError

TEMPORARY = f".{'[0-9a-f]' * 16}.tmp"
"""Matches the files that a killed `write_atomically` leaves behind."""
LOCK = ".backproof.lock"


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step: a reader sees all of the old bytes or all of the new."""
    try:
        if descriptor := _standard_stream(path):
            sys.stdout.flush()
            with os.fdopen(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif path.exists() and not path.is_file():  # a pipe or a device must not be renamed
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise BackproofError(f"cannot write {path}: {error.strerror}") from None


def clear(path: Path) -> None:
    """Remove an earlier run's file, and make sure that this run will be able to write its own."""
    if not _standard_stream(path) and (path.is_file() or not path.exists()):
        write_atomically(path, b"")
        Path(os.path.realpath(path)).unlink()


def _standard_stream(path: Path) -> int | None:
    """/dev/stdout may lead to a log file, whose earlier lines a replacement would lose."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a whole file of at most `limit` bytes."""
    try:
        if path.exists() and not path.is_file():
            raise BackproofError(f"cannot read {path}: it is not a regular file")
        if (size := path.stat().st_size) > limit:
            raise BackproofError(f"{path} has {size:,} bytes, and the limit is {limit:,}")
        return path.read_bytes()
    except OSError as error:
        raise BackproofError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other backproof processes from changing a folder's files meanwhile."""
    from filelock import FileLock

    lock = FileLock(folder / LOCK, poll_interval=0.005)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise BackproofError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Those who wait notice that the file is gone, and make another.
            (folder / LOCK).unlink()
        lock.release()


def scratch_prefix(pid: int) -> str:
    """Temporary folders that start with this are removed if that worker is killed."""
    return f"backproof-{pid}-"

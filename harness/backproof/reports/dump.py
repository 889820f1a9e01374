"""One failure's tensors as a safetensors file: a request, plus what the backend answered.

initial/NAME, STEP/NAME    the inputs, in the run's dtype
actual/STEP/NAME           what the backend gave, debugging tensors included
expected/STEP/NAME         the true values, in float64
tolerance/STEP/NAME        how far each element may be from its true value
"""

import filecmp
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from backproof.exchange.requests import file_name, request_contents
from backproof.interface.replay import Replay
from backproof.judge.targets import Target
from backproof.model.case import Case, prepare
from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Array
from backproof.tensors.names import family_of, without_family


def dumper(folder: Path) -> Callable[[Case, str, Replay, Iterable[Target]], Path]:
    """Refuse a folder that cannot be written before the run, not at its first failure."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BackproofError(f"cannot dump to {folder}: {error.strerror}") from None
    return partial(write_dump, folder)


def write_dump(
    folder: Path, case: Case, dtype: str, replay: Replay, wanted: Iterable[Target]
) -> Path:
    """Write `folder/FAMILY/NAME.DTYPE.failure.safetensors`, and return its path.

    `case` is the golden's, and `wanted` is what the replay was judged by, as `targets` gives it.
    No file is replaced: if the name holds other contents, `failure` becomes `failure-2`, and so on.
    """
    tensors, metadata = request_contents(prepare(case, dtype), dtype, wanted)
    for step, given in (*replay.steps.items(), *replay.debug.items()):
        tensors |= {f"actual/{step}/{name}": _storable(value) for name, value in given.items()}
    parent, stem = folder / _plain(family_of(case.id)), _plain(without_family(case.id))
    temporary = parent / f".{os.urandom(8).hex()}.tmp"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, temporary, metadata)
        path = _place(temporary, stem, dtype)
        if replay.script:
            path.with_suffix(".py").write_text(replay.script, encoding="utf-8")
        return path
    except (OSError, SafetensorError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise BackproofError(f"cannot dump {case.id} to {parent}: {cause}") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _plain(text: str) -> str:
    """One part of a path, whatever the text. Those of a valid case id stay as they are."""
    return re.sub(r"^[.-]|[^\w.+-]", "_", text, flags=re.ASCII)[:160] or "_"


def _storable(array: Array) -> Array:
    """safetensors writes memory as it lies, and has no extended precision."""
    return np.asarray(array, np.float64 if array.itemsize > 8 else None, order="C")


def _place(temporary: Path, stem: str, dtype: str) -> Path:
    numbers, kind = count(2), "failure"
    while True:
        path = temporary.with_name(file_name(stem, dtype, kind))
        with suppress(FileExistsError):
            path.touch(exist_ok=False)  # claims the name against other processes
            temporary.chmod(path.stat().st_mode)
            return temporary.replace(path)
        if path.is_file() and filecmp.cmp(temporary, path, shallow=False):
            return path
        kind = f"failure-{next(numbers)}"

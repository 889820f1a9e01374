"""What the user asks to have recorded. Reading it needs no framework."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from backproof.system.errors import BackproofError
from backproof.tensors.arrays import Tensors


@dataclass(frozen=True)
class Request:
    name: str
    origin: str
    """How messages call the model."""
    data: Tensors | None
    data_origin: str
    steps: int
    batch: int | None
    time: int | None

    @property
    def id(self) -> str:
        return "model/" + re.sub(r"[^\w.+-]|^[.+-]", "_", self.name, flags=re.ASCII)[:160]


def request(
    name: str,
    origin: str,
    data: Mapping[str, Any] | str | Path | None,
    steps: int | None,
    batch: int | None,
    time: int | None,
) -> Request:
    for word, count in {"steps": steps, "batch": batch, "time": time}.items():
        if count is not None and not (isinstance(count, Integral) and count > 0):
            raise BackproofError(f"{word} must be a positive integer, not {count!r}")
    if data is not None and time is not None:
        raise BackproofError("time is for drawn data, but data is given. Leave one of them out.")
    arrays, data_origin = None, "data"
    if isinstance(data, str | Path):
        arrays, data_origin = _read(Path(data)), str(data)
    elif isinstance(data, Mapping):
        arrays = {key: np.asarray(value) for key, value in data.items()}
    elif data is not None:
        raise BackproofError("data must be an .npz file's path, or a mapping: {'x': x, 'y': y}")
    return Request(name, origin, arrays, data_origin, steps or 3, batch, time)


def _read(path: Path) -> Tensors:
    advice = "Write it with numpy.savez(file, x=x, y=y), from arrays of numbers."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise BackproofError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise BackproofError(f"{path} is not a readable .npz file: {error}. {advice}") from None

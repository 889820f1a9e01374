"""Messages between the harness and a worker that it started. Arrays travel without a copy."""

import pickle
import struct
from collections.abc import Iterable
from io import BufferedIOBase
from typing import Any, TypeAlias

Frames: TypeAlias = list[bytes | memoryview]

MARK = b"\0backproof-5f1c9e07\0\n"
"""Ends what a call printed. It also precedes the first reply, as start-up scripts may print."""
_COUNT = struct.Struct("<Q")
_SMALL = 1 << 16


def encode(message: object) -> Frames:
    large: list[memoryview] = []

    def inline(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= _SMALL:
            large.append(view)
        return view.nbytes < _SMALL

    body = pickle.dumps(message, protocol=5, buffer_callback=inline)
    sizes = [len(large), len(body), *map(len, large)]
    return [b"".join([*map(_COUNT.pack, sizes), body]), *large]


def decode(parts: list[bytearray]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def write(pipe: BufferedIOBase, frames: Iterable[bytes | memoryview]) -> None:
    pipe.writelines(frames)
    pipe.flush()


def read(pipe: BufferedIOBase) -> list[bytearray]:
    """Raises `EOFError` if the other side is gone."""
    (count,) = _COUNT.unpack(_exactly(pipe, _COUNT.size))
    sizes = _COUNT.iter_unpack(_exactly(pipe, _COUNT.size * (count + 1)))
    return [_exactly(pipe, size) for (size,) in sizes]


def _exactly(pipe: BufferedIOBase, size: int) -> bytearray:
    data = bytearray(size)
    if pipe.readinto(data) != size:
        raise EOFError
    return data

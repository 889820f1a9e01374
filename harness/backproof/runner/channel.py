"""Messages between the harness and a worker that it started. Arrays travel without a copy."""

import pickle
import socket
import struct
from typing import Any

_COUNT = struct.Struct("<Q")
_SMALL = 1 << 16


def send(channel: socket.socket, message: object) -> None:
    large: list[memoryview] = []

    def inline(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= _SMALL:
            large.append(view)
        return view.nbytes < _SMALL

    body = pickle.dumps(message, protocol=5, buffer_callback=inline)
    sizes = [len(large), len(body), *map(len, large)]
    channel.sendall(b"".join([*map(_COUNT.pack, sizes), body]))
    for view in large:
        channel.sendall(view)


def receive(channel: socket.socket) -> Any:
    """Raises `EOFError` if the other side is gone."""
    (count,) = _COUNT.unpack(_exactly(channel, _COUNT.size))
    sizes = _COUNT.iter_unpack(_exactly(channel, _COUNT.size * (count + 1)))
    body, *large = [_exactly(channel, size) for (size,) in sizes]
    return pickle.loads(body, buffers=large)


def _exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (received := channel.recv_into(rest)):
            raise EOFError
        rest = rest[received:]
    return data

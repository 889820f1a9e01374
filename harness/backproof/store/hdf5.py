"""Named arrays as a flat HDF5 file."""

import io
import math
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import h5py
import numpy as np

from backproof.store.seal import SIZE, Unreadable
from backproof.tensors.arrays import Array, Shape

Place: TypeAlias = tuple[np.dtype[Any], Shape, int]
"""A dataset's dtype, its shape, and where its bytes start."""

# Each dtype under its datatype message, and an object header of version 2 with the messages for
# dataspace, datatype, fill value and contiguous layout. See HDF5's File Format Specification.
_NUMBERS: dict[bytes, np.dtype[Any]] = {
    bytes.fromhex("11203f000800000000004000340b0034ff030000"): np.dtype("<f8"),
    bytes.fromhex("11201f000400000000002000170800177f000000"): np.dtype("<f4"),
    bytes.fromhex("100800000800000000004000"): np.dtype("<i8"),
    bytes.fromhex("100000000100000000000800"): np.dtype("u1"),
}
_HEADER = re.compile(
    rb"OHDR\x02(?:\x00.|\x01..)\x01..\x00\x02(?P<rank>.)\x01\x01(?P<sizes>(?:.{16}){1,16}?)"
    rb"\x03.\x00\x01(?P<type>.{12}|.{20})\x05\x02\x00\x01..\x08\x12\x00\x00\x03\x01(?P<place>.{16})",
    re.DOTALL,
)
_COPY_LIMIT = 1 << 22
EMPTY_LIMIT = 1 << 24
"""The file's size does not bound the axes of an empty dataset, so this bounds their product."""


def pack(arrays: Mapping[str, Array]) -> memoryview:
    """HDF5 pads each dataset's header, by a quarter of a small golden in all, but not a copy's."""
    buffer = io.BytesIO()
    with _create(io.BytesIO(), b"padded") as padded, _create(buffer, b"golden") as file:
        for name, value in arrays.items():
            padded.create_dataset(name, data=value, track_times=False)
            padded.copy(name, file)
    return buffer.getbuffer()


def _create(buffer: io.BytesIO, name: bytes) -> h5py.File:
    """Bounds v108 and no timestamps give the same bytes with every version of the library."""
    # `h5py.File` alone would stamp the root group with the time.
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_V18, h5py.h5f.LIBVER_V18)
    access.set_fileobj_driver(h5py.h5fd.fileobj_driver, buffer)
    return h5py.File(h5py.h5f.create(name, fcpl=creation, fapl=access))


class Datasets:
    """Gives each dataset once, as a read-only view of the file's bytes."""

    def __init__(self, file: h5py.File, body: memoryview) -> None:
        self._file, self._body, self._unread = file, body, len(body)
        self._links = file.id.links

    def __getitem__(self, name: str) -> Array:
        if "/" in name:  # HDF5 would follow any link on the way
            raise Unreadable(f"{name} is a path, which may lead through a link")
        try:
            if (link := self._links.get_info(name.encode())).type != h5py.h5l.TYPE_HARD:
                raise Unreadable(f"{name} is a link")
            dtype, shape, offset = _read_header(self._body, link.u) or self._open(name)
        except (KeyError, OSError, RuntimeError, TypeError, ValueError):
            raise Unreadable(f"it has no readable dataset {name!r}") from None
        size = math.prod(shape) * dtype.itemsize
        if math.prod(filter(None, shape)) > EMPTY_LIMIT and not size:
            raise Unreadable(f"{name} is empty, but its other axes are too long")
        if offset + size > len(self._body):
            raise Unreadable(f"{name} is larger than the file")
        self._unread -= size
        if self._unread < 0:  # The same bytes under many names would be read and copied for each.
            raise Unreadable("its datasets together are larger than the file")
        return np.ndarray(shape, dtype, self._body, offset)

    def _open(self, name: str) -> Place:
        dataset = h5py.h5d.open(self._file.id, name.encode())
        dtype, shape = dataset.dtype, dataset.shape
        if shape is not None and 0 in shape and dtype in _NUMBERS.values():
            return dtype, shape, 0
        # External, virtual, chunked and unwritten datasets have no offset.
        offset = dataset.get_offset() if dataset.get_storage_size() else None
        if offset is None or shape is None or not (dtype in _NUMBERS.values() or dtype.kind == "S"):
            raise Unreadable(f"{name} is not plain data stored in one piece inside the file")
        return dtype, shape, offset - self._file.userblock_size


def _read_header(body: memoryview, address: int) -> Place | None:
    """Read the header that `pack` gives numbers. Opening a dataset takes ten times as long."""
    if not (found := _HEADER.match(body, address)) or found["type"] not in _NUMBERS:
        return None
    rank, sizes = found["rank"][0], found["sizes"]
    offset, size = struct.unpack("<QQ", found["place"])
    shape, dtype = struct.unpack_from(f"<{len(sizes) // 16}Q", sizes), _NUMBERS[found["type"]]
    whole = len(shape) == rank and 0 < size == math.prod(shape) * dtype.itemsize
    return (dtype, shape, offset) if whole and offset < len(body) else None


@contextmanager
def unpack(data: bytes) -> Iterator[Datasets]:
    """Open a sealed file."""
    try:
        # An image is faster to open, but HDF5 copies it.
        small = len(data) < _COPY_LIMIT
        image = h5py.h5f.open_file_image(data[SIZE:]) if small else io.BytesIO(data)
        file = h5py.File(image, "r")
    except (OSError, RuntimeError, ValueError) as error:
        raise Unreadable(f"HDF5 cannot open it: {error}") from None
    with file:
        yield Datasets(file, memoryview(data)[SIZE:])

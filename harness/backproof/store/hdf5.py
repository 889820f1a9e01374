"""Named arrays as a flat HDF5 file."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from backproof.store.seal import SIZE, Unreadable
from backproof.tensors.arrays import Array

_NUMBERS = (
    (h5py.h5t.IEEE_F64LE, np.dtype("<f8")),
    (h5py.h5t.IEEE_F32LE, np.dtype("<f4")),
    (h5py.h5t.STD_I64LE, np.dtype("<i8")),
)
_COPY_LIMIT = 1 << 22


def pack(arrays: Mapping[str, Array]) -> memoryview:
    """Bounds v108 and no timestamps give the same bytes with every version of the library."""
    buffer = io.BytesIO()
    # `h5py.File` alone would stamp the root group with the time.
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_V18, h5py.h5f.LIBVER_V18)
    access.set_fileobj_driver(h5py.h5fd.fileobj_driver, buffer)
    with h5py.File(h5py.h5f.create(b"golden", fcpl=creation, fapl=access)) as file:
        for name, value in arrays.items():
            file.create_dataset(name, data=value, track_times=False)
    return buffer.getbuffer()


class Datasets:
    """Gives each dataset once, as a read-only view of the file's bytes."""

    def __init__(self, file: h5py.h5f.FileID, data: memoryview) -> None:
        self._file, self._data, self._unread = file, data, len(data)
        self._links = file.links

    def __getitem__(self, name: str) -> Array:
        if "/" in name:  # HDF5 would follow any link on the way
            raise Unreadable(f"{name} is a path, which may lead through a link")
        try:
            if self._links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
                raise Unreadable(f"{name} is a link")
            dataset = h5py.h5d.open(self._file, name.encode())
            dtype, shape = _dtype(dataset.get_type()), dataset.get_space().get_simple_extent_dims()
            # External, virtual, chunked and unwritten datasets have no offset.
            offset = dataset.get_offset() if dataset.get_storage_size() else None
        except (KeyError, OSError, RuntimeError, TypeError, ValueError):
            raise Unreadable(f"it has no readable dataset {name!r}") from None
        if offset is None or shape is None or dtype is None:
            raise Unreadable(f"{name} is not plain data stored in one piece inside the file")
        size = math.prod(shape) * dtype.itemsize
        if offset + size > len(self._data):
            raise Unreadable(f"{name} is larger than the file")
        self._unread -= size
        if self._unread < 0:  # The same bytes under many names would be read and copied for each.
            raise Unreadable("its datasets together are larger than the file")
        return np.ndarray(shape, dtype, self._data, offset)


def _dtype(stored: h5py.h5t.TypeID) -> np.dtype[Any] | None:
    """One of our numbers, or text. Comparing types is quicker than having h5py translate them."""
    for known, dtype in _NUMBERS:
        if stored.equal(known):
            return dtype
    return stored.dtype if stored.dtype.kind == "S" else None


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
        yield Datasets(file.id, memoryview(data)[SIZE if small else 0 :])

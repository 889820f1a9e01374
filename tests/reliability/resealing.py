"""Take a golden apart, and put it together with a checksum that matches whatever it then holds."""

import json

import h5py
import numpy as np

from backproof.store.hdf5 import pack
from backproof.store.seal import FORMAT, seal_of


def take_apart(path):
    with h5py.File(path) as file:
        parts = {name: file[name][()] for name in file}
    return parts | {name: json.loads(parts[name]) for name in ("spec", "contents")}


def reseal(parts):
    """The JSON may be given as bytes."""
    texts = {name: parts[name] for name in ("spec", "contents")}
    texts = {k: v if isinstance(v, bytes) else json.dumps(v).encode() for k, v in texts.items()}
    body = pack(parts | {name: np.array(text) for name, text in texts.items()})
    return seal_of(body, FORMAT) + body

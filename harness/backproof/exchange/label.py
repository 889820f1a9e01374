"""What a folder of requests and responses says of itself."""

import codecs
from pathlib import Path
from typing import Annotated

import msgspec

from backproof.system.errors import BackproofError
from backproof.system.files import read_bytes

NAME = "export.json"


class Label(msgspec.Struct, frozen=True):
    """A folder without one is of the first release."""

    edition: Annotated[int, msgspec.Meta(ge=1)] = 1
    features: tuple[str, ...] = ()


def read_label(folder: Path) -> Label:
    if not (path := folder / NAME).exists():
        return Label()
    try:
        data = read_bytes(path, 1 << 20).removeprefix(codecs.BOM_UTF8)
        return msgspec.json.decode(data, type=Label)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BackproofError(f"{path} is not as `backproof export` wrote it: {error}") from None


def split_features(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())

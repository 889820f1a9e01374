"""The whole numbers in a choice's value, which may be a list of lists."""

from collections.abc import Iterator
from typing import Any, TypeAlias

Path: TypeAlias = tuple[int, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, int]]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    elif type(value) is int:
        yield path, value


def with_leaf(value: Any, path: Path, number: int) -> Any:
    if not path:
        return number
    index = path[0]
    return (*value[:index], with_leaf(value[index], path[1:], number), *value[index + 1 :])

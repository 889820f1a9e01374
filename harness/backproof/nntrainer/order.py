"""The order in which an `.info` stores the layers of a graph."""

from collections.abc import Mapping, Sequence


def stored_order(first: str, sources: Mapping[str, Sequence[str]]) -> list[str]:
    """The layers that `first` leads to, given what each reads, in the order of their sections.

    nntrainer searches depth first and lists the layers as it leaves them, the last one first. So
    of two branches, the one that is written later comes first.
    """
    readers: dict[str, list[str]] = {}
    for name, read in sources.items():
        for source in read:
            readers.setdefault(source, []).append(name)
    seen, left, path = {first}, [], [first]
    while path:
        if unseen := [name for name in readers.get(path[-1], ()) if name not in seen]:
            seen.add(unseen[0])
            path.append(unseen[0])
        else:
            left.append(path.pop())
    return left[-2::-1]

"""Describe a set of case ids by few globs."""

from collections.abc import Iterator, Sequence, Set
from fnmatch import filter as matching


def compact(wanted: Set[str], harmless: Set[str], ids: Sequence[str]) -> list[str]:
    """Globs that match all of `wanted` and, among `ids`, nothing outside it but the harmless."""
    allowed = wanted | harmless
    candidates = {}
    for glob in sorted({glob for id in wanted for glob in _generalisations(id)}):
        found = set(matching(ids, glob))
        # A glob that is mostly about other cases would mislead the reader of the entry's reason.
        if found <= allowed and 2 * len(found & wanted) >= len(found):
            candidates[glob] = found
    globs, left = [], set(wanted)
    while candidates:
        # On a tie a narrower glob wins, since it is less likely to catch a later release's case.
        best = min(
            candidates,
            key=lambda g: (-len(candidates[g] & left), len(candidates[g]), g.count("*"), len(g)),
        )
        if len(candidates[best] & left) < 2:
            break
        globs.append(best)
        left -= candidates.pop(best)
    return sorted([*globs, *left])


def _generalisations(id: str) -> Iterator[str]:
    family, _, name = id.partition("/")
    words = name.split("-")
    yield from ("*", f"{family}/*")
    for start in ("*", family):
        yield f"{start}/{name}"
        for count, word in enumerate(words, 1):
            yield f"{start}/{'-'.join(words[:count])}*"
            if not word.isdigit():
                yield f"{start}/*{word}*"

"""Match globs against many case ids, and describe a set of ids by few globs."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set

from backproof.store.suite import matches
from backproof.tensors.names import family_of, without_family

_WILDCARD = re.compile(r"[*?]|\[.*", re.DOTALL)


class IdIndex:
    """Tries a glob only on the ids that have its rarest run of three characters.

    Trying every glob on every id would take time that grows with the square of the suite.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self._having: dict[str, list[str]] = defaultdict(list)
        self._known: dict[str, frozenset[str]] = {}
        for id in ids:
            for trigram in _trigrams(id):
                self._having[trigram].append(id)

    def matching(self, glob: str) -> frozenset[str]:
        if glob not in self._known:
            trigrams = (trigram for part in _WILDCARD.split(glob) for trigram in _trigrams(part))
            lists: Iterator[Sequence[str]] = (self._having.get(t, ()) for t in trigrams)
            candidates = min(lists, key=len, default=self.ids)
            self._known[glob] = frozenset(id for id in candidates if matches(id, glob))
        return self._known[glob]


def _trigrams(text: str) -> set[str]:
    return {text[at : at + 3] for at in range(len(text) - 2)}


def compact(wanted: Set[str], harmless: Callable[[str], bool], index: IdIndex) -> list[str]:
    """Globs that match all of `wanted`, and nothing outside it but the harmless."""
    shared: dict[str, int] = defaultdict(int)
    for glob in (glob for id in wanted for glob in set(_generalisations(id))):
        shared[glob] += 1
    candidates = []
    for glob in (glob for glob, count in shared.items() if count > 1):
        found = index.matching(glob)
        # A glob that is mostly about other cases would mislead the reader of the entry's reason.
        if 2 * (gain := len(found & wanted)) >= len(found) and all(map(harmless, found - wanted)):
            # On a tie a narrower glob wins, since it is less likely to catch a later case.
            candidates.append((-gain, len(found), glob.count("*"), len(glob), glob))

    heapq.heapify(candidates)
    globs, left = [], set(wanted)
    while candidates:
        best = heapq.heappop(candidates)
        covered = left & index.matching(best[-1])
        if len(covered) == -best[0]:
            globs.append(best[-1])
            left -= covered
        elif len(covered) > 1:  # Earlier choices took some of its cases, so it queues again.
            heapq.heappush(candidates, (-len(covered), *best[1:]))
    return sorted([*globs, *left])


def _generalisations(id: str) -> Iterator[str]:
    family, name = family_of(id), without_family(id)
    words = name.split("-")
    yield from ("*", f"{family}/*")
    for start in ("*", family):
        yield f"{start}/{name}"
        for count, word in enumerate(words, 1):
            yield f"{start}/{'-'.join(words[:count])}*"
            if not word.isdigit():
                yield f"{start}/*{word}*"

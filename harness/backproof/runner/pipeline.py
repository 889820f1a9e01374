"""Keep a backend busy: queue the next cases while the harness reads and judges."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from backproof.runner.session import Session
from backproof.system.errors import BackproofError

if TYPE_CHECKING:
    from backproof.interface.replay import Replay
    from backproof.model.golden import Golden

DEPTH = 16
ELEMENTS = 1 << 20
"""Nothing is queued behind this many elements, so that two large cases never share the memory."""


def pipelined(
    session: Session, runs: Iterable[tuple[Golden, str]], depth: int = DEPTH
) -> Iterator[tuple[Golden, str, Replay]]:
    """Replay each golden in its dtype, in order. An unreadable one raises when its turn comes."""
    queued: deque[tuple[Golden, str]] = deque()
    source = iter(runs)
    error: BackproofError | None = None
    while True:
        while len(queued) < depth and sum(g.survey.elements for g, _ in queued) < ELEMENTS:
            try:
                queued.append(next(source))
            except StopIteration:
                break
            except BackproofError as raised:
                error, source = raised, iter(())
                break
            session.submit(queued[-1][0].case, queued[-1][1])
        if not queued:
            break
        yield *queued.popleft(), session.collect()
    if error:
        raise error

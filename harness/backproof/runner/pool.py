"""Share out items among workers."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

W = TypeVar("W")
T = TypeVar("T")
R = TypeVar("R")


def spread(items: Iterable[T], workers: Sequence[W], work: Callable[[W, T], R]) -> Iterator[R]:
    """Yield `work(worker, item)` for each item as it finishes; each worker has one at a time."""
    return share(items, workers, lambda worker, taken: (work(worker, item) for item in taken))


def share(
    items: Iterable[T], workers: Sequence[W], work: Callable[[W, Iterator[T]], Iterable[R]]
) -> Iterator[R]:
    """Yield all that `work` yields. Each worker takes items from one common queue.

    The threads are daemons that only wait for processes, so Ctrl-C need not wait for them.
    """
    if len(workers) == 1:
        yield from work(workers[0], iter(items))
        return
    waiting: queue.SimpleQueue[T] = queue.SimpleQueue()
    for item in items:
        waiting.put(item)
    finished: queue.SimpleQueue[tuple[Any] | BaseException | None] = queue.SimpleQueue()
    stop = threading.Event()

    def taken() -> Iterator[T]:
        with suppress(queue.Empty):
            while not stop.is_set():
                yield waiting.get_nowait()

    def loop(worker: W) -> None:
        try:
            for result in work(worker, taken()):
                finished.put((result,))
            finished.put(None)
        except BaseException as error:
            finished.put(error)

    try:
        for worker in workers:
            threading.Thread(target=loop, args=(worker,), daemon=True).start()
        for _ in workers:
            while (message := finished.get()) is not None:
                if isinstance(message, BaseException):
                    raise message
                yield message[0]
    finally:
        stop.set()

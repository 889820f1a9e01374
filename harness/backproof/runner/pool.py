"""Share out items among workers."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

W = TypeVar("W")
T = TypeVar("T")
R = TypeVar("R")


def spread(items: Iterable[T], workers: Sequence[W], work: Callable[[W, T], R]) -> Iterator[R]:
    """Yield `work(worker, item)` for each item as it finishes; each worker has one at a time.

    The threads are daemons that only wait for processes, so Ctrl-C need not wait for them.
    """
    if len(workers) == 1:
        yield from (work(workers[0], item) for item in items)
        return
    waiting: queue.SimpleQueue[T] = queue.SimpleQueue()
    for item in items:
        waiting.put(item)
    total = waiting.qsize()
    finished: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    stop = threading.Event()

    def loop(worker: W) -> None:
        while not stop.is_set():
            try:
                item = waiting.get_nowait()
            except queue.Empty:
                return
            try:
                finished.put((work(worker, item), None))
            except BaseException as error:
                finished.put((None, error))
                return

    try:
        for worker in workers:
            threading.Thread(target=loop, args=(worker,), daemon=True).start()
        for _ in range(total):
            result, error = finished.get()
            if error is not None:
                raise error
            yield result
    finally:
        stop.set()

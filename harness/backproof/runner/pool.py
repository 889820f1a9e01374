"""Share out items among workers."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from backproof.runner.worker import Lost, Worker

W = TypeVar("W")
T = TypeVar("T")
R = TypeVar("R")


def call_each(
    start: Callable[[], Worker], jobs: int, calls: Mapping[T, tuple[Any, ...]]
) -> Iterator[tuple[T, Any]]:
    """Make each call, a method's name and its arguments, in one of up to `jobs` new workers.

    Yield its key and its answer as it finishes. If the worker dies, the answer is a `Lost`.
    """

    def work(worker: Worker, keys: Iterator[T]) -> Iterator[tuple[T, Any]]:
        for key in keys:
            try:
                yield key, worker.call(*calls[key])
            except Lost as lost:
                yield key, Lost(lost.status, f"{lost}\n{worker.output}")

    with ExitStack() as stack:
        workers = []
        for _ in range(min(jobs, len(calls))):
            workers.append(start())
            stack.callback(workers[-1].close, at_once=True)
        yield from share(calls, workers, work)


def share(
    items: Iterable[T], workers: Sequence[W], work: Callable[[W, Iterator[T]], Iterable[R]]
) -> Iterator[R]:
    """Yield all that `work` yields. Each worker takes items from one common queue.

    The threads are daemons that only wait for processes, so Ctrl-C need not wait for them.
    """
    if len(workers) == 1:
        yield from work(workers[0], iter(items))
        return
    waiting = deque(items)
    finished: queue.SimpleQueue[tuple[Any] | BaseException | None] = queue.SimpleQueue()

    def taken() -> Iterator[T]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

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
        waiting.clear()  # so that no worker takes another item

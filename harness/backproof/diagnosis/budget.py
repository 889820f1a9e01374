"""The time that a diagnosis may take."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """Counts this thread's processor time, so that a busy machine changes no finding."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.start = seconds, time.thread_time()

    def until(self, share: float) -> float:
        """The seconds that are left until this share of the budget is spent."""
        return max(0.0, share * self.seconds - (time.thread_time() - self.start))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A backend works in another process, so while it is asked, wall-clock time counts."""
        idle = time.monotonic() - time.thread_time()
        try:
            yield
        finally:
            self.start -= time.monotonic() - time.thread_time() - idle

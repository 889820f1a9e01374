"""Start the gloo processes, hand them cases, and replace them when one goes wrong."""

import math
import os
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

from backproof.model.case import Case
from backproof.model.placement import placement_of
from backproof.system.errors import Unsupported
from backproof.tensors.arrays import Tensors

COUNT = 4
SECONDS = 120.0
"""How long a case may take, the start of the processes included."""
GRACE_SECONDS = 5.0
"""How long after a rank's failure the others may take, before they count as waiting for it."""
_BOOT = (
    "import sys; numbers, sys.path[:] = sys.argv[1].split(), sys.argv[2:]; "
    "from backproof.backends.torch.rank import main; main(*map(int, numbers))"
)


class Failure(NamedTuple):
    message: str
    traceback: str = ""
    unsupported: bool = False


class Ranks:
    """The processes start with the first case that needs them."""

    def __init__(self) -> None:
        self._channels: list[Connection] = []

    def run(self, implementation: str, case: Case, dtype: str) -> Iterator[Tensors]:
        size = math.prod(case.mesh.values())
        if size > COUNT or sys.platform != "linux":
            raise Unsupported(f"the PyTorch backends start {COUNT} gloo ranks, and only on Linux")
        for steps in zip(*self._ask((implementation, case, dtype))[:size], strict=True):
            tensors = steps[0].tensors
            for name, piece in steps[0].pieces.items():
                tensors |= placement_of(name, piece.mapping, [s.pieces[name].shape for s in steps])
            yield tensors

    def _ask(self, request: object) -> list[Any]:
        if wait(self._channels, 0):  # Between cases, only a death makes a channel readable.
            self._stop()
        if not self._channels:
            self._start()
        try:
            replies = self._exchange(request)
        except BaseException:
            self._stop()
            raise
        failures = {rank: reply for rank, reply in replies.items() if isinstance(reply, Failure)}
        if not failures:
            return [replies[rank] for rank in range(COUNT)]
        # The first to arrive is the cause. Ranks that fail alike arrive in any order.
        first = next(iter(failures.values()))
        rank = min(rank for rank, failure in failures.items() if failure == first)
        # Unless all failed at the same point, a collective may be left half done.
        if len(replies) < COUNT or any(reply not in (None, first) for reply in replies.values()):
            self._stop()
        if first.unsupported:
            raise Unsupported(first.message)
        print(first.traceback, file=sys.stderr)
        raise RuntimeError(f"rank {rank} raised {first.message}")

    def _exchange(self, request: object) -> dict[int, Any]:
        """The replies by rank, in order of arrival. After a failure, some may be missing."""
        deadline, failed = time.monotonic() + SECONDS, False
        replies: dict[int, Any] = {}
        waiting = dict(enumerate(self._channels))
        try:
            for rank in waiting:
                waiting[rank].send(request)
            while waiting and (ready := wait(waiting.values(), deadline - time.monotonic())):
                rank = next(rank for rank, channel in waiting.items() if channel in ready)
                replies[rank] = waiting.pop(rank).recv()
                if isinstance(replies[rank], Failure):
                    deadline, failed = min(deadline, time.monotonic() + GRACE_SECONDS), True
        except (EOFError, OSError):
            raise RuntimeError(f"the process of rank {rank} died") from None
        if waiting and not failed:
            raise RuntimeError(f"ranks {list(waiting)} gave no answer within {SECONDS:g} s")
        return replies

    def _start(self) -> None:
        ours, theirs = zip(*(Pipe() for _ in range(COUNT)), strict=True)
        # The store's file has no name, so that nothing is left of it however the run ends.
        with tempfile.TemporaryFile() as store:
            descriptors = [store.fileno(), *(channel.fileno() for channel in theirs)]
            numbers = " ".join(map(str, [os.getpid(), *descriptors]))
            process = subprocess.Popen(
                [sys.executable, "-u", "-X", "faulthandler", "-c", _BOOT, numbers]
                + [str(entry) for entry in sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            )
        for channel in theirs:
            channel.close()
        self._channels = list(ours)
        self._stop = weakref.finalize(self, _end, process, self._channels)


def _end(process: subprocess.Popen[bytes], channels: list[Connection]) -> None:
    """The other ranks die with the first."""
    process.kill()
    process.wait()
    while channels:
        channels.pop().close()

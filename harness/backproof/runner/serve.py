"""The main loop of a worker process: build one object, and call its methods on request."""

import atexit
import gc
import os
import pkgutil
import time
from contextlib import suppress

from backproof.runner import channel
from backproof.system.errors import BackproofError
from backproof.system.processes import native_flush


def serve() -> None:
    # The standard streams are the only pipes that every system lets a child inherit. They move
    # out of the way, so that the backend reads nothing and all that it prints is collected.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    output = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    flush, pid, service = native_flush(), os.getpid(), None
    with suppress(EOFError, ConnectionError):
        channel.write(replies, [channel.MARK])
        while True:
            number, name, arguments = channel.decode(channel.read(requests))
            reply = None
            try:
                if service is None:
                    service = pkgutil.resolve_name(name)(*arguments)
                    gc.freeze()  # or each full collection would walk a framework's modules
                else:
                    reply = getattr(service, name)(*arguments)
            except BackproofError as error:
                reply = error
            if os.getpid() != pid:  # a child that the backend forked must not answer too
                os._exit(0)
            flush()  # so that native output is credited to the call that wrote it
            _mark(output)
            channel.write(replies, channel.encode((number, reply)))
            del reply, arguments
            if service is None:
                break
    # Tearing down a framework's modules takes seconds, and frees nothing that outlives us.
    atexit._run_exitfuncs()
    os._exit(0)


def _mark(output: int) -> None:
    """A backend may have made the pipe non-blocking, and filled it."""
    while True:
        with suppress(BlockingIOError):
            os.write(output, channel.MARK)
            return
        time.sleep(0.001)

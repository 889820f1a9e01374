"""The main loop of a worker process: build one object, and call its methods on request."""

import atexit
import ctypes
import gc
import os
import pkgutil
import socket
from contextlib import suppress

from backproof.errors import BackproofError
from backproof.processes import die_with_parent
from backproof.runner.channel import receive, send


def serve(descriptor: int) -> None:
    die_with_parent()
    os.set_inheritable(descriptor, False)
    channel, libc, pid = socket.socket(fileno=descriptor), ctypes.CDLL(None), os.getpid()
    service = None
    with suppress(EOFError, ConnectionError):
        while True:
            name, arguments = receive(channel)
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
            libc.fflush(None)  # so that native output is credited to the call that wrote it
            send(channel, reply)
            del reply, arguments
    # Tearing down a framework's modules takes seconds, and frees nothing that outlives us.
    atexit._run_exitfuncs()
    os._exit(0)

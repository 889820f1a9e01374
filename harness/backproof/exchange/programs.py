"""Read a command line, and run it, alike on POSIX and Windows."""

import codecs
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from backproof.system.errors import BackproofError

REASON_BYTES = 4096
_READ_BYTES = 1 << 20
"""At least what a pipe holds, so that a read never ends inside a short write."""
_WINDOWS_EXCEPTIONS = range(0xC0000000, 0xD0000000)


def split_command(command: str) -> list[str]:
    """Split as a POSIX shell does, except that on Windows a backslash is part of a path."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""
    with suppress(OSError):  # a long command is too long for a file's name
        if Path(command).is_file():
            return [command]
    try:
        return list(lexer)
    except ValueError as error:
        raise BackproofError(f"cannot read the command {command!r}: {error}") from None


def has_crashed(status: int) -> bool:
    """Whether a signal ended the program or, on Windows, a fault such as an access violation."""
    return status < 0 or status in _WINDOWS_EXCEPTIONS


def run_program(words: Sequence[str]) -> tuple[int, str]:
    """Pass on what the program prints, and return its status and its last line.

    A server that the program started may keep the pipe open, and Windows cannot poll a pipe. So a
    thread waits for the program, and then writes a mark at which the reading stops.
    """
    mark, tail = os.urandom(16), b""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb", 0) as writer, os.fdopen(reading, "rb", 0) as reader:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=writer, stderr=writer)

        def mark_end() -> None:
            process.wait()
            with suppress(OSError, ValueError):  # the reading was interrupted
                writer.write(mark)

        waiter = threading.Thread(target=mark_end, daemon=True)
        waiter.start()
        try:
            ended = b""
            while not ended:
                data, ended, _ = reader.read(_READ_BYTES).partition(mark)
                sys.stderr.write(decoder.decode(data, final=bool(ended)))
                tail = (tail + data)[-REASON_BYTES:]
        except BaseException:
            process.kill()
            raise
        waiter.join()
    return process.returncode, tail.decode(errors="replace").strip().rpartition("\n")[2]

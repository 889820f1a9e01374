"""The backends `cmd:PROGRAM` and `results:DIR`."""

import os
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from backproof.arrays import Tensors
from backproof.backends.base import Backend, Scope
from backproof.errors import BackproofError, Crashed, Malformed, Unsupported
from backproof.exchange.requests import encode_request, file_name
from backproof.exchange.responses import read_response
from backproof.files import scratch_prefix
from backproof.model.case import Case
from backproof.text import describe_exit

UNSUPPORTED = 77
REASON_BYTES = 4096


class CommandBackend(Backend):
    """Runs `PROGRAM REQUEST RESPONSE` for each case, without a shell."""

    def __init__(self, command: str, /, scope: Scope = "training") -> None:
        self.scope = scope
        try:
            words = [command] if Path(command).is_file() else shlex.split(command)
        except (ValueError, OSError) as error:
            raise BackproofError(f"cannot read the command {command!r}: {error}") from None
        if not words or not (program := shutil.which(words[0])):
            raise BackproofError(f"cmd:{command} names no program that can be run")
        self.words = [program, *words[1:]]

    def run(self, case: Case, dtype: str) -> Iterator[Tensors]:
        with tempfile.TemporaryDirectory(prefix=scratch_prefix(os.getpid())) as folder:
            request, response = (Path(folder, f"{k}.safetensors") for k in ("request", "response"))
            request.write_bytes(encode_request(case, dtype))
            status, last_line = self._call(request, response)
            if status == UNSUPPORTED:
                raise Unsupported(last_line)
            if status:
                problem = Crashed if status < 0 else Malformed
                raise problem(
                    f"the program {describe_exit(status)}: {last_line}".removesuffix(": ")
                )
            steps = read_response(response, case, dtype)
        yield from steps

    def _call(self, request: Path, response: Path) -> tuple[int, str]:
        """Pass on what the program prints, and return its status and its last line."""
        tail = b""
        with subprocess.Popen(
            [*self.words, request, response],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        ) as process:
            for data in _output(process):
                sys.stderr.write(data.decode(errors="replace"))
                tail = (tail + data)[-REASON_BYTES:]
        return process.returncode, tail.decode(errors="replace").strip().rpartition("\n")[2]


def _output(process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """Ends with the program, even if a server that it started keeps the pipe open."""
    assert process.stdout is not None
    while True:
        ended = process.poll() is not None
        if select.select([process.stdout], [], [], 0 if ended else 0.1)[0]:
            data = process.stdout.read(1 << 16)
            yield data
            ended = ended or not data
        if ended:
            return


class ResultsBackend(Backend):
    """Reads responses that were made elsewhere."""

    def __init__(self, folder: str, /, scope: Scope = "training") -> None:
        self.scope, self.folder = scope, Path(folder).expanduser()
        if not folder or not self.folder.is_dir():
            raise BackproofError(f"there is no folder of responses at {folder!r}")

    def run(self, case: Case, dtype: str) -> Iterator[Tensors]:
        yield from read_response(self.folder / file_name(case.id, dtype, "response"), case, dtype)

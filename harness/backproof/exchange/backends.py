"""The backends `cmd:PROGRAM` and `results:DIR`."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from backproof.exchange.earlier import EARLIER
from backproof.exchange.label import read_label, split_features
from backproof.exchange.programs import has_crashed, run_program, split_command
from backproof.exchange.requests import encode_request, file_name
from backproof.exchange.responses import read_response
from backproof.interface.backend import Backend, Scope
from backproof.model.case import Case
from backproof.system.errors import BackproofError, Crashed, Malformed, Unsupported
from backproof.system.files import scratch_prefix
from backproof.system.text import describe_exit
from backproof.tensors.arrays import Tensors

UNSUPPORTED = 77


class CommandBackend(Backend):
    """Runs `PROGRAM REQUEST RESPONSE` for each case, without a shell."""

    def __init__(
        self,
        command: str,
        /,
        scope: Scope = "training",
        features: str = "",
        matmul_precision: str = "float32",
    ) -> None:
        self.scope, self.supported_features = scope, split_features(features)
        self.matmul_precision = matmul_precision
        words = split_command(command)
        if not words or not (program := shutil.which(words[0])):
            raise BackproofError(f"cmd:{command} names no program that can be run")
        self.words = [program, *words[1:]]

    def run(self, case: Case, dtype: str) -> Iterator[Tensors]:
        prefix = scratch_prefix(os.getpid())
        # Windows cannot remove a file that a server, started by the program, still has open.
        with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
            request, response = (Path(folder, f"{k}.safetensors") for k in ("request", "response"))
            request.write_bytes(encode_request(case, dtype))
            status, last_line = run_program([*self.words, str(request), str(response)])
            if status == UNSUPPORTED:
                raise Unsupported(last_line)
            if status:
                problem = Crashed if has_crashed(status) else Malformed
                raise problem(
                    f"the program {describe_exit(status)}: {last_line}".removesuffix(": ")
                )
            steps = read_response(response, case, dtype)
        yield from steps


class ResultsBackend(Backend):
    """Reads responses that were made elsewhere."""

    def __init__(
        self,
        folder: str,
        /,
        scope: Scope = "training",
        features: str = "",
        matmul_precision: str = "float32",
    ) -> None:
        self.scope, self.folder = scope, Path(folder).expanduser()
        if not folder or not self.folder.is_dir():
            raise BackproofError(f"there is no folder of responses at {folder!r}")
        self.supported_features = split_features(features) or read_label(self.folder).features
        self.matmul_precision = matmul_precision

    def run(self, case: Case, dtype: str) -> Iterator[Tensors]:
        name = file_name(case.id, dtype, "response")
        if not (self.folder / name).exists():
            earlier = self.folder / EARLIER
            if any((folder / name).exists() for folder in earlier.glob("*")):
                raise Malformed(
                    "there is no response since the last export. Run the request again; "
                    f"older responses are in {earlier}"
                )
        yield from read_response(self.folder / name, case, dtype)

"""The side of a session that holds the backend."""

import sys
from collections.abc import Mapping
from typing import NamedTuple, NoReturn

from backproof.interface.backend import Scope
from backproof.interface.registry import load_backend
from backproof.interface.replay import Replay, named_features, replay
from backproof.model.case import Case
from backproof.ops import LOSSES, OPS, OPTIMIZERS
from backproof.system.errors import BackproofError, Malformed

_QUIT = "bdb.BdbQuit"
_NO_TERMINAL = "a worker has no terminal for a debugger. Run `backproof check` with --in-process."


class Description(NamedTuple):
    scope: Scope
    version: str
    matmul_precision: str
    features: tuple[str, ...]
    ops: tuple[str, ...]
    """The ops, optimizers and losses among the features."""


class Host:
    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        self._backend = load_backend(name, **options)

    def describe(self) -> Description:
        backend, features = self._backend, tuple(map(str, named_features(self._backend)))
        ops = tuple(sorted({*OPS, *OPTIMIZERS, *LOSSES}.intersection(features)))
        version = str(backend.version)
        return Description(backend.scope, version, backend.matmul_precision, features, ops)

    def replay(self, case: Case, dtype: str) -> Replay:
        done = replay(self._backend, case, dtype)
        if not done.status and (write := getattr(self._backend, "_dump_script", None)):
            done.script = write(case, dtype)
        return self._debugger_quit() if (done.status, done.message) == ("error", _QUIT) else done

    def _debugger_quit(self) -> Replay:
        """The next case would only stop at the same breakpoint."""
        raise BackproofError("the debugger was quit")


class WorkerHost(Host):
    """A debugger would read an empty input here, and quit."""

    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        import pdb

        # `breakpoint()` calls this too, unless PYTHONBREAKPOINT names a remote debugger or none.
        pdb.set_trace = _refuse_breakpoint
        super().__init__(name, options)

    def _debugger_quit(self) -> Replay:
        return Replay(status="error", message=_NO_TERMINAL)


def _refuse_breakpoint(*arguments: object, **keywords: object) -> NoReturn:
    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    raise Malformed(f"there is a breakpoint at {place}, and {_NO_TERMINAL}")

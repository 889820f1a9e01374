"""The side of a session that holds the backend."""

from collections.abc import Mapping

from backproof.interface.backend import Scope
from backproof.interface.registry import load_backend
from backproof.interface.replay import Replay, replay
from backproof.model.case import Case


class Host:
    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        self._backend = load_backend(name, **options)

    def describe(self) -> tuple[Scope, str, str]:
        return self._backend.scope, str(self._backend.version), self._backend.matmul_precision

    def replay(self, case: Case, dtype: str) -> Replay:
        return replay(self._backend, case, dtype)

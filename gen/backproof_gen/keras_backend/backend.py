"""Choose what Keras runs on. Nothing of Keras is imported until that is known."""

import os
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from backproof.interface.backend import Backend
from backproof.interface.registry import load_backend
from backproof.interface.walk import within
from backproof.model.case import Case
from backproof.system.errors import BackproofError

VARIABLE = "KERAS_BACKEND"
ENGINES = ("tensorflow", "jax", "torch")


class KerasBackend(Backend):
    """Keras's layers, losses and optimizers, differentiated by the framework beneath them.

    That is `backend`, else the one that `KERAS_BACKEND` names, else TensorFlow. Every Keras object
    is given its dtype, so `floatx` and the global policy stay as they are.
    """

    supported_features = ("*",)

    def __init__(self, backend: str | None = None) -> None:
        variable = os.environ.get(VARIABLE)
        name = (variable or "tensorflow") if backend is None else backend
        if name not in ENGINES:
            raise BackproofError(
                f"{VARIABLE if backend is None else 'backend'}={name}, but the keras backend runs "
                f"on one of {', '.join(ENGINES)}. Choose with --option backend=NAME."
            )
        self.version = _load(name)
        if variable and variable != name:
            self.version += f" (backend={name} overrides {VARIABLE}={variable})"

    def run(self, case: Case, dtype: str) -> Iterator[Mapping[str, Any]]:
        from backproof_gen.keras_backend.framework import engine
        from backproof_gen.keras_backend.steps import run_steps

        return within(run_steps(case, dtype), lambda: engine.scope(dtype))


def load_on_tensorflow() -> Backend:
    """The backend as recording needs it, for a process that does nothing else."""
    os.environ[VARIABLE] = "tensorflow"
    return load_backend("keras")


def _load(name: str) -> str:
    """Import Keras on a framework, and return the versions of both."""
    if sys.modules.get("keras") and (loaded := sys.modules["keras"].backend.backend()) != name:
        raise BackproofError(
            f"Keras is already loaded on {loaded}, and cannot change to {name} in this process. "
            f"Set {VARIABLE}={name} before importing Keras, or give the option backend={loaded}."
        )
    if name != "tensorflow" and not find_spec(name):
        raise BackproofError(
            f"Keras on {name} needs the module {name}, which is not installed. "
            f"Install the {name} extra: pip install 'backproof[{name}]'"
        )
    before = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = name
    try:
        framework = import_module("backproof_gen.keras_backend.framework")
    finally:
        if before is None:
            del os.environ[VARIABLE]
        else:
            os.environ[VARIABLE] = before
    return f"Keras {framework.keras.__version__}, {framework.engine.version}"

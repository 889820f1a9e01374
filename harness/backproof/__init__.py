"""Check a neural-network training backend against recorded goldens.

The public API is the names in `__all__`, the module `layouts`, and `conformance_tests`, which
needs pytest. They load on first use, so that the command line and the pytest plugin start without
NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backproof.interface.autograd import AutogradBackend
    from backproof.interface.backend import Backend
    from backproof.interface.op_backend import Layer, OpBackend
    from backproof.interface.registry import load_backend
    from backproof.interface.updater import Updater
    from backproof.model.case import Case, Step
    from backproof.model.spec import Node, Optimizer
    from backproof.system.errors import BackproofError, Unsupported
    from backproof.tensors.arrays import SparseRows
    from backproof.testing.conformance import conformance_tests as conformance_tests

__version__ = "0.1.0"

__all__ = [
    "AutogradBackend",
    "Backend",
    "BackproofError",
    "Case",
    "Layer",
    "Node",
    "OpBackend",
    "Optimizer",
    "SparseRows",
    "Step",
    "Unsupported",
    "Updater",
    "load_backend",
]

_HOMES = {
    "AutogradBackend": "interface.autograd",
    "Backend": "interface.backend",
    "BackproofError": "system.errors",
    "Case": "model.case",
    "Layer": "interface.op_backend",
    "Node": "model.spec",
    "OpBackend": "interface.op_backend",
    "Optimizer": "model.spec",
    "SparseRows": "tensors.arrays",
    "Step": "model.case",
    "Unsupported": "system.errors",
    "Updater": "interface.updater",
    "conformance_tests": "testing.conformance",
    "layouts": "layouts",
    "load_backend": "interface.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'backproof' has no attribute {name!r}")
    module = import_module(f"backproof.{_HOMES[name]}")
    return module if name == "layouts" else getattr(module, name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]

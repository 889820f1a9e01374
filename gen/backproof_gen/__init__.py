"""Write cases and record their goldens. Only recording needs TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backproof.generate.authoring import case, node, optimizer, step
    from backproof.generate.drawing import Draw
    from backproof_gen.keras_models.entry import record_model

__all__ = ["Draw", "case", "node", "optimizer", "record_model", "step"]

# Loaded on first use: `backproof --help` imports this package to list its commands.
_HOMES = {
    "Draw": "backproof.generate.drawing",
    **dict.fromkeys(("case", "node", "optimizer", "step"), "backproof.generate.authoring"),
    "record_model": "backproof_gen.keras_models.entry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'backproof_gen' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

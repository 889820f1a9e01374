"""A layer's keys as each of the nntrainer commits that were tried reads them."""

from collections.abc import Mapping

from backproof.system.errors import Unsupported

CURRENT, OLD = DIALECTS = ("65dccdec", "bae6042f")

_OLD_FIXED: dict[str, dict[str, object]] = {
    "fully_connected": {"disable_bias": False},
    "rnn": {"disable_bias": False, "integrate_bias": True, "hidden_state_activation": "tanh"},
    "lstm": {"disable_bias": False, "integrate_bias": True, "bidirectional": False},
}
"""For each type of layer, the keys that the old commit lacks, and what it does regardless."""


def in_dialect(layer: Mapping[str, object], dialect: str) -> dict[str, object]:
    """Leave out the keys that a dialect lacks. Raises `Unsupported` if one of them matters."""
    if dialect == CURRENT:
        return dict(layer)
    kind = str(layer["type"])
    if kind not in _OLD_FIXED:
        raise Unsupported(f"the dialect {dialect} has no {kind}")
    fixed = _OLD_FIXED[kind]
    for key, value in layer.items():
        # Its LSTM takes the activation `none` to mean the default.
        if value != fixed.get(key, value) or (key.endswith("_activation") and value == "none"):
            raise Unsupported(f"the dialect {dialect} has no {kind} with {key} = {value}".lower())
    return {key: value for key, value in layer.items() if key not in fixed}

"""What the adapter handles beyond the first release. Its tables name the ops and optimizers."""

from backproof.model.features import ARRAY_FEATURES

_LAYERS = ("dense", "weightnorm_dense", "conv", "conv_transpose", "row_conv")
_ACTIVATIONS = ("elu", "gelu", "gelu_tanh", "leaky_relu", "silu", "softplus")
_ATTENTION = ("bias", "mask", "boundaries", "sinks", "kv_heads", "scale", "softcap", "window")

FEATURES = (
    *ARRAY_FEATURES,
    *("case.tied", "case.frozen", "case.masters", "step.accumulate", "step.no_grad"),
    *(f"{layer}.activation={name}" for layer in _LAYERS for name in _ACTIVATIONS),
    *(f"attention.{name}" for name in _ATTENTION),
    *("attention.alignment=top_left", "attention.alignment=bottom_right"),
    *("*.loss_scale", "*.growth_interval"),
    *(f"{rule}.step_count=weight" for rule in ("adam", "adamax", "nadam", "lamb")),
)

"""Optimizers on real weights and on very many, and whole steps whose loss has many terms."""

from collections.abc import Iterator, Mapping
from typing import Any

from backproof.model.recipe import Pattern, Recipe
from backproof.tensors.arrays import Shape
from backproof_gen import node, optimizer
from backproof_gen.large.authoring import edges, large, layer

# Away from zero, so that neither a square underflows in float16 nor a step's sign is in doubt.
GRADIENTS = {"/grad/*": Pattern(low=0.25)}
BLOCK = {"attention": (768, 768), "bias": (768,), "chunks": (2**16 * 4 + 1,), "gain": (3,)}
MOMENTS: dict[str, Any] = {"beta1": 0.8, "beta2": 0.95, "epsilon": 0.01}
# The conventions are PyTorch's, which most kernels follow.
ADAM: dict[str, Any] = MOMENTS | {"epsilon_placement": "corrected"}
MOMENTUM: dict[str, Any] = {"momentum": 0.75, "rate_placement": "outside"}


def recipes() -> Iterator[Recipe]:
    yield from _optimizers()
    yield large(
        "model/big-softmax-50257",
        "Cross-entropy over GPT-2's vocabulary.",
        {"dense/input/x": (19, 32)},
        {"kernel": Pattern(high=1)},
        nodes=[node("dense", units=50257)],
        loss="softmax_cross_entropy",
    )
    yield large(
        "model/big-softmax-151936",
        "Cross-entropy over Qwen's vocabulary, which takes several blocks for a row.",
        {"dense/input/x": (7, 16)},
        {"kernel": Pattern(high=1)},
        nodes=[node("dense", units=151936)],
        loss="softmax_cross_entropy",
    )
    for name, loss, x, units in (
        ("softmax-rows-65537", "softmax_cross_entropy", (65537, 8), 5),
        ("sigmoid-rows-32769", "sigmoid_cross_entropy", (32769, 8), 3),
        ("mse-4099", "mse", (4099, 16), 33),
    ):
        about = f"A mean over {x[0]:,} rows."
        shapes, data = {"dense/input/x": x}, {"input/x": edges(0)}
        yield large(
            f"model/big-{name}",
            about,
            shapes,
            data,
            nodes=[node("dense", units=units)],
            loss=loss,
        )
    yield layer(
        "weightless/big-dropout",
        "Over 2^20 elements, in more rows than 16 bits count.",
        {"x": (65537, 17), "mask": (65537, 17)},
        op="dropout",
        rate=0.25,
    )


def _optimizers() -> Iterator[Recipe]:
    about = "A transformer's matrix, beside a vector one past a whole number of chunks."
    yield rule("adamw", about, BLOCK, "adam", weight_decay=0.25, **ADAM)
    yield rule("adamw-masters", about, BLOCK, "adam", masters=True, weight_decay=0.25, **ADAM)
    yield rule("momentum", about, BLOCK, "sgd", **MOMENTUM)
    outside: dict[str, Any] = {"epsilon": 0.01, "epsilon_placement": "outside"}
    yield rule("rmsprop", about, BLOCK, "rmsprop", rho=0.9, **outside)
    about = "Each trust ratio's norms have up to 589,824 terms, and the chunks' norms differ."
    yield rule("lamb", about, BLOCK, "lamb", patterns={"/weight/*": edges(0)}, **MOMENTS)
    clipping: dict[str, Any] = {"clip_norm": 64.0, "clip_scope": "global", "clip_guard": True}
    yield rule("clip-norm", "The norm has 852,740 terms.", BLOCK, "sgd", **clipping)
    for count, kind, options in ((331, "adam", ADAM | clipping), (1031, "sgd", MOMENTUM)):
        # A few take more than one chunk, in the first launch and in later ones.
        weights = {f"w{n}": (2**16 + n if n % 150 == 30 else n % 67 + 2,) for n in range(count)}
        about = f"{count:,} tensors in one call, more than a kernel's arguments hold."
        yield rule(f"{kind}-{count}-tensors", about, weights, kind, **options)
    yield large(
        "optimizer/big-sparse-adagrad",
        "A sparse gradient of 32,769 rows, some listed several times, in a table of 65,537.",
        {"params/weight/table": (65537, 8), "params/rows/table": (32769,)},
        {"/grad/*": Pattern(kind="positive", low=0.25)},
        optimizer=optimizer("adagrad", **outside),
        rates=(0.5, 0.25),
    )


def rule(
    name: str,
    about: str,
    weights: Mapping[str, Shape],
    kind: str,
    *,
    masters: bool = False,
    patterns: Mapping[str, Pattern] | None = None,
    **options: Any,
) -> Recipe:
    return large(
        f"optimizer/big-{name}",
        about,
        {f"params/weight/{weight}": shape for weight, shape in weights.items()},
        {**GRADIENTS, **(patterns or {})},
        optimizer=optimizer(kind, **options),
        rates=(0.5, 0.25),
        masters=masters,
    )

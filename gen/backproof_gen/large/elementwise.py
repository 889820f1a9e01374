"""Activations at a language model's sizes, and long products and reductions."""

from collections.abc import Iterator

from backproof.model.recipe import Pattern, Recipe
from backproof_gen.large.authoring import edges, layer, positive

WIDE = {"input/x": Pattern(high=4)}


def recipes() -> Iterator[Recipe]:
    yield from _activations()
    yield from _arithmetic()
    yield from _views()


def _activations() -> Iterator[Recipe]:
    about = "GPT-2's feed-forward activation, over 2^19 elements."
    yield layer("activation/big-gelu-tanh", about, {"x": (173, 3072)}, WIDE, function="gelu_tanh")
    about = "Llama's rows of 11,008, which take several blocks."
    pair = {"x": (35, 11008), "other": (35, 11008)}
    yield layer("activation/big-swiglu", about, pair, WIDE, op="glu")
    about = "Rows of GPT-2's vocabulary, which take several blocks."
    yield layer("activation/big-softmax-50257", about, {"x": (9, 50257)}, WIDE, op="softmax")
    yield layer(
        "activation/big-log-softmax-first-axis",
        "Positive upstream gradients, summed along a strided axis of 4,099.",
        {"x": (4099, 67)},
        WIDE | {"upstream/y": positive()},
        op="softmax",
        axis=0,
        log=True,
    )
    yield layer(
        "conv/big-causal-depthwise-silu",
        "Mamba's short convolution on 512 channels, with SiLU fused in.",
        {"x": (1, 515, 512)},
        WIDE,
        filters=512,
        groups=512,
        kernel_size=(4,),
        padding=((3, 0),),
        activation="silu",
    )


def _views() -> Iterator[Recipe]:
    about = "Neither side of the matrices is a multiple of any tile."
    x = {"x": (3, 259, 515)}
    yield layer("elementwise/big-transpose", about, x, op="transpose", permutation=(0, 2, 1))
    about = "The middle third of more rows than 16 bits count."
    yield layer("elementwise/big-slice", about, {"x": (65537, 9)}, op="slice", start=3, stop=6)


def _arithmetic() -> Iterator[Recipe]:
    about = "More rows than 16 bits count, in no whole number of blocks."
    yield layer("elementwise/big-exp", about, {"x": (65537, 5)}, WIDE, op="unary", function="exp")
    yield layer(
        "elementwise/big-matmul",
        "No size is a multiple of any tile, and one matrix serves a batch.",
        {"x": (2, 131, 4099), "other": (4099, 67)},
        {"input/x": edges(-1), "input/other": edges(-1, high=1 / 32), "upstream/y": edges(-2)},
        op="matmul",
    )
    yield layer(
        "elementwise/big-multiply-broadcasting",
        "A row's gradient sums 65,539 positive terms, which a 16-bit sum stops following.",
        {"x": (65539, 9), "other": (9,)},
        {"input/x": positive(), "upstream/y": positive(1 / 16)},
        op="binary",
        function="multiply",
    )
    for name, about, function, data in (
        ("mean-70000", "Float16 holds neither the count nor the sum.", "mean", positive(2)),
        ("max-ties-70000", "More ties than float16 counts.", "max", Pattern(constant=(-1,))),
    ):
        yield layer(
            f"elementwise/big-{name}",
            about,
            {"x": (5, 70000)},
            {"input/x": data, "upstream/y": Pattern(low=8, high=16)},
            op="reduce",
            function=function,
            reduced_axes=(-1,),
        )

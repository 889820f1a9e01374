"""Activations alone and in layers, the softmax, gated linear units and dropout."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from backproof import Case
from backproof.generate.drawing import draw, seed_of
from backproof.generate.filling import Data
from backproof.ops.activations import EQUATIONS
from backproof.tensors.arrays import Array, Shape
from backproof_gen import Draw, case, node, step
from backproof_gen.cases.masked_logits import masked_logits
from backproof_gen.cases.passes import passes
from backproof_gen.cases.specimens import Specimen
from backproof_gen.cases.trials import trials

SMOOTH = ("gelu", "gelu_tanh", "silu", "softplus", "elu")
NEAR_ZERO = Draw((2, 5), low=2**-8, high=2**-6)
# None is between 20 and 37, where PyTorch defines softplus as `z` and float64 can tell.
FLAT, FAR = (8.5, 10, 12.5, 15, 19), (45, 90, 120, 800)


def cases() -> Iterator[Case]:
    yield from _functions()
    yield from _kinks()
    yield from _softmax()
    yield from _glu()
    yield from _dropout()
    yield from _layers()
    rows = {"...": (2, 3), "features": (4,)}
    yield from trials(
        Specimen("activation", {"...": (2, 3, 4)}, {"function": "silu"}, "activation")
    )
    yield from trials(Specimen("softmax", {"...": (2, 3, 4)}, {}, "activation"))
    yield from trials(Specimen("glu", rows, {}, "activation"))


def _spread(shape: Shape, *seed: object) -> Array:
    """From -6 to 6, and 1/8 or more from each multiple of 1/2, which is where the kinks are."""
    z = draw(Draw(high=6), shape, seed_of(*seed))
    return np.asarray((z + np.floor(2 * z) / 2) / 2 + 1 / 8)


def _both_signs(sizes: Sequence[float]) -> Array:
    return np.outer((1, -1), sizes)


def _activation(name: str, about: str, xs: Sequence[Data], function: str, **options: Any) -> Case:
    id = f"activation/{name.replace('_', '-')}"
    return passes(id, about, "activation", [{"x": x} for x in xs], function=function, **options)


def _functions() -> Iterator[Case]:
    for name in EQUATIONS:
        about = f"The activation {name}: from -6 to 6 in a vector and its tail, then near zero."
        yield _activation(name, about, [_spread((2, 67), name), NEAR_ZERO], name)
    for name in ("tanh", "sigmoid", "hard_sigmoid", *SMOOTH):
        about = "Exact zeros, the flat parts, and arguments whose exp, square or cube overflows."
        xs: list[Data] = [_both_signs(sizes) for sizes in ((0, 0.75, 1.25), FLAT, FAR)]
        yield _activation(f"{name}-saturated", about, xs, name)
    xs = [_spread((3, 7), "options"), NEAR_ZERO]
    about = "The slope on the left is 0.2, as in DCGAN."
    yield _activation("leaky-relu-slope", about, xs, "leaky_relu", negative_slope=0.2)
    yield _activation("elu-alpha", "The two slopes at 0 differ.", xs, "elu", alpha=1.625)
    about = "Each axis has the size 1 in turn."
    yield _activation("size-1-inputs", about, [(1, 4), (3, 1), (1,)], "silu")


def _kinks() -> Iterator[Case]:
    """Any slope between the two sides' is a subgradient, so no other case sits on a kink."""
    zeros = [_both_signs((0, 0.5, 0, 1.5))]
    yield _activation("relu-kink", "The slope at 0 and at -0 is 0.", zeros, "relu")
    about = "The slope at -3 and at 3 is 0."
    yield _activation("hard-sigmoid-kink", about, [_both_signs((3, 2.75, 3.25))], "hard_sigmoid")
    for side in ("left", "right"):
        about = f"The slope at 0 is the one on the {side}."
        options: dict[str, Any] = {"negative_slope": 0.25, "slope_at_zero": side}
        yield _activation(f"leaky-relu-kink-{side}", about, zeros, "leaky_relu", **options)


def _softmax() -> Iterator[Case]:
    def scores(*shape: int) -> Draw:
        return Draw(shape, high=3)

    # Multiples of 1/2, which both 16-bit types hold. Each row needs its own shift.
    offset = np.round(2 * draw(scores(), (3, 5), seed_of("offset"))) / 2 + [[100], [0], [-110]]
    masked = np.where(np.tri(4, 5, 1), draw(scores(), (4, 5), seed_of("masked")), -10_000)
    masked[3, 2] = 800
    rows: list[tuple[str, str, list[Data], int]] = [
        ("", "The last axis: a vector and its tail, then less.", [scores(2, 67), scores(5)], -1),
        ("-first-axis", "Equal sizes, so the wrong axis raises no error.", [scores(4, 4)], 0),
        ("-channels", "The second of four axes, as in segmentation.", [scores(2, 5, 3, 4)], 1),
        (
            "-saturated",
            "Rows near 100 and -110, then scores of -10,000 and 800.",
            [offset, masked],
            -1,
        ),
    ]
    for name, log in (("softmax", False), ("log-softmax", True)):
        for end, about, xs, axis in rows:
            inputs = [{"x": x} for x in xs]
            yield passes(f"activation/{name}{end}", about, "softmax", inputs, axis=axis, log=log)
    low = {"x": [[-32_768, -32_769, -32_770.5], [-32_771, -32_768, -32_769]]}
    about = "Whole rows lie below -10,000, which some kernels take for minus infinity."
    yield passes("activation/softmax-far-below-zero", about, "softmax", [low])
    about = "Masked logits: a row's first 256, another's last 256, and all but one of a third's."
    yield passes("activation/softmax-minus-infinity", about, "softmax", [{"x": masked_logits()}])
    one_row = {"softmax/input/x": scores(1, 4), "softmax/upstream/y": Draw()}
    yield case(
        "activation/softmax-size-1-inputs",
        "One row. Then one class, forward only: its gradient would be only rounding.",
        nodes=[node("softmax")],
        steps=[step(one_row), step({"softmax/input/x": (3, 1)}, mode="infer")],
    )


def _glu() -> Iterator[Case]:
    def pair(*shape: int) -> dict[str, Data]:
        return {"x": Draw(shape, high=4), "other": shape}

    separate = [pair(2, 67), pair(2, 3, 4)]
    packed: list[dict[str, Data]] = [{"x": Draw(shape, high=4)} for shape in ((3, 38), (2, 2, 8))]
    saturated: list[dict[str, Data]] = [
        {"x": _both_signs(sizes), "other": (2, len(sizes))} for sizes in ((0, 1.25), FLAT, FAR)
    ]
    zeros: list[dict[str, Data]] = [{"x": Draw((2, 4), high=4), "other": _both_signs((0, 1, 0, 2))}]
    for name, about, inputs, function, halves in (
        ("swiglu", "As in Llama, with a vector tail.", separate, "silu", None),
        ("geglu", "With the exact GELU.", separate, "gelu", None),
        ("geglu-tanh", "As in Gemma.", separate, "gelu_tanh", None),
        ("swiglu-packed", "The gate is the first half of x.", packed, "silu", "gate_first"),
        ("glu-packed", "The gate is the last half of x.", packed, "sigmoid", "gate_last"),
        ("geglu-packed", "The exact GELU of the last half of x.", packed[1:], "gelu", "gate_last"),
        ("geglu-tanh-packed", "The gate is the first half.", packed[1:], "gelu_tanh", "gate_first"),
        (
            "swiglu-saturated",
            "Zeros in each input, and far gates.",
            saturated + zeros,
            "silu",
            None,
        ),
        ("glu-size-1-inputs", "One row, then one feature.", [pair(1, 4), pair(3, 1)], "silu", None),
    ):
        yield passes(f"activation/{name}", about, "glu", inputs, function=function, packed=halves)


def _dropout() -> Iterator[Case]:
    x: dict[str, Data] = {"x": (2, 67)}
    none, every = ({"x": (2, 5), "mask": np.full((2, 5), kept)} for kept in (0.0, 1.0))
    rows: list[tuple[str, str, list[Any], dict[str, Any]]] = [
        ("rate-0", "Nothing is dropped or scaled.", [every], {"rate": 0.0}),
        (
            "high-rate",
            "A vector tail; then all dropped, and none.",
            [x, none, every],
            {"rate": 0.9},
        ),
        (
            "channels",
            "Whole channels of an image are dropped.",
            [{"x": (2, 3, 4, 5)}],
            {"rate": 0.25, "shared_axes": (1, 2)},
        ),
    ]
    for name, about, inputs, options in rows:
        yield passes(f"activation/dropout-{name}", about, "dropout", inputs, **options)


def _layers() -> Iterator[Case]:
    """`feedforward.py` has the dense layer's, and `sixteen_bits.py` the leaky ReLU's."""
    window = {"filters": 3, "kernel_size": (2,)}
    layers: dict[str, dict[str, Any]] = {
        "weightnorm_dense": {"units": 3},
        "conv": window,
        "conv_transpose": window,
        "row_conv": {"context": 2},
    }
    tensors = {"input/x": Draw((2, 4, 2), high=4), "upstream/y": Draw()}
    for op, options in layers.items():
        yield case(
            f"{op}/smooth-activations",
            "Five layers side by side: with both GELUs, SiLU, softplus and ELU.",
            nodes=[node(op, name, sources={}, activation=name, **options) for name in SMOOTH],
            steps=[step({f"{name}/{k}": v for name in SMOOTH for k, v in tensors.items()})],
        )
    yield passes(
        "conv/causal-depthwise-silu",
        "Mamba's short convolution: four taps for each channel, with SiLU fused in.",
        "conv",
        [{"x": Draw((2, 7, 5), high=3)}] * 2,
        filters=5,
        groups=5,
        kernel_size=(4,),
        padding=((3, 0),),
        activation="silu",
    )

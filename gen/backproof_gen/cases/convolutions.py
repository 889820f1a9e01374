"""Convolutions, their transposes and the look-ahead convolution.

The names in the covering arrays are made of the words in `WORDS`. Removing such a row may uncover
a combination, and ids are permanent: cover a new option with new rows.
"""

from collections.abc import Iterator
from typing import Any

from backproof import Case
from backproof.tensors.arrays import Shape
from backproof_gen.cases.single import single

PADS = ((2, 2), (1, 1))
WORDS: dict[str, tuple[str, dict[str, Any]]] = {
    "valid": ("no padding", {}),
    "same": ("same padding", {"padding": "same"}),
    "asconv": ("the crop that a convolution would pad", {"padding": "same_as_conv"}),
    "explicit": ("explicit padding", {"padding": PADS}),
    "sized": ("explicit padding, an output size", {"padding": PADS}),
    "stride": ("stride 2", {"strides": (2, 2)}),
    "dilation": ("dilation 2", {"dilation": (2, 2)}),
    "groups": ("two groups", {"groups": 2}),
    "first": ("channels first", {"channels_first": True}),
    "nobias": ("no bias", {"bias": False}),
    "reflect": ("reflected borders", {"padding_mode": "reflect"}),
    "replicate": ("repeated borders", {"padding_mode": "replicate"}),
    "circular": ("wrapped borders", {"padding_mode": "circular"}),
    "relu": ("ReLU", {"activation": "relu"}),
    "tanh": ("tanh", {"activation": "tanh"}),
}

# Every triple of padding kind, stride, dilation, groups, layout and bias.
TRIPLES = (
    "valid",
    "valid-nobias",
    "valid-dilation-groups-first-nobias",
    "valid-stride-dilation-first-nobias",
    "valid-stride-dilation-groups",
    "valid-stride-groups-first",
    "same-dilation-groups-nobias",
    "same-first-nobias",
    "same-groups",
    "same-stride-dilation-first",
    "same-stride-dilation-nobias",
    "same-stride-groups-first-nobias",
    "explicit-dilation-first",
    "explicit-dilation-groups-first",
    "explicit-nobias",
    "explicit-stride",
    "explicit-stride-dilation-groups-nobias",
    "explicit-stride-groups-first-nobias",
)

# With the rows above, every pair that has a padding mode or an activation.
PAIRS = (
    "valid-dilation-first-nobias-tanh",
    "valid-stride-dilation-groups-nobias-relu",
    "same-dilation-groups-first-nobias-reflect-tanh",
    "same-stride-dilation-groups-circular-tanh",
    "same-stride-dilation-groups-first-nobias-replicate-relu",
    "same-stride-reflect-relu",
    "explicit-first-nobias-circular",
    "explicit-groups-replicate-tanh",
    "explicit-nobias-circular-relu",
    "explicit-replicate",
    "explicit-stride-groups-reflect",
    # A bias under an activation, for a kernel that has only zero padding.
    "explicit-relu",
    "valid-tanh",
)

# Every pair of padding kind, stride, dilation, groups, layout and bias.
TRANSPOSED_PAIRS = (
    "valid",
    "valid-stride-dilation-groups-first-nobias",
    "same-dilation-first",
    "same-stride-groups-nobias",
    "asconv-dilation-first-nobias",
    "asconv-groups-nobias",
    "asconv-stride-dilation-groups-first",
    "explicit-dilation-groups",
    "explicit-stride-first-nobias",
    "sized-stride-dilation-groups",
    "sized-stride-first-nobias",
)


def cases() -> Iterator[Case]:
    for name in TRIPLES + PAIRS:
        # Stride 2 meets an even size and an odd one, which `same` pads differently.
        yield _worded("conv", name, (8, 5))
    for name in TRANSPOSED_PAIRS:
        yield _worded("conv_transpose", name, (5, 3))
    yield from _conv_edges()
    yield from _conv_ranks()
    yield from _transposed_edges()
    yield from _transposed_ranks()
    yield from _row_conv()


def _worded(op: str, name: str, sizes: Shape) -> Case:
    words = name.split("-")
    options = {key: value for word in words for key, value in WORDS[word][1].items()}
    if "sized" in words:  # One more than the least size on the first axis, none on the second.
        options["output_size"] = (10, 5) if "dilation" in words else (8, 4)
    about = f"A 3x2 kernel with {', '.join(WORDS[word][0] for word in words)}."
    x = (2, 4, *sizes) if "first" in words else (2, *sizes, 4)
    return single(f"{op}/{name}", about, {"x": x}, filters=6, kernel_size=(3, 2), **options)


def _conv(name: str, about: str, x: Shape, filters: int, kernel: Shape, **more: Any) -> Case:
    return single(f"conv/{name}", about, {"x": x}, filters=filters, kernel_size=kernel, **more)


def _transposed(name: str, about: str, x: Shape, filters: int, kernel: Shape, **more: Any) -> Case:
    id = f"conv_transpose/{name}"
    return single(id, about, {"x": x}, filters=filters, kernel_size=kernel, **more)


def _conv_edges() -> Iterator[Case]:
    about = "One filter for each channel, which has its own kernel in most frameworks."
    yield _conv("depthwise", about, (2, 5, 4, 3), 3, (3, 3), groups=3, padding=((1, 1), (1, 1)))
    about = "Two consecutive filters for each channel, with a stride."
    yield _conv("depthwise-multiplier", about, (2, 7, 5, 3), 6, (3, 2), groups=3, strides=(2, 2))
    about = "A 1x1 kernel, which is often a plain matrix product."
    yield _conv("pointwise", about, (2, 3, 4, 5), 6, (1, 1))
    about = "A 1x1 kernel with a stride, as in a residual shortcut, is no plain product."
    yield _conv("pointwise-stride", about, (2, 5, 4, 3), 6, (1, 1), strides=(2, 2))
    about = "A 1x1 kernel with padding and groups is no plain product."
    yield _conv("pointwise-explicit-groups", about, (2, 3, 2, 4), 6, (1, 1), padding=PADS, groups=2)
    yield _conv(
        "depthwise-dilation-first",
        "One dilated filter for each channel, with channels first.",
        (2, 4, 6, 5),
        4,
        (3, 3),
        groups=4,
        dilation=(2, 2),
        padding=((2, 2), (2, 2)),
        channels_first=True,
    )
    about = "A 1x1 kernel that is a slice of a larger array."
    yield _conv(
        "pointwise-offset-kernel", about, (2, 3, 4, 5), 6, (1, 1), views={"weight/kernel": "offset"}
    )
    about = "An even kernel, so that `same` pads more after than before."
    yield _conv("same-even-kernel", about, (2, 6, 5, 3), 2, (4, 2), padding="same")
    about = "On even sizes, `same` with stride 2 pads by less than kernel - 1."
    yield _conv(
        "same-stride-even-sizes", about, (2, 6, 8, 3), 4, (3, 3), padding="same", strides=(2, 2)
    )
    about = "With a stride above the kernel size, `same` pads nothing rather than cropping."
    yield _conv(
        "same-stride-above-kernel", about, (2, 6, 8, 3), 4, (1, 2), padding="same", strides=(2, 4)
    )
    about = "Each axis has its own stride and dilation, and the last rows of x are never read."
    yield _conv("unequal-strides", about, (2, 8, 7, 3), 4, (3, 2), strides=(3, 1), dilation=(1, 2))
    about = "Each side has its own padding, and one has more than the kernel reaches."
    yield _conv("asymmetric-padding", about, (2, 5, 4, 3), 2, (3, 2), padding=((0, 1), (3, 2)))
    about = "17 channels and 19 filters fill a vector register and leave a tail."
    yield _conv("channel-tail", about, (2, 3, 2, 17), 19, (2, 1))
    about = "All sizes are equal, so that swapped axes raise no error."
    yield _conv("equal-sizes", about, (3, 3, 3, 3), 3, (3, 3), padding=((1, 1), (1, 1)))
    about = "One sample, one channel and one filter, whose kernel covers all of x."
    yield _conv("single-output", about, (1, 3, 4, 1), 1, (3, 4))
    about = "x is handed over column-major."
    yield _conv("transposed-input", about, (2, 6, 5, 3), 4, (3, 2), views={"input/x": "transposed"})
    yield _conv(
        "second-size",
        "The second call has another size, for which `same` pads differently.",
        (2, 6, 5, 3),
        4,
        (3, 3),
        padding="same",
        strides=(2, 2),
        then={"x": (3, 7, 4, 3)},
    )


def _conv_ranks() -> Iterator[Case]:
    about = "One axis, with a stride and `same` padding."
    yield _conv("1d-same-stride", about, (2, 10, 4), 5, (3,), padding="same", strides=(2,))
    about = "One axis, with one filter for each channel and reflected borders."
    reflected: dict[str, Any] = {"padding": PADS[:1], "padding_mode": "reflect"}
    yield _conv("1d-depthwise-reflect", about, (2, 7, 3), 3, (4,), groups=3, **reflected)
    about = "Three axes with repeated borders."
    repeated: dict[str, Any] = {"padding": ((1, 1),) * 3, "padding_mode": "replicate"}
    yield _conv("3d-replicate", about, (2, 3, 2, 4, 2), 1, (2, 3, 2), **repeated)
    yield _conv(
        "1d-causal",
        "One dilated axis, padded only before, with groups and channels first.",
        (2, 4, 9),
        6,
        (3,),
        padding=((4, 0),),
        dilation=(2,),
        groups=2,
        channels_first=True,
    )
    yield _conv(
        "3d-explicit-stride",
        "Three axes, each with its own kernel size, stride and padding.",
        (2, 5, 4, 6, 2),
        3,
        (3, 1, 2),
        padding=((1, 1), (0, 0), (2, 2)),
        strides=(2, 1, 3),
    )
    yield _conv(
        "3d-same-dilation-groups-first",
        "Three axes with `same` padding, a dilation, groups and channels first.",
        (2, 4, 3, 2, 5),
        2,
        (3, 1, 2),
        padding="same",
        dilation=(1, 1, 2),
        groups=2,
        channels_first=True,
    )


def _transposed_edges() -> Iterator[Case]:
    x = (2, 3, 4, 5)
    for k in (2, 3, 4, 5):
        about = f"`same` with stride 2 cuts {k - 2} off; an odd one comes off the end."
        yield _transposed(f"same-stride-k{k}", about, x, 2, (k, k), padding="same", strides=(2, 2))
    about = "Paddle's `same`, whose crop differs between an odd size and an even one."
    yield _transposed("asconv-stride", about, x, 2, (3, 3), padding="same_as_conv", strides=(2, 2))
    about = "A stride above the kernel size leaves gaps that hold only the bias."
    yield _transposed("stride-above-kernel", about, x, 2, (2, 1), strides=(3, 2))
    about = "With a stride above the kernel size, `same` extends the result."
    yield _transposed(
        "same-stride-above-kernel", about, x, 2, (1, 2), padding="same", strides=(3, 3)
    )
    about = "The output size reaches past the full result, where there is only the bias."
    yield _transposed("valid-sized", about, x, 2, (3, 2), strides=(3, 2), output_size=(11, 9))
    about = "Each side has its own crop."
    yield _transposed(
        "asymmetric-padding", about, x, 2, (4, 3), padding=((0, 1), (3, 2)), strides=(2, 2)
    )
    about = "One filter for each channel, as in learned upsampling."
    yield _transposed(
        "depthwise", about, (2, 2, 4, 3), 3, (4, 4), groups=3, strides=(2, 2), padding=((1, 1),) * 2
    )
    about = "ReLU follows the sum of the overlapping taps and the bias."
    yield _transposed("stride-relu", about, x, 2, (3, 2), strides=(2, 1), activation="relu")
    about = "tanh follows the crop and the bias."
    yield _transposed("same-tanh", about, x, 6, (3, 2), padding="same", activation="tanh")
    about = "17 channels and 19 filters fill a vector register and leave a tail."
    yield _transposed("channel-tail", about, (2, 2, 2, 17), 19, (2, 1))
    about = "All sizes are equal, so that a kernel with its channel axes swapped raises no error."
    yield _transposed("equal-sizes", about, (3, 3, 3, 3), 3, (3, 3), padding=((1, 1), (1, 1)))
    about = "The second call has another size, and x is column-major in both."
    yield _transposed(
        "second-size",
        about,
        x,
        2,
        (3, 2),
        strides=(2, 2),
        then={"x": (3, 4, 1, 5)},
        views={"input/x": "transposed"},
    )


def _transposed_ranks() -> Iterator[Case]:
    about = "One axis, with a stride and a crop."
    yield _transposed(
        "1d-explicit-stride", about, (2, 6, 3), 5, (4,), strides=(3,), padding=PADS[1:]
    )
    x, first, kernel = (2, 2, 3, 4, 3), (2, 4, 2, 3, 2), (3, 1, 2)
    for name, about, shape, options in (
        ("valid", "each with its own kernel size and stride", x, {"strides": (1, 2, 1)}),
        ("same-stride", "with `same` padding", x, {"padding": "same", "strides": (2, 1, 2)}),
        (
            "asconv-stride",
            "with Paddle's `same` and no bias",
            x,
            {"padding": "same_as_conv", "strides": (2, 1, 2), "bias": False},
        ),
        (
            "explicit-dilation-groups-first",
            "with a crop, dilations, groups and channels first",
            first,
            {
                "padding": ((2, 2), (0, 0), (1, 1)),
                "dilation": (2, 1, 3),
                "groups": 2,
                "channels_first": True,
            },
        ),
        (
            "sized-stride-first",
            "with a crop, an output size and channels first",
            first,
            {
                "padding": ((1, 1), (0, 0), (1, 1)),
                "strides": (2, 1, 3),
                "output_size": (4, 3, 5),
                "channels_first": True,
            },
        ),
    ):
        yield _transposed(f"3d-{name}", f"Three axes, {about}.", shape, 2, kernel, **options)


def _row_conv() -> Iterator[Case]:
    x = (2, 6, 4)
    rows: list[tuple[str, str, Shape, int, dict[str, Any]]] = [
        ("basic", "The present and two future steps.", x, 3, {}),
        ("present-only", "A context of 1 only scales each feature.", x, 1, {}),
        ("context-beyond-time", "The kernel's last rows have no gradient.", (2, 3, 4), 5, {}),
        ("relu", "ReLU follows the sum.", x, 3, {"activation": "relu"}),
        (
            "tanh",
            "tanh follows the sum, over an even context.",
            (3, 7, 5),
            4,
            {"activation": "tanh"},
        ),
        (
            "feature-tail",
            "67 features fill any vector register and leave a tail.",
            (2, 4, 67),
            3,
            {},
        ),
        (
            "equal-sizes",
            "All sizes are equal, so that swapped axes raise no error.",
            (3, 3, 3),
            3,
            {},
        ),
        ("second-size", "The second call is one short sample.", x, 3, {"then": {"x": (1, 2, 4)}}),
    ]
    for name, about, shape, context, more in rows:
        yield single(f"row_conv/{name}", about, {"x": shape}, context=context, **more)

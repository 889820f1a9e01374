"""Pooling and resizing from well-known networks, and with very many samples or positions.

Among so many values of 8 bits some maxima tie, so these cases also need `ties=first`. Each
resize has a ratio that is a power of 2, whose positions float32 holds exactly.
"""

from collections.abc import Iterator

from backproof.model.recipe import Recipe
from backproof_gen.large.authoring import layer, positive


def recipes() -> Iterator[Recipe]:
    yield layer(
        "pool/big-resnet-stem",
        "ResNet's first pooling.",
        {"x": (1, 32, 112, 112)},
        kernel_size=(3, 3),
        strides=(2, 2),
        padding=((1, 1), (1, 1)),
        channels_first=True,
    )
    yield layer(
        "pool/big-inception",
        "Inception's average, which keeps the size.",
        {"x": (1, 35, 35, 96)},
        mode="average",
        kernel_size=(3, 3),
        strides=(1, 1),
        padding="same",
    )
    yield layer(
        "pool/big-sum-positions",
        "The mean of 66,049 positive terms, which a 16-bit sum stops following.",
        {"x": (1, 257, 257, 4)},
        {"input/x": positive(), "upstream/y": positive(1024)},
        mode="average",
    )
    yield layer(
        "pool/big-positions-66564",
        "A maximum's position needs more than 16 bits.",
        {"x": (1, 2, 258, 258)},
        kernel_size=(2, 2),
        channels_first=True,
    )
    yield layer(
        "pool/big-batch-65537",
        "More samples than 16 bits count.",
        {"x": (65537, 4, 2)},
        kernel_size=(2,),
    )
    yield layer(
        "resize/big-unet",
        "A diffusion U-Net's upsampling.",
        {"x": (1, 160, 32, 32)},
        size=(64, 64),
        coordinates="asymmetric",
        channels_first=True,
    )
    yield layer(
        "resize/big-deeplab",
        "DeepLab's decoder, whose positions bfloat16 cannot hold.",
        {"x": (1, 129, 129, 2)},
        size=(513, 513),
        mode="linear",
        coordinates="align_corners",
    )
    yield layer(
        "resize/big-batch-65537",
        "More samples than 16 bits count.",
        {"x": (65537, 1, 2, 2)},
        size=(4, 2),
        mode="linear",
        channels_first=True,
    )

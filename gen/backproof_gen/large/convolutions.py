"""Convolutions from well-known networks, and some with very many samples or positions."""

from collections.abc import Iterator
from typing import Any

from backproof.model.recipe import Recipe
from backproof.tensors.arrays import Shape
from backproof_gen.large.authoring import edges, layer, positive

PAD_1, PAD_3 = ((1, 1), (1, 1)), ((3, 3), (3, 3))


def recipes() -> Iterator[Recipe]:
    yield conv(
        "resnet-stem",
        "ResNet's first layer.",
        (1, 3, 224, 224),
        64,
        (7, 7),
        strides=(2, 2),
        padding=PAD_3,
        channels_first=True,
        bias=False,
    )
    yield conv("resnet-3x3", "ResNet's first stage.", (2, 56, 56, 64), 64, (3, 3), padding="same")
    yield conv("resnet-1x1", "A bottleneck's reduction.", (4, 14, 14, 1024), 256, (1, 1))
    yield conv(
        "resnet-downsample",
        "The start of ResNet's last stage.",
        (3, 256, 14, 14),
        512,
        (3, 3),
        strides=(2, 2),
        padding=PAD_1,
        channels_first=True,
    )
    yield conv("depthwise", "MobileNet's.", (2, 28, 28, 96), 96, (3, 3), padding="same", groups=96)
    yield conv("grouped", "ResNeXt's.", (2, 28, 28, 128), 128, (3, 3), padding=PAD_1, groups=32)
    yield conv("patches", "ViT-Ti's patches.", (2, 48, 48, 3), 192, (16, 16), strides=(16, 16))
    yield conv("audio", "Whisper's first layer.", (1, 3000, 80), 384, (3,), padding="same")
    yield conv("volume", "A 3-D U-Net's.", (1, 16, 17, 18, 32), 32, (3, 3, 3), padding="same")
    yield conv(
        "dilated", "DeepLab's.", (1, 65, 65, 32), 48, (3, 3), dilation=(6, 6), padding="same"
    )
    yield conv(
        "causal-depthwise",
        "Mamba's, which pads only before.",
        (2, 515, 256),
        256,
        (4,),
        padding=((3, 0),),
        groups=256,
    )
    yield conv(
        "replicate-65537",
        "Padding's own kernel, with more samples than 16 bits count.",
        (65537, 4, 2),
        3,
        (3,),
        padding=((1, 1),),
        padding_mode="replicate",
        bias=False,
    )
    yield conv("batch-65537", "More samples than 16 bits count.", (65537, 4, 3), 5, (2,))
    yield layer(
        "conv/big-sum-positions",
        "Positive terms over 65,539 positions, which a 16-bit sum stops following.",
        {"x": (1, 65541, 8)},
        {"input/x": positive(), "upstream/y": positive(1 / 16)},
        filters=16,
        kernel_size=(3,),
    )
    yield layer(
        "conv_transpose/big-dcgan",
        "A layer of DCGAN's generator.",
        {"x": (4, 16, 16, 256)},
        {"input/x": edges(-1), "upstream/y": edges(2)},
        filters=128,
        kernel_size=(4, 4),
        strides=(2, 2),
        padding=PAD_1,
    )
    yield layer(
        "row_conv/big-speech",
        "The look-ahead of a speech recogniser.",
        {"x": (2, 513, 256)},
        {"upstream/y": edges(1)},
        context=20,
    )


def conv(
    name: str, about: str, x: Shape, filters: int, kernel_size: Shape, **options: Any
) -> Recipe:
    """The sums over channels, filters and samples or positions each have large edges."""
    first = options.get("channels_first", False)
    along = 0 if x[0] > 100 else -1 if first else -2
    data = {"input/x": edges(1 if first else -1), "kernel": edges(-1), "upstream/y": edges(along)}
    id = f"conv/big-{name}"
    return layer(id, about, {"x": x}, data, filters=filters, kernel_size=kernel_size, **options)

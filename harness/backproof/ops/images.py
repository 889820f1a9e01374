"""Where an image has its channels: last, or with `channels_first` straight after the batch."""

from typing import Annotated, TypeAlias

from backproof.ops.declaration import doc
from backproof.tensors.arrays import Shape

IMAGE = ("batch", "...", "channels")
ChannelsFirst: TypeAlias = Annotated[bool, doc("Whether `x` and `y` have channels after batch.")]


def axes_in_layout(axes: tuple[str, ...], channels_first: bool) -> tuple[str, ...]:
    """`axes` are declared with the channels last. Those of a weight have no batch, and stay."""
    return (axes[0], axes[2], axes[1]) if channels_first and "batch" in axes else axes


def split_image(x: Shape, channels_first: bool) -> tuple[int, Shape]:
    """The number of channels, and the sizes of the spatial axes."""
    return (x[1], x[2:]) if channels_first else (x[-1], x[1:-1])


def image_shape(batch: int, channels: int, sizes: Shape, channels_first: bool) -> Shape:
    return (batch, channels, *sizes) if channels_first else (batch, *sizes, channels)
